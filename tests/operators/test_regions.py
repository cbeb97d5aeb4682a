import io

import numpy as np
import pytest
from PIL import Image

from tests.harness import Refused, assert_same


def random_boxes(random, shape, reach, size):
    corners = random.uniform(-size / 2, reach, (*shape, 2))
    return np.concatenate([corners, corners + random.uniform(0.1, size, (*shape, 2))], -1).astype(np.float32)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize(("sampling_ratio", "transformation"), [(0, "half_pixel"), (2, "output_half_pixel")])
def test_roi_align(server, random, mode, sampling_ratio, transformation):
    x, rois = random.standard_normal((2, 3, 17, 23), np.float32), random_boxes(random, [19], 40, 30)
    attributes = {"mode": mode, "sampling_ratio": sampling_ratio, "coordinate_transformation_mode": transformation}
    size = {"output_height": 3, "output_width": 5, "spatial_scale": 0.5}
    server.op_agrees("RoiAlign", x, rois, random.integers(0, 2, 19), atol=1e-5, **attributes, **size)


def test_roi_align_of_regions_far_larger_than_the_image(either_server, random):
    x, rois = random.random((1, 2, 9, 7), np.float32), np.array([[-300, -200, 211, 150], [1, 1, 5, 5]], np.float32)
    either_server.op_agrees("RoiAlign", x, rois, np.zeros(2, np.int64), output_width=2, atol=0, rtol=1e-4)


def test_max_roi_pool(server, random):
    x = random.standard_normal((2, 3, 17, 23), np.float32)
    rois = np.hstack([random.integers(0, 2, (19, 1)), random_boxes(random, [19], 45, 30).round()]).astype(np.float32)
    server.op_agrees("MaxRoiPool", x, rois, pooled_shape=[4, 2], spatial_scale=0.5)


def test_no_regions_give_no_output(server):
    x = np.ones((1, 2, 3, 3), np.float32)
    assert server.op("RoiAlign", x, np.ones((0, 4), np.float32), np.ones(0, np.int64)).shape == (0, 2, 1, 1)
    assert server.op("MaxRoiPool", x, np.ones((0, 5), np.float32), pooled_shape=[2, 2]).shape == (0, 2, 2, 2)


def test_a_region_must_name_an_image_of_the_batch(server):
    with pytest.raises(Refused, match=r"422 .*out of range for a batch of 1"):
        server.op("RoiAlign", np.ones((1, 1, 3, 3), np.float32), np.ones((1, 4), np.float32), np.array([1]))


def test_center_crop_pad(server, random):
    server.op_agrees("CenterCropPad", random.random((8, 3, 4), np.float32), np.array([7, 5]), axes=[-1, 0])


@pytest.mark.parametrize(
    ("shape", "most", "settings", "center_point_box"),
    [((2, 5, 2003), 2**62, [0.3, 0.4], 0), ((1, 3, 701), 50, [0.6], 1)],
)
def test_non_max_suppression(server, random, shape, most, settings, center_point_box):
    boxes, scores = random_boxes(random, shape[::2], 100, 30), random.integers(0, 500, shape).astype(np.float32) / 500
    boxes = abs(boxes) if center_point_box else boxes
    thresholds = (np.array([value], np.float32) for value in settings)
    server.op_agrees(
        "NonMaxSuppression", boxes, scores, np.array([most]), *thresholds, center_point_box=center_point_box
    )


def test_a_suppressed_box_suppresses_nothing(portable_server):
    left = np.arange(101, dtype=np.float32)
    boxes, scores = np.stack([left * 0, left, left * 0 + 1, left + 1.5], -1)[None], -left[None, None]
    got = portable_server.op("NonMaxSuppression", boxes, scores, np.array(1000))
    assert got.tolist() == [[0, 0, box] for box in range(0, 101, 2)]


def test_no_box_passes_the_score_threshold(server):
    boxes, scores = np.ones((1, 3, 4), np.float32), np.ones((1, 2, 3), np.float32)
    got = server.op("NonMaxSuppression", boxes, scores, np.array(5), np.float32(0.5), np.float32(1))
    assert_same(got, np.empty((0, 3), np.int64))


def encoded(image, format):
    stream = io.BytesIO()
    image.save(stream, format)
    return np.frombuffer(stream.getvalue(), np.uint8)


def test_image_decoder(server, random):
    pixels = random.integers(0, 256, (5, 7, 3), np.uint8)
    file = encoded(Image.fromarray(pixels), "PNG")
    assert_same(server.op("ImageDecoder", file, pixel_format="BGR"), pixels[..., ::-1])
    deep = encoded(Image.fromarray(pixels[..., 0].astype(np.uint16) * 257), "PNG")
    assert_same(server.op("ImageDecoder", deep, pixel_format="Grayscale"), pixels[..., :1])
    for undecodable in (file[:60], file[:0], encoded(Image.fromarray(pixels), "GIF")):
        assert server.op("ImageDecoder", undecodable).shape == (0, 0, 3)


def test_an_image_that_claims_to_be_huge_is_refused(server):
    with pytest.raises(Refused, match=r"413 .*pixels"):
        server.op("ImageDecoder", np.frombuffer(b"P5 9000 9000 255 ", np.uint8))
