"""Values between pixels: the filters that resizing and sampling share."""

import math
from collections.abc import Sequence
from typing import Literal

from gpu.dtypes import FLOAT32, FLOAT64, INDEX, DType
from gpu.errors import Invalid
from gpu.lazy.expr import ZERO, Expr, literal

Filter = Literal["nearest", "linear", "cubic"]

RADIUS = {"linear": 1, "cubic": 2}
FARTHEST = 2**29  # positions are held to this, so that index arithmetic on them cannot overflow


def blending_dtype(dtype: DType) -> DType:
    """A float that holds every value of `dtype`, as far as there is one."""
    if dtype.is_float:
        return dtype.wide
    if not dtype.is_integer:
        raise Invalid(f"{dtype} values cannot be interpolated; use mode 'nearest'", code="dtype_mismatch")
    return FLOAT32 if dtype.bits < 32 else FLOAT64


def filter_weight(mode: Filter, distance: Expr, slope: float = -0.75) -> Expr:
    """A triangle, or Keys's cubic with the given slope at a distance of 1."""
    d = abs(distance)
    if mode == "linear":
        return (1 - d).maximum(0)
    near, far = (d * (slope + 2) - (slope + 3)) * d * d + 1, (d - 1) * (d - 2) * (d - 2) * slope
    return (d >= 2).where(0, (d <= 1).where(near, far))


def as_index(whole: Expr) -> Expr:
    return whole.clamp(-FARTHEST, FARTHEST).cast(INDEX)


def neighbour(mode: Filter, point: Sequence[Expr], tap: Sequence[Expr]) -> tuple[list[Expr], Expr]:
    """One of the `2 * RADIUS[mode]` pixels along each axis around `point`, and its weight."""
    position, weights = [], []
    for at, step in zip(point, tap, strict=True):
        offset, fraction = step + 1 - RADIUS[mode], at - at.floor()
        position.append(as_index(at.floor()) + offset)
        if mode == "linear":
            weights.append(offset.equals(ZERO).where(1 - fraction, fraction))
        else:
            weights.append(filter_weight(mode, offset.cast(at.dtype) - fraction))
    return position, math.prod(weights, start=literal(1, point[0].dtype))
