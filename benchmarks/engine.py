"""Measurements of the engine against its own limits."""

import statistics
import time
from collections.abc import Iterator

import numpy as np
import onnx

from benchmarks.comparisons import Row, Selected
from benchmarks.models import model_file, sample_inputs
from benchmarks.runners import Feeds, Ours, device
from gpu.runtime.lifetimes import lifetimes
from gpu.runtime.memory import STORAGE
from service.graphs.loading import load_graph
from service.measuring import profile

ROUNDS = 10


def _kernel_seconds(nodes: str, feeds: Feeds) -> float:
    text = f'<ir_version: 10, opset_import: ["": 17]> g ({", ".join(feeds)}) => (y) {{ {nodes} }}'
    return sum(kernel.seconds for kernel in profile(device(), load_graph(text), feeds))


def bandwidth(selected: Selected) -> Iterator[Row]:
    """The copy is a kernel too, since that is the most that a shader can move."""
    rows, columns = (2048, 1024) if device().info.software else (16384, 1024)
    x = np.random.default_rng(0).standard_normal((rows, columns), np.float32)
    cases = {  # the nodes, and how many tensors of that size they must move
        "elementwise": ("y = Add(x, other)", 3),
        "transpose": ("y = Transpose(x)", 2),
        "reduction": ("y = ReduceMax<axes = [1]>(x)", 1),
        "softmax": ("y = Softmax(x)", 2),
        "normalisation": ("y = LayerNormalization(x, row, row)", 2),
    }
    for name, (nodes, moved) in cases.items():
        if selected(work := f"bandwidth {name}"):
            feeds = {"x": x, "other": x, "row": x[0]}
            rounds = [[_kernel_seconds(work, feeds) for work in ("y = Neg(x)", nodes)] for _ in range(ROUNDS)]
            copying, working = map(min, zip(*rounds, strict=True))
            copy, rate = 2 * x.nbytes / copying, moved * x.nbytes / working
            figure = f"{rate / 1e9:.1f} GB/s, copy {copy / 1e9:.1f} GB/s: {rate / copy:.0%}"
            yield Row(work, figure, "70%", rate >= 0.7 * copy)


def product_rate(size: int) -> float:
    """In operations per second."""
    x = np.random.default_rng(0).standard_normal((size, size), np.float32)
    return 2 * size**3 / _kernel_seconds("y = MatMul(a, b)", {"a": x, "b": x})


def product(selected: Selected) -> Iterator[Row]:
    size = 1024 if device().info.software else 4096
    if selected(work := f"product float32, {size} cubed"):
        yield Row(work, f"{product_rate(size) / 1e9:.1f} GFLOP/s")


def new_lengths(selected: Selected) -> Iterator[Row]:
    if selected(work := "length that minilm has not seen, extra"):
        ours, extras = Ours(model_file("minilm")), []
        ours(sample_inputs("minilm", 1, 16))
        for length in range(17, 38):
            feeds, times = sample_inputs("minilm", 1, length), []
            for _ in range(2):
                started = time.perf_counter()
                ours(feeds)
                times.append(time.perf_counter() - started)
            extras.append(times[0] - times[1])
        yield Row(work, f"{statistics.median(extras) * 1000:.1f} ms", "30 ms", statistics.median(extras) < 0.03)


def memory(selected: Selected) -> Iterator[Row]:
    for name in ("resnet50", "minilm"):
        if selected(work := f"memory {name}, batch 1"):
            Ours(model_file(name))(sample_inputs(name, 1))
            held = device().memory
            (plan,) = (call.plan for call in held.plans.values())
            in_file = sum(len(tensor.raw_data) for tensor in onnx.load(model_file(name)).graph.initializer)
            weights = sum(buffer.size for buffer in held.constants.values())
            scratch = sum(buffer.size for (_, usage, _), buffer in held.pool.items() if usage == STORAGE)
            lives = lifetimes(plan.program.steps, plan.downloads)
            live = max(
                sum(plan.nbytes[s] for s, life in lives.items() if step in life and not s.tensor.is_constant)
                for step in range(len(plan.dispatches))
            )
            figure = f"weights {weights / in_file:.2f}x the file's, buffers {scratch / live:.2f}x the live activations"
            yield Row(work, figure, "1x, 1.5x", weights < 1.01 * in_file and scratch <= 1.5 * live)
