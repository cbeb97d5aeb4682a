"""Profiles and tunes a model."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from gpu.compiler.tiles import GPU_TILES, Problem, Tile, candidates
from gpu.dtypes import STRING, Array
from gpu.errors import Invalid, TooLarge, Unsupported
from gpu.runtime.device import Activity, Device
from gpu.runtime.profiling import KernelTime
from service.graphs.graph import Graph
from service.graphs.running import Run
from service.names import suggestion

REPEATS = 3


def made_up_inputs(graph: Graph, sizes: Mapping[str, int], budget: int) -> dict[str, Array]:
    """All ones, which suits indices and masks. A dimension that `sizes` does not name is 1."""
    required = {name: declared for name, declared in graph.inputs.items() if not declared.optional}
    known = {size for declared in required.values() for size in declared.shape or () if isinstance(size, str)}
    for name in sizes.keys() - known:
        raise Invalid(f"the model has no dimension {name!r}{suggestion(name, sorted(known))}")
    inputs = {}
    for name, declared in required.items():
        if declared.shape is None or declared.dtype is None or declared.dtype is STRING:
            raise Unsupported(f"input {name!r} is not a numeric tensor of known rank, so none can be made up")
        shape = [size if isinstance(size, int) else sizes.get(size or "", 1) for size in declared.shape]
        if (budget := budget - math.prod(filter(None, shape)) * declared.dtype.itemsize) < 0:
            raise TooLarge(f"input {name!r}, {shape}, is too large to make up (--max-tensor)")
        inputs[name] = np.ones(shape, declared.dtype.numpy)
    return inputs


def profile(device: Device, graph: Graph, inputs: Mapping[str, Array]) -> list[KernelTime]:
    """Each kernel at its quickest of a few runs, after one that compiles."""
    Run(device).graph(graph, inputs, for_host=True)
    runs = []
    for _ in range(REPEATS):
        kernels: list[KernelTime] = []
        device.activity = Activity(kernels=kernels)
        Run(device).graph(graph, inputs, for_host=True)
        runs.append(kernels)
    device.activity = Activity()
    return [min(times, key=lambda time: time.seconds) for times in zip(*runs, strict=False)]


def tune(
    device: Device, graph: Graph, inputs: Mapping[str, Array], progress: Callable[[range], Iterable[int]] = iter
) -> dict[Problem, dict[Tile, float]]:
    """The seconds that each product takes with each candidate tile, measured in place with its fused work."""
    seconds: dict[Problem, dict[Tile, float]] = defaultdict(dict)
    device.target = dataclasses.replace(device.target, tiles={})
    for attempt in progress(range(len(GPU_TILES))):
        options = {problem: candidates(problem, device.target.cpu_lanes) for problem in seconds}
        tiles = {problem: found[attempt] for problem, found in options.items() if attempt < len(found)}
        if attempt and not tiles:
            continue
        device.target = dataclasses.replace(device.target, tiles=tiles)
        for time in profile(device, graph.only(graph.output_names), inputs):
            if time.problem and (time.problem in tiles or not attempt):
                tile = device.target.tile_for(time.problem)
                seconds[time.problem][tile] = seconds[time.problem].get(tile, 0) + time.seconds
    return seconds
