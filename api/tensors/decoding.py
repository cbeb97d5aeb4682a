"""Reads tensors from a request, checking their sizes before making them."""

import binascii
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
import pybase64

from api.messages.holdings import hold
from api.tensors import schema
from api.tensors.elements import flattened, rounded, to_array
from gpu.dtypes import BOOL, STRING, Array, DType
from gpu.errors import Error, Invalid, TooLarge
from service.limits import check_limit
from service.names import suggestion
from service.types import CODE_OF, HostValue, dtype_from

GENERATED_AT_ONCE = 1 << 20
REFERENCE = "#/fixtureArrays/"


def decode_base64(text: str, path: str) -> bytes:
    try:
        return pybase64.b64decode(text.replace("\r", "").replace("\n", "") if "\n" in text else text, validate=True)
    except (binascii.Error, ValueError) as error:
        raise Invalid(f"{path} is not valid base64", code="invalid_value", path=path) from error


def dtype_at(name: object, path: str) -> DType:
    try:
        return dtype_from(name)
    except Error as error:
        error.path = path
        raise


def declared_bytes(inputs: Mapping[str, Any] | list[Any]) -> int:
    """Roughly; a few bytes of JSON can generate a large tensor."""
    given = inputs if isinstance(inputs, list) else inputs.values()
    return sum(
        4 * math.prod(value.shape) if isinstance(value, schema.Tensor) else declared_bytes(value.sequence)
        for value in given
        if isinstance(value, schema.Tensor | schema.TensorSequence)
    )


class Decoder:
    """For the tensors of one run, which together may take `budget` bytes."""

    def __init__(self, budget: int, arrays: Mapping[str, Any] | None = None) -> None:
        self._budget, self._spent, self._arrays = budget, 0, arrays or {}
        self._count = 0

    def value(self, given: Any, path: str, dtype: DType | None = None) -> HostValue:
        """A bare list is accepted where `dtype` is known."""
        if isinstance(given, schema.Tensor):
            return self.tensor(dtype_at(given.dtype, f"{path}.dtype"), given.shape, given.data, path)
        if isinstance(given, schema.TensorSequence):
            return [self.value(item, f"{path}.sequence.{n}") for n, item in enumerate(given.sequence)]
        if given is None:
            return None
        if dtype is None:
            raise Invalid(f"{path} must be a tensor with dtype, shape and data", code="invalid_request", path=path)
        return self.bare(given, dtype, path)

    def bare(self, nested: Any, dtype: DType, path: str) -> Array:
        if isinstance(nested, np.ndarray):
            return nested
        flat, shape = flattened(nested, path)
        self._spend(dtype, shape, path)
        return to_array(flat, dtype, path).reshape(shape)

    def tensor(self, dtype: DType, shape: list[int], data: Any, path: str) -> Array:
        self._spend(dtype, shape, path)
        count, path = math.prod(shape), f"{path}.data"
        match data:
            case schema.Base64():
                flat = _from_bytes(decode_base64(data.bytes, path), dtype, count, path)
            case schema.Repeated():
                flat = self._repeated(to_array([data.value], dtype, path), shape, path)
            case schema.Cycle():
                cycle = to_array(flattened(self._resolved(data.values, path), path)[0], dtype, path)
                if count and not cycle.size:
                    raise Invalid(f"{path} has no values to cycle through", code="invalid_value", path=path)
                flat = self._repeated(cycle, shape, path)
            case schema.Linspace():
                step = (data.end - data.start) / max(1, count - 1)
                last = count - 1 or -1
                flat = _generated(lambda i: np.where(i == last, data.end, i * step + data.start), dtype, count, path)
            case schema.Wave():
                flat = _generated(lambda i: _wave(data, i), dtype, count, path)
            case _:
                values, nesting = flattened(
                    self._resolved(data.values if isinstance(data, schema.Values) else data, path), path
                )
                if len(values) != count or (
                    len(nesting) > 1 and nesting != shape[: len(nesting) if not count else None]
                ):
                    found = f"{len(values)} values" if len(nesting) <= 1 else f"values nested as {nesting}"
                    raise Invalid(f"{path} has {found}, but the shape is {shape}", code="shape_mismatch", path=path)
                flat = to_array(values, dtype, path)
        return flat.reshape(shape)

    def _repeated(self, cycle: Array, shape: list[int], path: str) -> Array:
        count = math.prod(shape)
        repeats = -(-count // max(1, cycle.size))
        if cycle.dtype.hasobject:
            self._spend_bytes(sum(map(len, cycle)) * repeats, shape, path)
        return np.tile(cycle, repeats)[:count]

    def _spend(self, dtype: DType, shape: list[int], path: str) -> None:
        self._count += 1
        check_limit("max_tensors", self._count, "the request", "tensors", path)
        check_limit("max_rank", len(shape), path, "axes", f"{path}.shape")
        self._spend_bytes(math.prod(shape) * dtype.itemsize, shape, f"{path}.shape")

    def _spend_bytes(self, nbytes: int, shape: list[int], path: str) -> None:
        self._spent += nbytes
        if self._spent > self._budget or math.prod(filter(None, shape)) >= 2**56:
            message = f"{path}, {shape}, takes the request's tensors over the limit of {self._budget} bytes"
            raise TooLarge(f"{message} (--max-tensor)", path=path)
        hold(nbytes)

    def _resolved(self, values: Any, path: str) -> Any:
        if not isinstance(values, dict):
            return values
        reference = str(values.get("$ref"))
        name = reference.removeprefix(REFERENCE)
        if name == reference or name not in self._arrays:
            message = (
                f"{path} must be a list, or refer to {REFERENCE}NAME in a fixture file{suggestion(name, self._arrays)}"
            )
            raise Invalid(message, code="unknown_reference", path=path)
        return self._arrays[name]


def _wave(data: schema.Wave, i: Array) -> Array:
    wave: Array = (np.sin(i * data.sin_step) + np.cos(i * data.cos_step)) / 2
    return data.offset + data.scale * wave


def _generated(element: Callable[[Array], Array], dtype: DType, count: int, path: str) -> Array:
    if dtype is STRING:
        raise Invalid(f"{path} generates numbers, not strings", code="invalid_value", path=path)
    flat = np.empty(count, dtype.numpy)
    for start in range(0, count, GENERATED_AT_ONCE):
        with np.errstate(all="ignore"):
            exact = element(np.arange(start, min(start + GENERATED_AT_ONCE, count), dtype=np.float64))
        if dtype.is_integer:
            exact = np.trunc(exact)
            to_array([float(exact.min()), float(exact.max())], dtype, path)
        flat[start : start + exact.size] = rounded(exact, dtype)
    return flat


def _from_bytes(raw: bytes, dtype: DType, count: int, path: str) -> Array:
    if dtype is STRING:
        raise Invalid(f"{path} must list strings as values", code="invalid_value", path=path)
    if len(raw) != (needed := (count * dtype.bits + 7) // 8):
        message = f"{path} has {len(raw)} bytes, but {count} elements of {dtype} take {needed}"
        raise Invalid(message, code="shape_mismatch", path=path)
    if dtype.bits < 8:
        return onnx.numpy_helper.to_array(onnx.TensorProto(data_type=CODE_OF[dtype], dims=[count], raw_data=raw))
    if dtype is BOOL and np.frombuffer(raw, np.uint8).max(initial=0) > 1:
        raise Invalid(f"{path} holds a byte that is neither 0 nor 1", code="invalid_value", path=path)
    return np.frombuffer(raw, dtype.numpy)
