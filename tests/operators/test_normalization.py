import numpy as np
import pytest

from tests.harness import Refused, assert_same, onnx_reference


def parameters(random, shape, count):
    return [random.random(shape, np.float32) + 0.5 for _ in range(count)]


@pytest.fixture
def x(random):
    return random.standard_normal((3, 6, 13, 11), np.float32)


@pytest.mark.parametrize(
    ("op", "shape", "count", "node"),
    [
        ("InstanceNormalization", 6, 2, {}),
        ("GroupNormalization", 6, 2, {"num_groups": 2}),
        ("RMSNormalization", (13, 11), 1, {"axis": -2, "opset": 23}),
        ("LpNormalization", (), 0, {"axis": 1}),
        ("LpNormalization", (), 0, {"p": 1}),
        ("MeanVarianceNormalization", (), 0, {}),
        ("LRN", (), 0, {"size": 5, "alpha": 0.3}),
    ],
)
def test_one_dispatch_normalizes(either_server, random, x, op, shape, count, node):
    either_server.op_agrees(op, x, *parameters(random, shape, count), atol=1e-5, **node)
    assert either_server.last["run"]["dispatches"] == 1


def test_group_normalization_scaled_whole_groups_before_opset_21(server, random, x):
    scale, bias = parameters(random, 3, 2)
    want = server.op("GroupNormalization", x, scale.repeat(2), bias.repeat(2), num_groups=3)
    assert_same(server.op("GroupNormalization", x, scale, bias, num_groups=3, opset=18), want)


def test_a_small_spread_survives_a_large_mean_in_a_large_image(server, random):
    x = random.standard_normal((1, 2, 257, 263), np.float32) + 100
    exact = (x - x.mean((2, 3), np.float64, keepdims=True)) / x.std((2, 3), np.float64, keepdims=True)
    got = server.op("InstanceNormalization", x, np.ones(2, np.float32), np.zeros(2, np.float32), epsilon=0.0)
    assert_same(got, exact.astype(np.float32), atol=1e-4)


def test_batch_normalization_with_statistics_for_each_pixel(server, random, x):
    server.op_agrees("BatchNormalization", x, *parameters(random, (6, 13, 11), 4), spatial=0, opset=7, atol=1e-5)


def test_batch_normalization_runs_inside_a_convolution(server, x):
    model = """block (float[3, 6, 13, 11] x, float[6, 6, 3, 3] w) => (float[3, 6, 11, 9] y)
        <float[6] a = {1, 2, 3, 4, 5, 6}, float[6] b = {3, 1, 4, 1, 5, 9}> {
        features = Conv(x, w)
        y = BatchNormalization(features, a, b, a, b)
    }"""
    for _ in range(2):  # the first run also works on the constants
        server.agrees(model, {"x": x, "w": x.ravel()[:324].reshape(6, 6, 3, 3)}, atol=1e-4)
    assert server.last["run"]["dispatches"] == 1


def test_batch_normalization_trains_at_every_opset(server, random, x):
    inputs = [x, *parameters(random, 6, 4)]
    server.op_agrees("BatchNormalization", *inputs, outputs=3, training_mode=1, oracle=onnx_reference)
    want = [*server.op("BatchNormalization", *inputs, outputs=3, training_mode=1), x.mean((0, 2, 3)), x.var((0, 2, 3))]
    for opset in (6, 9):
        assert_same(server.op("BatchNormalization", *inputs, outputs=5, opset=opset), want)
    assert_same(server.op("BatchNormalization", *inputs, opset=6, is_test=1), server.op("BatchNormalization", *inputs))


def test_lp_normalization_neither_overflows_nor_divides_by_zero(server):
    x = np.array([[3e30, 4e30], [3e-30, -4e-30], [0, 0]], np.float32)
    assert_same(server.op("LpNormalization", x), np.array([[0.6, 0.8], [0.6, -0.8], [0, 0]], np.float32))


@pytest.mark.parametrize("size", [4, 1000])
def test_lrn_with_an_even_or_oversized_window(server, x, size):
    server.op_agrees("LRN", x, size=size, alpha=2.0, oracle=onnx_reference)


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_losses(server, random, x, reduction):
    labels = random.choice([-100, 0, 1, 2, 5], (3, 13, 11))
    inputs, attributes = (x, labels, *parameters(random, 6, 1)), {"reduction": reduction, "ignore_index": -100}
    server.op_agrees("SoftmaxCrossEntropyLoss", *inputs, outputs=2, **attributes)
    server.op_agrees("NegativeLogLikelihoodLoss", *inputs, **attributes)


def test_refusals(server, random, x):
    with pytest.raises(Refused, match=r"422 .*4 groups"):
        server.op("GroupNormalization", x, *parameters(random, 6, 2), num_groups=4)
    with pytest.raises(Refused, match=r"422 .*scale has shape"):
        server.op("InstanceNormalization", x, *parameters(random, 5, 2))
    with pytest.raises(Refused, match=r"422 .*out of range for 6 classes"):
        server.op("NegativeLogLikelihoodLoss", x, np.full((3, 13, 11), -1))
