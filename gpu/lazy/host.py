"""Evaluates shape arithmetic on the host while tracing, from the same expressions that would run on the GPU."""

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gpu.dtypes import BOOL, DType
from gpu.lazy.expr import Expr, strides_of
from gpu.lazy.sizes import Size, is_static
from gpu.lazy.tensor import Constant, Input, Map, Reduce, Reshaped, Tensor

MOST_STEPS = 20_000  # anything longer is not shape arithmetic


class NotOnHost(Exception):
    """The values depend on work that only the GPU may do."""


def _divide(a: Any, b: Any) -> Any:
    if isinstance(a, float):
        return a / b
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _divide,
    "mod": operator.mod,
    "neg": operator.neg,
    "abs": abs,
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": lambda a, b: a <= b <= a,  # not `==`, whose guards `service.batching` takes to be harmless
    "floor": math.floor,
    "ceil": math.ceil,
    "sqrt": math.sqrt,
    "cast": lambda value: value,
}


def values_of(tensor: Tensor, *, read_inputs: bool = True) -> list[Any]:
    """The elements in row-major order. Integers among them may be varying sizes."""
    while isinstance(tensor, Reshaped):
        tensor = tensor.source
    if isinstance(tensor, Constant):
        return list(tensor.array.ravel().tolist())
    if tensor.size > MOST_STEPS:
        raise NotOnHost
    if isinstance(tensor, Input) and read_inputs:
        return [tensor.contents(index) for index in range(tensor.size)]
    evaluator = _Evaluator(read_inputs)
    try:
        return [evaluator.element(tensor, at) for at in itertools.product(*map(range, tensor.shape))]
    except (ArithmeticError, ValueError, IndexError, RecursionError) as error:
        raise NotOnHost from error  # the GPU defines what these give


class _Evaluator:
    def __init__(self, read_inputs: bool) -> None:
        self.read_inputs = read_inputs
        self.known: dict[tuple[Tensor, tuple[int, ...]], Any] = {}

    def element(self, tensor: Tensor, at: tuple[int, ...]) -> Any:
        if (tensor, at) not in self.known:
            if len(self.known) > MOST_STEPS:
                raise NotOnHost
            self.known[tensor, at] = self._compute(tensor, at)
        return self.known[tensor, at]

    def _compute(self, tensor: Tensor, at: tuple[int, ...]) -> Any:
        match tensor:
            case Constant():
                return tensor.array.item(tuple(map(int, at)))
            case Input() if self.read_inputs and not tensor.dtype.is_float:
                return tensor.contents(int(sum(map(operator.mul, at, strides_of(tensor.shape)))))
            case Map():
                return self._value(tensor.body, dict(zip(tensor.axes, at, strict=True)))
            case Reduce() if not tensor.dtype.is_float and is_static(tensor.source.size):
                spans = [range(n) if a in tensor.axes else [at[a]] for a, n in enumerate(tensor.source.shape)]
                values = (self.element(tensor.source, inner) for inner in itertools.product(*spans))
                combine: dict[str, Callable[..., Any]] = {"add": sum, "mul": math.prod, "max": max, "min": min}
                return _fitted(combine[tensor.function](values), tensor.dtype)
        raise NotOnHost

    def _value(self, expr: Expr, known: dict[Expr, Any]) -> Any:
        if expr not in known:
            known[expr] = self._evaluate(expr, known)
        return known[expr]

    def _evaluate(self, expr: Expr, known: dict[Expr, Any]) -> Any:
        if expr.op == "where":
            return self._value(expr.args[1 if self._value(expr.args[0], known) else 2], known)
        if expr.op == "fold":
            raise NotOnHost
        args = [self._value(arg, known) for arg in expr.args]
        match expr.op:
            case "literal":
                return _fitted(expr.number, expr.dtype)
            case "linear":
                return sum(map(operator.mul, args, expr.detail[0]), expr.detail[1])
            case "quotient":
                return args[0] // expr.detail
            case "read":
                return self.element(expr.detail, tuple(args))
            case "not" if expr.dtype is BOOL:
                return not args[0]
        if expr.op not in _FUNCTIONS or any(isinstance(arg, float) and math.isnan(arg) for arg in args):
            raise NotOnHost
        return _fitted(_FUNCTIONS[expr.op](*args), expr.dtype)


def _fitted(value: Any, dtype: DType) -> Any:
    if dtype is BOOL:
        return not 0 <= value <= 0
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return float(dtype.numpy.type(float(value)))
    value = value if isinstance(value, Size) else int(value)
    if not dtype.limits[0] <= value <= dtype.limits[1]:
        raise NotOnHost
    return value
