"""Fourier transforms, and the windows and filter banks that go with them."""

import math
from collections.abc import Sequence

from gpu.dtypes import FLOAT32, FLOAT64, INDEX, DType
from gpu.errors import Invalid
from gpu.lazy.checks import require
from gpu.lazy.expr import Expr, literal
from gpu.lazy.fourier import fourier
from gpu.lazy.tensor import Tensor, tabulate
from gpu.lazy.views import move_axis, padded, strided
from service.operators.axes import axis_in, expect_rank, expect_shape
from service.operators.math.elementwise import as_scalar
from service.operators.registry import operator

MEL_CORNER_HERTZ = 700


def _at_least(least: int, **values: int) -> None:
    for name, value in values.items():
        if value < least:
            raise Invalid(f"{name} is {value}, but must be at least {least}", code="out_of_range")


def _expect_parts(x: Tensor) -> None:
    if x.shape[-1] not in (1, 2):
        message = f"the signal has shape {list(x.shape)}, but its last axis must be 1 (real) or 2 (complex)"
        raise Invalid(message, code="shape_mismatch")


def _fitted(rows: Tensor, length: int) -> Tensor:
    return padded(rows, (0, 0, 0), (0, length - rows.shape[1], 0), 0)


def _whole_spectrum(half: Tensor, length: int) -> Tensor:
    """A real signal's upper frequencies are the conjugates of its lower ones."""
    half = _fitted(half, length // 2 + 1)

    def element(row: Expr, k: Expr, part: Expr) -> Expr:
        value = half[row, k.minimum(length - k), part]
        return ((k > length // 2) & part.equals(1)).where(-value, value)

    return tabulate((half.shape[0], length, 2), element)


@operator("DFT")
def dft(x: Tensor, dft_length: int | None = None, axis: int = -2, *, inverse: bool, onesided: bool) -> Tensor:
    expect_rank("input", x, 2)
    _expect_parts(x)
    if onesided and x.shape[-1] != (2 if inverse else 1):
        wanted = "inverse transform takes complex" if inverse else "forward transform takes real"
        raise Invalid(f"a onesided {wanted} input", code="shape_mismatch")
    if axis_in(x.rank, axis) == x.rank - 1:
        raise Invalid(f"axis {axis} holds the real and imaginary parts", code="out_of_range")
    signal = move_axis(x.widened(), axis, -2)
    *batch, given, parts = signal.shape
    length = dft_length if dft_length is not None else 2 * (given - 1) if inverse and onesided else given
    _at_least(1, dft_length=length)
    rows = signal.reshape((math.prod(batch), given, parts))
    if inverse and onesided:
        result = strided(fourier(_whole_spectrum(rows, length), 1), 2, 0, 1) / length
    elif inverse:
        result = fourier(_fitted(rows, length), 1) / length
    else:
        result = strided(fourier(_fitted(rows, length), -1), 1, 0, length // 2 + 1 if onesided else length)
    return move_axis(result.reshape((*batch, *result.shape[1:])), -2, axis).cast(x.dtype)


@operator("STFT")
def stft(x: Tensor, frame_step: int, window: Tensor | None, frame_length: int | None, *, onesided: bool) -> Tensor:
    expect_rank("signal", x, 3, 3)
    _expect_parts(x)
    batch, samples, parts = x.shape
    length = frame_length if frame_length is not None else samples if window is None else window.size
    _at_least(1, frame_step=frame_step, frame_length=length)
    if length > samples:
        raise Invalid(f"a frame of {length} samples is longer than the signal of {samples}", code="shape_mismatch")
    count = (samples - length) // frame_step + 1
    frames = tabulate((batch, count, length, parts), lambda b, f, j, part: x[b, f * frame_step + j, part].widened())
    if window is not None:
        expect_shape("window", window, [length])
        frames *= window.widened().reshape((length, 1))
    spectra = fourier(frames.reshape((batch * count, length, parts)), -1).reshape((batch, count, length, 2))
    return strided(spectra, 2, 0, length // 2 + 1 if onesided else length).cast(x.dtype)


def _sum_of_cosines(size: int, periodic: bool, dtype: DType, weights: Sequence[float]) -> Tensor:
    _at_least(0, size=size)
    real = FLOAT64 if dtype is FLOAT64 else FLOAT32

    def element(at: Expr) -> Expr:
        turns = at.cast(real) / (size if periodic else size - 1)
        waves = ((turns * order).call("cos_of_turns") * weights[order] for order in range(1, len(weights)))
        return sum(waves, literal(weights[0], real)).cast(dtype)

    return tabulate([size], element)


@operator("HannWindow")
def hann_window(size: int, *, periodic: bool, output_datatype: DType) -> Tensor:
    return _sum_of_cosines(size, periodic, output_datatype, (0.5, -0.5))


@operator("HammingWindow")
def hamming_window(
    size: int, *, periodic: bool, output_datatype: DType, alpha: float = 25 / 46, beta: float = 21 / 46
) -> Tensor:
    return _sum_of_cosines(size, periodic, output_datatype, (alpha, -beta))


@operator("BlackmanWindow")
def blackman_window(size: int, *, periodic: bool, output_datatype: DType) -> Tensor:
    return _sum_of_cosines(size, periodic, output_datatype, (0.42, -0.5, 0.08))


@operator("MelWeightMatrix")
def mel_weight_matrix(
    num_mel_bins: int,
    dft_length: int,
    sample_rate: int,
    lower_hertz: Tensor,
    upper_hertz: Tensor,
    *,
    output_datatype: DType,
) -> Tensor:
    _at_least(0, num_mel_bins=num_mel_bins)
    _at_least(1, dft_length=dft_length, sample_rate=sample_rate)
    bins = dft_length // 2 + 1
    # In float64, because the corners of the triangles are rounded down to whole bins.
    lower, upper = (
        (as_scalar("an edge", edge).cast(FLOAT64) / MEL_CORNER_HERTZ).call("log1p")
        for edge in (lower_hertz, upper_hertz)
    )
    require((lower >= 0) & (lower <= upper), "the edges must satisfy 0 <= lower_edge_hertz <= upper_edge_hertz")
    mels = tabulate([num_mel_bins + 2], lambda at: at.cast(FLOAT64)) * ((upper - lower) / (num_mel_bins + 2)) + lower
    corners = (mels.call("expm1") * MEL_CORNER_HERTZ * (dft_length + 1) / sample_rate).floor().cast(INDEX)
    require(corners <= bins, "upper_edge_hertz is above the highest of the {} frequency bins", bins)
    real = FLOAT64 if output_datatype is FLOAT64 else FLOAT32

    def weight(at: Expr, band: Expr) -> Expr:
        peak = corners[band + 1]
        foot = (at < peak).where(corners[band], corners[band + 2])
        distance, width = abs(at - peak), abs(foot - peak)
        slope = (distance < width).where((width - distance).cast(real) / width.cast(real), 0)
        return at.equals(peak).where(literal(1, real), slope).cast(output_datatype)

    return tabulate((bins, num_mel_bins), weight)
