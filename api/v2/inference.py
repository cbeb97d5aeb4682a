"""An inference request, from either transport to the pool."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any

from pydantic import BaseModel, Field, StrictBool, StrictInt

from api.server.context import Context
from api.tensors.schema import MOST_AXES
from api.v2.tensors import dtype_named
from gpu.dtypes import Array, DType
from gpu.errors import Invalid, TooLarge, Unsupported
from service.limits import check_limit
from service.models import Model
from service.pool.jobs import Job
from service.types import HostValue

Count = Annotated[StrictInt, Field(ge=0, lt=2**64)]


class Parameters(BaseModel):
    """Those of requests, inputs and outputs. The protocol lets a client add its own, which are ignored."""

    timeout: Count | None = Field(None, description="microseconds")
    binary_data_size: Count | None = None
    binary_data: StrictBool | None = None
    binary_data_output: StrictBool | None = None
    classification: Any = None
    shared_memory_region: Any = None
    shared_memory_byte_size: Any = None
    shared_memory_offset: Any = None


NO_PARAMETERS = Parameters(timeout=None)


class Part(BaseModel):
    parameters: Parameters | None = None

    @property
    def options(self) -> Parameters:
        return self.parameters or NO_PARAMETERS


class InferOutput(Part):
    name: str


class InferInput(Part):
    name: str
    datatype: str
    shape: list[Count] = Field(max_length=MOST_AXES)
    data: Any = None


class InferRequest(Part):
    id: str | None = None
    inputs: list[InferInput]
    outputs: list[InferOutput] | None = None


def job_for(model: Model, asked: InferRequest, read: Callable[[InferInput, DType, str], Array], budget: int) -> Job:
    """`read` is called for each input in order, once its size is known to be within the budget."""
    check_limit("max_tensors", len(asked.inputs), "the request", "tensors")
    for part in (asked, *asked.inputs, *(asked.outputs or ())):
        if part.parameters:
            _refuse_extensions(part.parameters)
    inputs, spent = {}, 0
    for given in asked.inputs:
        model.input_type(given.name)
        path = f"inputs.{given.name}"
        if given.name in inputs:
            raise Invalid(f"input {given.name!r} is given twice", code="invalid_request", path=path)
        check_limit("max_rank", len(given.shape), path, "axes", f"{path}.shape")
        dtype = dtype_named(given.datatype, path)
        spent += math.prod(given.shape) * dtype.itemsize
        if spent > budget or math.prod(filter(None, given.shape)) >= 2**56:
            message = f"{path}, of shape {given.shape}, takes the request's tensors over the limit of {budget} bytes"
            raise TooLarge(message, path=f"{path}.shape")
        inputs[given.name] = read(given, dtype, path)
    return model.job(inputs, dict.fromkeys(output.name for output in asked.outputs) if asked.outputs else None)


def _refuse_extensions(given: Parameters) -> None:
    if given.classification:
        message = "the classification parameter is not supported; ask for the scores, or end the model with TopK"
        raise Unsupported(message, code="unsupported_extension")
    if (given.shared_memory_region, given.shared_memory_byte_size, given.shared_memory_offset) != (None, None, None):
        raise no_shared_memory()


def no_shared_memory() -> Unsupported:
    return Unsupported("shared memory is not supported; send the tensors as binary", code="unsupported_extension")


async def infer(context: Context, model: Model, asked: InferRequest, job: Job) -> Mapping[str, HostValue]:
    microseconds = asked.options.timeout
    outcome = await context.pool.submit(job, timeout=microseconds / 1e6 if microseconds else None)
    shape = asked.inputs[0].shape if asked.inputs and model.has_batch_axis else ()
    model.usage.ran(outcome, shape[0] if shape else 1)
    return dict(zip(job.outputs, outcome.answer, strict=True))


def reply_head(model: Model, asked: InferRequest) -> dict[str, Any]:
    return {"model_name": model.id, "model_version": str(model.version), "id": asked.id or ""}


@contextmanager
def counted(model: Model) -> Iterator[None]:
    started, ending = time.perf_counter(), "fail"
    try:
        yield
        ending = "success"
    finally:
        model.usage.spent(ending, time.perf_counter() - started)
