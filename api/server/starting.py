"""Starts the app, whoever then listens for it."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from api.server.app import App
from api.server.context import open_context
from api.server.traces import exported_traces
from api.settings import Settings
from api.v2.serving import serving_grpc
from service.models import Repository

log = logging.getLogger(__name__)


@asynccontextmanager
async def open_app(settings: Settings, files: Repository) -> AsyncIterator[App]:
    async with open_context(settings, files) as context, serving_grpc(context):
        for device in context.pool.devices:
            log.info("Device %d: %s (%s)", device.index, device.info.name, device.info.backend)
        for name, path in files.items():
            log.info("Model %s: %s", name, path)
        with exported_traces(settings.traces, context.metrics) as traces:
            yield App(context, traces)
