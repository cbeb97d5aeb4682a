"""The part of a reply that operators and models share."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_args

import numpy as np
from fastapi import Request
from pydantic import BaseModel, ValidationError

from api.messages.explaining import described
from api.messages.schemas import Checked
from api.tensors.checking import check
from api.tensors.decoding import Decoder
from api.tensors.encoding import Encoding, encode
from gpu.errors import Invalid
from service.limits import check_limit
from service.pool.jobs import Job, Outcome
from service.pool.pool import Pool
from service.types import HostValue

QUERY_PARAMETERS = {
    "parameters": [
        {"name": "encoding", "in": "query", "schema": {"enum": get_args(Encoding)}},
        {"name": "explain", "in": "query", "schema": {"type": "boolean"}, "description": "List the kernels that ran"},
    ]
}


class Query(BaseModel, frozen=True):
    """How the reply is wanted."""

    encoding: Encoding = "values"
    explain: bool = False


_USUAL_QUERIES = {b"": Query(), b"encoding=base64": Query(encoding="base64")}


def query_of(request: Request) -> Query:
    try:
        return _USUAL_QUERIES.get(request.scope["query_string"]) or Query.model_validate(dict(request.query_params))
    except ValidationError as error:
        problem = error.errors()[0]
        path = f"query.{problem['loc'][0]}"
        raise Invalid(f"{path}: {problem['msg']}", code="invalid_request", path=path) from error


async def run_job(pool: Pool, job: Job, query: Query) -> tuple[list[HostValue], dict[str, Any]]:
    """Its results, and the reply's `run`."""
    outcome: Outcome = await pool.submit(replace(job, explain=True) if query.explain else job)
    run = {
        "device": outcome.device,
        "dispatches": outcome.activity.dispatches,
        "hostOps": outcome.host_operators,
        "milliseconds": round(outcome.seconds * 1000, 3),
    }
    if outcome.activity.kernels is not None:
        run["kernels"] = list(map(described, outcome.activity.kernels))
    return outcome.answer, run


def reported(results: Mapping[str, HostValue], asked: Checked, decoder: Decoder, encoding: Encoding) -> dict[str, Any]:
    """The reply's `outputs`, and its `check` if anything was declared."""
    if encoding == "values":
        subject = "without ?encoding=base64, the reply"
        check_limit("max_listed", sum(map(_element_count, results.values())), subject, "elements")
    report = check(results, asked.declarations, asked, decoder)
    outputs = {name: encode(value, encoding) for name, value in results.items()}
    return {"outputs": outputs, "check": report} if report else {"outputs": outputs}


def _element_count(value: HostValue) -> int:
    return value.size if isinstance(value, np.ndarray) else sum(map(_element_count, value or []))


def total_bytes(value: HostValue) -> int:
    return value.nbytes if isinstance(value, np.ndarray) else sum(map(total_bytes, value or []))
