"""Writes tensors for a reply, in forms that orjson serialises without visiting each element from Python."""

from typing import Any, Literal

import numpy as np
import onnx
import orjson
import pybase64

from gpu import dtypes
from gpu.dtypes import STRING, Array, DType
from service.types import HostValue

Encoding = Literal["values", "base64"]

EXACT_IN_JSON = 2**53


def encode(value: HostValue, encoding: Encoding) -> Any:
    if value is None:
        return None
    if isinstance(value, list):
        return {"sequence": [encode(item, encoding) for item in value]}
    dtype = dtypes.of(value.dtype)
    if encoding == "base64" and dtype is not STRING:
        raw = onnx.numpy_helper.from_array(value).raw_data if dtype.bits < 8 else value.ravel().view(np.uint8).data
        data = {"kind": "base64", "bytes": orjson.Fragment(b'"%s"' % pybase64.b64encode(raw))}
    else:
        data = {"kind": "values", "values": listed(value.ravel(), dtype)}
    return {"dtype": dtype.name, "shape": value.shape, "data": data}


def listed(flat: Array, dtype: DType) -> Any:
    if dtype is STRING:
        return flat.tolist()
    flat = flat.astype(np.uint8 if dtype.kind == "bool" else dtype.wide.numpy, copy=False)
    if dtype.is_float:
        unusual = ~np.isfinite(flat)
        if not unusual.any():
            return flat
        names = np.where(np.isnan(flat[unusual]), '"NaN"', np.where(flat[unusual] > 0, '"Infinity"', '"-Infinity"'))
        text = orjson.dumps(flat, option=orjson.OPT_SERIALIZE_NUMPY).decode()
        return orjson.Fragment(text.replace("null", "%s") % tuple(names.tolist()))
    if dtype.bits == 64 and flat.size and max(int(flat.max()), -int(flat.min())) > EXACT_IN_JSON:
        return [str(number) if abs(number) > EXACT_IN_JSON else number for number in flat.tolist()]
    return flat
