"""Prometheus metrics. No label ever holds text from a request."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from service.pool.jobs import Outcome
from service.pool.pool import Pool

BUCKETS = [scale * 10.0**power for power in range(-4, 2) for scale in (1, 2.5, 5)]
BATCH_BUCKETS = [2**power for power in range(9)]
STAGES = ("queue", "upload", "compute", "download")


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()

        def counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(name, description, labels, "shaderserve", registry=self.registry)

        def histogram(name: str, description: str, *labels: str, buckets: Sequence[float] = BUCKETS) -> Histogram:
            return Histogram(name, description, labels, "shaderserve", registry=self.registry, buckets=buckets)

        self.requests = cache(counter("requests", "Requests answered.", "route", "status").labels)
        self.errors = cache(counter("errors", "Requests that failed.", "code").labels)
        self.latency = cache(histogram("request_seconds", "Time to answer a request.", "route").labels)
        self._stages = {stage: histogram(f"{stage}_seconds", f"A job's time in the {stage} stage.") for stage in STAGES}
        self._lookups = {
            True: cache(counter("cache_hits", "Lookups that a cache answered.", "cache").labels),
            False: cache(counter("cache_misses", "Lookups that a cache could not answer.", "cache").labels),
        }
        self._dispatches = counter("dispatches", "Kernels dispatched.")
        self._model_jobs = cache(counter("model_jobs", "Jobs of a named model.", "model", "result").labels)
        self._model_seconds = cache(histogram("model_seconds", "A named model's time to wait and run.", "model").labels)
        self._batch_size = cache(
            histogram("batch_size", "Jobs that ran together.", "model", buckets=BATCH_BUCKETS).labels
        )
        self.observers: list[Callable[[Outcome], None]] = []

    def observe(self, outcome: Outcome) -> None:
        for stage, seconds in outcome.activity.seconds.items():
            if outcome.leads_batch or stage == "queue":  # the jobs of a batch share the rest
                self._stages[stage].observe(seconds)
        if outcome.leads_batch:
            for (name, hit), count in outcome.activity.cache.items():
                self._lookups[hit](name).inc(count)
            self._dispatches.inc(outcome.activity.dispatches)
            self._batch_size(outcome.name).observe(outcome.batch_size)
        if outcome.name:
            self._model_jobs(outcome.name, "error" if outcome.error else "ok").inc()
            self._model_seconds(outcome.name).observe(outcome.seconds + outcome.activity.seconds.get("queue", 0))
        for observer in self.observers:
            observer(outcome)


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
