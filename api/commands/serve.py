"""Listens until told to stop, and leaves no worker behind."""

import gc
import logging
import math
import signal
import socket
from collections.abc import Sequence

import uvicorn

from api.server.app import App
from api.server.protocol import Protocol
from api.server.starting import open_app
from api.settings import Settings
from gpu.errors import Unavailable
from service.heap import reuse_large_blocks
from service.models import find_model_files

YOUNG_OBJECTS = 20_000  # more than the requests in flight hold, so that those die uncollected

log = logging.getLogger(__name__)


async def serve(settings: Settings, models: Sequence[str]) -> None:
    reuse_large_blocks(in_all_threads=True)
    files = find_model_files(models)
    with _listen(settings.host, settings.port) as listener:
        async with open_app(settings, files) as app:
            await _answer_requests(app, listener, settings)


async def _answer_requests(app: App, listener: socket.socket, settings: Settings) -> None:
    """On a signal it stops listening, and returns once the requests that it has taken are answered."""
    config = uvicorn.Config(
        app,
        http=Protocol,
        log_config=None,
        log_level="warning",
        access_log=False,
        lifespan="off",
        proxy_headers=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=math.ceil(settings.timeout) + 1,  # a stalled upload must not hold it for ever
    )
    server = uvicorn.Server(config)
    # uvicorn raises the signal again once it has drained; the default handler would skip our clean-up.
    signal.signal(signal.SIGTERM, server.handle_exit)
    signal.signal(signal.SIGINT, server.handle_exit)
    listener.listen(config.backlog)
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    log.info("Listening on http://%s:%d", host, listener.getsockname()[1])
    gc.freeze()  # what start-up made is never garbage, and looking through it would pause requests
    gc.set_threshold(YOUNG_OBJECTS)
    await server.serve([listener])


def _listen(host: str, port: int) -> socket.socket:
    """Bound before the slow part of starting, so that a port in use is reported at once."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        raise Unavailable(f"cannot listen on {host}:{port}: {error.strerror}") from error
    return listener
