"""Where a resized axis reads its input. Positions are exact fractions: a float's last bit can move a `floor`."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Literal

import numpy as np

from gpu.dtypes import INDEX, Array, DType
from gpu.errors import Invalid, TooLarge
from gpu.lazy.expr import Expr, literal
from gpu.lazy.sizes import content, exact_quotient
from gpu.lazy.tensor import Constant
from service.operators.vision.interpolation import FARTHEST

Transformation = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

LONGEST_TABLE = 2**25


@dataclass(frozen=True)
class Positions:
    """`(slope * i + offset) / divisor` for each `i` below `count`. Terms too large for an index use a table."""

    count: int
    slope: int
    offset: int
    divisor: int

    def whole(self, i: Expr) -> Expr:
        if self._largest < 2**31:
            return (i * self.slope + self.offset) // self.divisor
        return self._wholes[i].cast(INDEX)

    def fraction(self, i: Expr, dtype: DType) -> Expr:
        if self._largest < 2**31:
            return ((i * self.slope + self.offset) % self.divisor).cast(dtype) / literal(self.divisor, dtype)
        return Constant((self._numerators % int(self.divisor) / int(self.divisor)).astype(dtype.numpy))[i]

    def rounded(self, mode: Rounding) -> "Positions":
        """Moved so that `whole` rounds this way."""
        if mode in ("floor", "ceil"):
            return replace(self, offset=self.offset + (self.divisor - 1 if mode == "ceil" else 0))
        half = self.divisor - (1 if mode == "round_prefer_floor" else 0)
        return Positions(self.count, 2 * self.slope, 2 * self.offset + half, 2 * self.divisor)

    @cached_property
    def _largest(self) -> int:
        return abs(self.slope) * self.count + abs(self.offset) + self.divisor

    @cached_property
    def _numerators(self) -> Array:
        if self.count > LONGEST_TABLE:
            raise TooLarge(f"at this scale an axis can be resized to {LONGEST_TABLE} elements, not {self.count}")
        steps = np.arange(int(self.count), dtype=np.int64 if self._largest < 2**63 else object)
        return np.asarray(steps * int(self.slope) + int(self.offset))

    @cached_property
    def _wholes(self) -> Constant:
        return Constant((self._numerators // int(self.divisor)).clip(-FARTHEST, 2**31 - FARTHEST).astype(np.int32))


@dataclass(frozen=True)
class Stretch:
    """An axis that goes from `extent` to `count` elements, at a scale of `up / down`."""

    extent: int
    count: int
    up: int
    down: int
    region: tuple[float, float] = (0, 1)

    @classmethod
    def by(cls, extent: int, scale: float) -> "Stretch":
        if not 0 < scale < math.inf:
            raise Invalid(f"a scale is {scale}, but must be a finite number above 0")
        up, down = scale.as_integer_ratio()
        return cls(extent, extent * up // down, up, down)

    @classmethod
    def to(cls, extent: int, count: int) -> "Stretch":
        if count < 0 or (extent == 0 and count != 0):
            raise Invalid(f"an axis of size {extent} cannot be resized to {count}", code="shape_mismatch")
        if extent == 0:
            return cls(0, 0, 1, 1)
        if (factor := exact_quotient(count, extent)) is not None:
            return cls(extent, count, factor, 1)
        common = math.gcd(content(count), content(extent))
        return cls(extent, count, count // common, extent // common)

    def at_scale_of(self, other: "Stretch") -> "Stretch":
        count = (2 * self.extent * other.up + other.down) // (2 * other.down)
        return Stretch(self.extent, count, other.up, other.down)

    @property
    def changes(self) -> bool:
        return self.up != self.down or self.region != (0, 1)

    def positions(self, mode: Transformation) -> Positions:
        count, up, down, last = self.count, self.up, self.down, self.extent - 1
        match mode:
            case "pytorch_half_pixel" | "align_corners" if count == 1:
                return Positions(1, 0, 0, 1)
            case "half_pixel" | "pytorch_half_pixel":
                return Positions(count, 2 * down, down - up, 2 * up)
            case "half_pixel_symmetric":
                return Positions(count, 2 * down, up * last - down * (count - 1), 2 * up)
            case "tf_half_pixel_for_nn":
                return Positions(count, 2 * down, down, 2 * up)
            case "align_corners":
                return Positions(count, last, 0, count - 1)
            case "asymmetric":
                return Positions(count, down, 0, up)
        unit = math.lcm(*(Fraction(edge).denominator for edge in self.region))
        start, end = (int(Fraction(edge) * unit) for edge in self.region)
        if count == 1:
            return Positions(1, 0, (start + end) * last, 2 * unit)
        return Positions(count, (end - start) * last, start * last * (count - 1), unit * (count - 1))
