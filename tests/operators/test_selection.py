"""Running totals, sorting, and the operators whose result's size depends on data."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import Refused, assert_same, onnx_reference


@pytest.mark.parametrize(
    ("shape", "axis", "exclusive", "reverse"),
    [((70_001,), 0, 0, 0), ((3, 263, 5), 1, 1, 1), ((7, 17), -1, 1, 0), ((2, 0), 1, 1, 1), ((1, 3), 0, 1, 0)],
)
def test_cumsum(server, random, shape, axis, exclusive, reverse):
    x = random.integers(-(2**40), 2**40, shape)
    server.op_agrees("CumSum", x, np.array(axis), exclusive=exclusive, reverse=reverse)


def test_cumsum_of_float16_does_not_stall(server):
    got = server.op("CumSum", np.ones(3001, np.float16), np.array(0))
    assert_same(got, np.arange(1, 3002).astype(np.float16), 0, 0)


def test_an_infinity_reaches_only_what_follows_it(server):
    x = np.ones(41, np.float32)
    x[20] = np.inf
    server.op_agrees("CumSum", x, np.array(0), exclusive=1)


def test_cumprod(server, random):
    x = random.uniform(0.9, 1.1, (3, 101)).astype(np.float32)
    assert_same(server.op("CumProd", x, np.array(1)), x.cumprod(1))


def test_log_cum_sum_exp_is_stable_and_keeps_special_values(server, random):
    x = random.normal(0, 300, (3, 67)).astype(np.float32)
    x[0, :9], x[1, 20], x[1, 30], x[2, 40], x[2, 50] = -np.inf, np.inf, np.inf, np.nan, np.inf
    with np.errstate(invalid="ignore"):
        assert_same(server.op("LogCumSumExp", x, axis=1), np.logaddexp.accumulate(x, 1))


@pytest.mark.parametrize(
    ("shape", "axis", "k", "largest", "dtype"),
    [
        ((2, 50_257), -1, 50, 1, np.float32),
        ((1009, 3), 0, 1009, 0, np.int64),
        ((5, 97, 3), 1, 7, 1, np.float64),
        ((4, 5), 1, 0, 1, np.float32),
    ],
)
def test_top_k_breaks_ties_by_position(either_server, random, shape, axis, k, largest, dtype):
    x = random.integers(-300, 300, shape).astype(dtype)
    either_server.op_agrees("TopK", x, np.array([k]), outputs=2, axis=axis, largest=largest)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint64, ml_dtypes.bfloat16])
def test_top_k_orders_every_kind_of_number(server, dtype):
    x = np.array([3, 0, np.iinfo(dtype).max if np.dtype(dtype).kind == "u" else 200, 7], dtype)
    assert_same(server.op("TopK", x, np.array([3]), outputs=2), [x[[2, 3, 0]], np.array([2, 3, 0])])


def test_top_k_counts_nan_as_largest_and_both_zeros_as_equal(server):
    x = np.array([-0.0, np.inf, 0.0, -np.nan, -np.inf, -0.0], np.float32)
    assert server.op("TopK", x, np.array([6]), outputs=2)[1].tolist() == [3, 1, 0, 2, 5, 4]


def test_top_k_of_a_row_of_extremes_never_picks_padding(server):
    x = np.full(131, np.iinfo(np.int32).min, np.int32)
    x[-1] = 0
    assert server.op("TopK", x, np.array([4]), outputs=2)[1].tolist() == [130, 0, 1, 2]


def test_top_k_takes_k_as_an_attribute_in_opset_1(server):
    assert server.op("TopK", np.float32([1, 3, 2]), outputs=2, opset=1, k=2)[1].tolist() == [1, 2]


@given(st.lists(st.integers(-3, 3), max_size=300))
def test_lengths_that_vary_between_calls(server, values):
    model = """g (int32[n] x) => (int64[1, ?] places, int32[?] distinct, int64[?] a, int64[?] b, int64[?] c) {
        places = NonZero(x)
        distinct, a, b, c = Unique(x)
    }"""
    x = np.array(values, np.int32)
    assert_same(server.model(model, {"x": x}), [np.array(x.nonzero()), *np.unique(x, True, True, True)])


def test_top_k_and_cumsum_as_lengths_and_k_vary(server, random):
    model = """g (float[b, n] x, int64[1] k) => (float[b, ?] sums, int64[b, ?] places) {
        best, places = TopK(x, k)
        axis = Constant <value = int64 {1}> ()
        sums = CumSum(best, axis)
    }"""
    for batch, length, k in [(2, 300, 2), (2, 301, 3), (3, 997, 5), (3, 999, 17), (2, 1201, 19), (2, 257, 257)]:
        server.agrees(model, {"x": random.integers(0, 99, (batch, length)).astype("f"), "k": np.array([k])})


def test_non_zero(server, random):
    x = np.where(random.random((7, 31, 53)) < 0.3, np.nan, 0).astype(np.float32)
    assert_same(server.op("NonZero", x), np.array(x.nonzero()))


def test_non_zero_of_a_scalar_has_no_rows(server):
    assert server.op("NonZero", np.array(True)).shape == (0, 1)


@pytest.mark.parametrize(("axis", "length"), [(None, 1000), (-2, 41), (0, 0)])
def test_compress(server, random, axis, length):
    x, condition = random.integers(0, 99, (3, 41, 11)).astype(np.int8), random.random(length) < 0.5
    assert_same(server.op("Compress", x, condition, axis=axis), np.compress(condition, x, axis))


@pytest.mark.parametrize(("shape", "axis", "sort"), [((31, 37), None, 0), ((2, 151, 5), 1, 1), ((9, 1), 0, 0)])
def test_unique(server, random, shape, axis, sort):
    x = (random.random(shape) < 0.2) * random.integers(-1, 2, shape).astype(np.float32)
    attributes = {} if axis is None else {"axis": axis}
    server.op_agrees("Unique", x, outputs=4, sorted=sort, oracle=onnx_reference, **attributes)


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("TopK", [np.ones(3, np.float32), np.array([4])], "k is 4"),
        ("TopK", [np.ones(3, np.float32), np.array([-1])], "k is -1"),
        ("CumSum", [np.ones(3, np.float32), np.array(1)], "axis 1 is out of range"),
        ("Compress", [np.ones(2, np.float32), np.array([True, False, True])], "selects beyond"),
        ("Compress", [np.ones(2, np.float32), np.array([[True]])], "must have rank 1"),
    ],
)
def test_refusals(server, op, inputs, message):
    with pytest.raises(Refused, match=f"422 .*{message}"):
        server.op(op, *inputs)
