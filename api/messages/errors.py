"""Gives every failure the same JSON form, and its HTTP status."""

from typing import Any

from fastapi import Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import Scope

from api.messages.bodies import json_response
from gpu import errors
from gpu.errors import Error, as_error

STATUSES: dict[type[Error], int] = {
    errors.Unreadable: 400,
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.TooLarge: 413,
    errors.Invalid: 422,
    errors.QueueFull: 429,
    errors.Unsupported: 501,
    errors.Unavailable: 503,
    errors.DeadlineExceeded: 504,
    Error: 500,
}
HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}
LONGEST_MESSAGE = 4000


def status_of(error: Error) -> int:
    return next(status for kind, status in STATUSES.items() if isinstance(error, kind))


def error_body(error: Error) -> dict[str, Any]:
    body = {"error": str(error)[:LONGEST_MESSAGE], "code": error.code}
    return body | {"path": error.path[:LONGEST_MESSAGE]} if error.path else body


def error_response(exception: Exception, scope: Scope) -> tuple[Response, str]:
    """The reply, and the error's code."""
    status, headers = None, None
    match exception:
        case HTTPException():
            status, headers = exception.status_code, dict(exception.headers or {})
            code = {404: "not_found", 405: "method_not_allowed"}.get(status, "unreadable")
            error = Error(f"{scope['method']} {scope['path']}: {exception.detail}", code=code)
        case RequestValidationError():
            problem = exception.errors()[0]
            path = ".".join(map(str, problem["loc"]))
            error = errors.Invalid(f"{path}: {problem['msg']}", code="invalid_request", path=path)
        case _:
            error = as_error(exception)
    status = status or status_of(error)
    return json_response(error_body(error), status, HEADERS.get(status, headers)), error.code
