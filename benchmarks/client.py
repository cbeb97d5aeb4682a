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


@dataclass
class Server:
    pid: int
    port: int

    def load(
        self, requests: Iterable[tuple[bytes, Any]], connections: int, answered: Callable[[Any, int, bytes], None]
    ) -> None:
        """Keeps each connection busy until `requests` runs out. `answered` gets a request's tag, status and body."""
        pending = iter(requests)
        with ExitStack() as stack, selectors.DefaultSelector() as selector:

            def send_next(connection: socket.socket, state: list[Any]) -> None:
                if entry := next(pending, None):
                    state[:] = entry[1], bytearray()
                    connection.sendall(entry[0])
                else:
                    selector.unregister(connection)

            for _ in range(connections):
                connection = stack.enter_context(socket.create_connection(("127.0.0.1", self.port)))
                send_next(connection, selector.register(connection, selectors.EVENT_READ, []).data)
            while selector.get_map():
                ready = selector.select(PATIENCE)
                assert ready, "the server hangs"
                for key, _ in ready:
                    tag, reply = key.data
                    reply += (chunk := key.fileobj.recv(1 << 18))
                    assert chunk, "the server closed a connection"
                    body = reply.find(b"\r\n\r\n") + 4
                    if body > 3 and len(reply) - body >= int(_LENGTH.search(reply)[1]):
                        answered(tag, int(reply[9:12]), reply[body:])
                        send_next(key.fileobj, key.data)

    def latencies(self, message: bytes, count: int) -> list[tuple[float, bytes]]:
        """The seconds and the reply of each of `count` requests, made one after another."""
        results = []

        def answered(started: float, status: int, body: bytes) -> None:
            results.append((time.perf_counter() - started, body))
            assert status == 200, body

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
