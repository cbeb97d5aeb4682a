"""Measurements through HTTP, of a server in its own process."""

import base64
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from benchmarks.comparisons import Row, Selected
from benchmarks.models import model_file, sample_inputs
from benchmarks.runners import Feeds


def _request(path: str, feeds: Feeds, **fields: object) -> bytes:
    inputs = {
        name: {
            "dtype": x.dtype.name,
            "shape": x.shape,
            "data": {"kind": "base64", "bytes": base64.b64encode(x).decode()},
        }
        for name, x in feeds.items()
    }
    body = json.dumps({"inputs": inputs, **fields}).encode()
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


@contextmanager
def _server(*models: str, **environment: str) -> Iterator[Callable[[bytes], bytes]]:
    """Yields a function that posts a prepared request. An HTTP library would cost as much as the server does."""
    command = [sys.executable, "-m", "api", "serve", "--port", "0", *models]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | environment) as process:
        try:
            port = next(int(line.rpartition(":")[2]) for line in process.stderr if line.startswith("Listening"))
            with socket.create_connection(("127.0.0.1", port)) as connection, connection.makefile("rb") as replies:

                def post(request: bytes) -> bytes:
                    connection.sendall(request)
                    head = b"".join(iter(replies.readline, b"\r\n"))
                    body = replies.read(int(re.search(rb"content-length: (\d+)", head)[1]))
                    assert head.startswith(b"HTTP/1.1 200"), body
                    return body

                yield post
        finally:
            process.terminate()


def overhead(selected: Selected) -> Iterator[Row]:
    """A request's time at the client, less the time that the reply says the engine took."""
    image, pair = np.ones((1, 3, 224, 224), np.float32), np.ones(4, np.float32)
    cases = {
        "http overhead, small request": (_request("/ops/Add", {"a": pair, "b": pair}), 0.3),
        "http overhead, 600 kB image": (_request("/ops/GlobalAveragePool", {"x": image}), 1),
    }
    for work, (request, most) in cases.items():
        if selected(work):
            with _server() as post:
                extras = []
                for _ in range(1000):
                    started = time.perf_counter()
                    reply = post(request)
                    extras.append((time.perf_counter() - started) * 1000 - json.loads(reply)["run"]["milliseconds"])
            yield Row(work, f"{statistics.median(extras):.2f} ms", f"{most} ms", statistics.median(extras) < most)


def start(selected: Selected) -> Iterator[Row]:
    """The first start has an empty cache in the driver too."""
    if not selected("start to the first answer of resnet50"):
        return
    model, request = f"m={model_file('resnet50')}", _request("/models/run", sample_inputs("resnet50", 1), model="m")
    with tempfile.TemporaryDirectory() as cache:
        for occasion, most in (("first", 3), ("second", 1.5)):
            started = time.perf_counter()
            with _server(model, XDG_CACHE_HOME=cache, __GL_SHADER_DISK_CACHE_PATH=cache) as post:
                post(request)
                seconds = time.perf_counter() - started
            yield Row(
                f"start to the first answer of resnet50, {occasion} time",
                f"{seconds:.1f} s",
                f"{most} s",
                seconds < most,
            )
