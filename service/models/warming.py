"""Runs a model once on made-up inputs, so that no request waits for its kernels to compile."""

import logging
import math

import numpy as np

from gpu.dtypes import STRING, Array
from gpu.errors import Error, Invalid, Unsupported
from service.models.model import Model
from service.pool.jobs import Job
from service.pool.pool import Pool

LENGTHS = (8, 224)  # above 1, which is compiled apart; the second is for networks that shrink an image
MOST_ELEMENTS = 1 << 26

log = logging.getLogger(__name__)


async def warm(pool: Pool, model: Model) -> None:
    """Made-up data may not suit the model, so a failure is not held against it."""
    for length in LENGTHS:
        try:
            await pool.submit_to_each(Job(model.source, _made_up(model, length), tuple(model.interface.outputs)))
        except Error as error:
            if isinstance(error, Invalid) and length != LENGTHS[-1]:
                continue
            log.warning("Model %s was not warmed, so its first request may be slow: %s", model.name, error)
        break
    model.is_warm = True


def _made_up(model: Model, length: int) -> dict[str, Array]:
    """All ones, which suits indices and masks. A dynamic first axis is 1, and the others are `length`."""
    required = {name: declared for name, declared in model.interface.inputs.items() if not declared.optional}
    leading = {declared.shape[0] for declared in required.values() if declared.shape} - {None}
    inputs = {}
    for name, declared in required.items():
        if declared.shape is None or declared.dtype is None:
            raise Unsupported(f"input {name!r} is not a tensor of known type and rank")
        shape = [
            size if isinstance(size, int) else 1 if not axis or size in leading else length
            for axis, size in enumerate(declared.shape)
        ]
        if math.prod(filter(None, shape)) > MOST_ELEMENTS:
            raise Unsupported(f"input {name!r} is too large to make up")
        inputs[name] = np.full(shape, "1" if declared.dtype is STRING else 1, declared.dtype.numpy)
    return inputs
