"""What a request asks to run, whether it came over HTTP or from a file on the command line."""

import asyncio
from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson

from api.messages.bodies import sized, to_json, validated
from api.messages.errors import error_body, status_of
from api.messages.holdings import Holding
from api.messages.replies import Query, reported, run_job, total_bytes
from api.messages.schemas import Case, FixtureFile, ModelRun
from api.server.context import Context
from api.tensors.decoding import Decoder, declared_bytes, dtype_at
from api.tensors.schema import Tensor
from gpu.errors import Error, Invalid, TooLarge
from service.calls.call import OperatorCall, narrowed
from service.calls.catalogue import find_operator
from service.models import Model
from service.pool.jobs import Job

VERDICTS = ("passed", "shapeOnly", "failed")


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
    tally, replies, size = dict.fromkeys(VERDICTS, 0), [], 0
    for document in file.cases:
        reply = await try_case(context, op, document, file, query)
        tally[verdict_of(reply)] += 1
        text = to_json(reply)
        if (size := size + len(text)) > context.settings.max_tensor:
            raise TooLarge(f"the replies to this file are over the limit of {context.settings.max_tensor} bytes")
        replies.append(orjson.Fragment(text))
    return {**tally, "cases": replies}


async def try_case(context: Context, op: str, document: Any, file: FixtureFile, query: Query) -> dict[str, Any]:
    """The reply to one of the file's cases, or its error, with its name."""
    name = document.get("name") if isinstance(document, dict) else None
    try:
        with Holding():  # a case's tensors are freed before the next
            reply = await run_case(context, op, validated(Case, document), file.fixture_arrays, query)
    except Error as error:
        reply = error_body(error) | {"status": status_of(error)}
        await asyncio.sleep(0)  # a long run of refusals must not hold up other requests
    return {"name": name if isinstance(name, str) else None, **reply}


def verdict_of(reply: dict[str, Any]) -> str:
    check = reply.get("check", {"passed": "error" not in reply, "outputs": {}})
    if not check["passed"]:
        return "failed"
    return "passed" if any("data" in output["compared"] for output in check["outputs"].values()) else "shapeOnly"


def failure_of(reply: dict[str, Any]) -> str | None:
    checks = reply["check"]["outputs"] if "check" in reply else {}
    reasons = [f"output {name!r}: {check['reason']}" for name, check in checks.items() if not check["passed"]]
    return reply.get("error") or "; ".join(reasons) or None


def model_job(model: Model, asked: ModelRun, budget: int) -> Job:
    """The command line gives some inputs as arrays."""
    decoder = Decoder(budget)
    inputs = {
        name: x if isinstance(x, np.ndarray) else decoder.value(x, f"inputs.{name}", model.input_type(name).dtype)
        for name, x in asked.inputs.items()
    }
    return model.job(inputs, [name for name in asked.outputs if name is not None] if asked.outputs else None)


def _check_agreement(op: str, stated: str | None) -> None:
    if stated is not None and find_operator(stated)[0] is not find_operator(op)[0]:
        raise Invalid(f"the body is for {stated}, but the URL says {op}", code="operator_mismatch", path="op")
