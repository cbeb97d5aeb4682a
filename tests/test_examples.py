"""The examples, run as their page says, against ONNX Runtime."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from PIL import ExifTags, Image
from tokenizers import Tokenizer

from benchmarks.models import model_file
from tests.harness import ROOT, running_server

pytestmark = pytest.mark.slow


def example(name, *arguments):
    """The figure on each line, by the text that follows it."""
    printed = subprocess.check_output(
        [sys.executable, f"examples/{name}.py", *map(str, arguments)], cwd=ROOT, text=True
    )
    return {text: float(figure.rstrip("%")) for figure, text in (line.split(None, 1) for line in printed.splitlines())}


def test_similarity_is_that_of_each_sentence_alone():
    with running_server("minilm=hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx") as server:
        ranked = example("similarity", "--url", server.base_url)
    assert "dough" in list(ranked)[1]
    tokenizer = Tokenizer.from_pretrained("Xenova/all-MiniLM-L6-v2").compile()
    peer, vectors = onnxruntime.InferenceSession(model_file("minilm")), []
    for sentence in ranked:
        ids = np.array([tokenizer.encode(sentence, padding=None).ids])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = peer.run(None, inputs)[0][0].mean(axis=0)
        vectors.append(mean / np.linalg.norm(mean))
    assert list(ranked.values()) == pytest.approx(np.array(vectors) @ vectors[0], abs=1e-3)


def test_classification_sees_the_middle_of_the_upright_picture(tmp_path):
    picture = Image.effect_mandelbrot((320, 256), (-2, -1.2, 1, 1.2), 30).convert("RGB")
    picture.paste("orange", (60, 30, 150, 90))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    picture.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "sideways.png", exif=exif)
    with running_server(model_file("resnet50")) as server:
        got = example("classify", tmp_path / "sideways.png", "--address", server.base_url.netloc.decode())
    middle = (np.asarray(picture)[16:240, 48:272] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    inputs = {"pixel_values": middle.transpose(2, 0, 1)[None].astype(np.float32)}
    weights = np.exp(onnxruntime.InferenceSession(model_file("resnet50")).run(None, inputs)[0][0])
    labels = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_bytes())["id2label"]
    want = {labels[str(best)]: 100 * weights[best] / weights.sum() for best in np.argsort(-weights)[:5]}
    assert got == pytest.approx(want, abs=0.1)
