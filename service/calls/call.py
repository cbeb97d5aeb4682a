"""Builds the job for one operator from a request's inputs, attributes and output declarations."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import onnx

from gpu import dtypes
from gpu.dtypes import FLOAT32, INT32, INT64, UINT32, Array, DType
from gpu.errors import Invalid
from service.calls.attributes import make_attribute
from service.calls.binding import Side, bind_names, own_place
from service.graphs.loading import ModelSource
from service.graphs.schemas import Parameter, Schema
from service.integers import converted_integers
from service.limits import check_limit
from service.names import suggestion
from service.pool.jobs import Job
from service.types import HostValue

LARGEST_REMEMBERED = 4096  # in bytes or entries: the caches count calls, so they keep only small ones


@dataclass(frozen=True)
class OperatorCall:
    schema: Schema
    opset: int
    inputs: Mapping[str, HostValue] | Sequence[HostValue]
    attributes: Mapping[str, Any]
    outputs: Mapping[str, Sequence[int] | None] | Sequence[str | None] | None  # by name, with any declared shape

    def job(self, to_array: Callable[[Any, DType, str], Array]) -> tuple[Job, list[str]]:
        """The job, and the name of each of its results. `to_array` reads an attribute that stands for an input."""
        schema = self.schema
        if isinstance(self.inputs, Mapping):
            names = _bound(tuple(self.inputs), schema, "inputs")
            inputs = {place: self.inputs[name] for place, name in enumerate(names) if name is not None}
        else:
            inputs = dict(enumerate(self.inputs))
        inputs = {place: value for place, value in inputs.items() if value is not None}
        attributes = []
        for name, value in self.attributes.items():
            if name in schema.attributes:
                attributes += [] if value is None else [make_attribute(schema, name, value).SerializeToString()]
            elif (place := own_place(name, schema.inputs)) is None:
                known = [*schema.attributes, *(parameter.name for parameter in schema.inputs[1:])]
                message = f"{schema.name} has no attribute {name!r} in opset {self.opset}{suggestion(name, known)}"
                raise Invalid(message, code="unknown_attribute", path=f"attrs.{name}")
            elif place in inputs:
                raise Invalid(f"{name!r} is given both as an input and as an attribute", path=f"attrs.{name}")
            elif value is not None:
                inputs[place] = to_array(value, self._dtype_for(schema.inputs[place], inputs), f"attrs.{name}")
        outputs = self._output_names(inputs)
        if schema.name == "Resize" and self.opset >= 11 and not any(_length(inputs.get(n, [])) for n in (2, 3)):
            inputs |= self._declared_sizes()
        present = tuple(place in inputs for place in range(max(inputs, default=-1) + 1))
        is_small = sum(map(len, attributes)) + len(present) + len(outputs) <= LARGEST_REMEMBERED
        model = (_remembered_model if is_small else _one_node_model)(
            schema, self.opset, tuple(sorted(attributes)), present, tuple(n is not None for n in outputs)
        )
        given = {f"x{place}": _widened(value, schema, place) for place, value in inputs.items()}
        wanted = {f"y{place}": name for place, name in enumerate(outputs) if name is not None}
        return Job(model, given, tuple(wanted)), list(wanted.values())

    def _dtype_for(self, parameter: Parameter, inputs: Mapping[int, HostValue]) -> DType:
        for place, value in inputs.items():
            if self.schema.input_at(place).type_name == parameter.type_name and isinstance(value, np.ndarray):
                return dtypes.of(value.dtype)
        preferred = (INT64, FLOAT32) if not any(dtype.is_float for dtype in parameter.dtypes) else (FLOAT32,)
        return next((dtype for dtype in (*preferred, *parameter.dtypes) if dtype in parameter.dtypes), FLOAT32)

    def _output_names(self, inputs: Mapping[int, HostValue]) -> Sequence[str | None]:
        parameters = self.schema.outputs
        if isinstance(self.outputs, Mapping) and self.outputs:
            return _bound(tuple(self.outputs), self.schema, "outputs")
        if self.outputs:
            named = [name for name in self.outputs if name is not None]
            if not named or len(set(named)) < len(named):
                raise Invalid("outputs must name at least one output, and none twice", path="outputs")
            return list(self.outputs)
        if parameters[-1].variadic:
            sizes = inputs.get(1, self.attributes.get("split"))
            count = self.attributes.get("num_outputs") or _length(sizes)
            if int(count) < 1:
                raise Invalid(f"an operator must have at least one output, not {count}", path="outputs")
            check_limit("max_tensors", int(count), "the list of outputs", "tensors", "outputs")
            return [f"y{place}" for place in range(int(count))]
        return [parameter.name for parameter in parameters if not parameter.optional] or [p.name for p in parameters]

    def _declared_sizes(self) -> dict[int, HostValue]:
        shape = next(iter(self.outputs.values()), None) if isinstance(self.outputs, Mapping) else None
        if shape is None:
            return {}
        sizes = np.array(shape, np.int64)
        if (axes := self.attributes.get("axes")) is not None and sizes.size:
            sizes = sizes[np.array(axes, np.int64, ndmin=1) % sizes.size]
        unused = np.empty(0, np.float32)  # required before opset 13
        return {1: unused, 2: unused, 3: sizes} if self.opset < 13 else {3: sizes}


def narrowed(value: HostValue, declared: DType | None, path: str) -> HostValue:
    """Fixtures declare 32-bit integers where ONNX yields int64."""
    if isinstance(value, np.ndarray) and value.dtype == np.int64 and declared and declared in (INT32, UINT32):
        return converted_integers(value, declared, path)
    return value


def _length(value: object) -> int:
    return value.size if isinstance(value, np.ndarray) else len(value) if isinstance(value, list) else 1


def _widened(value: HostValue, schema: Schema, place: int) -> HostValue:
    if schema.inputs and isinstance(value, np.ndarray) and value.dtype in (np.int32, np.uint32):
        allowed = schema.input_at(place).dtypes
        if dtypes.of(value.dtype) not in allowed and INT64 in allowed:
            return value.astype(np.int64)
    return value


def _bound(names: tuple[str, ...], schema: Schema, side: Side) -> list[str | None]:
    if sum(map(len, names)) > LARGEST_REMEMBERED:
        return bind_names(names, getattr(schema, side), side)
    return _remembered_binding(names, schema, side)


@lru_cache(1024)
def _remembered_binding(names: tuple[str, ...], schema: Schema, side: Side) -> list[str | None]:
    return bind_names(names, getattr(schema, side), side)


def _one_node_model(
    schema: Schema, opset: int, attributes: tuple[bytes, ...], inputs: tuple[bool, ...], outputs: tuple[bool, ...]
) -> ModelSource:
    node = onnx.NodeProto(
        op_type=schema.name,
        domain=schema.domain,
        input=[f"x{place}" if present else "" for place, present in enumerate(inputs)],
        output=[f"y{place}" if wanted else "" for place, wanted in enumerate(outputs)],
        attribute=map(onnx.AttributeProto.FromString, attributes),
    )
    taken, given = ([onnx.ValueInfoProto(name=name) for name in names if name] for names in (node.input, node.output))
    graph = onnx.helper.make_graph([node], schema.name, taken, given)
    content = onnx.ModelProto(
        graph=graph, opset_import=[{"domain": schema.domain, "version": opset}]
    ).SerializeToString()
    return ModelSource(hashlib.sha256(content).hexdigest(), content)


_remembered_model = lru_cache(1024)(_one_node_model)
