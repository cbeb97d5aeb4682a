import numpy as np
import pytest

from tests.harness import Refused, assert_same, onnx_reference


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "align_corners"), [("nearest", 0), ("linear", 1), ("cubic", 0), ("cubic", 1)])
def test_grid_sample(server, random, mode, align_corners, padding_mode):
    x, grid = random.standard_normal((2, 3, 7, 11), np.float32), random.standard_normal((2, 13, 17, 2), np.float32)
    attributes = {"mode": mode, "align_corners": align_corners, "padding_mode": padding_mode}
    server.op_agrees("GridSample", x, grid * 2, atol=2e-5, **attributes)


@pytest.mark.parametrize(("shape", "mode"), [((9,), "linear"), ((3, 4, 5), "cubic")])
def test_grid_sample_at_other_ranks(server, random, shape, mode):
    x = random.standard_normal((1, 2, *shape), np.float32)
    grid = random.standard_normal((1, *[3] * len(shape), len(shape)), np.float32)
    server.op_agrees("GridSample", x, grid, mode=mode, oracle=onnx_reference, atol=1e-5)


def test_points_far_outside_take_the_padding(server):
    x, grid = np.array([[[3, 5]]], np.uint8), np.array([[[-1e30], [0.125], [1e30]]], np.float32)
    assert_same(server.op("GridSample", x, grid), np.array([[[0, 4, 0]]], np.uint8))
    assert_same(server.op("GridSample", x, grid, padding_mode="border"), np.array([[[3, 4, 5]]], np.uint8))


@pytest.mark.parametrize(("size", "align_corners"), [((2, 3, 13, 7), 0), ((2, 1, 5, 3, 11), 1)])
def test_affine_grid(server, random, size, align_corners):
    theta = random.standard_normal((2, len(size) - 2, len(size) - 1), np.float32)
    server.op_agrees("AffineGrid", theta, np.array(size), align_corners=align_corners, oracle=onnx_reference)


def test_deform_conv(either_server, random):
    shapes = [(2, 6, 9, 11), (10, 3, 3, 2), (2, 3 * 6 * 2, 5, 10), (10,), (2, 3 * 6, 5, 10)]
    inputs = [random.standard_normal(shape, np.float32) for shape in shapes]
    attributes = {"group": 2, "offset_group": 3, "strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 1]}
    either_server.op_agrees("DeformConv", *inputs, atol=2e-5, **attributes)


def test_deform_conv_with_no_offsets_is_a_convolution(server, random):
    x, weights = (random.standard_normal(shape, np.float32) for shape in [(1, 2, 4, 5, 6), (3, 2, 2, 2, 2)])
    got = server.op("DeformConv", x, weights, np.zeros((1, 24, 3, 4, 5), np.float32))
    assert_same(got, server.op("Conv", x, weights), atol=1e-5)


def test_a_grid_must_match_the_image(server):
    with pytest.raises(Refused, match=r"422 .*grid has shape"):
        server.op("GridSample", np.ones((1, 1, 2, 2), np.float32), np.ones((1, 2, 2, 3), np.float32))
