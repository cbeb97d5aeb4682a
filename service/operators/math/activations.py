"""Activation functions. Those that are generic serve other operators too, on tensors or on single elements."""

import math
from typing import Literal, TypeVar

from gpu.dtypes import FLOAT32, FLOAT64
from gpu.lazy.arithmetic import Arithmetic
from gpu.lazy.tensor import Tensor
from service.operators.axes import along, expect_shape
from service.operators.math.elementwise import as_scalar
from service.operators.registry import operator

Values = TypeVar("Values", bound=Arithmetic)
Approximation = Literal["none", "tanh"]


@operator("Relu")
def relu(x: Values) -> Values:
    return x.maximum(0)


@operator("Clip")
def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    for name, bound, function in (("min", min, "max"), ("max", max, "min")):
        if isinstance(bound, Tensor):
            x = x.call(function, as_scalar(name, bound))
        elif bound is not None:
            x = x.widened().call(function, bound).cast(x.dtype)
    return x


@operator("Sigmoid")
def sigmoid(x: Values) -> Values:
    return x.widened().call("sigmoid").cast(x.dtype)


@operator("Tanh")
def tanh(x: Values) -> Values:
    return x.widened().call("tanh").cast(x.dtype)


@operator("Softplus")
def softplus(x: Values) -> Values:
    wide = x.widened()
    return (relu(wide) + (-wide.call("abs")).exp().call("log1p")).cast(x.dtype)


@operator("Softsign")
def softsign(x: Values) -> Values:
    wide = x.widened()
    return (wide / (wide.call("abs") + 1)).cast(x.dtype)


@operator("Gelu")
def gelu(x: Values, *, approximate: Approximation = "none") -> Values:
    wide = x.widened()
    if approximate == "tanh":  # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel
        return (wide * sigmoid(wide * (wide * wide * 0.044715 + 1) * math.sqrt(8 / math.pi))).cast(x.dtype)
    return (wide * 0.5 * (wide * -math.sqrt(0.5)).call("erfc")).cast(x.dtype)


@operator("Swish")
def swish(x: Values, *, alpha: float = 1) -> Values:
    wide = x.widened()
    return (wide * sigmoid(wide if alpha == 1 else wide * alpha)).cast(x.dtype)


@operator("SwiGLU")
def swiglu(gate: Tensor, value: Tensor, *, alpha: float) -> Tensor:
    expect_shape("B", value, gate.shape)
    return (swish(gate.widened(), alpha=alpha) * value.widened()).cast(gate.dtype)


@operator("GeGLU")
def geglu(gate: Tensor, value: Tensor, *, approximate: Approximation) -> Tensor:
    expect_shape("B", value, gate.shape)
    return (gelu(gate.widened(), approximate=approximate) * value.widened()).cast(gate.dtype)


@operator("Mish")
def mish(x: Values) -> Values:
    wide = x.widened()
    return (wide * tanh(softplus(wide))).cast(x.dtype)


@operator("LeakyRelu")
def leaky_relu(x: Values, *, alpha: float) -> Values:
    return (x < 0).where((x.widened() * alpha).cast(x.dtype), x)


@operator("PRelu")
def prelu(x: Tensor, slope: Tensor, *, opset: int) -> Tensor:
    if opset < 7 and slope.size == 1:
        slope = slope.reshape(())
    elif opset < 7 and slope.rank == 1 and x.rank > 1:  # one slope for each channel
        slope = along(slope, 1, x.rank)
    return (x < 0).where(x * slope.broadcast_to(x.shape), x)


@operator("ThresholdedRelu")
def thresholded_relu(x: Values, *, alpha: float) -> Values:
    return (x.widened() > alpha).where(x, 0)


@operator("Elu")
def elu(x: Values, *, alpha: float) -> Values:
    return (x < 0).where((x.widened().call("expm1") * alpha).cast(x.dtype), x)


@operator("Selu")
def selu(x: Values, *, alpha: float, gamma: float) -> Values:
    return (elu(x.widened(), alpha=alpha) * gamma).cast(x.dtype)


@operator("Celu")
def celu(x: Values, *, alpha: float) -> Values:
    return (x < 0).where(((x.widened() / alpha).call("expm1") * alpha).cast(x.dtype), x)


@operator("HardSigmoid")
def hard_sigmoid(x: Values, *, alpha: float, beta: float) -> Values:
    return (x.widened() * alpha + beta).clamp(0, 1).cast(x.dtype)


@operator("HardSwish")
def hard_swish(x: Values) -> Values:
    wide = x.widened()
    return (wide * ((wide + 3).clamp(0, 6) * (1 / 6))).cast(x.dtype)


@operator("Shrink")
def shrink(x: Tensor, *, bias: float, lambd: float) -> Tensor:
    wide = x.cast(FLOAT64 if x.dtype.is_integer and x.dtype.bits >= 32 else FLOAT32 if x.dtype.bits < 32 else x.dtype)
    return (wide < -lambd).where(wide + bias, (wide > lambd).where(wide - bias, 0)).cast(x.dtype)
