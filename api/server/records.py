"""Gives each request its id, then counts and logs how it went, over HTTP and gRPC alike."""

import itertools
import logging
import re
import secrets
from typing import Any

from api.server.metrics import Metrics

CLIENT_GONE = 499  # as nginx counts it
_SANE_ID = re.compile(r"[A-Za-z0-9._:/+=@-]{1,128}")
_ids = map(f"{secrets.token_hex(6)}-{{:x}}".format, itertools.count())

log = logging.getLogger(__name__)


def identify(offered: str | None) -> str:
    return offered if offered and _SANE_ID.fullmatch(offered) else next(_ids)


class Recorder:
    def __init__(self, metrics: Metrics, log_all: bool) -> None:
        self._metrics, self._log_all = metrics, log_all

    def __call__(self, route: str, method: str, path: str, status: int, code: str | None, seconds: float) -> None:
        self._metrics.requests(route, status).inc()
        self._metrics.latency(route).observe(seconds)
        if code:
            self._metrics.errors(code).inc()
        if self._log_all or (code and status in (500, 503, 504)):
            fields: dict[str, Any] = {"method": method, "path": path[:200], "status": status}
            fields |= {"milliseconds": round(seconds * 1000, 3), **({"code": code} if code else {})}
            log.log(logging.WARNING if status >= 500 else logging.INFO, "Request", extra={"fields": fields})
