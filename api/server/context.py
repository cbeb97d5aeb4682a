"""What the routes share while the server runs."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from fastapi import Request

from api.server.metrics import Metrics, PoolCollector
from api.settings import Settings
from service.models import Models, Repository
from service.pool.pool import Pool


@dataclass(frozen=True)
class Context:
    settings: Settings
    pool: Pool
    models: Models
    metrics: Metrics


@asynccontextmanager
async def open_context(settings: Settings, repository: Repository) -> AsyncIterator[Context]:
    metrics = Metrics()
    async with Pool(settings.pool, metrics.observe) as pool:
        metrics.registry.register(PoolCollector(pool))
        models = Models(pool, repository)
        try:
            await models.start()
            yield Context(settings, pool, models, metrics)
        finally:
            await models.stop()


def context_of(request: Request) -> Context:
    context: Context = request.app.state.context
    return context
