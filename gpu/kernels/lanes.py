"""What the kernels share: walking several axes with one counter, a few neighbouring elements at a time."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpu.compiler.storage import LANES
from gpu.lazy.expr import TRUE, ZERO, Expr, substitute, unflatten

Point = tuple[dict[Expr, Expr], Expr]  # the variables' values, and whether they lie inside the tensor


class Axes:
    """Variables that one flat index counts through, slowest first."""

    def __init__(self, variables: Iterable[Expr]) -> None:
        self.variables = [axis for axis in variables if axis is not ZERO]
        self.extents = [axis.detail[1] for axis in self.variables]
        self.count: int = math.prod(self.extents)
        self._points: dict[Expr, dict[Expr, Expr]] = {}

    def at(self, index: Expr) -> dict[Expr, Expr]:
        if index not in self._points:
            self._points[index] = dict(zip(self.variables, unflatten(index, self.extents), strict=True))
        return self._points[index]

    def lanes(self, quad: Expr) -> list[Point]:
        indices = (quad * LANES + lane for lane in range(LANES))
        return [(self.at(index), index < self.count) for index in indices]


class Lanes(NamedTuple):
    """The arguments of `Shader.store`."""

    addresses: Sequence[Expr]
    values: Sequence[Expr]
    conditions: Sequence[Expr]

    @classmethod
    def at(cls, points: Sequence[Point], address: Expr, value: Expr, condition: Expr = TRUE) -> "Lanes":
        return cls(
            [substitute(address, point) for point, _ in points],
            [substitute(value, point) for point, _ in points],
            [inside & substitute(condition, point) for point, inside in points],
        )
