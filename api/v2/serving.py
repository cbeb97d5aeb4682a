"""Starts gRPC if it was asked for. Only then is the optional library imported."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.util import find_spec

from api.server.context import Context
from gpu.errors import Unavailable

log = logging.getLogger(__name__)


@asynccontextmanager
async def serving_grpc(context: Context) -> AsyncIterator[None]:
    settings = context.settings
    if settings.grpc_port is None:
        yield
        return
    if not find_spec("grpc"):
        raise Unavailable("--grpc-port needs the grpc extra: pip install 'shaderserve[grpc]'")
    from api.v2.grpc_server import create_server

    server = create_server(context)
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    try:
        port = server.add_insecure_port(f"{host}:{settings.grpc_port}")
    except RuntimeError as error:
        raise Unavailable(f"cannot listen for gRPC on {host}:{settings.grpc_port}") from error
    await server.start()
    log.info("Serving gRPC on %s:%d", host, port)
    try:
        yield
    finally:
        await server.stop(grace=settings.timeout)
