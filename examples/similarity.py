"""Ranks sentences by how close they are in meaning to the first, with MiniLM. See docs/examples.md."""

import argparse
import sys

import httpx
import numpy as np
from tokenizers import Padding, Tokenizer

SENTENCES = [
    "How do I bake bread?",
    "The train to Paris leaves at noon.",
    "Knead the dough, let it rise, and put it in a hot oven.",
    "My graphics card is too slow.",
]


def embed(sentences: list[str], url: str) -> np.ndarray:
    """A unit vector for each sentence."""
    tokenizer = Tokenizer.from_pretrained("Xenova/all-MiniLM-L6-v2").compile()
    encodings = tokenizer.encode_batch(sentences, padding=Padding())
    inputs = {
        "input_ids": [encoding.ids for encoding in encodings],
        "attention_mask": [encoding.attention_mask for encoding in encodings],
        "token_type_ids": [encoding.type_ids for encoding in encodings],
    }
    reply = httpx.post(f"{url}/models/run", json={"model": "minilm", "inputs": inputs}, timeout=120)
    if reply.is_error:
        raise httpx.HTTPError(reply.text)
    output = reply.json()["outputs"]["last_hidden_state"]
    tokens = np.reshape(output["data"]["values"], output["shape"])
    mask = np.array(inputs["attention_mask"])[..., None]
    means = (tokens * mask).sum(axis=1) / mask.sum(axis=1)  # padding must not count
    return means / np.linalg.norm(means, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--url", default="http://localhost:8000")
    arguments = parser.parse_args()
    try:
        vectors = embed(arguments.sentences, arguments.url.rstrip("/"))
    except httpx.HTTPError as error:
        sys.exit(f"{arguments.url}: {error}")
    for similarity, sentence in sorted(zip(vectors @ vectors[0], arguments.sentences, strict=True), reverse=True):
        print(f"{similarity:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
