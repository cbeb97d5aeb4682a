"""Arithmetic, comparison and logic on each element."""

from collections.abc import Callable
from functools import reduce
from typing import Literal

from gpu.dtypes import BOOL, FLOAT32, FLOAT64, INT64
from gpu.errors import Invalid
from gpu.lazy.checks import require
from gpu.lazy.tensor import Tensor, broadcast_shapes, full
from service.operators.axes import along, axis_in
from service.operators.registry import operator

Binary = Callable[[Tensor, Tensor], Tensor]


def as_scalar(name: str, x: Tensor) -> Tensor:
    if x.size != 1:
        raise Invalid(f"{name} has shape {list(x.shape)}, but must be one number", code="shape_mismatch")
    return x.reshape(())


def _unary(name: str, function: str) -> None:
    @operator(name)
    def unary(x: Tensor) -> Tensor:
        return x.call(function)


def _rounded(name: str) -> None:
    @operator(name)
    def rounded(x: Tensor) -> Tensor:
        real = x.widened() if x.dtype.is_float else x.cast(FLOAT32)  # Erf took integers before opset 13
        return real.call(name.lower()).cast(x.dtype)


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
    dtypes = base.dtype, exponent.dtype
    if exponent.uniform is not None and exponent.uniform.number in (1, 2, 3):
        product = reduce(Tensor.__mul__, [base.widened()] * int(exponent.uniform.number))
        return product.cast(base.dtype).broadcast_to(broadcast_shapes(base.shape, exponent.shape))
    if base.dtype.is_integer and exponent.dtype.is_integer:
        whole = base.dtype if exponent.dtype.limits[1] <= base.dtype.limits[1] else INT64
        return base.cast(whole).call("pow", exponent.cast(whole)).cast(base.dtype)
    real = FLOAT64 if FLOAT64 in dtypes or base.dtype.is_integer else FLOAT32
    result = base.cast(real).call("pow", exponent.cast(real))
    if exponent.dtype.is_integer:  # as a float, a large odd exponent is even
        result = (exponent & 1).equals(1).where(result.call("copy_sign", base.cast(real)), result)
    return result.cast(base.dtype)


def _divisor(x: Tensor) -> Tensor:
    if x.dtype.is_integer:
        require(~x.equals(0), "an integer is divided by zero")
    return x


for _name in ("Abs", "Neg", "Not", "Floor", "Ceil", "Round"):
    _unary(_name, _name.lower())
for _name in ("Sqrt", "Exp", "Expm1", "Log", "Log1p", "Erf", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"):
    _rounded(_name)
for _name in ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan"):
    _rounded(_name)
_unary("BitwiseNot", "not")
_unary("IsNaN", "is_nan")

_BINARY: dict[str, Binary] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": lambda a, b: a / _divisor(b),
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

_variadic("Max", "max")
_variadic("Min", "min")


@operator("Sum")
def sum_(*inputs: Tensor) -> Tensor:
    return reduce(Tensor.__add__, (x.widened() for x in inputs)).cast(inputs[0].dtype)


@operator("Mean")
def mean(*inputs: Tensor) -> Tensor:
    return (sum_(*(x.widened() for x in inputs)) / len(inputs)).cast(inputs[0].dtype)


@operator("Reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return (1 / x.widened()).cast(x.dtype)


@operator("Sign")
def sign(x: Tensor) -> Tensor:
    signs = (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)
    return x.is_nan().where(x, signs) if x.dtype.is_float else signs


@operator("IsInf")
def is_inf(x: Tensor, *, detect_negative: bool, detect_positive: bool) -> Tensor:
    wanted = (x < 0).where(full((), detect_negative, BOOL), full((), detect_positive, BOOL))
    return x.call("is_inf") & wanted


@operator("BitShift")
def bit_shift(x: Tensor, amount: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    return x.call(f"shift_{direction.lower()}", amount)


@operator("Mod")
def modulo(a: Tensor, b: Tensor, *, fmod: Literal[0, 1]) -> Tensor:
    return a.call("fmod" if fmod else "mod", _divisor(b))


@operator("Where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return condition.where(x, y)
