"""Element types: how each lies in a buffer, and which WGSL type computes with it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Kind = Literal["bool", "int", "uint", "float", "string"]


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """A buffer holds elements as NumPy does, so a type under 8 bits takes a whole byte."""

    name: str
    kind: Kind
    bits: int
    numpy: np.dtype[Any]

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return named, (self.name,)

    @cached_property
    def wgsl(self) -> str:
        return "bool" if self.kind == "bool" else f"{self.kind[0]}{max(self.bits, 32)}"

    @cached_property
    def itemsize(self) -> int:
        return self.numpy.itemsize

    @cached_property
    def is_float(self) -> bool:
        return self.kind == "float"

    @cached_property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @cached_property
    def wide(self) -> "DType":
        """The type of at least 32 bits in which sums of this one are kept."""
        return self if self.bits >= 32 or self.kind == "bool" else named(f"{self.kind}32")

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The lowest and highest finite values."""
        if self.kind == "bool":
            return 0, 1
        if self.is_float:
            return float(ml_dtypes.finfo(self.numpy).min), float(ml_dtypes.finfo(self.numpy).max)
        return int(ml_dtypes.iinfo(self.numpy).min), int(ml_dtypes.iinfo(self.numpy).max)


ALL: dict[str, DType] = {}
_BY_NUMPY: dict[np.dtype[Any], DType] = {}


def named(name: str) -> DType:
    return ALL[name]


def of(dtype: np.dtype[Any]) -> DType:
    return _BY_NUMPY[dtype]


def _define(name: str, kind: Kind, bits: int) -> DType:
    numpy = np.dtype(object if kind == "string" else getattr(ml_dtypes, name, name))
    ALL[name] = _BY_NUMPY[numpy] = DType(name, kind, bits, numpy)
    return ALL[name]


BOOL = _define("bool", "bool", 8)
STRING = _define("string", "string", 64)
INT2, INT4, INT8, INT16, INT32, INT64 = (_define(f"int{n}", "int", n) for n in (2, 4, 8, 16, 32, 64))
UINT2, UINT4, UINT8, UINT16, UINT32, UINT64 = (_define(f"uint{n}", "uint", n) for n in (2, 4, 8, 16, 32, 64))
FLOAT16, FLOAT32, FLOAT64 = (_define(f"float{n}", "float", n) for n in (16, 32, 64))
BFLOAT16 = _define("bfloat16", "float", 16)
for _format in ("8_e4m3fn", "8_e4m3fnuz", "8_e5m2", "8_e5m2fnuz", "8_e8m0fnu", "6_e2m3fn", "6_e3m2fn", "4_e2m1fn"):
    _define(f"float{_format}", "float", int(_format[0]))

# Positions in tensors. Unlike int32 data it never overflows, and its division rounds down.
INDEX = DType("index", "int", 32, np.dtype(np.int32))
