"""Whole models."""

from typing import Any

from fastapi import APIRouter, Request, Response

from api.cases import model_job
from api.messages.bodies import documented, json_response, parse_json, read_body, read_form, sized, validated
from api.messages.replies import QUERY_PARAMETERS, query_of, reported, run_job, total_bytes
from api.messages.schemas import ModelRun, SentModel
from api.server.access import check_sent_models
from api.server.context import context_of
from api.tensors.decoding import Decoder, declared_bytes, decode_base64
from gpu.errors import Invalid
from service.graphs.loading import ModelSource
from service.models import NAME, Model, source_of
from service.types import ValueType

router = APIRouter(tags=["models"])


@router.post("/models/run", openapi_extra=documented(ModelRun) | QUERY_PARAMETERS)
async def run_model(request: Request) -> Response:
    """Runs a named model, one that was sent before, or one sent along."""
    context, query = context_of(request), query_of(request)
    body = await read_body(request, context.settings.max_body)
    asked, source = await sized(len(body), _read_request, request, body)
    if isinstance(source, str):
        model = await context.models.wait_for(source)
    else:
        check_sent_models(context.settings)
        model = await context.models.receive(source)
    job = await sized(len(body) + declared_bytes(asked.inputs), model_job, model, asked, context.settings.max_tensor)
    values, run = await run_job(context.pool, job, query)
    results, checker = dict(zip(job.outputs, values, strict=True)), Decoder(context.settings.max_tensor)
    report = await sized(total_bytes(values), reported, results, asked, checker, query.encoding)
    return json_response({"model": {"id": model.id}, **report, "run": run})


@router.get("/models")
async def list_models(request: Request) -> Response:
    return json_response({"models": list(map(_describe, context_of(request).models.named.values()))})


@router.get("/models/{name}")
async def describe_model(name: str, request: Request) -> Response:
    return json_response(_describe(context_of(request).models.find(name)))


def _read_request(request: Request, body: bytes) -> tuple[ModelRun, ModelSource | str]:
    content_type = request.headers.get("content-type", "")
    if content_type.lower().startswith("multipart/form-data") and not body.lstrip().startswith(b"{"):
        parts = read_form(content_type, body, ("model", "request"))
        document = parse_json(parts.get("request", b"{}"))
        if "model" in parts:
            text = parts["model"][:200].decode(errors="replace")
            source = text if NAME.fullmatch(text.removeprefix("sha256:")) else source_of(parts["model"])
            return validated(ModelRun, document | {"model": ""}), source
    else:
        document = parse_json(body)
    asked = validated(ModelRun, document)
    return asked, asked.model if isinstance(asked.model, str) else _sent_source(asked.model)


def _sent_source(sent: SentModel) -> ModelSource:
    if sent.onnx is not None and sent.text is None:
        return source_of(decode_base64(sent.onnx, "model.onnx"))
    if sent.text is not None and sent.onnx is None:
        return source_of(sent.text)
    raise Invalid("model must have either onnx or text", code="invalid_request", path="model")


def _describe(model: Model) -> dict[str, Any]:
    def described(values: dict[str, ValueType]) -> list[dict[str, Any]]:
        return [
            {
                "name": name,
                "dtype": value.dtype and value.dtype.name,
                "shape": value.shape,
                "sequence": value.container == "sequence",
                "optional": value.optional,
            }
            for name, value in values.items()
        ]

    interface = model.interface
    return {"name": model.id, "inputs": described(interface.inputs), "outputs": described(interface.outputs)}
