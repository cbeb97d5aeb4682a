"""Binds the gRPC methods to grpc.aio, with the key check and the status codes."""

import time
from collections.abc import AsyncIterator
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from api.messages.errors import error_body, status_of
from api.messages.holdings import Holding
from api.server.access import check_key
from api.server.context import Context
from api.server.records import CLIENT_GONE, Recorder, identify
from api.v2.messages import METHODS, SERVICE
from api.v2.repository import Document
from api.v2.rpc import PROCEDURES
from gpu.errors import Error, Unreadable, as_error
from service.logs import request_id

Call = grpc.aio.ServicerContext[bytes, bytes]

PROBES = ("ServerLive", "ServerReady")
LARGEST_MESSAGE = 2**31 - 1
CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    404: grpc.StatusCode.NOT_FOUND,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    422: grpc.StatusCode.INVALID_ARGUMENT,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
    501: grpc.StatusCode.UNIMPLEMENTED,
    503: grpc.StatusCode.UNAVAILABLE,
    504: grpc.StatusCode.DEADLINE_EXCEEDED,
}
LONGEST_DETAILS = 600  # characters: escaped, they must fit in 8 KiB of trailers
FINAL = [{"key": "triton_final_response", "value": {"bool_param": True}}]


def create_server(context: Context) -> grpc.aio.Server:
    options = {
        "grpc.max_receive_message_length": min(context.settings.max_body, LARGEST_MESSAGE),
        "grpc.so_reuseport": 0,  # or a port in use would be shared without a word
    }
    handlers: dict[str, Any] = {name: Endpoint(context, name).handler() for name in METHODS}
    service = grpc.method_handlers_generic_handler(SERVICE, handlers)
    return grpc.aio.server(handlers=[service], options=list(options.items()))


class Endpoint:
    def __init__(self, context: Context, name: str) -> None:
        self._context, self._name, self._method = context, name, METHODS[name]
        self._record = Recorder(context.metrics, context.settings.access_log)

    def handler(self) -> "grpc.RpcMethodHandler[bytes, bytes]":
        """Bound as a stream, which is the same on the wire, so that the key is checked before a body is read."""
        return grpc.stream_stream_rpc_method_handler(self._serve)

    async def _serve(self, requests: AsyncIterator[bytes], call: Call) -> None:
        metadata = {key: str(value) for key, value in call.invocation_metadata() or ()}
        request_id.set(identity := identify(metadata.get("x-request-id")))
        trailer = "x-request-id", identity
        call.set_trailing_metadata((trailer,))
        try:
            if self._name not in PROBES:
                check_key(self._context.settings, metadata.get("authorization"))
            if self._method.streams:
                async for request in requests:
                    await call.write(self._method.reply(**await self._streamed(request)).SerializeToString())
                return
            reply = await self._answer(self._parsed(await anext(requests, None)))
        except Error as error:
            code = CODES.get(status_of(error), grpc.StatusCode.INTERNAL)
            await call.abort(code, str(error)[:LONGEST_DETAILS], (("shaderserve-code", error.code), trailer))
        await call.write(self._method.reply(**reply).SerializeToString())

    async def _streamed(self, serialised: bytes) -> Document:
        """A failed request does not end its stream."""
        request = self._parsed(serialised)
        try:
            return {"infer_response": await self._answer(request) | {"parameters": FINAL}}
        except Error as error:
            return {"error_message": error_body(error)["error"], "infer_response": {"id": request.id}}

    def _parsed(self, serialised: bytes | None) -> Any:
        if serialised is None:
            raise Unreadable("the call ended without a request")
        try:
            return self._method.request.FromString(serialised)
        except DecodeError as error:
            raise Unreadable(f"the request is not a valid message for {self._name}") from error

    async def _answer(self, request: Any) -> Document:
        started, status, code = time.perf_counter(), CLIENT_GONE, None
        try:
            with Holding():
                reply = await PROCEDURES[self._name](self._context, request)
            status = 200
            return reply
        except Exception as exception:
            error = as_error(exception)
            status, code = status_of(error), error.code
            raise error from None
        finally:
            route = f"grpc:{self._name}"
            self._record(route, "gRPC", self._name, status, code, time.perf_counter() - started)
