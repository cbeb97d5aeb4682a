"""Running sums and products along an axis."""

from gpu.lazy.expr import Expr
from gpu.lazy.reductions import identity_of
from gpu.lazy.scans import scan
from gpu.lazy.tensor import Tensor, tabulate
from gpu.lazy.views import replaced, strided
from service.operators.axes import axis_in
from service.operators.registry import operator


def _cumulative(name: str, function: str) -> None:
    @operator(name)
    def cumulative(x: Tensor, axis: int, *, exclusive: bool, reverse: bool) -> Tensor:
        axis = axis_in(x.rank, axis)
        length, identity = x.shape[axis], identity_of(function, x.dtype)

        def in_direction(y: Tensor) -> Tensor:
            return strided(y, axis, length - 1, length, -1) if reverse else y

        def shifted(*at: Expr) -> Expr:
            return (at[axis] > 0).where(totals[replaced(at, axis, at[axis] - 1)], identity)

        totals = scan(in_direction(x.widened()), axis, lambda earlier, later: earlier.call(function, later))
        return in_direction(tabulate(x.shape, shifted) if exclusive else totals).cast(x.dtype)


_cumulative("CumSum", "add")
_cumulative("CumProd", "mul")


def _log_add_exp(a: Expr, b: Expr) -> Expr:
    high, low = a.maximum(b), a.minimum(b)
    return (high.call("is_inf") | high.is_nan()).where(high, high + (low - high).exp().call("log1p"))


@operator("LogCumSumExp")
def log_cum_sum_exp(x: Tensor, *, axis: int) -> Tensor:
    return scan(x.widened(), axis_in(x.rank, axis), _log_add_exp, block=4).cast(x.dtype)
