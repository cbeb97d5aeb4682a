"""Binds the gRPC methods to grpc.aio, with the key check and the status codes."""

import logging
from collections.abc import AsyncIterator
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from api.access import check_key
from api.context import Context
from api.errors import error_body, status_of
from api.v2.messages import METHODS, SERVICE
from api.v2.repository import Document
from api.v2.rpc import PROCEDURES
from gpu.errors import Error, OutOfMemory, Unreadable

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

log = logging.getLogger(__name__)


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

    def handler(self) -> "grpc.RpcMethodHandler[bytes, bytes]":
        """Bound as a stream, which is the same on the wire, so that the key is checked before a body is read."""
        return grpc.stream_stream_rpc_method_handler(self._serve)

    async def _serve(self, requests: AsyncIterator[bytes], call: Call) -> None:
        try:
            if self._name not in PROBES:
                given = (value for key, value in call.invocation_metadata() or () if key == "authorization")
                check_key(self._context.settings, str(next(given, "")))
            if self._method.streams:
                async for request in requests:
                    await call.write(self._method.reply(**await self._streamed(request)).SerializeToString())
                return
            reply = await self._answer(self._parsed(await anext(requests, None)))
        except Error as error:
            code = CODES.get(status_of(error), grpc.StatusCode.INTERNAL)
            await call.abort(code, str(error)[:LONGEST_DETAILS], (("shaderserve-code", error.code),))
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
        try:
            return await PROCEDURES[self._name](self._context, request)
        except Error:
            raise
        except MemoryError as error:
            raise OutOfMemory("the host ran out of memory") from error
        except Exception as error:
            log.exception("%s failed", self._name)
            raise Error("the request failed on a fault in shaderserve; the server's log has the details") from error
