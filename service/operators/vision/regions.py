"""Operators on regions of an image. The pools are eager: the largest region sets how long their loops are."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

from gpu.dtypes import INDEX, INT32
from gpu.errors import Invalid
from gpu.lazy.checks import require
from gpu.lazy.expr import Expr, all_of, fold, literal
from gpu.lazy.host import values_of
from gpu.lazy.reductions import reduce
from gpu.lazy.tensor import Position, Tensor, full, tabulate
from gpu.lazy.views import padded, strided
from gpu.runtime.values import Value
from service.graphs.running import Run
from service.operators.axes import axes_in, expect_rank, expect_shape
from service.operators.registry import operator
from service.operators.vision.interpolation import as_index, neighbour
from service.operators.vision.sampling import sample
from service.operators.vision.windows import over_taps, per_axis


def _most_taps(rois: Tensor, taps: Callable[[Expr, int], Expr]) -> Tensor:
    """The most that any region needs along each of the two axes, and at least 1."""
    needed = tabulate((rois.shape[0], 2), lambda roi, axis: axis.equals(0).where(taps(roi, 0), taps(roi, 1)))
    return reduce(needed.cast(INT32), "max", [0]).maximum(1)


def _expect_regions(x: Tensor, rois: Tensor, columns: int) -> None:
    expect_rank("X", x, 4, 4)
    expect_rank("rois", rois, 2, 2)
    expect_shape("rois", rois, (rois.shape[0], columns))


def _checked_images(images: Tensor, batch: int) -> Tensor:
    require((images >= 0) & (images < batch), "a region's image is out of range for a batch of {}", batch)
    return images.cast(INDEX)


class _AlignedBins:
    """Where one region's samples lie along one axis. Those far outside the image are all 0, and are skipped."""

    def __init__(self, start: Expr, length: Expr, bins: int, sampling_ratio: int, extent: int) -> None:
        self.start, self.size, self.adaptive = start, length / bins, sampling_ratio == 0
        # In integers, because the rounding of a division could add a sample.
        self.samples = (as_index(length.call("ceil")) + bins - 1) // bins if self.adaptive else literal(sampling_ratio)
        self.spacing = self.size / self.samples.cast(start.dtype)
        self.taps = self.samples.minimum(2 * extent + 10) if self.adaptive else self.samples  # over half a pixel apart

    def point(self, bin: Expr, tap: Expr) -> tuple[Expr, Expr]:
        """A sample's position, and whether the bin has that many."""
        real = self.start.dtype
        corner = self.start + bin.cast(real) * self.size
        if self.adaptive:
            tap += as_index((-2 - corner) / self.spacing).clamp(0, self.samples - self.taps)
        return corner + (tap.cast(real) + 0.5) * self.size / self.samples.cast(real), tap < self.samples


def _aligned_sample(x: Tensor, plane: Position, point: Sequence[Expr], mode: str) -> Expr:
    """Up to a pixel outside the image, a sample takes the border's value. "max" keeps only its largest term."""
    extents = x.shape[2:]
    near = all_of((at >= -1) & (at <= extent) for at, extent in zip(point, extents, strict=True))
    point = [at.clamp(0, extent - 1) for at, extent in zip(point, extents, strict=True)]

    def largest(so_far: Expr, *tap: Expr) -> Expr:
        (row, column), weight = neighbour("linear", point, tap)
        pixel = x[(*plane, row.minimum(extents[0] - 1), column.minimum(extents[1] - 1))]
        return so_far.maximum(pixel.widened() * weight)

    if mode == "avg":
        return near.where(sample(x, plane, point, padding="border"), 0)
    return near.where(fold([2, 2], literal(-math.inf, x.dtype.wide), largest), 0)


