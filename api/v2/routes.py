"""The protocol over HTTP."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from api.messages.bodies import json_response, parse_json, read_body, sized, validated
from api.messages.replies import total_bytes
from api.server.context import context_of
from api.v2 import repository
from api.v2.framing import HEADER_LENGTH, read_request, write_reply
from api.v2.inference import counted, infer, no_shared_memory
from service.models import Model

Handler = TypeVar("Handler", bound=Callable[[Request], Awaitable[Response]])

INFER_BODY = {"requestBody": {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}}}

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])


class RepositoryRequest(BaseModel):
    ready: bool = False
    parameters: dict[str, Any] | None = None


def model_route(suffix: str) -> Callable[[Handler], Handler]:
    """A GET, with and without a version."""

    def register(handler: Handler) -> Handler:
        for path, names in (("/models/{name}", ["name"]), ("/models/{name}/versions/{version}", ["name", "version"])):
            parameters = [
                {"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in names
            ]
            router.add_api_route(path + suffix, handler, openapi_extra={"parameters": parameters})
        return handler

    return register


def _address(request: Request) -> tuple[str, str]:
    return request.path_params.get("name", ""), request.path_params.get("version", "")


async def _model(request: Request) -> Model:
    return await context_of(request).models.wait_for(*_address(request))


async def _repository_request(request: Request) -> RepositoryRequest:
    body = await read_body(request, context_of(request).settings.max_body)
    return validated(RepositoryRequest, await sized(len(body), parse_json, body or b"{}"))


@router.post("/models/{name}/infer", openapi_extra=INFER_BODY)
async def model_infer(request: Request, name: str) -> Response:
    return await version_infer(request, name, "")


@router.post("/models/{name}/versions/{version}/infer", openapi_extra=INFER_BODY)
async def version_infer(request: Request, name: str, version: str) -> Response:
    context = context_of(request)
    body = await read_body(request, context.settings.max_body)
    model, header_length = await context.models.wait_for(name, version), request.headers.get(HEADER_LENGTH)
    with counted(model):
        asked, job = await sized(len(body), read_request, model, body, header_length, context.settings.max_tensor)
        results = await infer(context, model, asked, job)
        return await sized(total_bytes(list(results.values())), write_reply, model, asked, results)


@router.get("")
async def server_metadata() -> Response:
    return json_response(repository.server_metadata())


@router.get("/health/live")
async def server_live() -> Response:
    return json_response({"live": True})


@router.get("/health/ready")
async def server_ready(request: Request) -> Response:
    repository.require_ready(context_of(request))
    return json_response({"ready": True})


@model_route("/stats")
@router.get("/models/stats")
async def model_statistics(request: Request) -> Response:
    return json_response(repository.statistics(context_of(request).models, *_address(request)))


@model_route("")
async def model_metadata(request: Request) -> Response:
    return json_response(repository.model_metadata(context_of(request).models, await _model(request)))


@model_route("/config")
async def model_config(request: Request) -> Response:
    return json_response(repository.model_config(await _model(request)))


@model_route("/ready")
async def model_ready(request: Request) -> Response:
    context = context_of(request)
    model = context.models.find(*_address(request))
    repository.require_ready(context, model)
    return json_response({"name": model.id, "ready": True})


@router.post("/repository/index")
async def repository_index(request: Request) -> Response:
    asked = await _repository_request(request)
    return json_response(await repository.index(context_of(request).models, only_ready=asked.ready))


@router.post("/repository/models/{name}/load")
async def load_model(name: str, request: Request) -> Response:
    context = context_of(request)
    repository.require_control(context, (await _repository_request(request)).parameters or ())
    await context.models.load(name)
    return json_response({"name": name, "load": True})


@router.post("/repository/models/{name}/unload")
async def unload_model(name: str, request: Request) -> Response:
    context = context_of(request)
    repository.require_control(context)
    await context.models.unload(name)
    return json_response({"name": name, "unload": True})


@router.api_route("/systemsharedmemory/{rest:path}", methods=["GET", "POST"], include_in_schema=False)
@router.api_route("/cudasharedmemory/{rest:path}", methods=["GET", "POST"], include_in_schema=False)
async def shared_memory() -> Response:
    raise no_shared_memory()
