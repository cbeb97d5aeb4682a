"""Times each dispatch on the device, with timestamp queries."""

import numpy as np
import wgpu

from gpu.errors import Unsupported

MOST_QUERIES = 4096  # in one set


class Stopwatch:
    def __init__(self, device: wgpu.GPUDevice) -> None:
        if "timestamp-query" not in device.features:
            raise Unsupported("this adapter has no timestamp queries, so it cannot time kernels")
        self._device, self._count = device, 0
        self._sets: list[wgpu.GPUQuerySet] = []

    def next_queries(self) -> tuple[wgpu.GPUQuerySet, int]:
        index = self._count % MOST_QUERIES
        if index == 0:
            self._sets.append(self._device.create_query_set(type="timestamp", count=MOST_QUERIES))
        self._count += 2
        return self._sets[-1], index

    def ticks(self) -> list[int]:
        usage = wgpu.BufferUsage.QUERY_RESOLVE | wgpu.BufferUsage.COPY_SRC
        buffer = self._device.create_buffer(size=8 * self._count, usage=usage)
        encoder = self._device.create_command_encoder()
        for queries, first in zip(self._sets, range(0, self._count, MOST_QUERIES), strict=True):
            encoder.resolve_query_set(queries, 0, min(MOST_QUERIES, self._count - first), buffer, 8 * first)
        self._device.queue.submit([encoder.finish()])
        times = np.frombuffer(self._device.queue.read_buffer(buffer), np.int64)
        return list(map(int, times[1::2] - times[::2]))
