"""The bounds on statistics are five standard deviations, and the draws are seeded."""

import math

import numpy as np
import pytest

from tests.harness import Refused, assert_same

COUNT = 200_003
FLOAT, FLOAT16, DOUBLE, INT32, INT64, BOOL = 1, 10, 11, 6, 7, 9


def assert_frequency(hits, chance):
    assert abs(np.mean(hits) - chance) <= 5 * math.sqrt(chance * (1 - chance) / hits.size)


def test_the_generator_gives_threefrys_published_answer(server):
    assert server.op("RandomUniform", shape=[1], seed=0.0)[0] * 2**24 == 0x6B200159 % 2**24


@pytest.mark.parametrize("dtype", [FLOAT, DOUBLE])
def test_uniform_values_are_even_and_independent(server, dtype):
    x = server.op("RandomUniform", shape=[COUNT], low=-2.0, high=6.0, dtype=dtype, seed=1.0)
    assert -2 <= x.min() < x.max() < 6
    for edge in range(-1, 6):
        assert_frequency(x < edge, (edge + 2) / 8)
    assert_frequency((x[1:] < 2) == (x[:-1] < 2), 0.5)


def test_rounding_to_a_narrow_float_does_not_reach_high(server):
    assert server.op("RandomUniformLike", np.zeros(COUNT, np.int8), dtype=FLOAT16, seed=1.0).max() == 1 - 2**-11


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_normal_values_follow_the_bell_curve(server, dtype):
    x = server.op("RandomNormalLike", np.zeros((3, COUNT), dtype), mean=1.0, scale=2.0, seed=2.0)
    assert (x.dtype, x.shape) == (dtype, (3, COUNT))
    for z in (-3.5, -2, -1, 0, 0.5, 1, 3):
        assert_frequency(x < 1 + 2 * z, math.erfc(-z / math.sqrt(2)) / 2)
    assert_frequency((x[0] < 1) == (x[1] < 1), 0.5)


def test_seeded_runs_repeat_and_unseeded_ones_do_not(server):
    model = """g () => (a, b, c, d) {
        a = RandomNormal<shape = [64], seed = 1.0>()  b = RandomNormal<shape = [64], seed = 1.5>()
        c = RandomNormal<shape = [64]>()  d = RandomNormal<shape = [64]>() }"""
    first, second = server.model(model, {}), server.model(model, {})
    assert_same(first[:2], second[:2], 0, 0)
    assert len({draw.tobytes() for draw in first + second}) == 6


def test_bernoulli_follows_each_probability(server):
    chances = [0, 0.01, 0.5, 0.9, 1]
    drawn = server.op("Bernoulli", np.tile(np.float32(chances), (COUNT, 1)), dtype=BOOL, seed=3.0)
    for hits, chance in zip(drawn.T, chances, strict=True):
        assert_frequency(hits, chance)


def test_multinomial_follows_each_rows_weights(either_server, random):
    weights = random.uniform(size=(2, 37)) * random.integers(0, 2, (2, 37))
    with np.errstate(divide="ignore"):
        logits = (np.log(weights) + 500).astype(np.float32)
    drawn = either_server.op("Multinomial", logits, sample_size=COUNT, dtype=INT64, seed=4.0)
    assert drawn.dtype == np.int64
    for row, shares in zip(drawn, weights / weights.sum(1, keepdims=True), strict=True):
        for label, share in enumerate(shares):
            assert_frequency(row == label, share)


def test_multinomial_finds_one_class_in_a_large_vocabulary(server):
    logits = np.full((1, 70_001), -np.inf, np.float32)
    logits[0, 69_997] = 0
    assert server.op("Multinomial", logits, sample_size=3).tolist() == [[69_997] * 3]


def test_training_dropout_drops_and_rescales(server, random):
    x = random.normal(size=COUNT).astype(np.float32)
    y, mask = server.op("Dropout", x, np.float32(0.25), np.bool_(True), outputs=2, seed=5)
    assert_frequency(mask, 0.75)
    assert_same(y, x * mask / np.float32(0.75))


def test_the_first_dropout_trains_unless_it_is_a_test(server):
    x = np.ones(1009, np.float32)
    y, mask = server.op("Dropout", x, outputs=2, opset=6, ratio=0.5)
    assert set(y) == {0, 2}
    assert_same(mask, y / 2)
    assert_same(server.op("Dropout", x, opset=6, is_test=1), x)


def test_dropout_for_inference_costs_nothing(server):
    model = "g (float[5] x, bool training) => (y) { a = Neg(x) b = Dropout(a, , training) y = Abs(b) }"
    x = np.arange(5, dtype=np.float32)
    assert_same(server.model(model, {"x": x, "training": np.bool_(False)}), [x])
    assert server.last["run"]["dispatches"] == 1


def test_dropout_follows_a_mode_that_the_gpu_computes(server):
    model = "g (float[64] x, float a) => (y) { b = Sin(a) training = Less(a, b) y = Dropout(x, , training) }"
    for a, values in [(1, {1}), (-1, {0, 2})]:
        assert set(server.model(model, {"x": np.ones(64, np.float32), "a": np.float32(a)})[0]) == values


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "cause"),
    [
        ("Bernoulli", [np.float32([0.5, 1.5])], {}, "probability"),
        ("Bernoulli", [np.float32([0.5, np.nan])], {}, "probability"),
        ("Multinomial", [np.float32([[-np.inf, -np.inf]])], {}, "not finite"),
        ("Multinomial", [np.zeros((1, 0), np.float32)], {}, "not finite"),
        ("Multinomial", [np.float32([[1, 2]])], {"dtype": FLOAT}, "int32 or int64"),
        ("Dropout", [np.float32([1]), np.float32(1), np.bool_(True)], {}, "ratio"),
        ("RandomUniform", [], {"shape": [2], "low": 2.0}, "above high"),
        ("RandomUniform", [], {"shape": [-2]}, "negative"),
        ("RandomNormal", [], {"shape": [2], "dtype": INT32}, "float"),
    ],
)
def test_invalid_draws_are_refused(server, op, inputs, attributes, cause):
    with pytest.raises(Refused, match=f"422 .*{cause}"):
        server.op(op, *inputs, **attributes)
