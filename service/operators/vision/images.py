"""Decodes image files, on the host."""

import io
from typing import Literal

import numpy as np
from PIL import Image

from gpu.dtypes import Array
from gpu.errors import Invalid, TooLarge
from gpu.runtime.values import Value, on_host
from service.operators.registry import operator

FORMATS = ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM")
MOST_PIXELS = 2**26  # a small file can claim any size


@operator("ImageDecoder", mode="host")
def image_decoder(encoded: Value, *, pixel_format: Literal["RGB", "BGR", "Grayscale"]) -> Array:
    """ONNX defines the result for a file that cannot be decoded: an empty image."""
    if len(encoded.shape) != 1:
        raise Invalid(f"encoded_stream has shape {list(encoded.shape)}, but must have rank 1", code="shape_mismatch")
    stream, is_gray = io.BytesIO(on_host(encoded).tobytes()), pixel_format == "Grayscale"
    try:
        with Image.open(stream, formats=FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            pixels = np.atleast_3d(np.asarray(_with_8_bits(image).convert("L" if is_gray else "RGB")))
    except Image.DecompressionBombError:
        raise TooLarge(f"an image may have {MOST_PIXELS} pixels") from None
    except (OSError, ValueError, SyntaxError, EOFError, OverflowError):
        return np.empty((0, 0, 1 if is_gray else 3), np.uint8)
    return np.ascontiguousarray(pixels[..., ::-1] if pixel_format == "BGR" else pixels)


def _with_8_bits(image: Image.Image) -> Image.Image:
    """Pillow would clip 16-bit grey at 255, where it scales 16-bit colour."""
    return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)) if image.mode.startswith("I;16") else image
