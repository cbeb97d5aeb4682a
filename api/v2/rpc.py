"""The protocol's gRPC methods. Each takes a request message, and gives the fields of its reply."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import numpy as np

from api.messages.bodies import sized, validated
from api.messages.replies import total_bytes
from api.server.context import Context
from api.v2 import repository
from api.v2.inference import InferInput, InferRequest, counted, infer, job_for, reply_head
from api.v2.repository import Document
from api.v2.tensors import as_tensor, from_raw, strings, to_raw
from gpu.dtypes import STRING, Array, DType
from gpu.errors import Error, Invalid
from service.integers import converted_integers
from service.limits import check_limit
from service.models import Model
from service.pool.jobs import Job
from service.types import HostValue

Procedure = Callable[[Context, Any], Awaitable[Document]]

# Where typed contents are, and their dtype there. Floats of 16 bits can only be raw.
TYPED = {
    "BOOL": ("bool_contents", "bool"),
    **dict.fromkeys(["INT8", "INT16", "INT32"], ("int_contents", "int32")),
    **dict.fromkeys(["UINT8", "UINT16", "UINT32"], ("uint_contents", "uint32")),
    "INT64": ("int64_contents", "int64"),
    "UINT64": ("uint64_contents", "uint64"),
    "FP32": ("fp32_contents", "float32"),
    "FP64": ("fp64_contents", "float64"),
    "BYTES": ("bytes_contents", "object"),
}


async def server_live(context: Context, request: Any) -> Document:
    return {"yes": True}


async def server_ready(context: Context, request: Any) -> Document:
    return {"yes": context.pool.is_ready and context.models.are_warm}


async def server_metadata(context: Context, request: Any) -> Document:
    return repository.server_metadata()


async def model_ready(context: Context, request: Any) -> Document:
    try:
        repository.require_ready(context, context.models.find(request.name, request.version))
    except Error:
        return {"yes": False}
    return {"yes": True}


async def model_metadata(context: Context, request: Any) -> Document:
    return repository.model_metadata(context.models, await context.models.wait_for(request.name, request.version))


async def model_config(context: Context, request: Any) -> Document:
    return {"config": repository.model_config(await context.models.wait_for(request.name, request.version))}


async def model_statistics(context: Context, request: Any) -> Document:
    return repository.statistics(context.models, request.name, request.version)


async def repository_index(context: Context, request: Any) -> Document:
    return {"models": await repository.index(context.models, only_ready=request.ready)}


async def load_model(context: Context, request: Any) -> Document:
    repository.require_control(context, [parameter.key for parameter in request.parameters])
    await context.models.load(request.model_name)
    return {}


async def unload_model(context: Context, request: Any) -> Document:
    repository.require_control(context)
    await context.models.unload(request.model_name)
    return {}


async def model_infer(context: Context, request: Any) -> Document:
    model = await context.models.wait_for(request.model_name, request.model_version)
    with counted(model):
        raws = list(request.raw_input_contents)
        nbytes = sum(map(len, raws)) or request.ByteSize()
        asked, job = await sized(nbytes, _read_request, model, request, raws, context.settings.max_tensor)
        results = await infer(context, model, asked, job)
        return reply_head(model, asked) | await sized(total_bytes(list(results.values())), _outputs, results)


PROCEDURES: dict[str, Procedure] = {
    "ServerLive": server_live,
    "ServerReady": server_ready,
    "ServerMetadata": server_metadata,
    "ModelReady": model_ready,
    "ModelMetadata": model_metadata,
    "ModelConfig": model_config,
    "ModelStatistics": model_statistics,
    "ModelInfer": model_infer,
    "ModelStreamInfer": model_infer,
    "RepositoryIndex": repository_index,
    "RepositoryModelLoad": load_model,
    "RepositoryModelUnload": unload_model,
}


def _read_request(model: Model, request: Any, raws: list[bytes], budget: int) -> tuple[InferRequest, Job]:
    check_limit("max_tensors", max(len(request.inputs), len(request.outputs)), "the request", "tensors")
    inputs = [
        {"name": x.name, "datatype": x.datatype, "shape": x.shape[:], "parameters": _parameters(x), "data": x.contents}
        for x in request.inputs
    ]
    outputs = [{"name": output.name, "parameters": _parameters(output)} for output in request.outputs]
    document = {"id": request.id, "parameters": _parameters(request), "inputs": inputs, "outputs": outputs}
    asked, remaining = validated(InferRequest, document), iter(raws)

    def read(given: InferInput, dtype: DType, path: str) -> Array:
        if not raws:
            return _from_typed(given, dtype, path)
        if len(raws) != len(inputs):
            raise Invalid(f"there are {len(inputs)} inputs, but {len(raws)} raw_input_contents", code="invalid_framing")
        if given.data.ListFields():
            raise Invalid(f"{path} has both contents and raw_input_contents", code="invalid_framing", path=path)
        return from_raw(next(remaining), dtype, given.shape, path)

    return asked, job_for(model, asked, read, budget)


def _parameters(owner: Any) -> Document | None:
    """A value that is false, zero or empty reads as absent, which means the same for all that are used."""
    return {entry.key: value for entry in owner.parameters for _, value in entry.value.ListFields()} or None


def _from_typed(given: InferInput, dtype: DType, path: str) -> Array:
    if given.datatype not in TYPED:
        raise Invalid(f"{path} is {given.datatype}, which needs raw_input_contents", code="invalid_framing", path=path)
    field, carrier = TYPED[given.datatype]
    values = getattr(given.data, field)
    flat = strings(values, path) if dtype is STRING else np.array(values, carrier)
    if flat.size != np.prod(given.shape, dtype=object):
        message = f"{path} has {flat.size} values in {field}, but the shape is {given.shape}"
        raise Invalid(message, code="shape_mismatch", path=path)
    return (flat if flat.dtype == dtype.numpy else converted_integers(flat, dtype, path)).reshape(given.shape)


def _outputs(results: Mapping[str, HostValue]) -> Document:
    tensors = {name: as_tensor(value, name) for name, value in results.items()}
    return {
        "outputs": [{"name": name, "datatype": kind, "shape": array.shape} for name, (array, kind) in tensors.items()],
        "raw_output_contents": [bytes(to_raw(array)) for array, _ in tensors.values()],
    }
