"""A checked ONNX graph, with its nodes in running order."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from gpu.errors import Error, Invalid
from gpu.lazy.tensor import Constant
from service.graphs.schemas import Schema
from service.operators.registry import Implementation
from service.types import ValueType


@dataclass(eq=False)
class Node:
    label: str
    opset: int
    inputs: Sequence[str]  # "" is an input or output left out
    outputs: Sequence[str]
    attributes: dict[str, Any]
    schema: Schema | None = None
    lazy: Implementation | None = None
    eager: Implementation | None = None
    body: Callable[[Sequence[Any]], "Graph"] | None = None  # a function's graph, for the given inputs
    state: dict[Any, Any] = field(default_factory=dict)  # for an eager implementation to keep its traces in

    @cached_property
    def needs(self) -> list[str]:
        """Its inputs, and the names from outside that its subgraphs use."""
        graphs = [value for value in self.attributes.values() if isinstance(value, Graph)]
        return [name for name in (*self.inputs, *(name for graph in graphs for name in graph.captured)) if name]

    @contextmanager
    def blamed(self, inputs: Sequence[Any]) -> Iterator[None]:
        try:
            yield
        except Error as error:
            error.within(self.label)
            raise
        except (ValueError, IndexError, ArithmeticError) as error:
            shapes = ", ".join(str(list(value.shape)) for value in inputs if hasattr(value, "shape"))
            message = f"{self.label}: its attributes and inputs, of shapes {shapes}, do not fit together ({error})"
            raise Invalid(message, code="shape_mismatch") from error


@dataclass(eq=False)
class Graph:
    inputs: dict[str, ValueType]
    outputs: list[tuple[str, ValueType]]
    constants: ChainMap[str, Constant]  # those of the enclosing graphs too
    nodes: list[Node]
    segments: dict[Any, Any] = field(default_factory=dict)  # traces, kept by `service.graphs.running`

    @cached_property
    def output_names(self) -> list[str]:
        return [name for name, _ in self.outputs]

    @cached_property
    def captured(self) -> list[str]:
        own = {*self.inputs, *(name for node in self.nodes for name in node.outputs)}
        used = dict.fromkeys([*(name for node in self.nodes for name in node.needs), *self.output_names])
        return [name for name in used if name not in own and name not in self.constants.maps[0]]

    @cached_property
    def last_use(self) -> dict[str, int]:
        uses = {name: place for place, node in enumerate(self.nodes) for name in node.needs}
        return uses | dict.fromkeys(self.output_names, len(self.nodes))

    def only(self, names: Sequence[str]) -> "Graph":
        """The part that these outputs depend on."""
        needed, kept = set(names), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                kept.append(node)
                needed.update(node.needs)
        declared = dict(self.outputs)
        return Graph(self.inputs, [(name, declared[name]) for name in names], self.constants, kept[::-1])
