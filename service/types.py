"""ONNX's types, in the engine's terms."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import onnx

from gpu import dtypes
from gpu.dtypes import Array, DType
from gpu.errors import Invalid, Unsupported

# A tensor, a sequence, or an absent optional.
HostValue: TypeAlias = "Array | list[HostValue] | None"

_CODES = {name.lower(): code for name, code in onnx.TensorProto.DataType.items() if code}
_BY_CODE = {
    code: dtypes.of(onnx.helper.tensor_dtype_to_np_dtype(code))
    for name, code in _CODES.items()
    if "complex" not in name
}
_BY_NAME = dtypes.ALL | {name: _BY_CODE[code] for name, code in _CODES.items() if code in _BY_CODE}
CODE_OF = {dtype: code for code, dtype in _BY_CODE.items()}
SCHEMA_NAME = {_BY_CODE[code]: f"tensor({name})" for name, code in _CODES.items() if code in _BY_CODE}


def dtype_from(name: object) -> DType:
    """By NumPy's name, ONNX's name or ONNX's number."""
    key = name.lower() if isinstance(name, str) else name if type(name) is int else None
    found = _BY_NAME.get(key) if isinstance(key, str) else _BY_CODE.get(key or 0)
    if found:
        return found
    if key in _CODES or key in _CODES.values():
        raise Unsupported(f"dtype {name!r} is complex, which is not supported", code="unsupported_dtype")
    raise Invalid(f"{name!r:.60} is not a dtype; use one of {', '.join(dtypes.ALL)}", code="unknown_dtype")


@dataclass(frozen=True)
class ValueType:
    """What a graph declares about an input or an output. None is whatever it leaves open."""

    dtype: DType | None = None
    shape: tuple[int | str | None, ...] | None = None
    container: Literal["tensor", "sequence"] | None = None
    optional: bool = False

    @classmethod
    def parse(cls, declared: onnx.TypeProto, *, optional: bool = False) -> "ValueType":
        match declared.WhichOneof("value"):
            case None:
                return cls(optional=optional)
            case "optional_type":
                return cls.parse(declared.optional_type.elem_type, optional=True)
            case "sequence_type":
                return cls(cls.parse(declared.sequence_type.elem_type).dtype, None, "sequence", optional)
            case "tensor_type":
                tensor = declared.tensor_type
                shape = tuple(
                    axis.dim_value
                    if axis.HasField("dim_value") and axis.dim_value >= 0
                    else str(axis.dim_param) or None
                    for axis in tensor.shape.dim
                )
                dtype = dtype_from(tensor.elem_type) if tensor.elem_type else None
                return cls(dtype, shape if tensor.HasField("shape") else None, "tensor", optional)
            case other:
                raise Unsupported(f"inputs and outputs of {other} are not supported")

    @cached_property
    def varying_axes(self) -> dict[int, str]:
        return {axis: size or "?" for axis, size in enumerate(self.shape or ()) if not isinstance(size, int)}
