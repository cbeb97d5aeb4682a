"""The part of a reply that operators and models share."""

from collections.abc import Mapping
from typing import Any, cast, get_args

import numpy as np
from fastapi import Request

from api.schemas import Checked
from api.tensors.checking import check
from api.tensors.decoding import Decoder
from api.tensors.encoding import Encoding, encode
from gpu.errors import Invalid
from service.limits import check_limit
from service.pool.jobs import Job, Outcome
from service.pool.pool import Pool
from service.types import HostValue

ENCODING_PARAMETER = {"parameters": [{"name": "encoding", "in": "query", "schema": {"enum": get_args(Encoding)}}]}
_USUAL_QUERIES = {b"": "values", b"encoding=base64": "base64"}


def encoding_of(request: Request) -> Encoding:
    encoding = _USUAL_QUERIES.get(request.scope["query_string"]) or request.query_params.get("encoding", "values")
    if encoding not in ("values", "base64"):
        raise Invalid(f"encoding is {encoding!r}, not values or base64", code="invalid_request", path="query.encoding")
    return cast(Encoding, encoding)


async def run_job(pool: Pool, job: Job) -> tuple[list[HostValue], dict[str, Any]]:
    """Its results, and the reply's `run`."""
    outcome: Outcome = await pool.submit(job)
    return outcome.answer, {
        "device": outcome.device,
        "dispatches": outcome.activity.dispatches,
        "hostOps": outcome.host_operators,
        "milliseconds": round(outcome.seconds * 1000, 3),
    }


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
