"""Determinants, by Gaussian elimination with partial pivoting."""

from collections.abc import Sequence
from typing import Any

from gpu.dtypes import FLOAT32, FLOAT64, INDEX, INT32, INT64, DType
from gpu.errors import Invalid
from gpu.lazy.expr import Expr
from gpu.lazy.tensor import Tensor, full, tabulate
from gpu.lazy.views import merge_axes
from service.graphs.running import Run
from service.operators.math.reduction import position_of
from service.operators.tokens.recurrences import Recurrence, recurrent_operator

# The integer of the same width, the weight in it of the exponent's lowest bit, and the exponent's bias.
_FORMATS = {FLOAT32: (INT32, 2**23, 127), FLOAT64: (INT64, 2**52, 1023)}


@recurrent_operator("Det")
def det(x: Any, *, run: Run | None = None) -> tuple[Any, ...]:
    if len(x.shape) < 2 or x.shape[-1] != x.shape[-2]:
        raise Invalid(f"X has shape {list(x.shape)}, but must end in a square matrix", code="shape_mismatch")
    return Elimination().over(x.shape[-1], [x], run)


class Elimination(Recurrence):
    """The pivots' product is kept as a fraction and an exponent, as it may leave the floats' range on the way."""

    carried, recorded = 3, 0

    def begin(self, *inputs: Any) -> Sequence[Tensor]:
        matrices = merge_axes(inputs[0].widened(), 0, inputs[0].rank - 2)
        count, dtype = matrices.shape[:1], matrices.dtype
        return matrices, full(count, 1, dtype), full(count, 0, _FORMATS[dtype][0])

    def advance(self, step: Expr, *tensors: Any) -> Sequence[Tensor]:
        matrices, fraction, exponent = tensors
        candidates = tabulate(matrices.shape[:2], lambda m, row: (row >= step).where(abs(matrices[m, row, step]), -1))
        rows = position_of(candidates, "max", 1).reshape(fraction.shape).cast(INDEX)
        pivots = tabulate(rows.shape, lambda m: matrices[m, rows[m], step])

        def swapped(m: Expr, row: Expr, column: Expr) -> Expr:
            """The pivot's row moves up to a place that is never read again."""
            return matrices[m, row.equals(rows[m]).where(step, row), column]  # type: ignore[no-any-return]

        factors = tabulate(
            candidates.shape, lambda m, row: pivots[m].equals(0).where(0, swapped(m, row, step) / pivots[m])
        )
        reduced = tabulate(
            matrices.shape,
            lambda m, row, column: swapped(m, row, column) - factors[m, row] * matrices[m, rows[m], column],
        )
        pivot, pivot_exponent = _split(
            tabulate(rows.shape, lambda m: rows[m].equals(step).where(pivots[m], -pivots[m]))
        )
        fraction, carry = _split(fraction * pivot)
        return reduced, fraction, exponent + pivot_exponent + carry

    def finish(self, inputs: Sequence[Any], state: Sequence[Tensor], histories: Sequence[Tensor]) -> Sequence[Tensor]:
        (x,), (_, fraction, exponent) = inputs, state
        half = exponent / 2
        product = fraction * _power_of_two(half, fraction.dtype) * _power_of_two(exponent - half, fraction.dtype)
        return [fraction.equals(0).where(0, product).cast(x.dtype).reshape(x.shape[:-2])]


def _power_of_two(exponent: Tensor, dtype: DType) -> Tensor:
    """Or the nearest that is a normal number."""
    _, unit, bias = _FORMATS[dtype]
    return ((exponent.clamp(1 - bias, bias) + bias) * unit).bitcast(dtype)


def _split(x: Tensor) -> tuple[Tensor, Tensor]:
    """Exactly, into a number near 1 and a power of two."""
    integer, unit, bias = _FORMATS[x.dtype]
    exponent = (abs(x).bitcast(integer) / unit - bias).clamp(1 - bias, bias - 1)
    return x * _power_of_two(-exponent, x.dtype), exponent
