"""Gives the loosely typed attributes of a request the types that an operator's schema asks for."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto

from gpu.errors import Invalid, Unsupported
from service.graphs.schemas import Schema
from service.limits import bytes_of, check_limit
from service.types import CODE_OF, dtype_from

NON_FINITE = {"NaN": np.nan, "Infinity": np.inf, "-Infinity": -np.inf}
_DTYPE_ATTRIBUTES = {"to", "dtype", "output_dtype", "output_datatype", "stash_type", "precision", "softmax_precision"}


def _integer(value: Any) -> int:
    if isinstance(value, float) and not value.is_integer():
        raise ValueError
    return int(value)


def _number(value: Any) -> float:
    return NON_FINITE[value] if isinstance(value, str) else float(value)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def _tensor(value: Any) -> onnx.TensorProto:
    if not isinstance(value, np.ndarray):
        value = np.array(value, np.int64 if np.array(value).dtype.kind == "i" else np.float32)
    check_limit("max_expansion", bytes_of([value]), "the attribute", "bytes")
    return onnx.numpy_helper.from_array(value)


def _listed(item: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    return lambda value: [item(entry) for entry in (value if isinstance(value, list) else [value])]


_READERS: dict[int, tuple[str, Callable[[Any], Any]]] = {
    AttributeProto.INT: ("an integer", _integer),
    AttributeProto.FLOAT: ("a number", _number),
    AttributeProto.STRING: ("a string", _text),
    AttributeProto.TENSOR: ("a tensor", _tensor),
    AttributeProto.INTS: ("a list of integers", _listed(_integer)),
    AttributeProto.FLOATS: ("a list of numbers", _listed(_number)),
    AttributeProto.STRINGS: ("a list of strings", _listed(_text)),
}


def make_attribute(schema: Schema, name: str, value: Any) -> AttributeProto:
    kind: Any = int(schema.attributes[name].type.value)
    if kind not in _READERS:
        raise Unsupported(
            f"attribute {name!r} cannot be written in JSON; send a model to /models/run", path=f"attrs.{name}"
        )
    if name in _DTYPE_ATTRIBUTES and isinstance(value, str) and kind == AttributeProto.INT:
        value = CODE_OF[dtype_from(value)]
    description, read = _READERS[kind]
    try:
        return onnx.helper.make_attribute(name, read(value), attr_type=kind)
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        message = f"attribute {name!r} must be {description}, not {value!r:.60}"
        raise Invalid(message, code="invalid_attribute", path=f"attrs.{name}") from error
