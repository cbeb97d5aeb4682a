"""Single operators."""

from fastapi import APIRouter, Request, Response

from api.cases import run_case, run_file
from api.messages.bodies import documented, json_response, parse_json, read_body, sized, validated
from api.messages.examples import example_for
from api.messages.replies import QUERY_PARAMETERS, query_of
from api.messages.schemas import Case, FixtureFile
from api.server.context import context_of
from service.calls.catalogue import describe, find_operator, supported_operators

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
