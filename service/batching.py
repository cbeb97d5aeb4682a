"""Joins the inputs of several requests along their first axis, where that provably changes no result."""

import math
import operator
from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from gpu.dtypes import Array
from gpu.errors import Error
from gpu.lazy.checks import recording_checks
from gpu.lazy.host import NotOnHost
from gpu.lazy.independence import keeps_rows_apart
from gpu.lazy.sizes import Bindings, Factor, Guard, evaluate, guards_hold, recording_guards, symbol
from gpu.lazy.tensor import Shape
from gpu.runtime.signature import Arguments, Fact, Signature, Variation
from service.graphs.graph import Graph
from service.graphs.tracing import trace_graph
from service.types import HostValue

MOST_PROOFS = 16
ROWS = "<rows>"


@dataclass(frozen=True)
class _Proof:
    signature: Signature
    rows: Factor
    guards: dict[Guard, None]
    shapes: list[Shape] | None  # of the outputs; None where rows mix


class Batcher:
    """For one graph, and one set of input names."""

    def __init__(self, graph: Graph, names: Sequence[str], dtypes: Sequence[np.dtype[np.generic]]) -> None:
        self._graph, self._names, self._dtypes = graph, names, dtypes
        self._variation = Variation([graph.inputs[name].varying_axes | {0: ROWS} for name in names])
        self._proofs: deque[_Proof] = deque(maxlen=MOST_PROOFS)
        self.output_shapes = lru_cache(1024)(self._output_shapes)

    def _output_shapes(self, shapes: tuple[Shape, ...]) -> tuple[object, list[Shape]] | None:
        """For inputs whose rows stay apart: the proof of it, and the outputs' shapes."""
        blanks = (np.broadcast_to(np.zeros((), d), (2, *s[1:])) for d, s in zip(self._dtypes, shapes, strict=True))
        arguments = Arguments(list(blanks))
        for proof in self._proofs:
            if _bindings(proof, arguments, 2) is not None:
                break
        else:
            proof = self._prove(arguments)
            self._proofs.appendleft(proof)
        bindings = _bindings(proof, arguments, shapes[0][0])
        if proof.shapes is None or bindings is None:
            return None
        return proof, [tuple(evaluate(extent, bindings) for extent in shape) for shape in proof.shapes]

    def _prove(self, arguments: Arguments) -> _Proof:
        signature, shapes = Signature(arguments, self._variation), None
        rows = signature.facts[Fact(0, False, 0)][0]
        given = dict(zip(self._names, signature.inputs, strict=True))
        with recording_guards() as guards, recording_checks(), suppress(Error, NotOnHost):
            outputs = trace_graph(self._graph, [given.get(name) for name in self._graph.inputs], {})
            if not any(fact.is_element for fact in signature.facts) and keeps_rows_apart(outputs, rows):
                shapes = [output.shape for output in outputs]
        # Broadcasting asks whether a size is 1 but means the same either way. Whatever does not, asks with `<`.
        for difference in (symbol(rows) - 1, 1 - symbol(rows)):
            guards.pop((difference, operator.eq, False), None)
        return _Proof(signature, rows, guards, shapes)


def _bindings(proof: _Proof, arguments: Arguments, rows: int) -> Bindings | None:
    bindings = proof.signature.match(arguments)
    if bindings is not None:
        bindings[proof.rows] = rows
    return bindings if bindings is not None and guards_hold(proof.guards, bindings) else None


def likeness(graph: Graph, inputs: Mapping[str, HostValue], *, pad: bool) -> Hashable | None:
    """Requests that may be joined have the same one. None is for a request that must run alone."""
    key, rows = [], set()
    for name, value in sorted(inputs.items()):
        declared = graph.inputs[name]
        if not isinstance(value, np.ndarray) or not value.ndim or not value.size or value.dtype.hasobject:
            return None
        if declared.shape is not None and 0 not in declared.varying_axes:
            return None
        rows.add(len(value))
        key.append((name, value.dtype, value.ndim if pad and declared.shape is not None else value.shape[1:]))
    return tuple(key) if len(rows) == 1 else None


def joined_shape(arrays: Sequence[Array]) -> Shape:
    return sum(map(len, arrays)), *map(max, zip(*(array.shape[1:] for array in arrays), strict=True))


def joined(arrays: Sequence[Array]) -> Array:
    """Shorter ones are padded with zeros."""
    shape = joined_shape(arrays)
    if sum(array.size for array in arrays) == math.prod(shape):
        return np.concatenate(arrays)
    whole, start = np.zeros(shape, arrays[0].dtype), 0
    for array in arrays:
        part_of(whole, start, array.shape)[...] = array
        start += len(array)
    return whole


def part_of(whole: Array, start: int, shape: Shape) -> Array:
    return whole[start : start + shape[0], *map(slice, shape[1:])]
