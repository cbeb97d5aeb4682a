"""Health, probes and metrics."""

from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from api.messages.bodies import json_response
from api.messages.errors import error_body
from api.server.context import context_of
from gpu.errors import Unavailable
from service.pool.pool import Pool

router = APIRouter(tags=["health"])


@router.get("/health")
async def health(request: Request) -> Response:
    pool = context_of(request).pool
    devices = [
        {
            "index": device.index,
            "uuid": device.info.uuid or None,
            "name": device.info.name,
            "backend": device.info.backend,
            "driver": device.info.driver,
            "software": device.info.software,
            "ready": device.worker is not None,
            "pid": device.worker and device.worker.pid,
            "bytes": device.used_bytes,
        }
        for device in pool.devices
    ]
    return _readiness(pool, {"devices": devices})


@router.get("/health/live")
async def live() -> Response:
    return json_response({"status": "ok"})


@router.get("/health/ready")
async def ready(request: Request) -> Response:
    context = context_of(request)
    if context.pool.is_ready and not context.models.are_warm:
        raise Unavailable("a model is still being warmed", code="warming")
    return _readiness(context.pool, {})


@router.get("/metrics")
async def metrics(request: Request) -> Response:
    return Response(generate_latest(context_of(request).metrics.registry), media_type=CONTENT_TYPE_LATEST)


def _readiness(pool: Pool, details: dict[str, Any]) -> Response:
    if pool.is_ready:
        return json_response({"status": "ok", **details})
    problem = error_body(Unavailable("no device can run work at the moment", code="no_device"))
    return json_response({"status": "unavailable", **problem, **details}, 503)
