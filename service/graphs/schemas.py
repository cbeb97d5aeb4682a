"""What ONNX's own schemas say about an operator: its versions, parameters, defaults and types."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import onnx
from onnx.defs import OpSchema

from gpu.dtypes import DType
from gpu.errors import Invalid, Unsupported
from service.names import suggestion
from service.operators import register_all
from service.operators.registry import IMPLEMENTATIONS
from service.types import SCHEMA_NAME

OUT_OF_SCOPE = ("ai.onnx.ml", "ai.onnx.training", "ai.onnx.preview.training")


class Parameter:
    def __init__(self, formal: OpSchema.FormalParameter) -> None:
        self.name: str = formal.name
        self.type_name: str = formal.type_str
        self.optional = formal.option == OpSchema.FormalParameterOption.Optional
        self.variadic = formal.option == OpSchema.FormalParameterOption.Variadic
        self.homogeneous: bool = formal.is_homogeneous
        self.types: set[str] = set(formal.types)
        self.dtypes = [dtype for dtype, name in SCHEMA_NAME.items() if name in self.types]


class Schema:
    """One version of one operator."""

    def __init__(self, raw: OpSchema) -> None:
        self.raw, self.name, self.domain, self.since = raw, raw.name, raw.domain, raw.since_version
        self.full_name = f"{raw.domain or 'ai.onnx'}.{raw.name}"

    @cached_property
    def inputs(self) -> list[Parameter]:
        return [Parameter(formal) for formal in self.raw.inputs]

    @cached_property
    def outputs(self) -> list[Parameter]:
        return [Parameter(formal) for formal in self.raw.outputs]

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return dict(self.raw.attributes)

    @cached_property
    def defaults(self) -> list[onnx.AttributeProto]:
        return [attribute.default_value for attribute in self.attributes.values() if attribute.default_value.type]

    def input_at(self, place: int) -> Parameter:
        return self.inputs[min(place, len(self.inputs) - 1)]

    def check_node(
        self, inputs: Sequence[str], outputs: Sequence[str], attributes: Sequence[onnx.AttributeProto]
    ) -> None:
        if len(inputs) > self.raw.max_input or len(outputs) > self.raw.max_output:
            raise Invalid(f"it has at most {self.raw.max_input} inputs and {self.raw.max_output} outputs")
        for place in range(max(self.raw.min_input, len(inputs))):
            if not self.input_at(place).optional and (place >= len(inputs) or not inputs[place]):
                raise Invalid(f"input {self.input_at(place).name!r} is missing", code="missing_input")
        for attribute in attributes:
            if attribute.name not in self.attributes:
                message = f"there is no attribute {attribute.name!r}{suggestion(attribute.name, self.attributes)}"
                raise Invalid(message, code="unknown_attribute")
            if attribute.type not in (0, int((wanted := self.attributes[attribute.name].type).value)):
                raise Invalid(f"attribute {attribute.name!r} must be of type {wanted.name}")
        for name in self.attributes.keys() - {attribute.name for attribute in attributes}:
            if self.attributes[name].required:
                raise Invalid(f"attribute {name!r} is required", code="missing_attribute")

    def check_dtypes(self, dtypes: Sequence[DType | None]) -> None:
        """None stands for whatever is not a tensor."""
        bound: dict[str, tuple[Parameter, DType]] = {}
        for place, dtype in enumerate(dtypes):
            if dtype is None:
                continue
            parameter = self.input_at(place)
            if dtype not in parameter.dtypes:
                allowed = ", ".join(map(str, parameter.dtypes)) or "sequences"
                raise Invalid(f"input {parameter.name!r} is {dtype}, but it takes {allowed}", code="dtype_mismatch")
            first, expected = bound.setdefault(parameter.type_name, (parameter, dtype))
            if dtype is not expected and parameter.homogeneous:
                message = f"inputs {first.name!r} and {parameter.name!r} are {expected} and {dtype}, but must be alike"
                raise Invalid(message, code="dtype_mismatch")

    def function_opset(self, opset: int) -> int | None:
        """The version of its body in ONNX that serves `opset`, if it has one."""
        raw: Any = self.raw
        versions = [*raw.function_opset_versions, *raw.context_dependent_function_opset_versions]
        return max((version for version in versions if version <= opset), default=min(versions, default=None))

    @property
    def is_supported(self) -> bool:
        implemented = (self.domain, self.name) in IMPLEMENTATIONS or self.name == "Constant"  # read with the graph
        return implemented or self.function_opset(self.since) is not None


@cache
def versions() -> dict[tuple[str, str], list[Schema]]:
    """By domain and name, oldest first."""
    register_all()
    found: dict[tuple[str, str], list[Schema]] = {}
    for raw in sorted(
        onnx.defs.get_all_schemas_with_history(), key=lambda raw: (raw.domain, raw.name, raw.since_version)
    ):
        found.setdefault((raw.domain, raw.name), []).append(Schema(raw))
    return found


def newest_opset(domain: str) -> int:
    return onnx.defs.onnx_opset_version() if not domain else _newest_versions().get(domain, 0)


@cache
def _newest_versions() -> dict[str, int]:
    schemas = sorted((listed[-1] for listed in versions().values()), key=lambda schema: schema.since)
    return {schema.domain: schema.since for schema in schemas}


def find_schema(domain: str, name: str, opset: int) -> Schema:
    if domain in OUT_OF_SCOPE or (domain and (domain, name) not in versions()):
        raise Unsupported(f"operator {name} of domain {domain} is not supported", code="unsupported_operator")
    if not domain and opset > newest_opset(domain):
        raise Unsupported(f"opset {opset} is newer than the newest known, {newest_opset(domain)}")
    if (domain, name) not in versions():
        raise Invalid(f"ONNX has no operator {name!r}{suggestion(name, (n for _, n in versions()))}")
    listed = versions()[domain, name]
    schema = next((schema for schema in reversed(listed) if schema.since <= opset), None)
    if schema is None:
        raise Invalid(f"{name} first appears in opset {listed[0].since}, not in {opset}")
    if not schema.is_supported:
        raise Unsupported(f"operator {schema.full_name} is not supported", code="unsupported_operator")
    return schema
