"""The one middleware. Every request passes it, so it does as little as it can."""

import asyncio
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from api.messages.errors import error_response
from api.messages.holdings import Holding
from api.server.access import check_request
from api.server.metrics import Metrics
from api.server.records import CLIENT_GONE, Recorder, identify
from api.settings import Settings
from service.logs import request_id

WATCH_AFTER = 0.05  # seconds: most requests are over by then, and need no task to watch their connection
_READ_HEADERS = frozenset({b"host", b"origin", b"authorization", b"x-request-id"})


class Front:
    """Gives a request its id, checks access, turns failures into replies, and counts and logs the result."""

    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics) -> None:
        self.app, self._settings, self._record = app, settings, Recorder(metrics, settings.access_log)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        headers = {name: value.decode("latin-1") for name, value in scope["headers"] if name in _READ_HEADERS}
        identity = identify(headers.get(b"x-request-id"))
        token = request_id.set(identity)
        exchange, code = Exchange(receive, send, identity), None
        try:
            check_request(self._settings, scope["path"], headers)
            with Holding():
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
            route = getattr(scope.get("route"), "path", "other")
            self._record(route, scope["method"], scope["path"], exchange.status, code, time.perf_counter() - started)
            request_id.reset(token)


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
