"""Runs a model once on made-up inputs, so that no request waits for its kernels to compile."""

import logging

from gpu.errors import Error, Invalid
from service import made_up
from service.models.model import Model
from service.pool.jobs import Job
from service.pool.pool import Pool

LENGTHS = (8, 224)  # above 1, which is compiled apart; the second is for networks that shrink an image
MOST_BYTES = 256 << 20

log = logging.getLogger(__name__)


async def warm(pool: Pool, model: Model) -> None:
    """Made-up data may not suit the model, so a failure is not held against it."""
    for length in LENGTHS:
        try:
            inputs = made_up.one_row(model.interface.inputs, length, MOST_BYTES)
            await pool.submit_to_each(Job(model.source, inputs, tuple(model.interface.outputs)))
        except Error as error:
            if isinstance(error, Invalid) and length != LENGTHS[-1]:
                continue
            log.warning("Model %s was not warmed, so its first request may be slow: %s", model.name, error)
        break
    model.is_warm = True
