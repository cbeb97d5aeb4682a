import numpy as np
import pytest

from tests.harness import Refused, assert_same

WINDOWS = [
    ((2, 3, 41), {"kernel_shape": [4], "strides": [3], "pads": [2, 1], "ceil_mode": 1}),
    (
        (2, 3, 17, 13),
        {"kernel_shape": [3, 2], "strides": [2, 3], "dilations": [2, 1], "pads": [1, 0, 2, 1], "ceil_mode": 1},
    ),
    ((1, 2, 7, 11, 5), {"kernel_shape": [2, 3, 2], "strides": [2, 2, 1], "auto_pad": "SAME_LOWER"}),
    ((1, 2, 19, 23), {"kernel_shape": [9, 13], "pads": [4, 6, 4, 6]}),
]


@pytest.mark.parametrize(("shape", "window"), WINDOWS)
def test_max_pool_finds_the_first_of_equal_peaks(server, random, shape, window):
    x = random.integers(-9, 0, shape).astype(np.float32)
    server.op_agrees("MaxPool", x, outputs=2, storage_order=len(shape) % 2, **window)


@pytest.mark.parametrize("count_include_pad", [0, 1])
@pytest.mark.parametrize(("shape", "window"), WINDOWS)
def test_average_pool(server, random, shape, window, count_include_pad):
    x = random.standard_normal(shape, np.float32)
    server.op_agrees("AveragePool", x, count_include_pad=count_include_pad, **window)


@pytest.mark.parametrize("p", [1, 2, 3])
def test_lp_pools(server, random, p):
    shape, window = WINDOWS[p]
    x = random.standard_normal(shape, np.float32)
    server.op_agrees("LpPool", x, p=p, **window)
    server.op_agrees("GlobalLpPool", x, p=p)


def test_a_window_longer_than_one_thread_may_loop(either_server, random):
    x = random.random((1, 2, 307, 601), np.float32)
    window = {"kernel_shape": [307, 300], "strides": [1, 301]}
    either_server.op_agrees("MaxPool", x, outputs=2, **window)
    halves = np.stack([x[..., :300], x[..., 301:]], -1).mean((2, 3), np.float64)[:, :, None]
    assert_same(either_server.op("AveragePool", x, **window), halves.astype(np.float32))


def test_padding_never_wins_among_negative_integers(server, random):
    server.op_agrees("MaxPool", random.integers(-128, -100, (1, 3, 7, 5), np.int8), kernel_shape=[3, 3], pads=[1] * 4)


def test_a_nan_is_the_peak(server):
    x = np.array([[[1, np.nan, -np.inf, -np.inf]]], np.float32)
    got = server.op("MaxPool", x, outputs=2, kernel_shape=[2], strides=[2])
    assert_same(got, [x[..., 1:3], np.array([[[1, 2]]])])


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"kernel_shape": [2], "strides": [0]}, "strides"),
        ({"kernel_shape": [9]}, "does not fit"),
        ({"kernel_shape": [2, 2]}, "kernel"),
        ({"kernel_shape": [2], "p": 0}, "above 0"),
    ],
)
def test_refusals(server, attributes, cause):
    with pytest.raises(Refused, match=f"422 .*{cause}"):
        server.op("LpPool", np.ones((1, 1, 5), np.float32), **attributes)


def test_a_stride_beyond_32_bits_is_refused(server):
    with pytest.raises(Refused, match=r"413 .*steps"):
        server.op("MaxPool", np.ones((1, 1, 4), np.float32), kernel_shape=[1], strides=[2**40])


def test_max_unpool_restores_the_peaks_of_overlapping_windows(server, random):
    x, window = random.random((2, 3, 13, 11), np.float32), {"kernel_shape": [3, 3], "strides": [2, 2]}
    peaks, indices = server.op("MaxPool", x, outputs=2, **window)
    want = np.where(np.isin(np.arange(x.size), indices).reshape(x.shape), x, 0)
    assert_same(server.op("MaxUnpool", peaks, indices, **window), want)


def test_max_unpool_keeps_the_last_of_repeated_indices(server):
    x = np.array([[[1, 2]]], np.float32)
    assert server.op("MaxUnpool", x, np.array([[[1, 1]]]), kernel_shape=[1]).tolist() == [[[0, 2]]]
    for index in (-1, 2):
        with pytest.raises(Refused, match=r"422 .*index"):
            server.op("MaxUnpool", x, np.array([[[0, index]]]), kernel_shape=[1])
