"""Listens until told to stop, and leaves no worker behind."""

import logging
import signal
import socket
from collections.abc import Sequence

import uvicorn

from api.app import create_app
from api.context import open_context
from api.settings import Settings
from gpu.errors import Unavailable
from service.models import find_model_files

log = logging.getLogger(__name__)


async def serve(settings: Settings, models: Sequence[str]) -> None:
    files = find_model_files(models)
    with _listen(settings.host, settings.port) as listener:
        async with open_context(settings, files) as context:
            for device in context.pool.devices:
                log.info("Device %d: %s", device.index, device.info and f"{device.info.name} ({device.info.backend})")
            for name, path in files.items():
                log.info("Model %s: %s", name, path)
            config = uvicorn.Config(
                create_app(context), log_level="warning", lifespan="off", proxy_headers=False, ws="none"
            )
            host = f"[{settings.host}]" if ":" in settings.host else settings.host
            listener.listen(config.backlog)
            log.info("Listening on http://%s:%d", host, listener.getsockname()[1])
            server = uvicorn.Server(config)
            # uvicorn raises the signal again once it has drained; the default handler would skip our clean-up.
            signal.signal(signal.SIGTERM, server.handle_exit)
            signal.signal(signal.SIGINT, server.handle_exit)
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
