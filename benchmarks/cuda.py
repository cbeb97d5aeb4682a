"""The measurements beside PyTorch on CUDA, with TF32 off. They need an NVIDIA GPU, torch and transformers."""

from collections.abc import Iterator
from functools import cache, partial
from importlib.util import find_spec

import numpy as np

from benchmarks.comparisons import MODELS, Row, Selected, ratio_row
from benchmarks.engine import product_rate
from benchmarks.models import model_file, sample_inputs
from benchmarks.runners import Feeds, Ours, Runner, device, disagreement, median_seconds

SIZE = 4096
UNMEASURED = "unmeasured: needs an NVIDIA GPU and PyTorch"


@cache
def _has_cuda() -> bool:
    if device().info.software or not find_spec("torch"):
        return False
    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    return torch.cuda.is_available()


def _eager(name: str) -> Runner:
    import torch

    from benchmarks.exports import RECIPES

    model = RECIPES[name].load().eval().cuda()

    @torch.inference_mode()
    def run(feeds: Feeds) -> list[np.ndarray]:
        return [RECIPES[name].call(model, {key: torch.from_numpy(x).cuda() for key, x in feeds.items()}).cpu().numpy()]

    return run


def models(selected: Selected) -> Iterator[Row]:
    for name in MODELS:
        if not selected(work := f"pytorch {name}, batch 1"):
            continue
        if not _has_cuda():
            yield Row(work, UNMEASURED, "1x")
            continue
        ours, theirs = (partial(runner, sample_inputs(name, 1)) for runner in (Ours(model_file(name)), _eager(name)))
        error = disagreement(ours(), theirs())
        yield ratio_row(work, *median_seconds(ours, theirs), 1, error, "PyTorch")


def product(selected: Selected) -> Iterator[Row]:
    if not selected(work := f"product float32, {SIZE} cubed, against cuBLAS"):
        return
    if not _has_cuda():
        yield Row(work, UNMEASURED, "75%")
        return
    import torch

    x = torch.randn(SIZE, SIZE).cuda()
    (seconds,) = median_seconds(lambda: (x @ x, torch.cuda.synchronize()))
    ours, theirs = product_rate(SIZE), 2 * SIZE**3 / seconds
    figure = f"{ours / 1e12:.1f} TFLOP/s, cuBLAS {theirs / 1e12:.1f} TFLOP/s: {ours / theirs:.0%}"
    yield Row(work, figure, "75%", ours >= 0.75 * theirs)
