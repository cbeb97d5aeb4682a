"""Arithmetic, comparison and logic on each element."""

from collections.abc import Callable
from functools import reduce
from typing import Literal

from gpu.dtypes import FLOAT32, FLOAT64
from gpu.errors import Invalid
from gpu.lazy.tensor import Tensor, broadcast_shapes
from service.operators.axes import along, axis_in
from service.operators.registry import operator

Binary = Callable[[Tensor, Tensor], Tensor]


def _unary(name: str, function: str) -> None:
    @operator(name)
    def unary(x: Tensor) -> Tensor:
        return x.call(function)


def _binary(name: str, function: Binary) -> None:
    operator(name, since=7)(function)

    @operator(name, until=7)
    def before_numpy_broadcasting(a: Tensor, b: Tensor, *, broadcast: bool, axis: int | None = None) -> Tensor:
        if not broadcast and a.shape != b.shape:
            raise Invalid(
                f"shapes {list(a.shape)} and {list(b.shape)} differ, and broadcast is 0", code="shape_mismatch"
            )
        aligned = b if axis is None else along(b, axis_in(a.rank, axis), a.rank)
        return function(a, aligned.broadcast_to(a.shape))


def _variadic(name: str, function: str) -> None:
    @operator(name)
    def variadic(*inputs: Tensor) -> Tensor:
        return reduce(lambda a, b: a.call(function, b), inputs)


def power(base: Tensor, exponent: Tensor) -> Tensor:
    if exponent.uniform is not None and exponent.uniform.number in (1, 2, 3):
        product = reduce(Tensor.__mul__, [base] * int(exponent.uniform.number))
        return product.broadcast_to(broadcast_shapes(base.shape, exponent.shape))
    if base.dtype.is_integer and exponent.dtype.is_integer:
        return base.call("pow", exponent.cast(base.dtype))
    precise = FLOAT64 if FLOAT64 in (base.dtype, exponent.dtype) else FLOAT32
    return base.cast(precise).call("pow", exponent.cast(precise)).cast(base.dtype)


for _name in ("Abs", "Neg", "Not", "Floor", "Ceil", "Round", "Sqrt", "Exp", "Log", "Erf"):
    _unary(_name, _name.lower())
_unary("BitwiseNot", "not")
_unary("IsNaN", "is_nan")

_BINARY: dict[str, Binary] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": lambda a, b: a / b,
    "Pow": power,
    "Equal": lambda a, b: a.equals(b),
    "Less": lambda a, b: a < b,
    "LessOrEqual": lambda a, b: a <= b,
    "Greater": lambda a, b: a > b,
    "GreaterOrEqual": lambda a, b: a >= b,
    "And": lambda a, b: a & b,
    "Or": lambda a, b: a | b,
    "Xor": lambda a, b: a ^ b,
}
for _name, _function in _BINARY.items():
    _binary(_name, _function)
for _name in ("And", "Or", "Xor"):
    operator(f"Bitwise{_name}")(_BINARY[_name])

_variadic("Sum", "add")
_variadic("Max", "max")
_variadic("Min", "min")


@operator("Mod")
def modulo(a: Tensor, b: Tensor, *, fmod: Literal[0, 1]) -> Tensor:
    return a.call("fmod" if fmod else "mod", b)


@operator("Where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return condition.where(x, y)
