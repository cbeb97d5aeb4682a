"""Profiles and tunes a model."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from gpu.compiler.tiles import GPU_TILES, Problem, Tile, candidates
from gpu.dtypes import Array
from gpu.runtime.device import Device
from gpu.runtime.reports import Activity, KernelTime
from service.graphs.graph import Graph
from service.graphs.running import Run

REPEATS = 3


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
