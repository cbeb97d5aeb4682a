"""Resize, and Upsample before it. They work on one axis after another."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from gpu.dtypes import DType
from gpu.errors import Invalid
from gpu.lazy.expr import Expr, literal
from gpu.lazy.reductions import total
from gpu.lazy.sizes import ceil_div
from gpu.lazy.tensor import Tensor, full, tabulate
from gpu.lazy.views import replaced
from service.operators.axes import along, axes_in, expect_rank
from service.operators.registry import operator
from service.operators.vision.interpolation import RADIUS, Filter, blending_dtype, filter_weight
from service.operators.vision.resizing_positions import Positions, Rounding, Stretch, Transformation
from service.operators.vision.windows import over_taps

AspectPolicy = Literal["stretch", "not_larger", "not_smaller"]


@dataclass(frozen=True)
class Resampling:
    mode: Filter
    transformation: Transformation = "asymmetric"
    rounding: Rounding | None = None  # before opset 11: down when enlarging, up when shrinking
    cubic_slope: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False
    extrapolation: float = 0

    def __call__(self, x: Tensor, stretches: Mapping[int, Stretch]) -> Tensor:
        shape = [stretches[axis].count if axis in stretches else extent for axis, extent in enumerate(x.shape)]
        if math.prod(shape) == 0:
            return full(shape, 0, x.dtype)
        # Shrinking first keeps what lies between the passes small.
        changing = [(axis, stretch) for axis, stretch in stretches.items() if stretch.changes]
        changing.sort(key=lambda pair: pair[1].up >= pair[1].down)
        y = x if self.mode == "nearest" or not changing else x.cast(blending_dtype(x.dtype))
        for axis, stretch in changing:
            y = self._along(y, axis, stretch)
        if x.dtype.is_integer and y.dtype.is_float:
            y = y.call("round").clamp(*x.dtype.limits)
        y = y.cast(x.dtype)
        for axis, stretch in changing if self.transformation == "tf_crop_and_resize" else ():
            y = along(self._inside(stretch), axis, y.rank).where(y, _saturated(self.extrapolation, x.dtype))
        return y

    def _along(self, x: Tensor, axis: int, stretch: Stretch) -> Tensor:
        shape, positions = replaced(x.shape, axis, stretch.count), stretch.positions(self.transformation)
        shrinks = stretch.up < stretch.down

        def pixel(at: Sequence[Expr], offset: Expr | int = 0) -> Expr:
            return x[replaced(at, axis, (positions.whole(at[axis]) + offset).clamp(0, stretch.extent - 1))]

        def between_two(*at: Expr) -> Expr:
            fraction = positions.fraction(at[axis], x.dtype)
            return pixel(at) * (1 - fraction) + pixel(at, 1) * fraction

        if self.mode == "nearest":
            positions = positions.rounded(self.rounding or ("ceil" if shrinks else "floor"))
            return tabulate(shape, lambda *at: pixel(at))
        if self.mode == "linear" and not (self.antialias and shrinks):
            return tabulate(shape, between_two)
        weights = self._weights(stretch, positions, x.dtype)
        first = 1 - weights.shape[1] // 2
        return over_taps(
            shape, weights.shape[1:], "add", lambda at, tap: pixel(at, tap[0] + first) * weights[at[axis], tap[0]]
        )

    def _weights(self, stretch: Stretch, positions: Positions, dtype: DType) -> Tensor:
        """For each output, those of the pixels around its position. Antialiasing widens the filter."""
        up, down = (stretch.up, stretch.down) if self.antialias and stretch.up < stretch.down else (1, 1)
        radius = ceil_div(RADIUS[self.mode] * down, up)

        def weight(i: Expr, tap: Expr) -> Expr:
            offset = tap + 1 - radius
            distance = (offset.cast(dtype) - positions.fraction(i, dtype)) * (literal(up, dtype) / down)
            value = filter_weight(self.mode, distance, self.cubic_slope)
            inside = (positions.whole(i) + offset).within(stretch.extent)
            return inside.where(value, 0) if self.exclude_outside else value

        weights = tabulate((stretch.count, 2 * radius), weight)
        return weights / total(weights, [1]) if self.antialias or self.exclude_outside else weights

    def _inside(self, stretch: Stretch) -> Tensor:
        below = stretch.positions(self.transformation)
        above = below.rounded("ceil")
        return tabulate([stretch.count], lambda i: (below.whole(i) >= 0) & (above.whole(i) < stretch.extent))


def _saturated(value: float, dtype: DType) -> float:
    if dtype.is_float:
        return value
    return 0 if math.isnan(value) else round(min(max(value, dtype.limits[0]), dtype.limits[1]))


def _expect_count(name: str, values: Sequence[float], count: int) -> None:
    if len(values) != count:
        raise Invalid(f"{name} has {len(values)} numbers, but must have {count}", code="shape_mismatch")


def _scaled(extents: Sequence[int], scales: Sequence[float]) -> list[Stretch]:
    _expect_count("scales", scales, len(extents))
    return list(map(Stretch.by, extents, scales))


def _sized(extents: Sequence[int], sizes: Sequence[int], policy: AspectPolicy) -> list[Stretch]:
    _expect_count("sizes", sizes, len(extents))
    stretches = list(map(Stretch.to, extents, sizes))
    if policy == "stretch":
        return stretches
    chosen = stretches[0]
    for stretch in stretches[1:]:
        if (stretch.up * chosen.down < chosen.up * stretch.down) == (policy == "not_larger"):
            chosen = stretch
    return [stretch.at_scale_of(chosen) for stretch in stretches]


def _cropped(stretches: Sequence[Stretch], roi: Sequence[float]) -> list[Stretch]:
    _expect_count("roi", roi, 2 * len(stretches))
    if not all(map(math.isfinite, roi)):
        raise Invalid(f"roi is {list(roi)}, but must be finite")
    return [replace(stretch, region=(roi[n], roi[n + len(stretches)])) for n, stretch in enumerate(stretches)]


@operator("Resize", since=11)
def resize(
    x: Tensor,
    roi: list[float] | None = None,
    scales: list[float] | None = None,
    sizes: list[int] | None = None,
    *,
    mode: Filter,
    coordinate_transformation_mode: Transformation,
    nearest_mode: Rounding,
    cubic_coeff_a: float,
    exclude_outside: bool,
    extrapolation_value: float,
    antialias: bool = False,
    axes: list[int] | None = None,
    keep_aspect_ratio_policy: AspectPolicy = "stretch",
) -> Tensor:
    axes = axes_in(x.rank, axes or range(x.rank))
    if bool(scales) == bool(sizes):
        raise Invalid("exactly one of scales and sizes must be given")
    extents = [x.shape[axis] for axis in axes]
    stretches = _sized(extents, sizes, keep_aspect_ratio_policy) if sizes else _scaled(extents, scales or [])
    if roi and coordinate_transformation_mode == "tf_crop_and_resize":
        stretches = _cropped(stretches, roi)
    resample = Resampling(
        mode,
        coordinate_transformation_mode,
        nearest_mode,
        cubic_coeff_a,
        antialias,
        exclude_outside,
        extrapolation_value,
    )
    return resample(x, dict(zip(axes, stretches, strict=True)))


@operator("Resize", until=11)
def resize_by_scales(x: Tensor, scales: list[float], *, mode: Literal["nearest", "linear"]) -> Tensor:
    return Resampling(mode)(x, dict(enumerate(_scaled(x.shape, scales))))


@operator("Upsample", since=7)
def upsample(x: Tensor, scales: list[float], *, mode: Literal["nearest", "linear", "bilinear"]) -> Tensor:
    if any(scale < 1 for scale in scales):
        raise Invalid(f"scales are {scales}, but must be at least 1")
    return resize_by_scales(x, scales, mode="nearest" if mode == "nearest" else "linear")


@operator("Upsample", until=7)
def upsample_image(
    x: Tensor, *, height_scale: float, width_scale: float, mode: Literal["nearest", "linear", "bilinear"]
) -> Tensor:
    expect_rank("X", x, 4, 4)
    return upsample(x, [1, 1, height_scale, width_scale], mode=mode)
