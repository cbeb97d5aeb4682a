"""Prometheus metrics. No label ever holds text from a request."""

import time
from collections.abc import Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.pool.jobs import Outcome
from service.pool.pool import Pool

BUCKETS = [scale * 10.0**power for power in range(-4, 2) for scale in (1, 2.5, 5)]
STAGES = ("queue", "upload", "compute", "download")


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()

        def counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(name, description, labels, "shaderserve", registry=self.registry)

        def histogram(name: str, description: str, *labels: str) -> Histogram:
            return Histogram(name, description, labels, "shaderserve", registry=self.registry, buckets=BUCKETS)

        self.requests = cache(counter("requests", "Requests answered.", "route", "status").labels)
        self.errors = cache(counter("errors", "Requests that failed.", "code").labels)
        self.latency = cache(histogram("request_seconds", "Time to answer a request.", "route").labels)
        self._stages = {stage: histogram(f"{stage}_seconds", f"A job's time in the {stage} stage.") for stage in STAGES}
        self._lookups = {
            True: cache(counter("cache_hits", "Lookups that a cache answered.", "cache").labels),
            False: cache(counter("cache_misses", "Lookups that a cache could not answer.", "cache").labels),
        }
        self._dispatches = counter("dispatches", "Kernels dispatched.")

    def observe(self, outcome: Outcome) -> None:
        for stage, seconds in outcome.activity.seconds.items():
            self._stages[stage].observe(seconds)
        for (name, hit), count in outcome.activity.cache.items():
            self._lookups[hit](name).inc(count)
        self._dispatches.inc(outcome.activity.dispatches)


class PoolCollector(Collector):
    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield GaugeMetricFamily("shaderserve_queue_depth", "Jobs waiting for a device.", len(self._pool.queue))
        used = GaugeMetricFamily("shaderserve_gpu_bytes", "Memory held on a device.", labels=["device"])
        up = GaugeMetricFamily("shaderserve_device_up", "Whether a device can take work.", labels=["device"])
        for device in self._pool.devices:
            used.add_metric([str(device.index)], device.used_bytes)
            up.add_metric([str(device.index)], device.worker is not None)
        yield from (used, up)


class CountRequests:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting_status)
        finally:
            route = getattr(scope.get("route"), "path", "other")
            self._metrics.requests(route, status).inc()
            self._metrics.latency(route).observe(time.perf_counter() - started)
            if status >= 400:
                self._metrics.errors(scope.get("error_code", "internal")).inc()
