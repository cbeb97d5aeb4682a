"""Exports the models that the hub has no ONNX file of: `python -m benchmarks.exports NAME...`."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import transformers
from onnx import helper, numpy_helper

from benchmarks.models import FOLDER, GPT2_CACHE, exported_file, model_file, sample_inputs

Inputs = dict[str, torch.Tensor]
BLOCK = 32  # 4-bit weights that share a scale


@dataclass
class Recipe:
    load: Callable[[], Any]
    outputs: Sequence[str] = ("logits",)
    call: Callable[[Any, Inputs], Any] = lambda model, inputs: model(**inputs)[0]


def _pretrained(kind: str, repository: str) -> Any:
    return getattr(transformers, kind).from_pretrained(repository, attn_implementation="eager")


def _random_mobilenet() -> Any:
    """Fresh BatchNorm statistics would let the activations fade to zero, so they are measured on noise."""
    torch.manual_seed(0)
    model = transformers.MobileNetV2ForImageClassification(transformers.MobileNetV2Config(num_labels=1001))
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    model.train()(torch.randn(4, 3, 224, 224))
    return model


def _decode_with_cache(model: Any, inputs: Inputs) -> tuple[torch.Tensor, ...]:
    cache = transformers.DynamicCache()
    for index in range(model.config.n_layer):
        keys, values = inputs.pop(f"past.{index}.key"), inputs.pop(f"past.{index}.value")
        cache.update(keys, values, index)
        cache.layers[index].keys, cache.layers[index].values = keys, values  # not joined to an empty tensor
    logits = model(**inputs, past_key_values=cache, use_cache=True).logits
    return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def _whisper() -> Any:
    return _pretrained("WhisperForConditionalGeneration", "openai/whisper-tiny")


def _decode_speech(model: Any, inputs: Inputs) -> Any:
    """With no mask, transformers looks for packed sequences, in operations that cannot be exported."""
    mask = torch.ones_like(inputs["input_ids"])
    return model.proj_out(model.model.decoder(**inputs, attention_mask=mask, use_cache=False)[0])


RECIPES = {
    "resnet50": Recipe(lambda: _pretrained("ResNetForImageClassification", "microsoft/resnet-50")),
    "mobilenetv2": Recipe(_random_mobilenet),
    "vit": Recipe(lambda: _pretrained("ViTForImageClassification", "google/vit-base-patch16-224")),
    "bert-base": Recipe(lambda: _pretrained("BertModel", "google-bert/bert-base-uncased"), ["last_hidden_state"]),
    "minilm": Recipe(lambda: _pretrained("BertModel", "sentence-transformers/all-MiniLM-L6-v2"), ["last_hidden_state"]),
    "gpt2": Recipe(
        lambda: _pretrained("GPT2LMHeadModel", "openai-community/gpt2"),
        ["logits", *(f"present.{part}" for part in GPT2_CACHE)],
        _decode_with_cache,
    ),
    "whisper-encoder": Recipe(lambda: _whisper().model.encoder, ["last_hidden_state"]),
    "whisper-decoder": Recipe(_whisper, call=_decode_speech),
}


def _varying_axes(model: str, name: str) -> dict[int, str]:
    if name.startswith("past."):
        return {0: "batch", 2: "past"}
    if name == "attention_mask" and model == "gpt2":
        return {0: "batch", 1: "total"}
    return {0: "batch", 1: "sequence"} if name.endswith(("_ids", "_mask")) else {0: "batch"}


def _trace(name: str, file: Path) -> None:
    recipe = RECIPES[name.removesuffix("-fp16")]
    precision = torch.float16 if name.endswith("-fp16") else torch.float32
    samples = {key: torch.from_numpy(value) for key, value in sample_inputs(name, 2, length=8, past=3).items()}

    class Positional(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = recipe.load().to(precision)

        def forward(self, *values: torch.Tensor) -> list[torch.Tensor]:
            inputs = (x.to(precision) if x.is_floating_point() else x for x in values)
            results = recipe.call(self.model, dict(zip(samples, inputs, strict=True)))
            return [y.float() for y in (results if isinstance(results, tuple) else [results])]

    torch.onnx.export(
        Positional().eval(),
        tuple(samples.values()),
        file,
        dynamo=False,
        opset_version=17,
        input_names=list(samples),
        output_names=list(recipe.outputs),
        dynamic_axes={key: _varying_axes(name, key) for key in samples},
    )


def _with_4_bit_weights(source: Path) -> onnx.ModelProto:
    model = onnx.load(source)
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type != "MatMul" or (name := node.input[1]) not in stored:
            continue
        inner, columns = stored[name].dims
        blocks = numpy_helper.to_array(stored[name]).T.reshape(columns, -1, BLOCK)
        scales = np.abs(blocks).max(-1) / 7
        codes = (np.rint(blocks / scales[..., None]) + 8).astype(np.uint8)
        stored[name].CopyFrom(numpy_helper.from_array(codes[..., ::2] | codes[..., 1::2] << 4, name))
        model.graph.initializer.append(numpy_helper.from_array(scales, f"{name}.scales"))
        inputs, sizes = [*node.input, f"{name}.scales"], {"K": inner, "N": columns, "block_size": BLOCK}
        node.CopyFrom(helper.make_node("MatMulNBits", inputs, node.output, domain="com.microsoft", bits=4, **sizes))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def export(name: str) -> None:
    """After a model's name, `-fp16` computes in float16 between float32 inputs and outputs; `-q4` packs its weights."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    unfinished = exported_file(name).with_suffix(".part")
    if name.endswith("-q4"):
        unfinished.write_bytes(_with_4_bit_weights(model_file(name.removesuffix("-q4"))).SerializeToString())
    else:
        _trace(name, unfinished)
    unfinished.replace(exported_file(name))


if __name__ == "__main__":
    with torch.no_grad():
        for wanted in sys.argv[1:]:
            export(wanted)
