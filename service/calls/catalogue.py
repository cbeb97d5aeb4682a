"""The operators that can be called by name."""

from functools import cache, lru_cache
from typing import Any

import onnx

from gpu.errors import NotFound
from service.graphs.schemas import OUT_OF_SCOPE, Parameter, Schema, find_schema, newest_opset, versions
from service.names import suggestion


@cache
def _by_name() -> dict[str, list[Schema]]:
    """A bare name means the default domain's operator, where that has one."""
    every = sorted(versions().values(), key=lambda listed: not listed[0].domain)
    return {name.lower(): listed for listed in every for name in (listed[0].name, listed[0].full_name)}


@lru_cache(1024)
def find_operator(name: str, opset: int | None = None) -> tuple[Schema, int]:
    listed = _by_name().get(name.lower())
    if listed is None:
        known = (schema.name for schema, _ in supported_operators())
        raise NotFound(f"there is no operator {name[:200]!r}{suggestion(name, known)}", code="unknown_operator")
    opset = _default_opset(listed) if opset is None else opset
    return find_schema(listed[0].domain, listed[0].name, opset), opset


def _default_opset(listed: list[Schema]) -> int:
    ends = [*(schema.since - 1 for schema in listed[1:]), newest_opset(listed[0].domain)]
    return max((end for schema, end in zip(listed, ends, strict=True) if not schema.raw.deprecated), default=ends[-1])


@cache
def supported_operators() -> list[tuple[Schema, int]]:
    """Each at its default opset."""
    return [
        find_operator(listed[0].full_name)
        for listed in versions().values()
        if listed[-1].is_supported and listed[0].domain not in OUT_OF_SCOPE
    ]


def describe(schema: Schema, opset: int) -> dict[str, Any]:
    def parameter(formal: Parameter) -> dict[str, Any]:
        dtypes = [dtype.name for dtype in formal.dtypes]
        return {"name": formal.name, "optional": formal.optional, "variadic": formal.variadic, "dtypes": dtypes}

    def plain(value: Any) -> Any:
        return (
            list(map(plain, value))
            if isinstance(value, list)
            else value.decode()
            if isinstance(value, bytes)
            else value
        )

    defaults = {default.name: plain(onnx.helper.get_attribute_value(default)) for default in schema.defaults}
    return {
        "op": schema.full_name,
        "opset": opset,
        "versions": [version.since for version in versions()[schema.domain, schema.name]],
        "inputs": list(map(parameter, schema.inputs)),
        "outputs": list(map(parameter, schema.outputs)),
        "attributes": [
            {
                "name": name,
                "type": attribute.type.name.lower(),
                "required": attribute.required,
                "default": defaults.get(name),
            }
            for name, attribute in sorted(schema.attributes.items())
        ],
    }
