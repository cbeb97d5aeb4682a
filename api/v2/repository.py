"""What both transports say about the server and its models, and how they load and unload them."""

import asyncio
from collections.abc import Iterable
from importlib import metadata
from typing import Any

from api.server.context import Context
from api.v2.tensors import DATATYPE_OF
from gpu.errors import Error, Forbidden, Unavailable, Unsupported
from service.models import Model, Models
from service.types import ValueType

PLATFORM = "onnx_onnxv1"
EXTENSIONS = ["binary_tensor_data", "model_configuration", "model_repository", "statistics"]
UNLIMITED_BATCH = 2**31 - 1
STAGES = ("success", "fail", "queue", "compute_input", "compute_infer", "compute_output", "cache_hit", "cache_miss")

Document = dict[str, Any]


def server_metadata() -> Document:
    return {"name": "shaderserve", "version": metadata.version("shaderserve"), "extensions": EXTENSIONS}


def require_ready(context: Context, model: Model | None = None) -> None:
    """One model, or the whole server."""
    if not context.pool.is_ready:
        raise Unavailable("no device can run work at the moment", code="no_device")
    if not (model.is_warm if model else context.models.are_warm):
        raise Unavailable("a model is still being warmed", code="warming")


def model_metadata(models: Models, model: Model) -> Document:
    def described(values: dict[str, ValueType]) -> list[Document]:
        return [{"name": name, "datatype": _datatype(value), "shape": _shape(value)} for name, value in values.items()]

    # Clients take every input in the metadata to be required.
    required = {name: value for name, value in model.interface.inputs.items() if not value.optional}
    return {
        "name": model.id,
        "versions": [str(other.version) for other in _versions(models, model)],
        "platform": PLATFORM,
        "inputs": described(required),
        "outputs": described(model.interface.outputs),
    }


def model_config(model: Model) -> Document:
    """As Triton would complete it: with a batch size, `dims` leave out the first axis."""

    def described(name: str, value: ValueType) -> Document:
        data_type = f"TYPE_{_datatype(value).replace('BYTES', 'STRING')}"
        return {"name": name, "data_type": data_type, "dims": _shape(value)[model.has_batch_axis :]}

    return {
        "name": model.id,
        "platform": PLATFORM,
        "backend": "shaderserve",
        "max_batch_size": UNLIMITED_BATCH if model.has_batch_axis else 0,
        "input": [described(name, x) | {"optional": x.optional} for name, x in model.interface.inputs.items()],
        "output": [described(name, x) for name, x in model.interface.outputs.items()],
    }


def statistics(models: Models, name: str, version: str) -> Document:
    """Without a name, of every model; without a version, of each one."""
    chosen = [models.find(name, version)] if name else list(models.named.values())
    if not version:
        chosen = [other for model in chosen for other in _versions(models, model)]
    return {"model_stats": list(map(_statistics, chosen))}


def _statistics(model: Model) -> Document:
    usage = model.usage
    return {
        "name": model.id,
        "version": str(model.version),
        "last_inference": round(usage.last_at * 1000),
        "inference_count": usage.rows,
        "execution_count": round(usage.executions),
        "inference_stats": {
            stage: {"count": usage.requests[stage], "ns": usage.nanoseconds[stage]} for stage in STAGES
        },
        "batch_stats": [],
    }


async def index(models: Models, *, only_ready: bool) -> list[Document]:
    states: dict[tuple[str, int], tuple[str, str]] = {}
    for file in await asyncio.to_thread(models.repository.files):
        if file.is_well_named:
            is_changing = file.name in models.versions and models.versions[file.name].changing.locked()
            states[file.name, file.version] = ("LOADING", "") if is_changing else ("UNAVAILABLE", "unloaded")
    for name, versions in models.versions.items():
        failures: dict[int, Error] = versions.failures
        states |= {(name, number): ("UNAVAILABLE", str(error)) for number, error in failures.items()}
        for number, model in versions.serving.items():
            states[name, number] = "READY" if model.is_warm else "LOADING", str(failures.get(number, ""))
    return [
        {"name": name, "version": str(number), "state": state, "reason": reason}
        for (name, number), (state, reason) in sorted(states.items())
        if state == "READY" or not only_ready
    ]


def require_control(context: Context, parameters: Iterable[str] = ()) -> None:
    if not context.settings.model_control:
        raise Forbidden("loading and unloading are switched off; start the server with --model-control")
    if any(name == "config" or name.startswith("file:") for name in parameters):
        message = "a load cannot bring a config or files; models are read from the server's own folders"
        raise Unsupported(message, code="unsupported_extension")


def _versions(models: Models, model: Model) -> list[Model]:
    serving = models.versions[model.name].serving if model.name else {model.version: model}
    return [serving[number] for number in sorted(serving)]


def _datatype(value: ValueType) -> str:
    return DATATYPE_OF.get(value.dtype, "INVALID") if value.container == "tensor" else "INVALID"


def _shape(value: ValueType) -> list[int]:
    return [-1] if value.shape is None else [size if isinstance(size, int) else -1 for size in value.shape]
