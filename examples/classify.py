"""Says what a picture shows, with ResNet-50 and Triton's own client. See docs/examples.md."""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import tritonclient.http as triton
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps


def configuration(name: str) -> dict:
    return json.loads(Path(hf_hub_download("microsoft/resnet-50", name)).read_bytes())


def pixels_of(file: Path) -> np.ndarray:
    """The middle of the picture, scaled and normalised as the model was trained to see it."""
    wanted = configuration("preprocessor_config.json")
    with Image.open(file) as opened:
        image = ImageOps.exif_transpose(opened).convert("RGB")  # cameras store pictures sideways
    size, margin = wanted["size"], (1 - wanted["crop_pct"]) / 2
    image = ImageOps.fit(image, (size, size), wanted["resample"], bleed=margin)
    pixels = (np.asarray(image) / 255 - wanted["image_mean"]) / wanted["image_std"]
    return pixels.transpose(2, 0, 1)[None].astype(np.float32)


def logits_of(pixels: np.ndarray, address: str) -> np.ndarray:
    given = triton.InferInput("pixel_values", pixels.shape, "FP32").set_data_from_numpy(pixels)
    with triton.InferenceServerClient(address, network_timeout=120) as client:
        return client.infer("resnet50", [given]).as_numpy("logits")[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--address", default="localhost:8000", metavar="HOST:PORT")
    arguments = parser.parse_args()
    try:
        logits = logits_of(pixels_of(arguments.picture), arguments.address)
    except ConnectionError as error:
        sys.exit(f"{arguments.address}: {error}")
    except (OSError, triton.InferenceServerException) as error:
        sys.exit(str(error))
    weights, labels = np.exp(logits - logits.max()), configuration("config.json")["id2label"]
    for best in np.argsort(-logits)[:5]:
        print(f"{weights[best] / weights.sum():6.1%}  {labels[str(best)]}")


if __name__ == "__main__":
    main()
