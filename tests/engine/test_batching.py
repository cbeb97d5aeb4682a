"""Jobs that reach a worker together get the answers that they would get alone."""

import numpy as np
import pytest

from gpu.runtime.device import Device
from service.engine import Engine
from service.graphs.loading import ModelSource
from service.pool.jobs import Job
from tests.engine.test_plans import encoder, tokens
from tests.harness import as_model, assert_same, onnx_runtime

CONSTANTS = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] back = {-1}, int64[1] far = {-99},
    int64 first = {0},
    int64 step = {1}, int64[2] column = {-1, 1}, int64[2] wide = {-1, 4}, int64[2] tall = {4, -1},
    float half = {0.5}>"""


@pytest.fixture(scope="module")
def engine():
    return Engine(Device(), 1 << 30, frozenset({"padded"}))


def together(engine, model, feeds, name=""):
    model = as_model(model)
    source = ModelSource(str(hash(model.SerializeToString())), model.SerializeToString())
    return engine.do_together([Job(source, feed, ("y",), name) for feed in feeds])


@pytest.mark.parametrize(
    ("nodes", "joins"),
    [
        ("y = Softmax<axis = 1>(x)", True),
        ("flat = Reshape(x, column)  doubled = Add(flat, flat)  y = Reshape(doubled, wide)", True),
        ("t = Transpose(x)  m = ReduceMax(t, zero)  y = Transpose(m)", True),
        ("shape = Shape(x)  halves = Expand(half, shape)  y = Concat<axis = 1>(x, halves, x, x, x)", True),
        ("y = Softmax<axis = 0>(x)", False),
        ("m = ReduceMean(x, zero)  y = Sub(x, m)", False),
        ("y, scale, offset = DynamicQuantizeLinear(x)", False),
        ("y = Slice(x, back, far, zero, back)", False),
        ("top = Gather(x, zero)  y = Add(x, top)", False),
        ("y = CumSum(x, first)", False),
        ("t = Transpose(x)  g = MatMul(t, x)  y = MatMul(x, g)", False),
        ("t = Reshape(x, tall)  y = Transpose(t)", False),
        ("n = Size(x)  f = Cast<to = 1>(n)  y = Div(x, f)", False),
        ("s = Shape(x)  n = Gather(s, first)  r = Range(first, n, step)  y = Cast<to = 1>(r)", False),
        ("m = ReduceMax(x, one)  y = Squeeze(m)", False),
        (
            "n = Shape<end = 1>(x)  single = Equal(n, one)"
            "y = If(single)<then_branch = a () => (p) { p = Neg(x) }, else_branch = b () => (q) { q = Abs(x) }>",
            False,
        ),
    ],
)
def test_only_independent_rows_are_joined(engine, random, nodes, joins):
    model = f"g (float[N, 4] x) => (y) {CONSTANTS} {{ {nodes} }}"
    feeds = [{"x": random.standard_normal((rows, 4), np.float32)} for rows in (1, 1, 3)]
    for feed, outcome in zip(feeds, together(engine, model, feeds), strict=True):
        assert_same(outcome.answer, onnx_runtime(model, feed))
        assert outcome.batch_size == (3 if joins else 1)


def test_an_encoder_joins_equal_lengths(engine, random):
    model, feeds = encoder(random), [tokens(random, 1, length) for length in (5, 9, 5, 5)]
    outcomes = together(engine, model, feeds)
    assert [outcome.batch_size for outcome in outcomes] == [3, 1, 3, 3]
    assert_same([outcome.answer for outcome in outcomes], [onnx_runtime(model, feed) for feed in feeds], atol=2e-5)


@pytest.mark.parametrize(("name", "size"), [("padded", 2), ("other", 1)])
def test_lengths_are_padded_only_where_asked(engine, name, size):
    feeds = [{"x": np.ones((1, length), np.float32)} for length in (3, 7)]
    outcomes = together(engine, "g (float[N, L] x) => (y) { y = Neg(x) }", feeds, name)
    assert_same([outcome.answer[0] for outcome in outcomes], [-feed["x"] for feed in feeds])
    assert [outcome.batch_size for outcome in outcomes] == [size, size]


def test_one_bad_request_fails_alone(engine):
    model = "g (int64[N] x) => (y) <float[3] table = {7, 8, 9}> { y = Gather(table, x) }"
    first, bad, last = together(engine, model, [{"x": np.int64([index])} for index in (0, 3, 2)])
    assert_same(first.answer + last.answer, [np.float32([7]), np.float32([9])])
    assert "out of range" in str(bad.error)
