"""Reads request bodies and writes replies."""

import asyncio
import codecs
import io
import re
from collections.abc import Callable
from typing import Any, TypeVar, cast

import orjson
import pydantic
import pydantic_core
import python_multipart
from fastapi import Request, Response
from starlette.requests import ClientDisconnect

from api import schemas
from api.tensors import schema as tensor_schemas
from gpu.errors import Invalid, TooLarge, Unreadable
from service.names import suggestion

M = TypeVar("M", bound=pydantic.BaseModel)
T = TypeVar("T")

THREADED_FROM = 4 << 20  # bytes: longer work would hold up other requests
_TAG = re.compile(r"<\w+>|int|str|constrained-int")  # pydantic's names for the branches of a union


async def read_body(request: Request, limit: int) -> bytes:
    too_large = TooLarge(f"the body is over the limit of {limit} bytes", code="body_too_large")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            chunks.append(chunk)
            if (size := size + len(chunk)) > limit:
                raise too_large
    except ClientDisconnect as error:
        raise Unreadable("the connection closed before the body ended") from error
    return b"".join(chunks)


def parse_json(body: bytes) -> dict[str, Any]:
    try:
        document = pydantic_core.from_json(body.removeprefix(codecs.BOM_UTF8), cache_strings="keys")
    except ValueError as error:
        raise Unreadable(f"the body is not JSON in UTF-8: {error}", code="invalid_json") from error
    if not isinstance(document, dict):
        raise Invalid("the body must be a JSON object", code="invalid_request")
    return document


def read_form(content_type: str, body: bytes, known: tuple[str, ...]) -> dict[str, bytes]:
    """The parts of a multipart body. They stay in memory, whatever their file names say."""
    parts: dict[str, bytes] = {}

    def keep(field_name: bytes | None, content: bytes) -> None:
        name = (field_name or b"").decode(errors="replace")
        if name not in known:
            raise Invalid(f"the form has no part {name!r}{suggestion(name, known)}", code="unknown_field", path=name)
        parts[name] = content

    try:
        parser = python_multipart.create_form_parser(
            {"Content-Type": content_type.encode("latin-1")},
            lambda field: keep(field.field_name, field.value or b""),
            lambda file: keep(file.field_name, cast(io.BytesIO, file.file_object).getvalue()),
            config={"MAX_MEMORY_FILE_SIZE": len(body)},
        )
        parser.write(body)
        parser.finalize()
    except ValueError as error:
        raise Unreadable(f"the multipart body cannot be read: {error}") from error
    return parts


def validated(model: type[M], document: Any) -> M:
    try:
        return model.model_validate(document)
    except pydantic.ValidationError as error:
        problems = error.errors(include_url=False, include_input=False)
        problem = next((found for found in problems if found["type"] == "extra_forbidden"), problems[0])
        path = ".".join(str(part) for part in problem["loc"] if not _TAG.fullmatch(str(part)))
        if problem["type"] == "extra_forbidden":
            hint = suggestion(str(problem["loc"][-1]), _fields_at(model, problem["loc"]))
            raise Invalid(f"{path} is not a known field{hint}", code="unknown_field", path=path) from None
        raise Invalid(f"{path or 'the case'}: {problem['msg']}", code="invalid_request", path=path or None) from None


def _fields_at(model: type[pydantic.BaseModel], location: tuple[int | str, ...]) -> list[str]:
    owners: dict[object, type[pydantic.BaseModel]] = {
        "<sent>": schemas.SentModel,
        "<tensor>": tensor_schemas.Tensor,
        "<sequence>": tensor_schemas.TensorSequence,
        **{f"<{kind}>": owner for kind, owner in tensor_schemas.KINDS.items()},
    }
    if len(location) > 1:
        model = owners.get(
            location[-2], tensor_schemas.Declaration if location[0] == "outputs" else tensor_schemas.Tensor
        )
    return [field.alias or name for name, field in model.model_fields.items()]


async def sized(nbytes: int, work: Callable[..., T], *arguments: Any) -> T:
    """Does small work on the spot, and large work in a thread."""
    return work(*arguments) if nbytes < THREADED_FROM else await asyncio.to_thread(work, *arguments)


def to_json(content: Any) -> bytes:
    return orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)


def json_response(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(to_json(content), status, headers, "application/json")


def documented(*models: type[pydantic.BaseModel]) -> dict[str, Any]:
    """The OpenAPI entry for a body that the route reads itself."""
    options = [{"$ref": f"#/components/schemas/{model.__name__}"} for model in models]
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": {"anyOf": options}}}}}
