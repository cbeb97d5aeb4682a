"""A stretch of a graph that runs as one traced function.

It ends before a node that needs a value from the GPU to know its shapes, or that has no lazy form.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from gpu.dtypes import STRING
from gpu.lazy.host import NotOnHost
from gpu.lazy.sizes import is_static
from gpu.lazy.tensor import Tensor
from gpu.runtime.device import Device
from gpu.runtime.function import Traced
from gpu.runtime.values import Value
from service.graphs.graph import Graph
from service.graphs.string_ids import FunctionWithStrings
from service.graphs.tracing import Scope, is_traceable, trace_node

# A tensor on either side, a sequence, or an absent optional.
Datum: TypeAlias = "Value | list[Datum] | None"
VaryingAxes = dict[str, dict[int, str]]  # by the tensor's name

FIRST_REACH = 16  # nodes
GROWTH = 4


@dataclass(frozen=True)
class Ending:
    place: int  # of the first node that is left to run
    results: VaryingAxes


class _OutOfReach(Exception):
    """The segment goes on beyond the nodes whose inputs it was given."""


class Segment:
    """Only tracing tells where it ends, but its arguments must be chosen before.

    It takes what the nodes within its reach need, and reaches further when it has to. Taking all that the rest
    of the graph needs would cost quadratic time in a graph of many segments.
    """

    def __init__(self, graph: Graph, start: int, for_host: bool) -> None:
        self.graph, self.start, self.for_host = graph, start, for_host
        self._reach(FIRST_REACH if start else len(graph.nodes))

    def _reach(self, count: int) -> None:
        nodes = list(itertools.takewhile(is_traceable, self.graph.nodes[self.start : self.start + count]))
        constants = self.graph.constants
        made = {name for node in nodes for name in node.outputs}
        self._needed = needed = dict.fromkeys(name for node in nodes for name in node.needs if name not in made)
        self._limit = self.start + len(nodes)
        self._strings = {n: constants[n].array for n in needed if n in constants and constants[n].dtype is STRING}
        self._functions: dict[tuple[str, ...], FunctionWithStrings[Ending]] = {}

    def run(self, device: Device, values: dict[str, Datum], varying: VaryingAxes) -> int:
        """Replaces the values that it used up with its results, and returns the place of the next node."""
        tensors = self._arguments(values)
        names = tuple(tensors)
        if names not in self._functions:
            axes = [varying.get(name, {}) for name in names]
            self._functions[names] = FunctionWithStrings(partial(self._trace, names), axes)
        try:
            results, ending = self._functions[names](device, list(tensors.values()))
        except _OutOfReach:
            self._reach((self._limit - self.start) * GROWTH)
            return self.run(device, values, varying)
        for name in names:
            if self.graph.last_use[name] < ending.place:
                values.pop(name, None)
        values.update(zip(ending.results, results, strict=True))
        varying.update(ending.results)
        return ending.place

    def _arguments(self, values: Mapping[str, Datum]) -> dict[str, Value]:
        """Constant strings are among them, as their ranks depend on the other strings."""
        found = ((name, values[name]) for name in sorted(values.keys() & self._needed.keys()))
        return self._strings | {name: x for name, x in found if x is not None and not isinstance(x, list)}

    def _trace(self, names: tuple[str, ...], inputs: list[Tensor]) -> Traced[Ending]:
        graph, end = self.graph, self.start
        scope: Scope = dict(zip(names, inputs, strict=True))
        try:
            while end < len(graph.nodes):
                if end == self._limit and is_traceable(graph.nodes[end]):
                    raise _OutOfReach
                trace_node(graph, graph.nodes[end], scope)
                end += 1
        except NotOnHost:
            pass
        results = {name: scope[name] for name in list(scope)[len(names) :] if graph.last_use.get(name, -1) >= end}
        varying = {name: {a: "?" for a, n in enumerate(y.shape) if not is_static(n)} for name, y in results.items()}
        returned = [self.for_host and graph.last_use[name] == len(graph.nodes) for name in results]
        return Traced(list(results.values()), Ending(end, varying), returned)
