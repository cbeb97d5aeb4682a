"""Copies large arrays on several cores. One alone moves less than either memory or a GPU's bus can take."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gpu.dtypes import Array

SMALLEST_SHARE = 4 << 20  # bytes: for less, waking another thread costs more than it saves
THREADS = min(4, os.cpu_count() or 1)

_helpers = ThreadPoolExecutor(THREADS, "copying")


def copy_into(destination: Array, source: Array) -> None:
    shares = min(THREADS, source.nbytes // SMALLEST_SHARE)
    if shares < 2 or not source.flags.c_contiguous:
        destination[...] = source
        return
    own, *others = zip(*(np.array_split(x.reshape(-1), shares) for x in (destination, source)), strict=True)
    helping = [_helpers.submit(np.copyto, *pair) for pair in others]
    np.copyto(*own)
    for copy in helping:
        copy.result()
