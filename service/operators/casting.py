"""Conversions between dtypes."""

from gpu.dtypes import DType
from gpu.lazy.tensor import Tensor
from service.operators.registry import operator


@operator("Cast")
def cast(x: Tensor, *, to: DType, saturate: bool = True, round_mode: str = "up") -> Tensor:
    return x.cast(to)


@operator("CastLike")
def cast_like(x: Tensor, target: Tensor, *, saturate: bool = True, round_mode: str = "up") -> Tensor:
    return cast(x, to=target.dtype, saturate=saturate, round_mode=round_mode)
