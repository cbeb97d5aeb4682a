"""Runs a graph as traced segments, with eager nodes between them. Most graphs are a single segment."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gpu import dtypes
from gpu.errors import Invalid, Unsupported
from gpu.lazy.tensor import Tensor, in_order
from gpu.runtime.device import Device
from gpu.runtime.function import Traced
from gpu.runtime.values import Value
from service.graphs.graph import Graph, Node
from service.graphs.schemas import Schema
from service.graphs.segments import Datum, Segment
from service.graphs.string_ids import FunctionWithStrings
from service.graphs.tracing import is_traceable, named_results

__all__ = ["Datum", "Run"]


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
        varying = {name: graph.inputs[name].varying_axes for name in inputs if name in graph.inputs}
        place = 0
        while place < len(graph.nodes):
            node, end = graph.nodes[place], place
            if is_traceable(node):
                if (place, for_host) not in graph.segments:
                    graph.segments[place, for_host] = Segment(graph, place, for_host)
                end = graph.segments[place, for_host].run(self.device, values, varying)
            if end == place:
                self._eager(graph, node, values)
                for name in (*node.needs, *node.outputs):
                    if graph.last_use.get(name, -1) <= place:
                        values.pop(name, None)
            place = max(end, place + 1)
        return [_datum(graph, values, name) for name in graph.output_names]

    def lazily(
        self, function: Callable[..., Tensor | Sequence[Tensor]], *values: Value, **settings: Hashable
    ) -> list[Value]:
        """Runs `function(*values, **settings)` on lazy tensors.

        Its traces are kept for this node and these settings, so it may only close over attributes.
        """

        def body(inputs: list[Tensor]) -> Traced[None]:
            results = function(*inputs, **settings)
            outputs = [results] if isinstance(results, Tensor) else results
            for tensor in in_order(outputs):
                tensor.origin = label
            return Traced(outputs, None, [False] * len(outputs))

        assert self.node
        key, label = (function.__code__, *settings.items()), self.node.label
        if key not in self.node.state:
            self.node.state[key] = FunctionWithStrings(body)
        traced: FunctionWithStrings[None] = self.node.state[key]
        return traced(self.device, values)[0]

    def _eager(self, graph: Graph, node: Node, values: dict[str, Datum]) -> None:
        inputs: list[Any] = [_datum(graph, values, name) if name else None for name in node.inputs]
        run = replace(self, node=node, scope=values)
        with node.blamed(inputs):
            if node.schema:
                _check_types(node.schema, node.inputs, inputs)
            if node.eager and node.schema:
                if node.eager.mode == "host":
                    self.host_operators[node.schema.name] = None
                results = node.eager(inputs, node.attributes, opset=node.opset, output_count=len(node.outputs), run=run)
            elif node.body:
                body = node.body(inputs)
                results = tuple(run.graph(body, dict(zip(body.inputs, inputs, strict=False))))
            else:
                raise Unsupported("an input that sets a shape is too long to read")
            values.update(named_results(node, results if isinstance(results, tuple) else [results]))


def _datum(graph: Graph, values: Mapping[str, Datum], name: str) -> Datum:
    """An optional input that was left out is in neither place."""
    return graph.constants[name].array if name not in values and name in graph.constants else values.get(name)


def _check_types(schema: Schema, names: Sequence[str], inputs: Sequence[Datum]) -> None:
    """An optional that is present is just its content, so a tensor passes for one."""
    found: list[dtypes.DType | None] = [None] * len(inputs)
    for place, value in enumerate(inputs):
        parameter = schema.input_at(place)
        if value is None or isinstance(value, list):
            kind, word = ("an absent optional", "optional(") if value is None else ("a sequence", "seq(")
            if names[place] and not any(word in allowed for allowed in parameter.types):
                raise Invalid(f"input {parameter.name!r} cannot be {kind}", code="dtype_mismatch")
        elif not all(allowed.startswith("optional(") for allowed in parameter.types):
            found[place] = dtypes.of(value.dtype)
    schema.check_dtypes(found)
