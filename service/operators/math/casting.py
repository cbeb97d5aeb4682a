"""Conversions between dtypes."""

import math
from typing import Literal

from gpu.dtypes import BOOL, FLOAT32, STRING, UINT8, DType, named
from gpu.errors import Invalid
from gpu.lazy.host import NotOnHost
from gpu.lazy.tensor import Tensor
from service.operators.registry import NEWEST, operator

RoundMode = Literal["up", "down", "nearest"]

E8M0 = named("float8_e8m0fnu")
MANTISSA_CARRY = {"up": 2**23 - 1, "down": 0, "nearest": 2**22}
SATURATES_EVERY_INFINITY_FROM = 24


def saturated(x: Tensor, dtype: DType) -> Tensor:
    """Values out of range become the nearest limit. `dtype` has at most 16 bits."""
    real = x.widened() if x.dtype.is_float else x.cast(FLOAT32)
    return real.clamp(*dtype.limits).cast(dtype)


@operator("Cast")
def cast(x: Tensor, *, to: DType, opset: int = NEWEST, saturate: bool = True, round_mode: RoundMode = "up") -> Tensor:
    if STRING in (x.dtype, to):
        raise NotOnHost  # leaves the node to the eager form
    if to is E8M0 and x.dtype is not E8M0:
        number = x.cast(FLOAT32) if x.dtype is BOOL else x.widened()
        return number.call("e8m0_code", MANTISSA_CARRY[round_mode], saturate).cast(UINT8).bitcast(E8M0)
    if not (saturate and to.is_float and to.bits == 8) or to is E8M0:
        return x.cast(to)
    if opset < SATURATES_EVERY_INFINITY_FROM and to.name.endswith("fnuz") and x.dtype.is_float:
        x = x.widened()
        x = x.call("is_inf").where(math.nan, x)
    return saturated(x, to)


@operator("CastLike")
def cast_like(x: Tensor, target: Tensor, *, opset: int, saturate: bool = True, round_mode: RoundMode = "up") -> Tensor:
    return cast(x, to=target.dtype, opset=opset, saturate=saturate, round_mode=round_mode)


@operator("BitCast")
def bit_cast(x: Tensor, *, to: DType) -> Tensor:
    if to is STRING or to.bits != x.dtype.bits:
        raise Invalid(f"{x.dtype} cannot be read as {to}: it takes a number of the same width", code="dtype_mismatch")
    return x.bitcast(to)
