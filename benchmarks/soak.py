"""Sends a server mixed requests, some of them bad, while killing its worker, and checks every answer.

Usage: python -m benchmarks.soak [REQUESTS [KILLS]]
"""

import base64
import json
import sys
import urllib.request
from collections import Counter
from contextlib import suppress

import numpy as np
import psutil

from benchmarks.client import Server, request, shaderserve

MODEL = """<ir_version: 10, opset_import: ["": 21]> g (int64[N, L] ids) => (y) <float[4] table = {1, 2, 4, 8}> {
    x = Gather(table, ids)  y = Softmax(x)
}"""
TABLE = np.float32([1, 2, 4, 8])
SAMPLES = 10


def softmax(x: np.ndarray) -> np.ndarray:
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def mixed_request(random: np.random.Generator) -> tuple[bytes, np.ndarray | None]:
    """With its answer, or None if it must be refused."""
    rows, columns = random.integers(1, 9), random.integers(1, 200)
    x, y = random.standard_normal((2, rows, columns), np.float32)
    ids, other = random.integers(0, 4, (rows, columns)), np.ascontiguousarray(y.T)
    good = [
        ("/ops/Add", {"a": x, "b": y}, {}, x + y),
        ("/ops/Softmax", {"x": x}, {}, softmax(x)),
        ("/ops/Softmax", {"x": x}, {"attrs": {"axis": 0}}, softmax(x.T).T),
        ("/ops/MatMul", {"a": x, "b": other}, {}, x @ other),
        ("/ops/Transpose", {"x": y}, {}, other),
        ("/models/run", {"ids": ids}, {"model": {"text": MODEL}}, softmax(TABLE[ids])),
    ]
    bad = [
        ("/ops/Add", {"a": x, "b": ids}, {}, None),
        ("/ops/Softmax", {"x": x}, {"attrs": {"axis": 2}}, None),
        ("/models/run", {"ids": ids + 4}, {"model": {"text": MODEL}}, None),
    ]
    options = bad if random.random() < 0.05 else good
    path, feeds, fields, want = options[random.integers(len(options))]
    return request(path, feeds, **fields), want


def verdict(want: np.ndarray | None, status: int, body: bytes) -> str:
    reply = json.loads(body)
    if status != 200:
        return "refused" if status == 422 and want is None else "lost" if reply["code"] == "worker_lost" else "WRONG"
    (tensor,) = reply["outputs"].values()
    got = np.frombuffer(base64.b64decode(tensor["data"]["bytes"]), np.float32).reshape(tensor["shape"])
    return "right" if want is not None and got.shape == want.shape and np.allclose(got, want, atol=1e-4) else "WRONG"


def footprint(server: Server) -> str:
    front = psutil.Process(server.pid)
    with urllib.request.urlopen(f"http://127.0.0.1:{server.port}/metrics") as metrics:
        gpu = next(float(line.split()[1]) for line in metrics if line.startswith(b"shaderserve_gpu_bytes"))
    worker = sum(child.memory_info().rss for child in front.children())
    return f"server {front.memory_info().rss / 1e6:.0f} MB, worker {worker / 1e6:.0f} MB, device {gpu / 1e6:.2f} MB"


def soak(count: int = 100_000, kills: int = 20) -> Counter[str]:
    """The kills all fall in the first half, so that the second shows whether one worker's memory levels off."""
    random, tally = np.random.default_rng(0), Counter[str]()
    kill_at = {count // 2 * (kill + 1) // (kills + 1) for kill in range(kills)}
    with shaderserve() as server:

        def answered(want: np.ndarray | None, status: int, body: memoryview) -> None:
            tally[verdict(want, status, bytes(body))] += 1
            if tally.total() % (count // SAMPLES) == 0:
                print(f"{tally.total()}: {footprint(server)}", flush=True)
            for worker in psutil.Process(server.pid).children() if tally.total() in kill_at else ():
                with suppress(psutil.NoSuchProcess):
                    worker.kill()

        server.load((mixed_request(random) for _ in range(count)), 16, answered)
    return tally


if __name__ == "__main__":
    outcome = soak(*map(int, sys.argv[1:]))
    print(dict(outcome))
    sys.exit("WRONG" in outcome)
