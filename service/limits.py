"""How much one request may ask for. The limits hold in this process and in the workers that it starts."""

import json
import math
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

import numpy as np

from gpu.errors import TooLarge

_HANDED_DOWN = "_SHADERSERVE_LIMITS"


@dataclass(frozen=True)
class Limits:
    """Each is the setting of the same name."""

    max_json_depth: int = 200  # the parser's own limit
    max_tensors: int = 100_000
    max_rank: int = 32
    max_listed: int = 1 << 26
    max_held: int = 4 << 30
    max_result: int = 4 << 30
    max_nodes: int = 1_000_000
    max_nesting: int = 32
    max_expansion: int = 1 << 30
    max_trips: int = 1_000_000


@cache
def limits() -> Limits:
    return Limits(**json.loads(os.environ.get(_HANDED_DOWN, "{}")))


def enforce(chosen: Limits) -> None:
    os.environ[_HANDED_DOWN] = json.dumps(asdict(chosen))
    limits.cache_clear()


def check_limit(name: str, amount: int, subject: str, unit: str, path: str | None = None) -> None:
    if amount > (limit := getattr(limits(), name)):
        raise TooLarge(f"{subject} is over the limit of {limit} {unit} (--{name.replace('_', '-')})", path=path)


def bytes_of(values: Iterable[Any]) -> int:
    """Of tensors on either side and sequences of them. A tensor or string counts each time that it appears."""
    total = 0
    for value in values:
        if isinstance(value, list):
            total += bytes_of(value)
        elif value is not None:
            total += math.prod(value.shape) * value.dtype.itemsize
            if isinstance(value, np.ndarray) and value.dtype.hasobject:
                total += sum(map(len, value.ravel()))
    return total
