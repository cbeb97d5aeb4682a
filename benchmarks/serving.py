"""Measurements through HTTP, of a server in its own process."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import psutil

from benchmarks.client import request, shaderserve, started
from benchmarks.comparisons import Row, Selected
from benchmarks.models import model_file, sample_inputs
from benchmarks.runners import device

PAIR = {"a": np.ones(4, np.float32), "b": np.ones(4, np.float32)}
ADD = '<ir_version: 10, opset_import: ["": 21]> g (float[4] a, float[4] b) => (float[4] c) { c = Add(a, b) }'


def overhead(selected: Selected) -> Iterator[Row]:
    """A request's time at the client, less the time that the reply says the engine took."""
    image = np.ones((1, 3, 224, 224), np.float32)
    cases = {
        "http overhead, small request": (request("/ops/Add", PAIR), 0.3),
        "http overhead, 600 kB image": (request("/ops/GlobalAveragePool", {"x": image}), 1),
    }
    for work, (message, most) in cases.items():
        if selected(work):
            with shaderserve() as server:
                replies = server.latencies(message, 2000)
            extra = 1000 * statistics.median(whole - engine for whole, engine in replies)
            yield Row(work, f"{extra:.2f} ms", f"{most} ms", extra < most)


def throughput(selected: Selected) -> Iterator[Row]:
    def compared(work: str, model: Path, message: bytes, connections: int, least: float | None) -> Row:
        with shaderserve(f"m={model}") as ours, started("benchmarks.alternative", model) as theirs:
            rounds = [[server.rate(message, connections, 3) for server in (ours, theirs)] for _ in range(5)]
        mine, other = (statistics.median(rates[2:]) for rates in zip(*rounds, strict=True))  # the first rounds compile
        figure = f"{mine:.0f}/s, FastAPI with the peer {other:.0f}/s: {mine / other:.2f}x"
        return Row(work, figure, f"{least}x", mine >= least * other) if least else Row(work, figure)

    if selected(work := "http throughput, Add, 32 connections"):
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(onnx.parser.parse_model(ADD), model := Path(folder, "add.onnx"))
            yield compared(work, model, request("/ops/Add", PAIR), 32, 2)
    if selected(work := "http throughput, minilm, 32 tokens, 64 connections"):
        message = request("/models/run", sample_inputs("minilm", 1, 32), model="m")
        yield compared(work, model_file("minilm"), message, 64, None if device().info.software else 4)


def scaling(selected: Selected) -> Iterator[Row]:
    if not selected(work := "http scaling, Softmax of 40 MB against 4 MB"):
        return
    costs = []
    for rows in (1, 1000, 10_000):
        with shaderserve() as server:
            replies = server.latencies(request("/ops/Softmax", {"x": np.ones((rows, 1000), np.float32)}), 7)
            costs.append((statistics.median(seconds for seconds, _ in replies), _peak_bytes(server.pid)))
    (_, idle), (small_time, small_peak), (large_time, large_peak) = costs
    times, memory = large_time / small_time, (large_peak - idle) / (small_peak - idle)
    yield Row(work, f"{times:.1f}x the time, {memory:.1f}x the peak memory", "about 10x", max(times, memory) < 15)


def _peak_bytes(pid: int) -> int:
    """Of the server and its workers. Linux only."""
    statuses = (Path(f"/proc/{p}/status").read_text() for p in (pid, *(c.pid for c in psutil.Process(pid).children())))
    return sum(1024 * int(status.partition("VmHWM:")[2].split()[0]) for status in statuses)


def start(selected: Selected) -> Iterator[Row]:
    """The first start has an empty cache in the driver too."""
    if not selected(work := "start to the first answer of resnet50"):
        return
    model, message = model_file("resnet50"), request("/models/run", sample_inputs("resnet50", 1), model="m")
    with tempfile.TemporaryDirectory() as cache:
        for occasion, most in (("first", 3), ("second", 1.5)):
            began = time.perf_counter()
            with shaderserve(f"m={model}", XDG_CACHE_HOME=cache, __GL_SHADER_DISK_CACHE_PATH=cache) as server:
                server.latencies(message, 1)
                seconds = time.perf_counter() - began
            yield Row(f"{work}, {occasion} time", f"{seconds:.1f} s", f"{most} s", seconds < most)


def recovery(selected: Selected) -> Iterator[Row]:
    message = request("/ops/Add", PAIR)
    for what, stop in (("killed", psutil.Process.kill), ("frozen", psutil.Process.suspend)):
        if selected(work := f"recovery from a {what} worker"):
            with shaderserve() as server:
                server.latencies(message, 1)
                stop(*psutil.Process(server.pid).children())
                began = time.perf_counter()
                server.load([(message, None)], 1, lambda *_: None)  # it may be lost with the worker
                server.latencies(message, 1)
                seconds = time.perf_counter() - began
            yield Row(work, f"{seconds:.1f} s", "5 s", seconds < 5)
