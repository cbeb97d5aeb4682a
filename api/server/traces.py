"""OpenTelemetry traces. FastAPI makes a request's span; this adds one for each of its jobs."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from opentelemetry.trace import StatusCode, Tracer, TracerProvider

from api.server.metrics import Metrics
from gpu.errors import Unavailable
from service.logs import request_id
from service.pool.jobs import Outcome


@contextmanager
def exported_traces(collector: str | None, metrics: Metrics) -> Iterator[TracerProvider | None]:
    if collector is None:
        yield None
        return
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk import resources, trace
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError as error:
        raise Unavailable("--traces needs the extra: pip install 'shaderserve[traces]'") from error
    name = os.environ.get("OTEL_SERVICE_NAME", "shaderserve")
    provider = trace.TracerProvider(resource=resources.Resource.create({"service.name": name}))
    endpoint = collector.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint)))
    metrics.observers.append(partial(_record_job, provider.get_tracer("shaderserve")))
    try:
        yield provider
    finally:
        provider.shutdown()


def _record_job(tracer: Tracer, outcome: Outcome) -> None:
    """The job has just ended, so its start is worked out from its times."""
    stages, ended = outcome.activity.seconds, time.time_ns()
    facts: dict[str, str | float] = {
        "request_id": request_id.get() or "",
        "model": outcome.name,
        "device": outcome.device,
        "batch_size": outcome.batch_size,
        "dispatches": outcome.activity.dispatches,
        **{f"{stage}_seconds": seconds for stage, seconds in stages.items()},
    }
    started = ended - round((outcome.seconds + stages.get("queue", 0)) * 1e9)
    span = tracer.start_span("job", start_time=started, attributes={f"shaderserve.{k}": v for k, v in facts.items()})
    if outcome.error:
        span.set_status(StatusCode.ERROR, outcome.error.code)
    span.end(ended)
