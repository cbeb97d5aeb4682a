"""Measures a model as it would be with its functions expanded, without expanding them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import onnx

from gpu.errors import Invalid
from service.limits import check_limit

FunctionKey = tuple[str, str, str]  # domain, name and overload


@dataclass
class Extent:
    nodes: int = 0
    nbytes: int = 0  # that the model's file does not hold: copies of functions, and sparse tensors made dense

    def add(self, nodes: int = 0, nbytes: int = 0) -> None:
        self.nodes, self.nbytes = self.nodes + nodes, self.nbytes + nbytes
        check_limit("max_nodes", self.nodes, "the model, with its functions expanded,", "nodes")
        check_limit("max_expansion", self.nbytes, "what the model's functions and sparse tensors expand to", "bytes")


def check_nesting(depth: int) -> None:
    check_limit("max_nesting", depth, "the nesting of graphs and functions", "levels")


def check_expansion(graph: onnx.GraphProto, functions: Mapping[FunctionKey, onnx.FunctionProto]) -> None:
    """Functions that each call the next twice would take minutes to reach a limit one node at a time."""
    measured: dict[FunctionKey, Extent | None] = {}

    def of_nodes(nodes: Iterable[onnx.NodeProto], depth: int) -> Extent:
        check_nesting(depth)
        extent = Extent()
        for node in nodes:
            extent.add(nodes=1)
            parts = [of_nodes(attribute.g.node, depth + 1) for attribute in node.attribute if attribute.HasField("g")]
            if (key := (node.domain, node.op_type, node.overload)) in functions:
                parts.append(of_call(key, depth + 1))
            for part in parts:
                extent.add(part.nodes, part.nbytes)
        return extent

    def of_call(key: FunctionKey, depth: int) -> Extent:
        if key not in measured:
            measured[key] = None
            measured[key] = body = of_nodes(functions[key].node, depth)
            body.add(nbytes=functions[key].ByteSize())
        if (extent := measured[key]) is None:
            raise Invalid(f"function {key[1]!r} calls itself")
        return extent

    if functions:
        of_nodes(graph.node, 0)