@operator("RoiAlign", mode="eager")
def roi_align(
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    run: Run,
    mode: Literal["avg", "max"],
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "output_half_pixel",
) -> Value:
    outputs = per_axis("the output's size", [output_height, output_width], 2, 1)
    if sampling_ratio < 0:
        raise Invalid(f"sampling_ratio is {sampling_ratio}, but must be at least 0")

    def bins(x: Tensor, rois: Tensor, roi: Expr, axis: int) -> _AlignedBins:
        start, end = (rois[roi, column - axis].widened() * spatial_scale for column in (1, 3))
        if coordinate_transformation_mode == "half_pixel":
            start, end = start - 0.5, end - 0.5
        length = end - start if coordinate_transformation_mode == "half_pixel" else (end - start).maximum(1)
        return _AlignedBins(start, length, outputs[axis], sampling_ratio, x.shape[2 + axis])

    def measure(x: Tensor, rois: Tensor) -> Tensor:
        _expect_regions(x, rois, 4)
        return _most_taps(rois, lambda roi, axis: bins(x, rois, roi, axis).taps)

    def pool(x: Tensor, rois: Tensor, images: Tensor, most: Tensor | None = None) -> Tensor:
        _expect_regions(x, rois, 4)
        expect_shape("batch_indices", images, rois.shape[:1])
        images, shape = _checked_images(images, x.shape[0]), (rois.shape[0], x.shape[1], *outputs)

        def term(at: Position, tap: Position) -> Expr:
            point, exists = zip(
                *(bins(x, rois, at[0], axis).point(at[2 + axis], tap[axis]) for axis in (0, 1)), strict=True
            )
            value = _aligned_sample(x, (images[at[0]], at[1]), point, mode)
            return all_of(exists).where(value, 0 if mode == "avg" else -math.inf)

        def finished(*at: Expr) -> Expr:
            rows, columns = (bins(x, rois, at[0], axis).samples.cast(x.dtype.wide) for axis in (0, 1))
            return ((rows > 0) & (columns > 0)).where(combined[at] / (rows * columns if mode == "avg" else 1), 0)

        taps = [sampling_ratio] * 2 if most is None else values_of(most)
        combined = over_taps(shape, taps, "add" if mode == "avg" else "max", term)
        return full(shape, 0, x.dtype) if x.size == 0 else tabulate(shape, finished).cast(x.dtype)

    most = [] if sampling_ratio else run.lazily(measure, x, rois)
    return run.lazily(pool, x, rois, batch_indices, *most)[0]


def _rounded_outward(value: Expr) -> Expr:
    """To the nearest pixel, with halves going away from zero."""
    whole = value.call("trunc")
    return as_index(whole + ((value - whole) * 2).call("trunc"))


@operator("MaxRoiPool", mode="eager")
def max_roi_pool(x: Value, rois: Value, *, run: Run, pooled_shape: list[int], spatial_scale: float) -> Value:
    outputs = per_axis("pooled_shape", pooled_shape, 2, 1)

    def region(rois: Tensor, roi: Expr, axis: int) -> tuple[Expr, Expr]:
        start, end = (_rounded_outward(rois[roi, column - axis].widened() * spatial_scale) for column in (2, 4))
        return start, (end - start + 1).maximum(1)

    def pixels(x: Tensor, rois: Tensor, at: Position, axis: int) -> tuple[Expr, Expr]:
        """The start and end of a bin. The length is divided first, so that no product overflows."""
        (start, length), bins, bin = region(rois, at[0], axis), outputs[axis], at[2 + axis]
        first, end = (
            (start + length // bins * edge + (length % bins * edge + up) // bins).clamp(0, x.shape[2 + axis])
            for edge, up in ((bin, 0), (bin + 1, bins - 1))
        )
        return first, end

    def measure(x: Tensor, rois: Tensor) -> Tensor:
        _expect_regions(x, rois, 5)
        return _most_taps(
            rois, lambda roi, axis: (region(rois, roi, axis)[1] // outputs[axis] + 2).minimum(x.shape[2 + axis])
        )

    def pool(x: Tensor, rois: Tensor, most: Tensor) -> Tensor:
        images = _checked_images(strided(rois, 1, 0, 1).widened(), x.shape[0])

        def term(at: Position, tap: Position) -> Expr:
            (top, bottom), (left, right) = (pixels(x, rois, at, axis) for axis in (0, 1))
            row, column = top + tap[0], left + tap[1]
            value = ((row < bottom) & (column < right)).where(x[images[at[0], 0], at[1], row, column], -math.inf)
            return ((top < bottom) & (left < right)).where(value, 0)

        return over_taps((rois.shape[0], x.shape[1], *outputs), values_of(most), "max", term)

    return run.lazily(pool, x, rois, *run.lazily(measure, x, rois))[0]


@operator("CenterCropPad")
def center_crop_pad(x: Tensor, shape: list[int], *, axes: list[int] | None = None) -> Tensor:
    axes = axes_in(x.rank, axes or range(x.rank))
    if len(shape) != len(axes) or any(extent < 0 for extent in shape):
        raise Invalid(f"shape is {shape}, but must be {len(axes)} numbers of at least 0", code="shape_mismatch")
    wanted = dict(zip(axes, shape, strict=True))
    growth = [wanted.get(axis, extent) - extent for axis, extent in enumerate(x.shape)]
    before = [amount // 2 if amount >= 0 else -(-amount // 2) for amount in growth]
    return padded(x, before, [amount - part for amount, part in zip(growth, before, strict=True)], 0)
