"""Reads request bodies and writes replies."""

import asyncio
import codecs
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar, cast

import orjson
import pydantic
import pydantic_core
import python_multipart
from fastapi import Request, Response

from api.messages import schemas
from api.messages.holdings import hold
from api.tensors import schema as tensor_schemas
from gpu.errors import Invalid, TooLarge, Unreadable
from service.limits import Limits, check_limit, limits
from service.names import suggestion

M = TypeVar("M", bound=pydantic.BaseModel)
T = TypeVar("T")

THREADED_FROM = 4 << 20  # bytes: longer work would hold up other requests
INFLATED_AT_ONCE = 16 << 20
BEST_COMPRESSION = 1040  # deflate never shrinks by more
_TAG = re.compile(r"<\w+>|int|str|constrained-int")  # pydantic's names for the branches of a union


async def read_body(request: Request, limit: int) -> bytes:
    """With gzip or deflate undone. The limit holds both before and after."""
    headers = dict(request.scope["headers"])
    _check_size(int(headers.get(b"content-length", 0)), limit)
    chunks, size, more = [], 0, True
    while more:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise Unreadable("the connection closed before the body ended")
        chunks.append(message["body"])
        size, more = size + len(chunks[-1]), message.get("more_body", False)
        _check_size(size, limit)
        hold(len(chunks[-1]))
    coding = headers.get(b"content-encoding", b"").decode("latin-1").strip().lower()
    if coding in ("", "identity") or not size:
        return b"".join(chunks)
    if coding not in ("gzip", "x-gzip", "deflate"):
        raise Unreadable(f"Content-Encoding is {coding[:40]!r}, not gzip or deflate", code="unknown_encoding")
    return await sized(size * BEST_COMPRESSION, _inflated, b"".join(chunks), limit)


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(f"the body is over the limit of {limit} bytes (--max-body)", code="body_too_large")


def _inflated(packed: bytes, limit: int) -> bytes:
    """Measured first where it could be too large, so that a body which is refused never takes up memory."""
    try:
        if len(packed) * BEST_COMPRESSION > limit:
            for size in itertools.accumulate(map(len, _inflated_pieces(packed))):
                _check_size(size, limit)
        pieces = []
        for piece in _inflated_pieces(packed):
            hold(len(piece))
            pieces.append(piece)
        return b"".join(pieces)
    except (zlib.error, OSError, EOFError) as error:
        raise Unreadable(f"the body cannot be decompressed: {error}", code="invalid_encoding") from error


def _inflated_pieces(packed: bytes) -> Iterator[bytes]:
    if packed.startswith(b"\x1f\x8b"):
        with gzip.GzipFile(fileobj=io.BytesIO(packed)) as file:
            yield from iter(partial(file.read, INFLATED_AT_ONCE), b"")
        return
    stream, step = zlib.decompressobj(), INFLATED_AT_ONCE // BEST_COMPRESSION
    for start in range(0, len(packed), step):
        yield stream.decompress(packed[start : start + step])
        if stream.unused_data:
            raise OSError("other bytes follow the compressed ones")
    if not stream.eof:
        raise EOFError("it ends too early")


def parse_json(body: bytes) -> dict[str, Any]:
    try:
        document = pydantic_core.from_json(body.removeprefix(codecs.BOM_UTF8), cache_strings="keys")
    except ValueError as error:
        if "recursion limit" in str(error):
            _check_depth(Limits.max_json_depth + 1)
        raise Unreadable(f"the body is not JSON in UTF-8: {error}", code="invalid_json") from error
    if not isinstance(document, dict):
        raise Invalid("the body must be a JSON object", code="invalid_request")
    if limits().max_json_depth < Limits.max_json_depth:
        _check_depth(_depth_of(document))
    return document


def _check_depth(depth: int) -> None:
    check_limit("max_json_depth", depth, "the nesting of the JSON", "levels")


def _depth_of(container: dict[str, Any] | list[Any]) -> int:
    items = container.values() if isinstance(container, dict) else container
    return 1 + max((_depth_of(item) for item in items if isinstance(item, dict | list)), default=0)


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
