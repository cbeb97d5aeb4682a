import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import Refused, assert_same


@pytest.mark.parametrize(
    ("shape", "kernel", "attributes"),
    [
        ((2, 7, 53), (5, 16), {"strides": [8], "pads": [4, 4]}),
        ((2, 6, 11, 13), (5, 3, 4), {"strides": [2, 3], "group": 2, "output_padding": [1, 2], "pads": [1, 0, 2, 1]}),
        ((1, 5, 7, 9), (1, 4, 4), {"strides": [2, 2], "group": 5, "auto_pad": "SAME_UPPER"}),
        ((1, 6, 7, 9), (7, 3, 2), {"dilations": [2, 1], "pads": [0, 3, 5, 0], "group": 2}),
        ((1, 3, 3, 5, 4), (2, 3, 2, 3), {"strides": [2, 1, 2], "output_shape": [6, 6, 8]}),
        ((1, 37, 1, 1), (11, 4, 4), {}),
    ],
)
def test_conv_transpose(either_server, random, shape, kernel, attributes):
    x, weights = (random.standard_normal(size, np.float32) for size in (shape, (shape[1], *kernel)))
    bias = random.standard_normal(kernel[0] * attributes.get("group", 1), np.float32)
    either_server.op_agrees("ConvTranspose", x, weights, bias, atol=1e-5, **attributes)


@settings(max_examples=12)
@given(*[st.integers(1, 6)] * 4)
def test_col2im_adds_every_tap_once(server, blocks, kernel, stride, dilation):
    x = np.arange(1, kernel * blocks + 1).reshape(1, kernel, blocks).astype(np.int32)
    want = np.zeros((blocks - 1) * stride + (kernel - 1) * dilation + 1, np.int32)
    np.add.at(want, np.add.outer(np.arange(kernel) * dilation, np.arange(blocks) * stride), x[0])
    got = server.op("Col2Im", x, np.array([want.size]), np.array([kernel]), strides=[stride], dilations=[dilation])
    assert_same(got, want[None, None])


def test_col2im_with_one_block_as_large_as_the_image(server, random):
    x, shape = random.random((1, 2 * 401 * 409, 1), np.float32), np.array([401, 409])
    assert_same(server.op("Col2Im", x, shape, shape), x.reshape(1, 2, 401, 409))


def test_an_infinity_reaches_only_its_own_window(server):
    x, weights = np.array([[[np.inf, 1]]], np.float32), np.ones((1, 1, 3), np.float32)
    assert_same(server.op("ConvTranspose", x, weights, strides=[2]), np.array([[[np.inf] * 3 + [1, 1]]], np.float32))


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [({"group": 3}, "3 groups"), ({"output_padding": [1]}, "output_padding"), ({"pads": [4, 4]}, "leave nothing")],
)
def test_refusals(server, attributes, cause):
    with pytest.raises(Refused, match=f"422 .*{cause}"):
        server.op("ConvTranspose", np.ones((1, 2, 5), np.float32), np.ones((2, 1, 3), np.float32), **attributes)


def test_large_strides_and_dilations_with_no_common_factor(server, random):
    x, weights = random.standard_normal((2, 1, 1, 3), np.float32)
    server.op_agrees("ConvTranspose", x, weights, strides=[100_003], dilations=[50_021])
