"""Pooling."""

import math
from collections.abc import Callable

from gpu.dtypes import INDEX, INT32, INT64
from gpu.errors import Invalid
from gpu.lazy.checks import require
from gpu.lazy.expr import Expr, flatten, literal, unflatten
from gpu.lazy.reductions import identity_of, mean, reduce, total
from gpu.lazy.tensor import Position, Tensor, full, tabulate
from service.operators.axes import expect_rank, expect_shape
from service.operators.indexing.scatters import scatter_elements
from service.operators.registry import operator
from service.operators.vision.windows import AutoPad, Window, over_taps, sliding_window, window_axes

MOST_OVERLAP = 24  # windows over one pixel: with more, a pass along each axis is less work


def pooled(x: Tensor, window: Window, function: str) -> Tensor:
    """Combines each window of `x[image, channel, ...]` with "add" or "max". Padding takes no part."""
    overlaps = [axis.kernel // axis.stride for axis in window.axes if axis.outputs != 1]
    if math.prod(overlaps) <= MOST_OVERLAP:
        return _in_one_pass(x, window, function)
    for axis in range(len(window.axes)):
        x = _in_one_pass(x, window.only(axis, x.shape[2:]), function)
    return x


def _in_one_pass(x: Tensor, window: Window, function: str) -> Tensor:
    def term(at: Position, tap: Position) -> Expr:
        position, inside = window.source(at[2:], tap)
        return inside.where(x[(*at[:2], *position)], identity_of(function, x.dtype))

    return over_taps(x.shape[:2] + window.outputs, window.kernel, function, term)


def _positions_of(peaks: Tensor, x: Tensor, window: Window, *, column_major: bool) -> Tensor:
    """Where in all of `x` each window first has its peak, or -1 if it covers only padding."""
    extents, nowhere = x.shape[2:], math.prod(x.shape[2:])

    def place(at: Position, tap: Position) -> Expr:
        position, inside = window.source(at[2:], tap)
        value = x[(*at[:2], *position)]
        hit = value.equals(peaks[at]) | value.is_nan() if x.dtype.is_float else value.equals(peaks[at])
        return (inside & hit).where(flatten(position, extents), nowhere).cast(INT32)

    def index(*at: Expr) -> Expr:
        found = first[at].cast(INDEX)
        offset = flatten(unflatten(found, extents)[::-1], extents[::-1]) if column_major else found
        return (found < nowhere).where(flatten(at[:2], x.shape[:2]) * nowhere + offset, -1).cast(INT64)

    first = over_taps(peaks.shape, window.kernel, "min", place)
    return tabulate(peaks.shape, index)


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: AutoPad,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    ceil_mode: bool = False,
    storage_order: bool = False,
    output_count: int = 1,
) -> tuple[Tensor, ...]:
    expect_rank("X", x, 3)
    window = sliding_window(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode=ceil_mode)
    peaks = pooled(x, window, "max")
    return (peaks,) if output_count == 1 else (peaks, _positions_of(peaks, x, window, column_major=storage_order))


@operator("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: list[int] | None = None,
    *,
    kernel_shape: list[int],
    strides: list[int] | None = None,
    pads: list[int] | None = None,
    opset: int,
) -> Tensor:
    expect_rank("X", x, 3)
    expect_shape("I", indices, x.shape)
    axes = window_axes(x.shape[2:], kernel_shape, strides, None, pads, "NOTSET")
    extents = [(axis.extent - 1) * axis.stride + axis.span - axis.before - axis.after for axis in axes]
    zeros = full(output_shape or (*x.shape[:2], *extents), 0, x.dtype)
    expect_rank("the output", zeros, x.rank, x.rank)
    require(indices >= 0, "an index is negative")
    flat = (tensor.reshape([tensor.size]) for tensor in (zeros, indices, x))
    return scatter_elements(*flat, axis=0, opset=opset).reshape(zeros.shape)


@operator("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: AutoPad,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Tensor:
    expect_rank("X", x, 3)
    window = sliding_window(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode=ceil_mode)
    sums = pooled(x.widened(), window, "add")

    def average(*at: Expr) -> Expr:
        count = literal(1)
        for axis, output in zip(window.axes, at[2:], strict=True):
            before, after = (axis.before, axis.after) if count_include_pad else (0, 0)
            count *= axis.taps_between(output, -before, axis.extent + after)
        return sums[at] / count.maximum(1).cast(sums.dtype)

    return tabulate(sums.shape, average).cast(x.dtype)


def lp_norm(x: Tensor, p: float, summed: Callable[[Tensor], Tensor]) -> Tensor:
    if not p > 0:
        raise Invalid(f"p is {p}, but must be above 0")
    if p == 2:
        return summed(x * x).sqrt()
    return summed(abs(x)) if p == 1 else summed(abs(x).call("pow", p)).call("pow", 1 / p)


@operator("LpPool")
def lp_pool(
    x: Tensor,
    *,
    p: float,
    auto_pad: AutoPad,
    kernel_shape: list[int] | None = None,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    expect_rank("X", x, 3)
    window = sliding_window(x.shape[2:], kernel_shape or [], strides, dilations, pads, auto_pad, ceil_mode=ceil_mode)
    return lp_norm(x.widened(), p, lambda powers: pooled(powers, window, "add")).cast(x.dtype)


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    expect_rank("X", x, 2)
    return mean(x, range(2, x.rank))


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    expect_rank("X", x, 2)
    return reduce(x, "max", range(2, x.rank))


@operator("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: float) -> Tensor:
    expect_rank("X", x, 2)
    return lp_norm(x.widened(), p, lambda powers: total(powers, range(2, x.rank))).cast(x.dtype)
