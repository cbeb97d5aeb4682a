"""Reads ONNX's protobuf messages into graphs, and reports everything unsupported at once."""

import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from gpu import dtypes
from gpu.dtypes import Array
from gpu.errors import Error, Invalid, Unsupported
from gpu.lazy.sizes import is_static
from gpu.lazy.tensor import Constant, Tensor
from service.graphs.expansion import Extent, FunctionKey, check_expansion, check_nesting
from service.graphs.graph import Graph, Node
from service.graphs.schemas import Schema, find_schema
from service.operators.registry import implementation
from service.types import CODE_OF, ValueType, dtype_from

_CONSTANT_DTYPES = {"value_float": np.float32, "value_int": np.int64, "value_string": object}


@dataclass
class Findings:
    extent: Extent = field(default_factory=Extent)
    unsupported: dict[str, None] = field(default_factory=dict)

    def report(self) -> None:
        if self.unsupported:
            raise Unsupported("; ".join(self.unsupported), code="unsupported_operator")


@dataclass(frozen=True)
class Call:
    """A node that stands for a function's body."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, onnx.AttributeProto]


def parse_model(model: onnx.ModelProto, read_external: Callable[[onnx.TensorProto], None]) -> Graph:
    functions = {(function.domain, function.name, function.overload): function for function in model.functions}
    opsets = _opsets(model.opset_import) or ({"": 1} if 0 < model.ir_version < 3 else {})
    check_expansion(model.graph, functions)
    opsets.setdefault("com.microsoft", 1)  # ONNX Runtime's optimiser leaves this import out
    parser = Parser(opsets, functions, read_external)
    graph = parser.graph(model.graph)
    parser.findings.report()
    if graph.captured:
        raise Invalid(f"nothing in the model defines {graph.captured[0]!r}")
    return graph


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


@dataclass(frozen=True)
class Parser:
    """What is in force at one place in a model."""

    opsets: Mapping[str, int]
    functions: Mapping[FunctionKey, onnx.FunctionProto]
    read_external: Callable[[onnx.TensorProto], None]
    findings: Findings = field(default_factory=Findings)
    constants: ChainMap[str, Constant] = field(default_factory=ChainMap)
    arguments: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)  # of the function being expanded
    absent: frozenset[str] = frozenset()  # its inputs that the caller left out
    depth: int = 0

    def graph(self, proto: onnx.GraphProto) -> Graph:
        own = {tensor.name: Constant(self.tensor(tensor)) for tensor in proto.initializer}
        own |= {sparse.values.name: Constant(self.sparse(sparse)) for sparse in proto.sparse_initializer}
        inputs = {value.name: ValueType.parse(value.type, optional=value.name in own) for value in proto.input}
        outputs = [(value.name, ValueType.parse(value.type)) for value in proto.output]
        return replace(self, constants=self.constants.new_child(own))._assemble(inputs, outputs, proto.node)

    def _assemble(
        self, inputs: dict[str, ValueType], outputs: list[tuple[str, ValueType]], protos: Sequence[onnx.NodeProto]
    ) -> Graph:
        self.findings.extent.add(nodes=len(protos))
        check_nesting(self.depth)
        defined = {*inputs, *self.constants.maps[0]}
        for name in (name for proto in protos for name in proto.output if name):
            if name in defined:
                raise Invalid(f"the model defines {name!r} twice")
            defined.add(name)
        nodes = []
        for proto in protos:
            label = f"node {proto.name!r} ({proto.op_type})" if proto.name else str(proto.op_type)
            try:
                node = self.node(proto, label)
                if node.schema and node.schema.full_name == "ai.onnx.Constant" and len(node.outputs) == 1:
                    self.constants[node.outputs[0]] = _constant(node.attributes)
                else:
                    nodes.append(node)
            except Unsupported as error:
                self.findings.unsupported[str(error)] = None
            except Error as error:
                error.within(label)
                raise
        graph = Graph(inputs, outputs, self.constants, _in_running_order(nodes))
        return graph.only(graph.output_names)

    def node(self, proto: onnx.NodeProto, label: str) -> Node:
        domain = _domain(proto.domain)
        inputs = ["" if name in self.absent else name for name in proto.input]
        given = {attribute.name: found for attribute in proto.attribute if (found := self._resolved(attribute))}
        call = Call(inputs, list(proto.output), given)
        if function := self.functions.get((proto.domain, proto.op_type, proto.overload)):
            body = self.function(function, call)
            return Node(label, 0, inputs, list(filter(None, proto.output)), {}, body=lambda _: body)
        if domain not in self.opsets:
            raise Invalid(f"the model imports no opset for domain {domain or 'ai.onnx'!r}")
        opset = self.opsets[domain]
        schema = find_schema(domain, proto.op_type, opset)
        schema.check_node(inputs, proto.output, list(given.values()))
        given = {default.name: default for default in schema.defaults} | given
        node = Node(label, opset, inputs, list(proto.output), {n: self.attribute(a) for n, a in given.items()}, schema)
        node.lazy = implementation(domain, schema.name, opset, "lazy")
        node.eager = implementation(domain, schema.name, opset, "eager", "host")
        if not (node.lazy or node.eager or schema.name == "Constant"):
            if schema.function_opset(opset) is None:
                raise Unsupported(f"operator {schema.full_name} is not supported in opset {opset}")
            node.outputs = list(filter(None, node.outputs))
            node.body = partial(self._standard_function, node, schema, replace(call, attributes=given))
        return node

    def _resolved(self, attribute: onnx.AttributeProto) -> onnx.AttributeProto | None:
        if not attribute.ref_attr_name:
            return attribute
        if attribute.ref_attr_name not in self.arguments:
            return None
        renamed = onnx.AttributeProto()
        renamed.CopyFrom(self.arguments[attribute.ref_attr_name])
        self.findings.extent.add(nbytes=renamed.ByteSize())
        renamed.name = attribute.name
        return renamed

    def function(self, proto: onnx.FunctionProto, call: Call) -> Graph:
        present = {name for name, actual in zip(proto.input, call.inputs, strict=False) if actual}
        inner = replace(
            self,
            opsets={**self.opsets, **_opsets(proto.opset_import)},
            constants=ChainMap(),
            arguments={default.name: default for default in proto.attribute_proto} | dict(call.attributes),
            absent=frozenset(proto.input) - present,
            depth=self.depth + 1,
        )
        outputs = [(name, ValueType()) for name, wanted in zip(proto.output, call.outputs, strict=False) if wanted]
        graph = inner._assemble(dict.fromkeys(proto.input, ValueType()), outputs, proto.node)
        if graph.captured and not self.findings.unsupported:
            raise Invalid(f"nothing in function {proto.name!r} defines {graph.captured[0]!r}")
        return graph

    def _standard_function(self, node: Node, schema: Schema, call: Call, values: Sequence[Any]) -> Graph:
        """ONNX's own definition of an operator, which may depend on the types of its inputs."""
        types = tuple(_type_of(value).SerializeToString() for value in values)
        if node.state.get("types") != types:
            raw: Any = schema.raw
            version = schema.function_opset(node.opset)
            if version in raw.context_dependent_function_opset_versions:
                proto = onnx.helper.make_node(schema.name, call.inputs, call.outputs)
                proto.attribute.extend(call.attributes.values())
                body = raw.get_context_dependent_function_with_opset_version(
                    version, proto.SerializeToString(), list(types)
                )
            else:
                body = raw.get_function_with_opset_version(version)
            if not body:
                raise Invalid("ONNX does not define it for these attributes and inputs")
            parser = replace(self, findings=Findings(), depth=0)
            graph = parser.function(onnx.FunctionProto.FromString(body), call)
            parser.findings.report()
            node.state.update(types=types, graph=graph)
        return node.state["graph"]  # type: ignore[no-any-return]

    def attribute(self, proto: onnx.AttributeProto) -> Any:
        def converted(value: Any) -> Any:
            match value:
                case list():
                    return list(map(converted, value))
                case bytes():
                    return value.decode()
                case onnx.TensorProto():
                    return Constant(self.tensor(value))
                case onnx.SparseTensorProto():
                    return Constant(self.sparse(value))
                case onnx.GraphProto():
                    return replace(self, depth=self.depth + 1).graph(value)
            return value

        if not proto.type:
            raise Invalid(f"attribute {proto.name!r} has no type")
        return converted(onnx.helper.get_attribute_value(proto))

    def tensor(self, proto: onnx.TensorProto) -> Array:
        dtype_from(proto.data_type)
        if proto.data_location == onnx.TensorProto.EXTERNAL:
            self.read_external(proto)
        try:
            if any(extent < 0 for extent in proto.dims):
                raise ValueError("a dimension is negative")
            return numpy_helper.to_array(proto)
        except (ValueError, TypeError) as error:
            raise Invalid(
                f"tensor {proto.name!r} does not hold the data for shape {list(proto.dims)}: {error}"
            ) from error

    def sparse(self, proto: onnx.SparseTensorProto) -> Array:
        values, indices = self.tensor(proto.values), self.tensor(proto.indices)
        self.findings.extent.add(nbytes=abs(math.prod(proto.dims)) * values.itemsize)
        if (indices < 0).any():
            raise Invalid(f"sparse tensor {proto.values.name!r} has a negative index")
        dense = np.full(proto.dims, "", object) if values.dtype == object else np.zeros(proto.dims, values.dtype)
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape)] = values
        return dense


