"""Single operators."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from typing import Any

import orjson
from fastapi import APIRouter, Request, Response

from api.bodies import documented, json_response, parse_json, read_body, sized, to_json, validated
from api.context import Context, context_of
from api.errors import error_body, status_of
from api.examples import example_for
from api.replies import QUERY_PARAMETERS, Query, query_of, reported, run_job, total_bytes
from api.schemas import Case, FixtureFile
from api.tensors.decoding import Decoder, declared_bytes, dtype_at
from api.tensors.schema import Tensor
from gpu.errors import Error, Invalid, TooLarge
from service.calls.call import OperatorCall, narrowed
from service.calls.catalogue import describe, find_operator, supported_operators
from service.pool.jobs import Job

router = APIRouter(tags=["operators"])


@router.post("/ops/{op}", openapi_extra=documented(Case, FixtureFile) | QUERY_PARAMETERS)
async def run_operator(op: str, request: Request) -> Response:
    """Runs one case, or every case of a fixture file."""
    context, query = context_of(request), query_of(request)
    body = await read_body(request, context.settings.max_body)
    document = await sized(len(body), parse_json, body)
    if "cases" in document:
        return json_response(await run_file(context, op, validated(FixtureFile, document), query))
    return json_response(await run_case(context, op, validated(Case, document), {}, query))


@router.get("/ops")
async def list_operators() -> Response:
    return json_response({"ops": [{"op": s.full_name, "name": s.name, "opset": n} for s, n in supported_operators()]})


@router.get("/ops/{op}")
async def describe_operator(op: str) -> Response:
    """Inputs, outputs, attributes, dtypes, and an example to post."""
    schema, opset = find_operator(op)
    return json_response(describe(schema, opset) | {"example": example_for(schema)})


async def run_case(context: Context, op: str, case: Case, arrays: Mapping[str, Any], query: Query) -> dict[str, Any]:
    schema, opset = find_operator(op, case.opset)
    _check_agreement(op, case.op)
    if twice := case.attrs.keys() & case.args.keys():
        raise Invalid(f"{min(twice)!r} is in both attrs and args", path=f"args.{min(twice)}")
    decoder = Decoder(context.settings.max_tensor, arrays)
    attributes = case.attrs | case.args
    tensors = {name: validated(Tensor, value) for name, value in attributes.items() if isinstance(value, dict)}

    def prepare() -> tuple[Job, list[str]]:
        attributes.update({name: decoder.value(tensor, f"attrs.{name}") for name, tensor in tensors.items()})
        inputs = (
            {name: decoder.value(value, f"inputs.{name}") for name, value in case.inputs.items()}
            if isinstance(case.inputs, dict)
            else [decoder.value(value, f"inputs.{place}") for place, value in enumerate(case.inputs)]
        )
        outputs = case.outputs if isinstance(case.outputs, list) else {n: d.shape for n, d in case.declarations.items()}
        return OperatorCall(schema, opset, inputs, attributes, outputs).job(decoder.bare)

    job, names = await sized(declared_bytes(case.inputs) + declared_bytes(tensors), prepare)
    values, run = await run_job(context.pool, job, query)
    results = dict(zip(names, values, strict=True))
    for name, declared in case.declarations.items():
        if declared.dtype is not None:
            results[name] = narrowed(
                results[name], dtype_at(declared.dtype, f"outputs.{name}.dtype"), f"outputs.{name}"
            )
    checker = Decoder(context.settings.max_tensor, arrays)
    report = await sized(total_bytes(values), reported, results, case, checker, query.encoding)
    return {"op": schema.full_name, "opset": opset, **report, "run": run}


async def run_file(context: Context, op: str, file: FixtureFile, query: Query) -> dict[str, Any]:
    find_operator(op)
    _check_agreement(op, file.op)
    tally, replies, size = Counter({"passed": 0, "shapeOnly": 0, "failed": 0}), [], 0
    for document in file.cases:
        name = document.get("name") if isinstance(document, dict) else None
        try:
            reply = await run_case(context, op, validated(Case, document), file.fixture_arrays, query)
        except Error as error:
            reply = error_body(error) | {"status": status_of(error)}
            await asyncio.sleep(0)  # a long run of refusals must not hold up other requests
        tally[_verdict(reply)] += 1
        text = to_json({"name": name if isinstance(name, str) else None, **reply})
        if (size := size + len(text)) > context.settings.max_tensor:
            raise TooLarge(f"the replies to this file are over the limit of {context.settings.max_tensor} bytes")
        replies.append(orjson.Fragment(text))
    return {**tally, "cases": replies}


def _verdict(reply: dict[str, Any]) -> str:
    check = reply.get("check", {"passed": "error" not in reply, "outputs": {}})
    if not check["passed"]:
        return "failed"
    return "passed" if any("data" in output["compared"] for output in check["outputs"].values()) else "shapeOnly"


def _check_agreement(op: str, stated: str | None) -> None:
    if stated is not None and find_operator(stated)[0] is not find_operator(op)[0]:
        raise Invalid(f"the body is for {stated}, but the URL says {op}", code="operator_mismatch", path="op")
