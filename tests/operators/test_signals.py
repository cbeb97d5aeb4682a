import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import Refused, assert_same, one_node, onnx_reference


def assert_transform(server, op, *inputs, **node):
    """A transform's error is relative to the whole spectrum, not to each bin."""
    (got,) = server.model(*one_node(op, inputs, **node))
    precise = [x.astype(np.float64) if x is not None and x.dtype.kind == "f" else x for x in inputs]
    (want,) = onnx_reference(*one_node(op, precise, **node))
    assert_same(got, want.astype(inputs[0].dtype), 0, 8 * np.finfo(got.dtype).eps * abs(want).max(initial=0))


@pytest.mark.parametrize("length", [1, 61, 400, 67, 2 * 101])
def test_dft_of_any_length(either_server, random, length):
    assert_transform(either_server, "DFT", random.normal(size=(3, length, 2)).astype(np.float32))


@pytest.mark.parametrize(("length", "dtype"), [(2**18, np.float32), (70_001, np.float32), (131, np.float64)])
def test_long_and_precise_transforms(server, random, length, dtype):
    assert_transform(server, "DFT", random.normal(size=(1, length, 1)).astype(dtype), onesided=1)


@settings(max_examples=12)
@given(st.integers(1, 20), st.integers(-3, -2), st.booleans(), st.booleans())
def test_dft_pads_crops_and_inverts_along_any_axis(server, length, axis, inverse, onesided):
    x = np.random.default_rng(length).normal(size=(2, 7, 5, 1 if onesided and not inverse else 2)).astype(np.float32)
    assert_transform(server, "DFT", x, np.int64(length), np.int64(axis), inverse=int(inverse), onesided=int(onesided))


def test_default_axis_moved_in_opset_20(server, random):
    x = random.normal(size=(2, 3, 4, 2)).astype(np.float16)
    assert_transform(server, "DFT", x, opset=17)
    assert_transform(server, "DFT", x, opset=20, inverse=1, onesided=1)


def test_dft_of_no_signals(server):
    assert server.op("DFT", np.zeros((0, 100, 1), np.float32)).shape == (0, 100, 2)


def test_stft_of_speech_sized_frames(either_server, random):
    signal = random.normal(size=(2, 4001, 1)).astype(np.float32)
    assert_transform(either_server, "STFT", signal, np.int64(160), np.hanning(400).astype(np.float32))


def test_one_model_takes_signals_of_varying_length(server, random):
    model = """g (float[B, N, 1] x) => (whole, frames) <int64 step = {3}, int64 length = {8}>
        { whole = DFT<onesided = 1>(x) frames = STFT(x, step, , length) }"""
    for shape in [(2, 20, 1), (3, 29, 1), (1, 8, 1)]:
        server.agrees(model, {"x": random.normal(size=shape).astype(np.float32)}, onnx_reference, atol=1e-5)


def test_stft_of_a_complex_signal_with_no_window(server, random):
    signal = random.normal(size=(1, 53, 2)).astype(np.float32)
    assert_transform(server, "STFT", signal, np.int64(5), None, np.int64(11), onesided=0)


@pytest.mark.parametrize(("op", "window"), [("HannWindow", np.hanning), ("BlackmanWindow", np.blackman)])
def test_windows_have_float64_accuracy(server, op, window):
    assert_same(server.op(op, np.int64(401), periodic=0, output_datatype=11), window(401), 0, 1e-15)
    assert_same(server.op(op, np.int32(400)), window(401)[:-1].astype(np.float32), 0, 3e-7)


def test_hamming_coefficients_changed_in_opset_29(server):
    assert server.op("HammingWindow", np.int64(4), opset=17)[0] == pytest.approx(4 / 46)
    assert server.op("HammingWindow", np.int64(4), opset=29)[0] == pytest.approx(0.08)


@pytest.mark.parametrize(
    ("bands", "length", "rate", "low", "high"), [(80, 400, 16000, 0, 8000), (23, 1023, 44100, 20, 9e3)]
)
def test_mel_filters_agree_with_onnx_runtime(server, bands, length, rate, low, high):
    server.op_agrees("MelWeightMatrix", *np.int64([bands, length, rate]), *np.float32([low, high]))


REAL, COMPLEX = np.ones((1, 8, 1), np.float32), np.ones((1, 8, 2), np.float32)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "cause"),
    [
        ("DFT", [np.ones((1, 8, 3), np.float32)], {}, "last axis"),
        ("DFT", [REAL, np.int64(0)], {}, "dft_length"),
        ("DFT", [REAL, None, np.int64(-1)], {}, "axis"),
        ("DFT", [COMPLEX], {"onesided": 1}, "takes real"),
        ("DFT", [REAL], {"onesided": 1, "inverse": 1}, "takes complex"),
        ("STFT", [REAL, np.int64(0)], {}, "frame_step"),
        ("STFT", [REAL, np.int64(1), None, np.int64(9)], {}, "longer than the signal"),
        ("STFT", [REAL, np.int64(1), np.ones(3, np.float32), np.int64(4)], {}, "window"),
        ("HannWindow", [np.int64(-1)], {}, "size"),
        ("MelWeightMatrix", [*np.int64([8, 16, 8000]), *np.float32([0, 9000])], {}, "upper_edge_hertz"),
    ],
)
def test_invalid_signals_are_refused(server, op, inputs, attributes, cause):
    with pytest.raises(Refused, match=f"422 .*{cause}"):
        server.op(op, *inputs, **attributes)
