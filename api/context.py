"""What the routes share while the server runs."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from fastapi import Request

from api.metrics import Metrics, PoolCollector
from api.settings import Settings
from service.models import Models
from service.pool.pool import Pool


@dataclass(frozen=True)
class Context:
    settings: Settings
    pool: Pool
    models: Models
    metrics: Metrics


@asynccontextmanager
async def open_context(settings: Settings, model_files: Mapping[str, Path]) -> AsyncIterator[Context]:
    metrics = Metrics()
    async with Pool(settings.pool, metrics.observe) as pool:
        metrics.registry.register(PoolCollector(pool))
        models = Models(pool)
        await models.load_files(model_files)
        yield Context(settings, pool, models, metrics)


def context_of(request: Request) -> Context:
    context: Context = request.app.state.context
    return context
