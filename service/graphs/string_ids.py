"""Strings cannot enter a shader, so their ranks in sorted order stand in for them there.

That serves every operator that only moves or compares its elements. Rank 0 is the empty string, the usual fill.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Generic

import numpy as np

from gpu.dtypes import INT32, DType
from gpu.errors import Invalid
from gpu.lazy.expr import walk
from gpu.lazy.tensor import Input, Map, Tensor
from gpu.runtime.device import Device
from gpu.runtime.function import Function, Note, Traced
from gpu.runtime.values import Value, on_host

STRING_ID = DType("string", "int", 32, np.dtype(np.int32))


def holds_strings(value: Value) -> bool:
    return value.dtype.hasobject


def check_only_moved(results: Sequence[Tensor], inputs: Sequence[Tensor | None]) -> None:
    """Some operators that take strings can also add or blend elements, which would make nonsense of ranks."""
    seen, pending = set(inputs), list(results)
    while pending:
        if (tensor := pending.pop()) not in seen:
            seen.add(tensor)
            pending += tensor.sources
            for part in walk(tensor.body) if isinstance(tensor, Map) else ():
                if (part.op in ("add", "mul") or part.dtype.is_float) and STRING_ID in (a.dtype for a in part.args):
                    raise Invalid("arithmetic is not defined for strings", code="dtype_mismatch")


class FunctionWithStrings(Generic[Note]):
    """A `Function` whose arguments and results may be strings. Its body sees them as `STRING_ID`."""

    def __init__(self, body: Callable[[list[Tensor]], Traced[Note]], varying: Sequence[Mapping[int, str]] = ()) -> None:
        self._body, self._varying = body, varying
        self._functions: dict[tuple[bool, ...], Function[tuple[Note, list[bool]]]] = {}

    def __call__(self, device: Device, values: Sequence[Value]) -> tuple[list[Value], Note]:
        given = tuple(map(holds_strings, values))
        if given not in self._functions:
            self._functions[given] = Function(partial(_trace, self._body, given), self._varying)
        if True not in given:
            results, (note, _) = self._functions[given](device, values)
            return results, note
        strings = sorted({""}.union(*(on_host(value).flat for value in filter(holds_strings, values))))
        rank_of = np.vectorize({string: rank for rank, string in enumerate(strings)}.get, [np.int32])
        encoded = [rank_of(value) if holds_strings(value) else value for value in values]
        results, (note, returned) = self._functions[given](device, encoded)
        table = np.array(strings, object)
        return [
            table[on_host(result).ravel()].reshape(result.shape) if is_string else result
            for result, is_string in zip(results, returned, strict=True)
        ], note


def _trace(
    body: Callable[[list[Tensor]], Traced[Note]], given: Sequence[bool], inputs: list[Input]
) -> Traced[tuple[Note, list[bool]]]:
    traced = body([x.cast(STRING_ID) if is_string else x for x, is_string in zip(inputs, given, strict=True)])
    outputs = [y.cast(INT32) if y.dtype is STRING_ID else y for y in traced.outputs]
    return Traced(outputs, (traced.note, [y.dtype is STRING_ID for y in traced.outputs]), traced.for_host)
