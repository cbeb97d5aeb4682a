"""What the kernels share: walking several axes with one counter, a few neighbouring elements at a time."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpu.lazy.expr import TRUE, ZERO, Expr, substitute, unflatten


class Axes:
    """Variables that one flat index counts through, slowest first."""

    def __init__(self, variables: Iterable[Expr]) -> None:
        self.variables = [axis for axis in variables if axis is not ZERO]
        self.extents = [axis.detail[1] for axis in self.variables]
        self.count: int = math.prod(self.extents)

    def at(self, index: Expr) -> dict[Expr, Expr]:
        return dict(zip(self.variables, unflatten(index, self.extents), strict=True))


class Lanes(NamedTuple):
    """The arguments of `Shader.store`."""

    addresses: Sequence[Expr]
    values: Sequence[Expr]
    conditions: Sequence[Expr]

    @classmethod
    def at(
        cls, points: Sequence[tuple[dict[Expr, Expr], Expr]], address: Expr, value: Expr, condition: Expr = TRUE
    ) -> "Lanes":
        """Each point gives the variables' values, and whether it lies inside the tensor."""
        return cls(
            [substitute(address, point) for point, _ in points],
            [substitute(value, point) for point, _ in points],
            [inside & substitute(condition, point) for point, inside in points],
        )
