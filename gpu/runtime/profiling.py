"""Times each dispatch on the device, with timestamp queries."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import wgpu

from gpu.compiler.tiles import Problem

MOST_QUERIES = 4096  # in one set


@dataclass(frozen=True)
class KernelTime:
    kernel: str
    origins: tuple[str, ...]
    source: str
    grid: tuple[int, int]
    problem: Problem | None
    seconds: float


class Stopwatch:
    """Gives each dispatch a pass of its own, since timestamps are written between passes."""

    def __init__(self, device: wgpu.GPUDevice) -> None:
        self._device, self._count = device, 0
        self._sets: list[wgpu.GPUQuerySet] = []

    def begin_pass(self, encoder: wgpu.GPUCommandEncoder) -> wgpu.GPUComputePassEncoder:
        index = self._count % MOST_QUERIES
        if index == 0:
            self._sets.append(self._device.create_query_set(type="timestamp", count=MOST_QUERIES))
        self._count += 2
        writes = {
            "query_set": self._sets[-1],
            "beginning_of_pass_write_index": index,
            "end_of_pass_write_index": index + 1,
        }
        return encoder.begin_compute_pass(timestamp_writes=writes)

    def seconds(self) -> Sequence[float]:
        usage = wgpu.BufferUsage.QUERY_RESOLVE | wgpu.BufferUsage.COPY_SRC
        buffer = self._device.create_buffer(size=8 * self._count, usage=usage)
        encoder = self._device.create_command_encoder()
        for queries, first in zip(self._sets, range(0, self._count, MOST_QUERIES), strict=True):
            encoder.resolve_query_set(queries, 0, min(MOST_QUERIES, self._count - first), buffer, 8 * first)
        self._device.queue.submit([encoder.finish()])
        ticks = np.frombuffer(self._device.queue.read_buffer(buffer), np.int64)
        return list(map(float, (ticks[1::2] - ticks[::2]) * _tick_seconds(self._device)))


def _tick_seconds(device: wgpu.GPUDevice) -> float:
    """wgpu-py has no call for this, and a tick is a nanosecond only on some GPUs."""
    from wgpu.backends.wgpu_native._api import libf

    return float(libf.wgpuQueueGetTimestampPeriod(device.queue._internal)) * 1e-9
