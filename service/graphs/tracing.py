"""Applies nodes to lazy tensors. Shapes fall out of doing so; there is no separate shape inference."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from gpu.dtypes import STRING
from gpu.errors import Invalid
from gpu.lazy.checks import described_as
from gpu.lazy.host import NotOnHost
from gpu.lazy.tensor import Tensor
from service.graphs.graph import Graph, Node
from service.graphs.string_ids import STRING_ID, check_only_moved

T = TypeVar("T")
Scope = dict[str, Tensor]


def is_traceable(node: Node) -> bool:
    return bool(node.lazy or node.body)


def trace_node(graph: Graph, node: Node, scope: Scope) -> None:
    """Adds the node's results to `scope`. Raises `NotOnHost` if it cannot be part of this trace."""
    if not is_traceable(node):
        raise NotOnHost
    inputs = [_tensor(graph, scope, name) if name else None for name in node.inputs]
    typed = [Tensor(x.shape, STRING) if x is not None and x.dtype is STRING_ID else x for x in inputs]
    has_strings = typed != inputs
    if has_strings and node.eager and node.eager.mode == "host":
        raise NotOnHost  # it reads the strings themselves
    with node.blamed(inputs), described_as(node.label):
        if node.schema:
            node.schema.check_dtypes([None if x is None else x.dtype for x in typed])
        if node.body:
            results: Tensor | Sequence[Tensor] = trace_graph(node.body(typed), inputs, {})
        elif node.lazy:
            results = node.lazy(inputs, node.attributes, opset=node.opset, output_count=len(node.outputs), scope=scope)
        results = [results] if isinstance(results, Tensor) else results
        if any(result is not None and result.dtype is STRING for result in results):
            raise NotOnHost  # it makes new strings
        if has_strings:
            check_only_moved(results, inputs)
        scope.update(named_results(node, results))


def trace_graph(graph: Graph, inputs: Sequence[Tensor | None], outer: Mapping[str, Tensor]) -> list[Tensor]:
    scope = {name: outer[name] for name in graph.captured if name in outer}
    scope |= {name: x for name, x in zip(graph.inputs, inputs, strict=False) if x is not None}
    for node in graph.nodes:
        trace_node(graph, node, scope)
    return [_tensor(graph, scope, name) for name in graph.output_names]


def named_results(node: Node, results: Sequence[T]) -> dict[str, T]:
    if any(node.outputs[len(results) :]):
        raise Invalid(f"it gives {len(results)} outputs here, not {len(node.outputs)}")
    return {name: result for name, result in zip(node.outputs, results, strict=False) if name}


def _tensor(graph: Graph, scope: Scope, name: str) -> Tensor:
    found = scope.get(name, graph.constants.get(name))
    if found is None or found.dtype is STRING:
        raise NotOnHost  # a sequence, an absent optional, or a subgraph's own strings
    return found
