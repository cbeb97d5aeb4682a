"""Runs a graph as a few segments, each one traced function. Most graphs are a single segment.

A segment ends before a node that needs a value from the GPU to know its shapes, or that has no lazy form.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

from gpu import dtypes
from gpu.errors import Invalid, Unsupported
from gpu.lazy.host import NotOnHost
from gpu.lazy.tensor import Input, Tensor
from gpu.runtime.device import Device, Value
from gpu.runtime.function import Function, Traced
from service.graphs.graph import Graph, Node
from service.graphs.tracing import Scope, named_results, trace_node
from service.types import ValueType

# A tensor on either side, a sequence, or an absent optional.
Datum: TypeAlias = "Value | list[Datum] | None"


@dataclass
class Run:
    """One request's way through a model. An eager operator gets it with `node` and `scope` set."""

    device: Device
    host_operators: dict[str, None] = field(default_factory=dict)
    node: Node | None = None
    scope: Mapping[str, Datum] = field(default_factory=dict)

    def graph(self, graph: Graph, inputs: Mapping[str, Datum], *, for_host: bool = False) -> list[Datum]:
        values = {name: self.scope[name] for name in graph.captured if name in self.scope}
        values |= {name: value for name, value in inputs.items() if value is not None or name not in graph.constants}
        place = 0
        while place < len(graph.nodes):
            node = graph.nodes[place]
            end = self._segment(graph, place, values, for_host) if node.lazy or node.body else place
            if end == place:
                self._eager(graph, node, values)
            place = max(end, place + 1)
            values = {name: value for name, value in values.items() if graph.last_use.get(name, -1) >= place}
        return [_datum(graph, values, name) for name in graph.output_names]

    def lazily(self, function: Callable[..., Tensor | Sequence[Tensor]], *values: Value) -> list[Value]:
        """Runs a function of lazy tensors. Its traces are kept for this node, so it may only close over attributes."""

        def body(inputs: list[Input]) -> Traced[None]:
            results = function(*inputs)
            outputs = [results] if isinstance(results, Tensor) else results
            return Traced(outputs, None, [False] * len(outputs))

        assert self.node
        if function.__code__ not in self.node.state:
            self.node.state[function.__code__] = Function(body)
        traced: Function[None] = self.node.state[function.__code__]
        return traced(self.device, values)[0]

    def _segment(self, graph: Graph, start: int, values: dict[str, Datum], for_host: bool) -> int:
        if start not in graph.segments:
            traceable = itertools.takewhile(lambda node: node.lazy or node.body, graph.nodes[start:])
            graph.segments[start] = {name for node in traceable for name in node.needs}
        tensors = {
            name: value
            for name, value in sorted(values.items())
            if name in graph.segments[start] and value is not None and not isinstance(value, list)
        }
        key = start, for_host, *tensors
        if key not in graph.segments:
            varying = [graph.inputs.get(name, ValueType()).varying_axes for name in tensors]
            graph.segments[key] = Function(partial(_trace_segment, graph, start, list(tensors), for_host), varying)
        segment: Function[tuple[int, list[str]]] = graph.segments[key]
        results, (end, names) = segment(self.device, list(tensors.values()))
        values.update(zip(names, results, strict=True))
        return end

    def _eager(self, graph: Graph, node: Node, values: dict[str, Datum]) -> None:
        inputs: list[Any] = [_datum(graph, values, name) if name else None for name in node.inputs]
        run = replace(self, node=node, scope=values)
        with node.blamed(inputs):
            if node.schema:
                node.schema.check_dtypes([dtypes.of(x.dtype) if hasattr(x, "dtype") else None for x in inputs])
            if node.eager and node.schema:
                if node.eager.mode == "host":
                    self.host_operators[node.schema.name] = None
                results = node.eager(inputs, node.attributes, opset=node.opset, output_count=len(node.outputs), run=run)
            elif node.body:
                body = node.body(inputs)
                results = tuple(run.graph(body, dict(zip(body.inputs, inputs, strict=False))))
            elif any(name and not hasattr(x, "dtype") for name, x in zip(node.inputs, inputs, strict=True)):
                raise Invalid("it takes tensors, but was given a sequence or an absent optional", code="dtype_mismatch")
            else:
                raise Unsupported("an input that sets a shape is too long to read")
            values.update(named_results(node, results if isinstance(results, tuple) else [results]))


def _datum(graph: Graph, values: Mapping[str, Datum], name: str) -> Datum:
    """An optional input that was left out is in neither place."""
    return graph.constants[name].array if name not in values and name in graph.constants else values.get(name)


def _trace_segment(
    graph: Graph, start: int, names: list[str], for_host: bool, inputs: list[Input]
) -> Traced[tuple[int, list[str]]]:
    scope: Scope = dict(zip(names, inputs, strict=True))
    end = start
    try:
        while end < len(graph.nodes):
            trace_node(graph, graph.nodes[end], scope)
            end += 1
    except NotOnHost:
        pass
    results = [name for name in list(scope)[len(names) :] if graph.last_use.get(name, -1) >= end]
    returned = [for_host and name in graph.output_names for name in results]
    return Traced([scope[name] for name in results], (end, results), returned)
