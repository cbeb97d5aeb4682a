import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import Refused, assert_same, onnx_reference


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("mode", "transformation", "scales", "others"),
    [
        ("nearest", "half_pixel", (0.6, 2.3), {"nearest_mode": "round_prefer_ceil"}),
        ("nearest", "asymmetric", (3, 0.5), {"nearest_mode": "ceil"}),
        ("nearest", "align_corners", (2, 0.05), {}),
        ("linear", "half_pixel_symmetric", (1.7, 0.45), {}),
        ("linear", "pytorch_half_pixel", (0.06, 2), {}),
        ("linear", "half_pixel", (0.3, 1.5), {"antialias": 1, "exclude_outside": 1}),
        ("cubic", "half_pixel", (1.3, 0.7), {"exclude_outside": 1, "cubic_coeff_a": -0.5}),
        ("cubic", "align_corners", (0.11, 0.25), {"antialias": 1}),
    ],
)
def test_resize_by_scales(server, random, mode, transformation, scales, others):
    x = random.standard_normal((2, 3, 23, 37), np.float32)
    attributes = {"mode": mode, "coordinate_transformation_mode": transformation, **others}
    server.op_agrees("Resize", x, None, floats(1, 1, *scales), oracle=onnx_reference, atol=1e-5, **attributes)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_resize_keeps_the_aspect_ratio(server, random, policy):
    x = random.standard_normal((3, 19, 31), np.float32)
    attributes = {"mode": "linear", "axes": [-1, 1], "keep_aspect_ratio_policy": policy}
    server.op_agrees("Resize", x, None, None, np.array([16, 29]), oracle=onnx_reference, atol=1e-5, **attributes)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_flipped_crop_extrapolates_outside_the_image(server, random, mode):
    x, roi = random.standard_normal((13, 17), np.float32), np.array([1.2, 1e-4, -0.1, 1])
    attributes = {"mode": mode, "coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
    server.op_agrees("Resize", x, roi, None, np.array([11, 18]), oracle=onnx_reference, atol=1e-5, **attributes)


@given(st.integers(1, 300), st.integers(1, 300))
def test_nearest_positions_are_exact(server, extent, count):
    x = np.arange(extent, dtype=np.int32)
    got = server.op("Resize", x, None, None, np.array([count]), nearest_mode="round_prefer_ceil")
    assert_same(got, x[(2 * np.arange(count) + 1) * extent // (2 * count)])


def test_positions_beyond_32_bits_are_exact(server):
    x, count = np.arange(100_003, dtype=np.int32), 70_001
    attributes = {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    assert_same(
        server.op("Resize", x, None, None, np.array([count]), **attributes), x[np.arange(count) * x.size // count]
    )


def test_antialiasing_over_a_long_axis(either_server, random):
    x = random.random((2, 100_003), np.float32)
    either_server.op_agrees(
        "Resize", x, None, None, np.array([2, 3]), mode="linear", antialias=1, oracle=onnx_reference
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_integers_round_and_saturate(server, random, dtype):
    x = random.choice(np.array([np.iinfo(dtype).min, 7, np.iinfo(dtype).max], dtype), (5, 7))
    server.op_agrees("Resize", x, None, floats(1, 2), mode="cubic", oracle=onnx_reference)


def test_old_opsets(server, random):
    x = random.standard_normal((1, 2, 7, 11), np.float32)
    server.op_agrees("Resize", x, floats(1, 1, 0.6, 2.5), opset=10)
    server.op_agrees(
        "Resize", x, floats(), floats(1, 1, 1.5, 0.75), opset=11, coordinate_transformation_mode="tf_half_pixel_for_nn"
    )
    server.op_agrees("Upsample", x, opset=7, mode="linear", scales=[1.0, 1.0, 2.0, 1.5])
    assert_same(server.op("Upsample", x, opset=1, height_scale=2.0, width_scale=1.0), x.repeat(2, 2))


def test_new_image_sizes_need_no_new_shader(server, random):
    model = """double (float[1, 2, H, W] x) => (float[1, 2, ?, ?] y) <float[4] scales = {1, 1, 2, 2}> {
        y = Resize <mode = "linear"> (x, , scales)
    }"""
    compiled = []
    for size in [(9, 11), (13, 7), (21, 30)]:
        server.agrees(model, {"x": random.standard_normal((1, 2, *size), np.float32)})
        compiled.append(server.metric('cache_misses_total{cache="pipeline"}'))
    assert 0 < compiled[0] == compiled[-1]


@pytest.mark.parametrize(
    ("inputs", "attributes", "cause"),
    [
        ([None, floats(1, 2), np.array([2, 2])], {}, "exactly one"),
        ([None, floats(2)], {}, "scales has 1 numbers"),
        ([None, floats(1, np.nan)], {}, "above 0"),
        ([None, None, np.array([2, -1])], {}, "cannot be resized"),
        ([None, floats(2, 2)], {"axes": [1, -1]}, "twice"),
        ([floats(0, 1), floats(2, 2)], {"coordinate_transformation_mode": "tf_crop_and_resize"}, "roi has 2"),
    ],
)
def test_refusals(server, inputs, attributes, cause):
    with pytest.raises(Refused, match=f"422 .*{cause}"):
        server.op("Resize", np.ones((2, 2), np.float32), *inputs, **attributes)
