"""The protocol's datatypes, and its layout of a tensor as bytes."""

import math
import struct
from typing import Any

import numpy as np

from api.tensors.encoding import listed
from gpu import dtypes
from gpu.dtypes import BOOL, STRING, Array, DType
from gpu.errors import Invalid, Unsupported
from service.names import suggestion
from service.types import HostValue

Raw = bytes | memoryview

DATATYPES = {
    **{f"{kind}{bits}".upper(): dtypes.ALL[f"{kind}{bits}"] for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": dtypes.ALL[f"float{bits}"] for bits in (16, 32, 64)},
    "BF16": dtypes.ALL["bfloat16"],
    "BOOL": BOOL,
    "BYTES": STRING,
}
DATATYPE_OF: dict[DType | None, str] = {dtype: name for name, dtype in DATATYPES.items()}
_LENGTH = struct.Struct("<I")  # in front of each element of BYTES


def dtype_named(datatype: str, path: str) -> DType:
    if datatype not in DATATYPES:
        message = f"{datatype!r:.60} is not a datatype{suggestion(datatype, DATATYPES)}"
        raise Invalid(message, code="unknown_dtype", path=f"{path}.datatype")
    return DATATYPES[datatype]


def as_tensor(value: HostValue, name: str) -> tuple[Array, str]:
    """An output and its datatype."""
    if not isinstance(value, np.ndarray) or dtypes.of(value.dtype) not in DATATYPE_OF:
        message = f"output {name!r} is of a type that the Open Inference Protocol lacks; use POST /models/run"
        raise Unsupported(message, code="unsupported_dtype", path=f"outputs.{name}")
    return value, DATATYPE_OF[dtypes.of(value.dtype)]


def from_raw(raw: Raw, dtype: DType, shape: list[int], path: str) -> Array:
    """Numbers are a view of `raw`, which may be unaligned."""
    count = math.prod(shape)
    if dtype is STRING:
        return strings(_elements(raw, count, path), path).reshape(shape)
    if len(raw) != count * dtype.itemsize:
        message = f"{path} has {len(raw)} bytes, but {DATATYPE_OF[dtype]} of shape {shape} takes"
        raise Invalid(f"{message} {count * dtype.itemsize}", code="shape_mismatch", path=path)
    if dtype is BOOL and np.frombuffer(raw, np.uint8).max(initial=0) > 1:
        raise Invalid(f"{path} holds a byte that is neither 0 nor 1", code="invalid_value", path=path)
    return np.frombuffer(raw, dtype.numpy).reshape(shape)


def strings(elements: list[Raw], path: str) -> Array:
    try:
        return np.array([str(element, "utf-8") for element in elements], object)
    except UnicodeDecodeError as error:
        raise Invalid(f"{path} is not UTF-8, as ONNX's strings must be", code="invalid_value", path=path) from error


def _elements(raw: Raw, count: int, path: str) -> list[Raw]:
    elements: list[Raw] = []
    end = 0
    while len(elements) < count and end + _LENGTH.size <= len(raw):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(raw, end)[0]
        elements.append(raw[start:end])
    if len(elements) != count or end != len(raw):
        message = f"the {len(raw)} bytes of {path} are not {count} elements, each with its 4-byte length in front"
        raise Invalid(message, code="shape_mismatch", path=path)
    return elements


def to_raw(array: Array) -> Raw:
    if array.dtype != object:
        return array.ravel().view(np.uint8).data
    return b"".join(_LENGTH.pack(len(element)) + element for element in map(str.encode, array.flat))


def to_listed(array: Array) -> Any:
    """Unlike the rest of the API, the protocol has true and false, and all integers are numbers."""
    flat = np.require(array.ravel(), requirements="A")
    return flat if array.dtype.kind in "biu" else listed(flat, dtypes.of(array.dtype))
