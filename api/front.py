"""The one middleware. Every request passes it, so it does as little as it can."""

import asyncio
import itertools
import logging
import re
import secrets
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from api.access import check_request
from api.errors import error_response
from api.metrics import Metrics
from api.settings import Settings
from service.logs import request_id

WATCH_AFTER = 0.05  # seconds: most requests are over by then, and need no task to watch their connection
CLIENT_GONE = 499  # as nginx counts it
_SANE_ID = re.compile(r"[A-Za-z0-9._:/+=@-]{1,128}")
_READ_HEADERS = frozenset({b"host", b"origin", b"authorization", b"x-request-id"})

log = logging.getLogger(__name__)


class Front:
    """Gives a request its id, checks access, turns failures into replies, and counts and logs the result."""

    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics) -> None:
        self.app, self._settings, self._metrics = app, settings, metrics
        self._ids = map(f"{secrets.token_hex(6)}-{{:x}}".format, itertools.count())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        headers = {name: value.decode("latin-1") for name, value in scope["headers"] if name in _READ_HEADERS}
        offered = headers.get(b"x-request-id")
        identity = offered if offered and _SANE_ID.fullmatch(offered) else next(self._ids)
        token = request_id.set(identity)
        exchange, code = Exchange(receive, send, identity), None
        try:
            check_request(self._settings, scope["path"], headers)
            await self.app(scope, exchange.receive, exchange.send)
        except asyncio.CancelledError:
            if exchange.status != CLIENT_GONE:
                raise
            exchange.task.uncancel()
            code = "client_gone"
        except Exception as exception:
            response, code = error_response(exception, scope)
            if not exchange.status:
                await response(scope, receive, exchange.send)
        finally:
            exchange.stop_watching()
            self._record(scope, exchange.status, code, time.perf_counter() - started)
            request_id.reset(token)

    def _record(self, scope: Scope, status: int, code: str | None, seconds: float) -> None:
        route = getattr(scope.get("route"), "path", "other")
        self._metrics.requests(route, status).inc()
        self._metrics.latency(route).observe(seconds)
        if code:
            self._metrics.errors(code).inc()
        if self._settings.access_log or (code and status in (500, 503, 504)):
            fields = {"method": scope["method"], "path": scope["path"][:200], "status": status}
            fields |= {"milliseconds": round(seconds * 1000, 3), **({"code": code} if code else {})}
            log.log(logging.WARNING if status >= 500 else logging.INFO, "Request", extra={"fields": fields})


class Exchange:
    """One request's messages. If the client leaves after sending its body, the request's task is cancelled."""

    def __init__(self, receive: Receive, send: Send, identity: str) -> None:
        self._receive, self._send, self._identity = receive, send, identity
        self._watch: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self.status = 0

    async def receive(self) -> Message:
        message = await self._receive()
        if self._watch is None and not message.get("more_body"):
            task = asyncio.current_task()
            assert task
            self.task, self._watch = task, task.get_loop().call_later(WATCH_AFTER, self._start_watching)
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.stop_watching()
            self.status = message["status"]
            message["headers"] = [*message.get("headers", ()), (b"x-request-id", self._identity.encode())]
        await self._send(message)

    def stop_watching(self) -> None:
        if self._watch:
            self._watch.cancel()

    def _start_watching(self) -> None:
        self._watch = asyncio.create_task(self._cancel_on_disconnect())

    async def _cancel_on_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.status = CLIENT_GONE
        self.task.cancel()
