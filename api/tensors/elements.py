"""Turns listed JSON values into an array, refusing any that the dtype cannot hold."""

import itertools
import re
from typing import Any

import numpy as np

from api.tensors.schema import MOST_AXES
from gpu.dtypes import FLOAT32, STRING, Array, DType
from gpu.errors import Invalid
from service.calls.attributes import NON_FINITE

FEW = 256
_DECIMAL = re.compile(r"-?[0-9]{1,20}")


def flattened(nested: Any, path: str) -> tuple[list[Any], list[int]]:
    """The elements in row-major order, and the shape of the nesting."""
    flat = [nested]
    shape: list[int] = []
    while flat and isinstance(flat[0], list):
        length = len(flat[0])
        if any(not isinstance(row, list) or len(row) != length for row in flat) or len(shape) == MOST_AXES:
            raise Invalid(f"the nested lists of {path} do not form a tensor", code="shape_mismatch", path=path)
        shape.append(length)
        flat = flat[0] if len(flat) == 1 else list(itertools.chain.from_iterable(flat))
    return flat, shape


def to_array(values: list[Any], dtype: DType, path: str) -> Array:
    def refuse(value: Any) -> Invalid:
        return Invalid(f"{path} holds {value!r:.60}, which {dtype} cannot hold", code="invalid_value", path=path)

    kinds = set(map(type, values))
    allowed = {str} if dtype is STRING else {int, float, bool, str}
    if not kinds <= allowed:
        raise refuse(next(value for value in values if type(value) not in allowed))
    if dtype is STRING:
        return np.array(values, object)
    if dtype is FLOAT32 and 0 < len(values) <= FEW and str not in kinds and max(map(abs, values)) <= 2**53:
        return np.array(values, np.float32)  # the checks below would be a large part of a small request
    if dtype.is_float:
        try:
            exact = np.array(
                [NON_FINITE[v] if type(v) is str else v for v in values] if str in kinds else values, np.float64
            )
        except KeyError as error:
            raise refuse(error.args[0]) from None
        except OverflowError:
            raise refuse("a number beyond 1e308") from None
        array = rounded(exact, dtype)
        if (lost := _lost(exact, array, dtype)).any():
            raise refuse(values[int(lost.argmax())])
        return array
    if not kinds <= {int, bool}:
        for value in values:
            if (type(value) is float and not value.is_integer()) or (
                type(value) is str and not _DECIMAL.fullmatch(value)
            ):
                raise refuse(value)
        values = list(map(int, values))
    for value in (min(values), max(values)) if values else ():
        if not dtype.limits[0] <= value <= dtype.limits[1]:
            raise refuse(value)
    return np.array(values, dtype.numpy)


def rounded(exact: Array, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        return exact.astype(dtype.numpy)


def _lost(exact: Array, array: Array, dtype: DType) -> Array:
    """Where a value overflowed, or was a NaN or an infinity that the format lacks."""
    with np.errstate(all="ignore"):
        lost: Array = (np.isnan(exact) != np.isnan(array)) | (np.isinf(exact) != np.isinf(array))
        if dtype.bits < 8:  # these saturate silently
            lost |= np.abs(exact) > dtype.limits[1]
    return lost
