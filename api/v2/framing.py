"""HTTP bodies: a JSON header, followed by the tensors that it says are binary."""

from collections.abc import Mapping

from fastapi import Response

from api.messages.bodies import json_response, parse_json, to_json, validated
from api.tensors.decoding import Decoder
from api.v2.inference import InferInput, InferRequest, job_for, reply_head
from api.v2.tensors import Raw, as_tensor, from_raw, to_listed, to_raw
from gpu.dtypes import Array, DType
from gpu.errors import Invalid, Unreadable
from service.limits import check_limit
from service.models import Model
from service.pool.jobs import Job
from service.types import HostValue

HEADER_LENGTH = "Inference-Header-Content-Length"


def read_request(model: Model, body: bytes, header_length: str | None, budget: int) -> tuple[InferRequest, Job]:
    offset = len(body) if header_length is None else _checked_length(header_length, len(body))
    asked = validated(InferRequest, parse_json(body[:offset]))
    declared = sum(given.options.binary_data_size or 0 for given in asked.inputs)
    if declared != len(body) - offset:
        found = f"there is no {HEADER_LENGTH}" if header_length is None else f"{len(body) - offset} follow the JSON"
        raise Unreadable(
            f"the inputs' binary_data_size add up to {declared} bytes, but {found}", code="invalid_framing"
        )

    def read(given: InferInput, dtype: DType, path: str) -> Array:
        nonlocal offset
        size = given.options.binary_data_size
        if (size is None) == (given.data is None):
            raise Invalid(f"{path} must have either data or binary_data_size", code="invalid_request", path=path)
        if size is None:
            return Decoder(budget).tensor(dtype, given.shape, given.data, path)
        offset += size
        return from_raw(memoryview(body)[offset - size : offset], dtype, given.shape, path)

    return asked, job_for(model, asked, read, budget)


def _checked_length(text: str, body_length: int) -> int:
    if not (text.isdecimal() and len(text) < 20 and 0 < int(text) <= body_length):
        message = f"{HEADER_LENGTH} is {text!r:.40}, not the length of a JSON header in a body of {body_length} bytes"
        raise Unreadable(message, code="invalid_framing")
    return int(text)


def write_reply(model: Model, asked: InferRequest, results: Mapping[str, HostValue]) -> Response:
    chosen = {output.name: output.options.binary_data for output in asked.outputs or ()}
    outputs: list[dict[str, object]] = []
    binary: list[Raw] = []
    listed = 0
    for name, value in results.items():
        array, datatype = as_tensor(value, name)
        outputs.append({"name": name, "datatype": datatype, "shape": array.shape})
        if asked.options.binary_data_output if chosen.get(name) is None else chosen[name]:
            binary.append(to_raw(array))
            outputs[-1]["parameters"] = {"binary_data_size": len(binary[-1])}
        else:
            listed += array.size
            check_limit("max_listed", listed, "without binary data, the reply", "elements")
            outputs[-1]["data"] = to_listed(array)
    reply = reply_head(model, asked) | {"outputs": outputs}
    if not binary:
        return json_response(reply)
    header = to_json(reply)
    return Response(b"".join([header, *binary]), 200, {HEADER_LENGTH: str(len(header))}, "application/octet-stream")
