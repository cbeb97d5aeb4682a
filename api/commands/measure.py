"""`shaderserve profile` and `shaderserve tune`. They open the adapter themselves: there is no server to protect."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import track
from rich.table import Column, Table
from rich.text import Text

from api.settings import Settings
from gpu.runtime.device import Device
from gpu.runtime.tuning import save_tiles
from service import measuring
from service.graphs.loading import load_graph

CLEAR_GAIN = 0.95  # a tile must take less than this share of the rule's time, or the gain may be noise


def profile(settings: Settings, model: Path, sizes: Mapping[str, int]) -> None:
    graph, device, console = load_graph(model), Device(0, settings.pool.device), Console()
    with Console(stderr=True).status("Compiling and running"):
        times = measuring.profile(device, graph, measuring.made_up_inputs(graph, sizes))
    total = sum(time.seconds for time in times)
    numbers = (Column(name, justify="right") for name in ("ms", "share", "workgroups"))
    table = Table("kernel", *numbers, "nodes", box=None)
    for time in times:
        figures = f"{time.seconds * 1000:.3f}", f"{time.seconds / (total or 1):.1%}", str(time.grid[0] * time.grid[1])
        table.add_row(time.kernel, *figures, Text(", ".join(time.origins)))
    console.print(table, Text(f"{len(times)} dispatches, {total * 1000:.3f} ms on {device.info.name}"))


def tune(settings: Settings, model: Path, sizes: Mapping[str, int]) -> None:
    graph, device = load_graph(model), Device(0, settings.pool.device)
    progress = partial(track, description="Trying tiles", console=Console(stderr=True))
    winners, before, after = {}, 0.0, 0.0
    for problem, seconds in measuring.tune(device, graph, measuring.made_up_inputs(graph, sizes), progress).items():
        by_rule, quickest = next(iter(seconds)), min(seconds, key=seconds.__getitem__)
        winners[problem] = quickest if seconds[quickest] < CLEAR_GAIN * seconds[by_rule] else by_rule
        before, after = before + seconds[by_rule], after + seconds[winners[problem]]
    file = save_tiles(device.info, winners)
    print(f"{len(winners)} products: {before * 1000:.3f} ms by the rule, {after * 1000:.3f} ms tuned. Saved in {file}")
