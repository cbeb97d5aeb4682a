"""The real models that the benchmark and the slow tests run, and inputs for them."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from gpu.dtypes import Array

FOLDER = Path.home() / ".cache/shaderserve/models"

_MINILM = "Xenova/all-MiniLM-L6-v2"
DOWNLOADED = {
    "minilm": (_MINILM, "onnx/model.onnx"),
    "minilm-int8": (_MINILM, "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
GPT2_CACHE = [f"{layer}.{part}" for layer in range(12) for part in ("key", "value")]


def model_file(name: str) -> Path:
    """Downloads or exports the model on first use. Exporting needs torch and transformers."""
    if name in DOWNLOADED:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(*DOWNLOADED[name]))
    if not exported_file(name).exists():
        subprocess.run([sys.executable, "-m", "benchmarks.exports", name], cwd=Path(__file__).parents[1], check=True)
    return exported_file(name)


def exported_file(name: str) -> Path:
    return FOLDER / f"{name}.onnx"


def sample_inputs(name: str, batch: int, length: int = 128, past: int = 0) -> dict[str, Array]:
    """The same on every call. `length` counts tokens, and `past` those already in GPT-2's cache."""
    random = np.random.default_rng(0)

    def normal(*shape: int) -> Array:
        return random.standard_normal((batch, *shape), np.float32)

    def tokens(vocabulary: int) -> Array:
        return random.integers(1, vocabulary, (batch, length))

    lengths = length - np.arange(batch) % 4 * (length // 8)
    match name.removesuffix("-fp16").removesuffix("-q4"):
        case "resnet50" | "mobilenetv2" | "vit":
            return {"pixel_values": normal(3, 224, 224)}
        case "minilm" | "minilm-int8" | "bert-base":
            mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
            return {"input_ids": tokens(30000), "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}
        case "gpt2":
            positions = np.tile(np.arange(past, past + length), (batch, 1))
            mask = np.ones((batch, past + length), np.int64)
            cache = {f"past.{part}": normal(12, past, 64) for part in GPT2_CACHE}
            return {"input_ids": tokens(50000), "attention_mask": mask, "position_ids": positions, **cache}
        case "whisper-encoder":
            return {"input_features": normal(80, 3000) / 2}
        case "whisper-decoder":
            return {"input_ids": tokens(50000), "encoder_hidden_states": normal(1500, 384)}
        case "piper":
            without_noise = np.array([0, 1, 0], np.float32)
            return {"input": tokens(130), "input_lengths": lengths, "scales": without_noise}
    raise ValueError(f"no model is called {name!r}")