def _constant(attributes: Mapping[str, Any]) -> Constant:
    if len(attributes) != 1:
        raise Invalid("it must have exactly one attribute")
    ((name, value),) = attributes.items()
    return value if isinstance(value, Constant) else Constant(np.array(value, _CONSTANT_DTYPES[name.removesuffix("s")]))


def _type_of(value: Any) -> onnx.TypeProto:
    if isinstance(value, list):
        return onnx.helper.make_sequence_type_proto(_type_of(value[0] if value else None))
    if value is None:
        return onnx.TypeProto()
    dtype = value.dtype if isinstance(value, Tensor) else dtypes.of(value.dtype)
    return onnx.helper.make_tensor_type_proto(CODE_OF[dtype], [n if is_static(n) else None for n in value.shape])


def _in_running_order(nodes: list[Node]) -> list[Node]:
    """The file's order where that works. Some converters append nodes after those that need them."""
    producers = {name: node for node in nodes for name in node.outputs}
    ordered: dict[Node, None] = {}
    started: set[Node] = set()
    pending = nodes[::-1]
    while pending:
        node = pending[-1]
        missing = [producers[name] for name in node.needs if name in producers and producers[name] not in ordered]
        if not missing:
            ordered[pending.pop()] = None
        elif node in started:
            raise Invalid(f"{node.label} depends on its own result")
        else:
            started.add(node)
            pending += missing
    return list(ordered)
