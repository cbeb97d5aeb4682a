"""Starts servers and loads them. The requests are raw bytes: an HTTP library would cost as much as a server."""

import base64
import json
import os
import re
import selectors
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

PATIENCE = 180  # seconds without any reply that count as a hang
_LENGTH = re.compile(rb"content-length: (\d+)")
_ENGINE_TIME = re.compile(rb'"milliseconds":([\d.]+)')


def tensors(feeds: dict[str, np.ndarray]) -> dict[str, Any]:
    return {
        name: {
            "dtype": x.dtype.name,
            "shape": x.shape,
            "data": {"kind": "base64", "bytes": base64.b64encode(x).decode()},
        }
        for name, x in feeds.items()
    }


def request(path: str, feeds: dict[str, np.ndarray], **fields: object) -> bytes:
    body = json.dumps({"inputs": tensors(feeds), **fields}).encode()
    head = f"POST {path}?encoding=base64 HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


class _Reply:
    """A connection's buffer is reused, or touching fresh pages would count against the server."""

    def __init__(self) -> None:
        self.tag, self._buffer, self._filled = None, bytearray(1 << 16), 0

    def receive(self, connection: socket.socket) -> tuple[int, memoryview] | None:
        """The status and the body, once all of it is here."""
        if self._filled == len(self._buffer):
            self._buffer = self._buffer * 2
        count = connection.recv_into(memoryview(self._buffer)[self._filled :])
        assert count, "the server closed a connection"
        self._filled += count
        body = self._buffer.find(b"\r\n\r\n", 0, self._filled) + 4
        if body < 4 or self._filled - body < int(_LENGTH.search(self._buffer)[1]):
            return None
        end, self._filled = self._filled, 0
        return int(self._buffer[9:12]), memoryview(self._buffer)[body:end]


@dataclass
class Server:
    pid: int
    port: int

    def load(
        self, requests: Iterable[tuple[bytes, Any]], connections: int, answered: Callable[[Any, int, memoryview], None]
    ) -> None:
        """Keeps each connection busy until `requests` runs out. `answered` gets a request's tag, status and body."""
        pending = iter(requests)
        with ExitStack() as stack, selectors.DefaultSelector() as selector:

            def send_next(connection: socket.socket, reply: _Reply) -> None:
                if entry := next(pending, None):
                    reply.tag = entry[1]
                    connection.sendall(entry[0])
                else:
                    selector.unregister(connection)

            for _ in range(connections):
                connection = stack.enter_context(socket.create_connection(("127.0.0.1", self.port)))
                send_next(connection, selector.register(connection, selectors.EVENT_READ, _Reply()).data)
            while selector.get_map():
                ready = selector.select(PATIENCE)
                assert ready, "the server hangs"
                for key, _ in ready:
                    if whole := key.data.receive(key.fileobj):
                        answered(key.data.tag, *whole)
                        send_next(key.fileobj, key.data)

    def latencies(self, message: bytes, count: int) -> list[tuple[float, float]]:
        """The seconds of each of `count` requests, made one after another, and how many of them the engine took."""
        results = []

        def answered(started: float, status: int, body: memoryview) -> None:
            seconds = time.perf_counter() - started
            assert status == 200, bytes(body)
            results.append((seconds, float(_ENGINE_TIME.search(body)[1]) / 1000))

        self.load(((message, time.perf_counter()) for _ in range(count)), 1, answered)
        return results

    def rate(self, message: bytes, connections: int, seconds: float) -> float:
        statuses: list[int] = []
        started = time.perf_counter()
        requests = iter(lambda: (message, None) if time.perf_counter() - started < seconds else None, None)
        self.load(requests, connections, lambda _, status, __: statuses.append(status))
        assert set(statuses) == {200}
        return len(statuses) / (time.perf_counter() - started)


@contextmanager
def started(module: str, *arguments: object, **environment: str) -> Iterator[Server]:
    command = [sys.executable, "-m", module, *map(str, arguments)]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stderr=log, env=os.environ | environment) as process,
    ):
        try:
            while not (found := re.search(r"Listening on \S+:(\d+)\n", Path(log.name).read_text())):
                assert process.poll() is None, Path(log.name).read_text()
                time.sleep(0.01)
            yield Server(process.pid, int(found[1]))
        finally:
            process.terminate()


def shaderserve(*arguments: object, **environment: str):
    return started("api", "serve", "--port", 0, *arguments, **environment)
