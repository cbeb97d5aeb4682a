"""ConvTranspose and Col2Im, which spread each input over a window. Every output gathers what lands on it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gpu.dtypes import BOOL
from gpu.errors import Invalid
from gpu.lazy.expr import Expr, all_of
from gpu.lazy.reductions import contract
from gpu.lazy.sizes import ceil_div, typical
from gpu.lazy.tensor import Position, Tensor, tabulate
from gpu.lazy.views import merge_axes, move_axis, replaced
from service.operators.axes import expect_rank, expect_shape
from service.operators.registry import operator
from service.operators.vision.convolution import convolve, with_bias
from service.operators.vision.windows import (
    LONGEST_AXIS,
    AutoPad,
    Window,
    WindowAxis,
    over_taps,
    per_axis,
    sliding_window,
    window_axes,
)


class _Ladder(NamedTuple):
    """The multiples of `step`, from 0."""

    step: int
    length: int


class _Arrivals:
    """The pairs of a window and a tap that land on a position: `window * stride + tap * dilation` is given."""

    def __init__(self, axis: WindowAxis) -> None:
        taps, windows = _Ladder(axis.dilation, axis.kernel), _Ladder(axis.stride, axis.outputs)
        self.by_tap = typical(taps.length * taps.step) <= typical(windows.length * windows.step)
        self.tried, self.derived = (taps, windows) if self.by_tap else (windows, taps)
        self.before, self.common = axis.before, math.gcd(axis.stride, axis.dilation)
        self.period = self.derived.step // self.common
        if self.period**2 >= LONGEST_AXIS and self.tried.step > self.common:
            self.period = 1  # solving for the first candidate would overflow, so all are tried
        self.count = ceil_div(self.tried.length, self.period)

    def pair(self, position: Expr, number: Expr) -> tuple[Expr, Expr, Expr]:
        """The window and tap of one of `count` candidates, and whether it exists."""
        reach = position + self.before
        inverse = pow(self.tried.step // self.common, -1, self.period)
        tried = reach // self.common % self.period * inverse % self.period + number * self.period
        rest = reach - tried * self.tried.step
        derived = rest // self.derived.step
        exists = (
            (rest % self.derived.step).equals(0) & (tried < self.tried.length) & derived.within(self.derived.length)
        )
        return (derived, tried, exists) if self.by_tap else (tried, derived, exists)


def overlap_added(columns: Tensor, window: Window) -> Tensor:
    """Adds `columns[image, channel, *tap, *window]` into the images that the window slides over."""
    arrivals = [_Arrivals(axis) for axis in window.axes]

    def term(at: Position, numbers: Position) -> Expr:
        windows, taps, exist = zip(*map(_Arrivals.pair, arrivals, at[2:], numbers), strict=True)
        value = columns[(*at[:2], *taps, *windows)].widened()
        return all_of(exist).where(value, 0)

    shape = (*columns.shape[:2], *(axis.extent for axis in window.axes))
    return over_taps(shape, [arrival.count for arrival in arrivals], "max" if columns.dtype is BOOL else "add", term)


@operator("Col2Im")
def col2im(
    x: Tensor,
    image_shape: list[int],
    block_shape: list[int],
    *,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
) -> Tensor:
    expect_rank("input", x, 3, 3)
    extents = per_axis("image_shape", image_shape, len(image_shape), 0)
    window = sliding_window(extents, block_shape, strides, dilations, pads)
    channels = x.shape[1] // math.prod(window.kernel)
    expect_shape("input", x, (x.shape[0], channels * math.prod(window.kernel), math.prod(window.outputs)))
    return overlap_added(x.reshape((x.shape[0], channels, *window.kernel, *window.outputs)), window).cast(x.dtype)


def _reversed_window(
    inputs: Sequence[int],
    kernel: Sequence[int],
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    pads: Sequence[int] | None,
    auto_pad: AutoPad,
    output_padding: Sequence[int] | None,
    output_shape: Sequence[int] | None,
) -> Window:
    """The window of the convolution that this is the transpose of."""
    rank = len(inputs)
    extras = per_axis("output_padding", output_padding, rank, 0)
    if output_shape:  # some exporters include the batch and the channels
        output_shape = per_axis(
            "output_shape", output_shape[2:] if len(output_shape) == rank + 2 else output_shape, rank, 1
        )
    axes = []
    for place, axis in enumerate(window_axes(inputs, kernel, strides, dilations, pads, auto_pad)):
        if extras[place] >= max(axis.stride, axis.dilation):
            raise Invalid(f"output_padding is {list(extras)}, but each must be less than its stride or dilation")
        covered = (axis.extent - 1) * axis.stride + axis.span + extras[place]
        extent = covered - axis.before - axis.after
        if output_shape or auto_pad.startswith("SAME"):
            extent = output_shape[place] if output_shape else axis.extent * axis.stride
            axis = axis.padded_by(max(0, covered - extent), auto_pad)
        if extent < 1 and axis.extent != 0:
            raise Invalid(f"pads leave nothing of an output of size {covered}", code="shape_mismatch")
        axes.append(replace(axis, extent=max(extent, 0), outputs=axis.extent))
    return Window(axes)


def _flipped_convolution(x: Tensor, weights: Tensor, window: Window, group: int) -> Tensor:
    """With no strides there are no gaps to skip. `weights` is `[group, depth, filters, *kernel]`."""
    axes = []
    for axis in window.axes:
        before = axis.span - 1 - axis.before
        after = axis.extent + axis.span - 1 - before - axis.outputs
        axes.append(replace(axis, extent=axis.outputs, before=before, after=after, outputs=axis.extent))
    filters = merge_axes(move_axis(weights, 2, 1), 0, 2)
    flipped = tabulate(
        filters.shape,
        lambda *at: filters[(*at[:2], *(-tap + size - 1 for tap, size in zip(at[2:], window.kernel, strict=True)))],
    )
    return convolve(x, flipped, Window(axes), group)


def _spread(x: Tensor, weights: Tensor, window: Window, group: int) -> Tensor:
    """Every pixel times every tap, in one product. `weights` is `[group, depth, filters, *kernel]`."""
    rank = len(window.axes)
    pixels = x.reshape(replaced(x.shape, 1, *weights.shape[:2])).permute([1, 0, *range(3, rank + 3), 2])
    product = contract(pixels, move_axis(weights, 2, -1), batch_rank=1)  # [group, image, *pixel, *tap, filter]
    columns = product.permute([1, 0, product.rank - 1, *range(rank + 2, 2 * rank + 2), *range(2, rank + 2)])
    return overlap_added(merge_axes(columns, 1, 3), window)


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: list[int] | None = None,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
) -> Tensor:
    expect_rank("X", x, 3)
    expect_rank("W", weights, x.rank, x.rank)
    expect_shape("W", weights, (x.shape[1], weights.shape[1], *(kernel_shape or weights.shape[2:])))
    if group < 1 or x.shape[1] % group:
        raise Invalid(f"{x.shape[1]} channels do not divide into {group} groups", code="shape_mismatch")
    window = _reversed_window(
        x.shape[2:], weights.shape[2:], strides, dilations, pads, auto_pad, output_padding, output_shape
    )
    grouped = weights.reshape(replaced(weights.shape, 0, group, x.shape[1] // group))
    method = _flipped_convolution if all(axis.stride == 1 for axis in window.axes) else _spread
    return with_bias(method(x, grouped, window, group), bias).cast(x.dtype)
