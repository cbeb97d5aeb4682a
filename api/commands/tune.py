"""`shaderserve tune`: finds the quickest tile for each of a model's products, and keeps it for this adapter."""

from collections.abc import Sequence
from functools import partial

from api.commands.printing import print_json, progress
from api.commands.profile import Sizes, prepared
from api.commands.text import counted
from api.settings import Settings
from gpu.runtime.tuning import save_tiles
from service import measuring

CLEAR_GAIN = 0.95  # a tile must take less than this share of the rule's time, or the gain may be noise


def tune(settings: Settings, model: str, inputs: Sequence[str], sizes: Sizes, json: bool) -> None:
    device, graph, feeds = prepared(settings, model, inputs, sizes)
    winners, before, after = {}, 0.0, 0.0
    for problem, seconds in measuring.tune(device, graph, feeds, partial(progress, description="Trying tiles")).items():
        by_rule, quickest = next(iter(seconds)), min(seconds, key=seconds.__getitem__)
        winners[problem] = quickest if seconds[quickest] < CLEAR_GAIN * seconds[by_rule] else by_rule
        before, after = before + seconds[by_rule] * 1000, after + seconds[winners[problem]] * 1000
    file = save_tiles(device.info, winners)
    if json:
        milliseconds = {"byRule": round(before, 6), "tuned": round(after, 6)}
        print_json(
            {"device": device.info.name, "products": len(winners), "milliseconds": milliseconds, "file": str(file)}
        )
    else:
        print(f"{counted(len(winners), 'product')}: {before:.3f} ms by the rule, {after:.3f} ms tuned. Saved in {file}")
