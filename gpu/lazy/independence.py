"""Proves that a computation treats each row of its inputs alone, and all rows alike.

The number of rows is symbolic, so it shows in which axis of each tensor the rows lie, however they were reshaped.
"""

from collections.abc import Sequence

from gpu.lazy.expr import ZERO, Expr, coordinates, rebuild, substitute, variable
from gpu.lazy.sizes import Factor, always_equal, exact_quotient, mentions, symbol
from gpu.lazy.tensor import Contract, Map, Reduce, Scatter, Shape, Tensor, in_order, sizes_in
from gpu.lazy.views import replaced


class _Mixed(Exception):
    pass


def keeps_rows_apart(outputs: Sequence[Tensor], rows: Factor) -> bool:
    """Every input must have `rows` as its first size."""
    if not all(output.rank and always_equal(output.shape[0], symbol(rows)) for output in outputs):
        return False
    proof = _Proof(rows)
    try:
        for tensor in in_order(outputs):
            proof.check(tensor)
    except _Mixed:
        return False
    return True


class _Proof:
    def __init__(self, rows: Factor) -> None:
        self.rows, self.row = rows, variable("row", symbol(rows))

    def check(self, tensor: Tensor) -> None:
        match tensor:
            case Map():
                self._check_all(tensor.shape, tensor.body)
            case Reduce() if any(mentions(tensor.source.shape[axis], self.rows) for axis in tensor.axes):
                raise _Mixed
            case Contract():
                if any(mentions(extent, self.rows) for extent in tensor.inner):
                    raise _Mixed
                factors = tensor.factors(coordinates(tensor.shape), coordinates(tensor.inner, "inner"))
                self._check_all(tensor.shape, *factors)
            case Scatter():
                for write in tensor.writes:
                    self._check_all(write.shape, write.value, write.condition, tensor[write.position])

    def _row_axis(self, shape: Shape) -> tuple[int, int] | None:
        """The axis that holds the rows, and how many of its positions each takes."""
        axes = [axis for axis, extent in enumerate(shape) if mentions(extent, self.rows)]
        if not axes:
            return None
        share = exact_quotient(shape[axes[0]], symbol(self.rows))
        if len(axes) > 1 or share is None or mentions(share, self.rows):
            raise _Mixed
        return axes[0], share

    def _check_all(self, shape: Shape, *expressions: Expr) -> None:
        """With each read made relative to its own row, nothing may depend on the row or on how many there are."""
        split = {}
        if found := self._row_axis(shape):
            axis, share = found
            within = ZERO if always_equal(share, 1) else variable("within", share)
            split[coordinates(shape)[axis]] = self.row * share + within
        done: dict[Expr, Expr] = {}

        def relative(expr: Expr) -> Expr:
            if expr not in done:
                args = tuple(map(relative, expr.args))
                if expr.op == "read" and (source := self._row_axis(expr.detail.shape)):
                    args = replaced(args, source[0], args[source[0]] - self.row * source[1])
                done[expr] = expr if args == expr.args else rebuild(expr, args)
            return done[expr]

        for expr in (relative(substitute(expr, split)) for expr in expressions):
            if self.row in expr.variables or any(mentions(size, self.rows) for size in sizes_in(expr)):
                raise _Mixed
