"""Has glibc reuse large blocks. A large request passes through several, and fresh pages would double its time."""

import asyncio
import ctypes
import platform
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # from malloc.h
OPTIONS = {M_TRIM_THRESHOLD: 512 << 20, M_MMAP_THRESHOLD: 128 << 20, M_ARENA_MAX: 1}  # other arenas hold only 64 MiB
KEPT_SECONDS = 5


@asynccontextmanager
async def reusing_heap() -> AsyncIterator[None]:
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for option, value in OPTIONS.items():
        libc.mallopt(option, value)

    async def give_back_free_pages() -> None:
        while True:
            await asyncio.sleep(KEPT_SECONDS)
            await asyncio.to_thread(libc.malloc_trim, ctypes.c_size_t(0))

    trimming = asyncio.create_task(give_back_free_pages())
    try:
        yield
    finally:
        trimming.cancel()
