"""Has glibc reuse large blocks. A large request passes through several, and fresh pages would double its time."""

import ctypes
import platform
import threading
import time

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # from malloc.h
KEPT_SECONDS = 5


def reuse_large_blocks(*, in_all_threads: bool) -> None:
    """Threads' own arenas hold only 64 MiB, so they must share the main one, which would slow parallel compiling."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, 128 << 20)
    libc.mallopt(M_TRIM_THRESHOLD, 512 << 20)
    if in_all_threads:
        libc.mallopt(M_ARENA_MAX, 1)

    def give_back_free_pages() -> None:
        while True:
            time.sleep(KEPT_SECONDS)
            libc.malloc_trim(ctypes.c_size_t(0))

    threading.Thread(target=give_back_free_pages, daemon=True).start()
