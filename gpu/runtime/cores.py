"""Gives each of lavapipe's compute threads cores of its own.

They sleep between dispatches, and Linux may wake them all on one core, which halved the speed of whole models.
"""

import itertools
import os
import re
from contextlib import suppress
from pathlib import Path


def spread_compute_threads() -> None:
    """They have no names, but start right after as many rasteriser threads, which do."""
    with suppress(OSError):  # not Linux, or a thread has just ended
        threads = sorted(map(int, (task.name for task in Path("/proc/self/task").iterdir())))
        cores = sorted(os.sched_getaffinity(0))
        runs = [(named, list(run)) for named, run in itertools.groupby(threads, _is_rasteriser)]
        for (named, rasterisers), (_, following) in itertools.pairwise(runs):
            if named and len(following) >= (count := len(rasterisers)) and count <= len(cores):
                for place, thread in enumerate(following[:count]):
                    os.sched_setaffinity(thread, cores[place::count])


def _is_rasteriser(thread: int) -> bool:
    return bool(re.fullmatch(rb"llvmpipe-\d+\n", Path(f"/proc/self/task/{thread}/comm").read_bytes()))
