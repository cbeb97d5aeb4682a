"""Operators that read an image at points given by data, and the grid of such points for an affine map."""

import math
from collections.abc import Sequence
from typing import Literal

from gpu.dtypes import FLOAT64
from gpu.errors import Invalid
from gpu.lazy.expr import Expr, all_of, flatten, fold, literal
from gpu.lazy.tensor import Tensor, full, tabulate
from service.operators.axes import expect_rank, expect_shape
from service.operators.registry import operator
from service.operators.vision.convolution import convolve, with_bias
from service.operators.vision.interpolation import RADIUS, Filter, as_index, blending_dtype, neighbour
from service.operators.vision.windows import sliding_window

Padding = Literal["zeros", "border", "reflection"]

FILTERS_BEFORE_20: dict[str, Filter] = {"bilinear": "linear", "nearest": "nearest", "bicubic": "cubic"}


def _reflected(index: Expr, extent: int, *, repeat_edge: bool) -> Expr:
    period = 2 * extent if repeat_edge else max(2 * extent - 2, 1)
    turned = index % period
    return turned.minimum(-turned + period - int(repeat_edge))


def sample(
    x: Tensor,
    plane: Sequence[Expr],
    point: Sequence[Expr],
    mode: Filter = "linear",
    padding: Padding = "zeros",
    *,
    align_corners: bool = False,
) -> Expr:
    """`x[image, channel]` at a point counted in pixels. Unless it is the nearest, the value has the point's dtype."""
    extents = x.shape[2:]

    def pixel(position: Sequence[Expr]) -> Expr:
        pairs = zip(position, extents, strict=True)
        if padding == "zeros":
            return all_of(at.within(extent) for at, extent in pairs).where(x[(*plane, *position)], 0)
        if padding == "border":
            return x[(*plane, *(at.clamp(0, extent - 1) for at, extent in pairs))]
        return x[(*plane, *(_reflected(at, extent, repeat_edge=not align_corners) for at, extent in pairs))]

    def step(total: Expr, *tap: Expr) -> Expr:
        position, weight = neighbour(mode, point, tap)
        return total + pixel(position).cast(total.dtype) * weight

    if mode == "nearest":
        return pixel([as_index(at.call("round")) for at in point])
    return fold([2 * RADIUS[mode]] * len(point), literal(0, point[0].dtype), step)


@operator("GridSample", since=20)
def grid_sample(x: Tensor, grid: Tensor, *, mode: Filter, padding_mode: Padding, align_corners: bool) -> Tensor:
    expect_rank("X", x, 3)
    expect_rank("grid", grid, x.rank, x.rank)
    expect_shape("grid", grid, (x.shape[0], *grid.shape[1:-1], x.rank - 2))
    real = grid.dtype.wide if mode == "nearest" or blending_dtype(x.dtype) is not FLOAT64 else FLOAT64

    def in_pixels(share: Expr, extent: int) -> Expr:
        return (share + 1) * 0.5 * (extent - 1) if align_corners else ((share + 1) * extent - 1) * 0.5

    def element(image: Expr, channel: Expr, *at: Expr) -> Expr:
        shares = (grid[(image, *at, part)].cast(real) for part in reversed(range(len(at))))
        point = list(map(in_pixels, shares, x.shape[2:]))
        value = sample(x, (image, channel), point, mode, padding_mode, align_corners=align_corners)
        return value.clamp(*x.dtype.limits) if x.dtype.is_integer and mode != "nearest" else value

    shape = x.shape[:2] + grid.shape[1:-1]
    return full(shape, 0, x.dtype) if x.size == 0 else tabulate(shape, element).cast(x.dtype)


@operator("GridSample", until=20)
def grid_sample_by_old_names(
    x: Tensor,
    grid: Tensor,
    *,
    mode: Literal["bilinear", "nearest", "bicubic"],
    padding_mode: Padding,
    align_corners: bool,
) -> Tensor:
    return grid_sample(x, grid, mode=FILTERS_BEFORE_20[mode], padding_mode=padding_mode, align_corners=align_corners)


@operator("AffineGrid")
def affine_grid(theta: Tensor, size: list[int], *, align_corners: bool) -> Tensor:
    if len(size) not in (4, 5):
        raise Invalid(f"size is {size}, but must be 4 or 5 numbers", code="shape_mismatch")
    rank, real = len(size) - 2, theta.dtype.wide
    expect_shape("theta", theta, (size[0], rank, rank + 1))

    def share(at: Expr, extent: int) -> Expr:
        """From -1 to 1 across the image."""
        if align_corners and extent == 1:
            return literal(-1, real)
        return (at * 2 + 1 - extent).cast(real) / (extent - 1 if align_corners else extent)

    def element(image: Expr, *at: Expr) -> Expr:
        *factors, shift = (theta[image, at[-1], column].widened() for column in range(rank + 1))
        return sum(map(Expr.__mul__, factors, reversed(list(map(share, at[:-1], size[2:])))), start=shift)

    return tabulate((size[0], *size[2:], rank), element).cast(theta.dtype)


@operator("DeformConv")
def deform_conv(
    x: Tensor,
    weights: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: list[int] | None = None,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
) -> Tensor:
    """The samples under each window become the channels of an image, and a 1 by 1 convolution does the rest."""
    expect_rank("X", x, 3)
    expect_rank("W", weights, x.rank, x.rank)
    (batch, channels, *extents), rank = x.shape, x.rank - 2
    if min(group, offset_group) < 1 or channels % group or channels % offset_group:
        message = f"{channels} channels do not divide into {group} groups and {offset_group} offset groups"
        raise Invalid(message, code="shape_mismatch")
    expect_shape("W", weights, (weights.shape[0], channels // group, *(kernel_shape or weights.shape[2:])))
    window = sliding_window(extents, weights.shape[2:], strides, dilations, pads)
    taps = math.prod(window.kernel)
    expect_shape("offset", offset, (batch, offset_group * taps * rank, *window.outputs))
    if mask is not None:
        expect_shape("mask", mask, (batch, offset_group * taps, *window.outputs))

    def sampled(image: Expr, channel: Expr, *at: Expr) -> Expr:
        tap, output = at[:rank], at[rank:]
        row = channel // (channels // offset_group) * taps + flatten(tap, window.kernel)
        point = [
            start.cast(x.dtype.wide) + offset[(image, row * rank + axis, *output)].widened()
            for axis, start in enumerate(window.source(output, tap)[0])
        ]
        value = sample(x, (image, channel), point)
        return value if mask is None else value * mask[(image, row, *output)].widened()

    samples = tabulate((batch, channels, *window.kernel, *window.outputs), sampled)
    images = samples.reshape((batch, channels * taps, *window.outputs))
    filters = weights.reshape((weights.shape[0], weights.shape[1] * taps, *[1] * rank)).widened()
    return with_bias(convolve(images, filters, sliding_window(window.outputs, [1] * rank), group), bias).cast(x.dtype)
