"""The measurements beside the peer. Each yields rows for the table."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.models import GPT2_CACHE, model_file, sample_inputs
from benchmarks.operators import SIZES, operator_models
from benchmarks.runners import Feeds, Ours, captured_peer, device, disagreement, median_seconds, peer

MODELS = ["resnet50", "mobilenetv2", "minilm", "bert-base", "vit"]
LIGHT_MODELS = ["mobilenetv2", "minilm"]  # at batch 32, the others take the peer minutes on a software adapter
AGREEMENT = 1e-3
LEAST_COSINE = 0.9
DECODING_STEPS = 20

Selected = Callable[[str], object]


@dataclass
class Row:
    work: str
    figure: str
    target: str = ""
    met: bool | None = None
    ratio: float | None = None
    agrees: bool = True


def ratio_row(work: str, ours: float, theirs: float, least: float, error: float, against: str = "peer") -> Row:
    figure = f"{ours * 1000:.2f} ms, {against} {theirs * 1000:.2f} ms: {theirs / ours:.2f}x"
    agrees = error <= AGREEMENT
    figure += "" if agrees else f"; RESULTS DIFFER by {error:.1e}"
    return Row(work, figure, f"{least:g}x", agrees and theirs / ours >= least, theirs / ours, agrees)


def beside_peer(work: str, model: Path | bytes, feeds: Feeds, least: float, *, gpu_only: bool = False) -> Row:
    ours, peers = Ours(model), [peer(model, gpu_only=gpu_only)]
    got, want = ours(feeds), peers[0](feeds)
    with suppress(Exception):  # it refuses to capture a graph with any node on the CPU; its errors have no common base
        captured = captured_peer(model, feeds, want)
        if max(disagreement(captured(feeds), want) for _ in range(2)) <= AGREEMENT:
            peers.append(captured)
    mine, *theirs = median_seconds(*(partial(runner, feeds) for runner in (ours, *peers)))
    against = "peer" if min(theirs) == theirs[0] else "captured peer"
    return ratio_row(work, mine, min(theirs), least, disagreement(got, want), against)


def with_mean(name: str, rows: Iterator[Row], least: float) -> Iterator[Row]:
    ratios = []
    for row in rows:
        ratios.append(row.ratio)
        yield row
    if len(ratios) > 1:
        mean = statistics.geometric_mean(ratios)
        yield Row(f"{name}, geometric mean of {len(ratios)}", f"{mean:.2f}x", f"{least:g}x", mean >= least)


def models(selected: Selected) -> Iterator[Row]:
    is_whole_table = selected("")
    batched = LIGHT_MODELS if device().info.software and is_whole_table else MODELS
    sizes = [*((name, 1) for name in MODELS), *((name, 32) for name in batched)]
    cases = [(f"model {name}, batch {batch}", name, batch) for name, batch in sizes]
    rows = (beside_peer(work, model_file(n), sample_inputs(n, batch), 2) for work, n, batch in cases if selected(work))
    return with_mean("models", rows, 3)


def operators(selected: Selected) -> Iterator[Row]:
    rows = (
        beside_peer(work, model, feeds, 1, gpu_only=True)
        for size in SIZES
        for name, model, feeds in operator_models(size)
        if selected(work := f"operator {name}, {size}")
    )
    return with_mean("operators", rows, 3)


def narrow_models(selected: Selected) -> Iterator[Row]:
    """These are other models than the float32 ones, so their results need only point the same way."""
    names = [*(f"{name}-fp16" for name in MODELS), "minilm-int8"]
    for batch, name in itertools.product([1] if device().info.software else [1, 32], names):
        if selected(work := f"narrow {name}, batch {batch}"):
            runs = [partial(Ours(model_file(n)), sample_inputs(n, batch)) for n in (name, name.rpartition("-")[0])]
            narrow, wide = (run()[0].ravel() for run in runs)
            cosine = narrow @ wide / np.linalg.norm(narrow) / np.linalg.norm(wide)
            yield ratio_row(work, *median_seconds(*runs), 1, 0 if cosine > LEAST_COSINE else 1 - cosine, "our float32")


def decoding(selected: Selected) -> Iterator[Row]:
    """Both sides take the same steps, each with a cache length that neither has seen."""
    if not selected(work := "decoding gpt2, one step"):
        return
    ours, theirs = Ours(model_file("gpt2")), peer(model_file("gpt2"))
    feeds = sample_inputs("gpt2", 1, 1, past=32)
    mine, peers, errors, compiled = [], [], [], 0
    for step in range(DECODING_STEPS):
        results = []
        for runner, times in ((ours, mine), (theirs, peers)):
            started = time.perf_counter()
            results.append(runner(feeds))
            times.append(time.perf_counter() - started)
        errors.append(disagreement(*results))
        compiled += ours.outcome.activity.cache["pipeline", False] if step else 0
        logits, *cache = results[0]
        feeds = {
            "input_ids": logits[:, -1:].argmax(-1),
            "attention_mask": np.pad(feeds["attention_mask"], ((0, 0), (0, 1)), constant_values=1),
            "position_ids": feeds["position_ids"] + 1,
            **{f"past.{part}": value for part, value in zip(GPT2_CACHE, cache, strict=True)},
        }
    yield ratio_row(work, statistics.median(mine), statistics.median(peers), 2, max(errors))
    yield Row("decoding gpt2, compiles after the first step", str(compiled), "0", compiled == 0)
