"""`shaderserve profile`: the time that each kernel of a model takes."""

import sys
from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from api.cases import model_job
from api.commands.devices import chosen_adapters
from api.commands.files import Request, one_model
from api.commands.printing import print_json, print_table, working
from api.commands.text import counted
from api.messages.bodies import to_json
from api.messages.explaining import described
from api.settings import Settings
from gpu.runtime.device import Device
from gpu.runtime.reports import MOST_TIMED, KernelTime
from service import made_up, measuring
from service.graphs.graph import Graph
from service.graphs.loading import ModelSource, load_graph
from service.models import Model
from service.pool.jobs import Interface
from service.pool.worker import RECURSION_LIMIT

Sizes = Sequence[tuple[str, int]]


def profile(
    settings: Settings, model: str, inputs: Sequence[str], sizes: Sizes, trace: Path | None, json: bool
) -> None:
    device, graph, feeds = prepared(settings, model, inputs, sizes)
    with working("Compiling and running"):
        kernels = measuring.profile(device, graph, feeds)
    if len(kernels) == MOST_TIMED:
        print(f"Only the first {MOST_TIMED} dispatches were timed.", file=sys.stderr)
    if trace:
        trace.write_bytes(to_json(_trace_of(kernels, device.info.name)))
    total = sum(kernel.seconds for kernel in kernels)
    if json:
        listed = list(map(described, kernels))
        print_json({"device": device.info.name, "milliseconds": round(total * 1000, 6), "kernels": listed})
        return
    rows = (
        (k.kernel, f"{k.seconds * 1000:.3f}", f"{k.seconds / (total or 1):.1%}", "{}x{}".format(*k.grid), _nodes(k))
        for k in kernels
    )
    print_table(["kernel", "ms", "share", "grid", "nodes"], rows, numbers=["ms", "share", "grid"])
    print(f"{counted(len(kernels), 'dispatch', 'dispatches')}, {total * 1000:.3f} ms on {device.info.name}")


def prepared(
    settings: Settings, model: str, inputs: Sequence[str], sizes: Sizes
) -> tuple[Device, Graph, Mapping[str, Any]]:
    """The adapter is opened in this process: there is no server to protect."""
    sys.setrecursionlimit(RECURSION_LIMIT)
    request, file = Request(inputs), one_model(model)
    device = Device(chosen_adapters(settings)[0].index, settings.pool.device)
    with working("Loading"):
        graph = load_graph(file.path)
    if not inputs:
        return device, graph, made_up.with_sizes(graph.inputs, dict(sizes), settings.max_tensor)
    loaded = Model(ModelSource(file.name, None), Interface(graph.inputs, dict(graph.outputs)))
    job = model_job(loaded, request.for_model(loaded.interface), settings.max_tensor)
    return device, graph.only(job.outputs), job.inputs or {}


def _nodes(kernel: KernelTime) -> str:
    return ", ".join(kernel.origins)


def _trace_of(kernels: Sequence[KernelTime], device: str) -> dict[str, Any]:
    """Chrome's trace events, end to end. Times are whole nanoseconds, so that rounding makes no overlaps."""
    track = {"pid": 1, "tid": 1}
    names = {"process_name": "shaderserve", "thread_name": device}
    events: list[Any] = [{"ph": "M", "name": kind, **track, "args": {"name": name}} for kind, name in names.items()]
    lengths = [round(kernel.seconds * 1e9) for kernel in kernels]
    for kernel, start, length in zip(kernels, accumulate(lengths, initial=0), lengths, strict=False):
        slice_ = {"ph": "X", "name": _nodes(kernel) or kernel.kernel, "cat": kernel.kernel, **track}
        events.append(slice_ | {"ts": start / 1000, "dur": length / 1000, "args": described(kernel)})
    return {"traceEvents": events}
