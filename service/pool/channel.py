"""Carries messages between processes: pickles over a socket, with large arrays in shared memory."""

import mmap
import os
import pickle
import struct
import tempfile
from typing import Any

HEADER = struct.Struct("<QI")  # the pickle's length, and the number of shared buffers
SHARED_FROM = 1 << 15  # bytes
KEPT_BYTES = 256 << 20  # an arena gives back whatever a larger message needed
ALIGNMENT = 64


class Arena:
    """Memory that two processes share. It has no name, so it cannot outlive them."""

    def __init__(self, descriptor: int | None = None) -> None:
        if descriptor is None:
            descriptor = _anonymous_file()
            os.ftruncate(descriptor, ALIGNMENT)
        self.descriptor = descriptor
        self._mapped: mmap.mmap | bytes = b""
        self._head = mmap.mmap(descriptor, ALIGNMENT)
        self._written = 0

    @property
    def signal(self) -> int:
        """A byte for what cannot wait for a message: the worker's pulse, and the server's wish that it stop."""
        return self._head[0]

    @signal.setter
    def signal(self, value: int) -> None:
        self._head[0] = value

    def close(self) -> None:
        self._mapped = b""
        self._head.close()
        os.close(self.descriptor)

    def pack(self, message: object) -> bytes:
        """The bytes for the socket. What the last message put in the arena is overwritten."""
        shared: list[memoryview] = []

        def in_band(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < SHARED_FROM:
                return True
            shared.append(buffer.raw())
            return False

        body = pickle.dumps(message, protocol=5, buffer_callback=in_band)
        if self._written > KEPT_BYTES:
            os.ftruncate(self.descriptor, KEPT_BYTES)
        places, end = [], ALIGNMENT
        for data in shared:
            places += [end, data.nbytes]
            while data:
                count = os.pwrite(self.descriptor, data, end)
                data, end = data[count:], end + count
            end += -end % ALIGNMENT
        self._written = end
        return HEADER.pack(len(body), len(shared)) + struct.pack(f"<{len(places)}Q", *places) + body

    def unpack(self, header: bytes, rest: bytes, *, copy: bool) -> Any:
        """Without `copy`, large arrays are views that hold only until the next message."""
        count = HEADER.unpack(header)[1]
        places = list(struct.iter_unpack("<QQ", rest[: 16 * count]))
        if places and sum(places[-1]) > len(self._mapped):
            self._mapped = mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_READ)
        source = self._mapped if copy else memoryview(self._mapped)
        buffers = [source[start : start + size] for start, size in places]
        return pickle.loads(memoryview(rest)[16 * count :], buffers=buffers)


def remaining_bytes(header: bytes) -> int:
    length, count = HEADER.unpack(header)
    return int(length + 16 * count)


def _anonymous_file() -> int:
    if hasattr(os, "memfd_create"):  # unlike /dev/shm, a container does not cap it at 64 MB
        return os.memfd_create("shaderserve")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
