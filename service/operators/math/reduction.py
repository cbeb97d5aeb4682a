"""Reductions, and the operators that normalise along an axis with one."""

import math
from collections.abc import Callable, Sequence

from gpu.dtypes import FLOAT32, FLOAT64, INT32, INT64
from gpu.errors import Invalid
from gpu.lazy.reductions import mean, reduce, total
from gpu.lazy.tensor import Tensor, tabulate
from service.operators.axes import axes_in, axis_in
from service.operators.indexing.shapes import flatten
from service.operators.registry import operator

Reduction = Callable[[Tensor, Sequence[int]], Tensor]


def _as_float(x: Tensor) -> Tensor:
    return x if x.dtype.is_float else x.cast(FLOAT64 if x.dtype.bits == 64 else FLOAT32)


def _log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    x = _as_float(x)
    peak = reduce(x, "max", axes)
    shift = peak.call("is_inf").where(0, peak)
    return total((x - shift).exp(), axes).log() + shift


def _dropped(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.reshape([extent for axis, extent in enumerate(x.shape) if axis not in axes])


def _reduction(name: str, function: Reduction) -> None:
    @operator(f"Reduce{name}")
    def reduction(
        x: Tensor, axes: list[int] | None = None, *, keepdims: bool, noop_with_empty_axes: bool = False
    ) -> Tensor:
        axes = axes_in(x.rank, axes or ([] if noop_with_empty_axes else range(x.rank)))
        result = function(x.widened(), axes).cast(x.dtype) if name not in ("Max", "Min") else function(x, axes)
        return result if keepdims else _dropped(result, axes)


_REDUCTIONS: dict[str, Reduction] = {
    "Sum": total,
    "Mean": mean,
    "Prod": lambda x, axes: reduce(x, "mul", axes),
    "Max": lambda x, axes: reduce(x, "max", axes),
    "Min": lambda x, axes: reduce(x, "min", axes),
    "L1": lambda x, axes: total(abs(x), axes),
    "L2": lambda x, axes: total(_as_float(x) * _as_float(x), axes).sqrt(),
    "SumSquare": lambda x, axes: total(x * x, axes),
    "LogSum": lambda x, axes: total(_as_float(x), axes).log(),
    "LogSumExp": _log_sum_exp,
}
for _name, _function in _REDUCTIONS.items():
    _reduction(_name, _function)


def position_of(x: Tensor, extreme: str, axis: int, *, last: bool = False) -> Tensor:
    """Where along `axis` the "max" or "min" is, as int32. A NaN counts as the extreme."""
    if x.shape[axis] == 0:
        raise Invalid(f"axis {axis} is empty, so it has no {extreme}imum", code="shape_mismatch")
    hit = x.equals(reduce(x, extreme, [axis]))
    hit = hit | x.is_nan() if x.dtype.is_float else hit
    places = tabulate(x.shape, lambda *at: hit[at].where(at[axis], 0 if last else x.shape[axis] - 1).cast(INT32))
    return reduce(places, "max" if last else "min", [axis])


def _arg_extreme(name: str, extreme: str) -> None:
    @operator(name)
    def arg_extreme(x: Tensor, *, axis: int, keepdims: bool, select_last_index: bool = False) -> Tensor:
        axis = axis_in(x.rank, axis)
        found = position_of(x, extreme, axis, last=select_last_index).cast(INT64)
        return found if keepdims else _dropped(found, [axis])


_arg_extreme("ArgMax", "max")
_arg_extreme("ArgMin", "min")


def softmax(x: Tensor, axis: int) -> Tensor:
    """In the wide dtype. The powers and their sum are rounded to `x`'s, as in ONNX's definition, short of overflow."""
    powers = (x.widened() - reduce(x.widened(), "max", [axis])).call("exp_of_difference").cast(x.dtype).widened()
    exact = total(powers, [axis])
    rounded = exact.cast(x.dtype).widened()
    return powers * (1 / rounded.call("is_inf").where(exact, rounded))


def log_softmax(x: Tensor, axis: int) -> Tensor:
    """The largest term is 1. Leaving it out of the sum keeps the others from being rounded away."""
    x = x.widened()
    shifted = x - reduce(x, "max", [axis])
    is_peak = shifted.equals(0)
    rest = total(is_peak.where(0, shifted.exp()), [axis]) + (total(is_peak.cast(x.dtype), [axis]) - 1)
    return shifted - rest.call("log1p")


def hardmax(x: Tensor, axis: int) -> Tensor:
    first = position_of(x, "max", axis)
    return tabulate(x.shape, lambda *at: first.broadcast_read(at).equals(at[axis].cast(INT32)).cast(x.dtype))


def _along_axis(name: str, function: Callable[[Tensor, int], Tensor]) -> None:
    @operator(name)
    def along_axis(x: Tensor, *, axis: int, opset: int) -> Tensor:
        axis = axis_in(x.rank, axis)
        if x.size == 0:
            return x
        if opset < 13 and math.prod(x.shape[axis + 1 :]) != 1:
            return function(flatten(x, axis=axis), 1).cast(x.dtype).reshape(x.shape)
        return function(x, axis).cast(x.dtype)


_along_axis("Softmax", softmax)
_along_axis("LogSoftmax", log_softmax)
_along_axis("Hardmax", hardmax)
