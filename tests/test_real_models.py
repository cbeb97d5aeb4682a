"""Real models, as they were exported, against ONNX Runtime's CPU provider."""

from contextlib import contextmanager

import numpy as np
import onnxruntime
import pytest

from benchmarks.models import GPT2_CACHE, model_file, sample_inputs
from tests.harness import assert_same, running_server, to_json

pytestmark = pytest.mark.slow


@contextmanager
def served(name):
    """The server, and a function from inputs to its outputs and to ONNX Runtime's."""
    file = model_file(name)
    peer = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    with running_server(f"real={file}", "--timeout", 600) as server:

        def run(inputs):
            body = {"model": "real", "inputs": {key: to_json(x) for key, x in inputs.items()}}
            return server.answer("/models/run", body), peer.run(None, inputs)

        yield server, run


@pytest.mark.parametrize(
    ("name", "sizes", "most_dispatches"),
    [
        ("minilm", [(1, 128), (3, 17), (2, 61)], 90),
        ("resnet50", [(1, 0)], 65),
        ("mobilenetv2", [(2, 0)], None),
        ("minilm-q4", [(2, 19)], None),
        ("vit", [(1, 0)], None),
        ("whisper-encoder", [(1, 0)], None),
        ("whisper-decoder", [(1, 7)], None),
        ("piper", [(1, 23)], None),
    ],
)
def test_float32_model(name, sizes, most_dispatches):
    with served(name) as (server, run):
        for batch, length in sizes:
            inputs = sample_inputs(name, batch, length)
            got, want = run(inputs)
            assert_same(got, want, rtol=0, atol=1e-3 * np.abs(want[0]).max())
        if most_dispatches:
            run(inputs)  # the first run also prepares the weights
            assert server.last["run"]["dispatches"] <= most_dispatches


@pytest.mark.parametrize(("name", "similarity"), [("minilm-int8", 0.99), ("minilm-fp16", 0.9999)])
def test_low_precision_model(name, similarity):
    """One rounding that falls the other way changes all later ones, so the embeddings are compared as directions."""
    with served(name) as (_, run):
        (got,), (want,) = run(sample_inputs(name, 2, 19))
    assert got.shape == want.shape
    assert np.vdot(got, want) / np.linalg.norm(got) / np.linalg.norm(want) > similarity


def test_gpt2_decodes_with_its_cache():
    inputs = sample_inputs("gpt2", 1, length=5)
    with served("gpt2") as (_, run):
        for past in range(5, 25):
            got, want = run(inputs)
            assert_same(got, want, rtol=1e-4, atol=1e-3)
            logits, *cache = got
            inputs = sample_inputs("gpt2", 1, length=1, past=past) | {"input_ids": logits[:, -1:].argmax(-1)}
            inputs |= {f"past.{part}": x for part, x in zip(GPT2_CACHE, cache, strict=True)}
