"""Buffers under a budget. Plans own them, so dropping the least recently used plans is what frees memory."""

import gc
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import wgpu

from gpu.dtypes import Array
from gpu.errors import OutOfMemory
from gpu.runtime.copying import copy_into
from gpu.runtime.native import mapped_bytes, unmap

MOST_PLANS = 1024
SMALLEST_BUFFER = 256  # bytes; also a multiple of the widest vector
COARSEST_STEP = 32 << 20  # beyond it, rounding up would waste too much or pass the adapter's limit

STORAGE = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC | wgpu.BufferUsage.COPY_DST
UNIFORM = wgpu.BufferUsage.UNIFORM | wgpu.BufferUsage.COPY_DST
UPLOAD = wgpu.BufferUsage.MAP_WRITE | wgpu.BufferUsage.COPY_SRC
DOWNLOAD = wgpu.BufferUsage.MAP_READ | wgpu.BufferUsage.COPY_DST


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def size_class(nbytes: int) -> int:
    """Four sizes to each doubling, so that plans for similar shapes share buffers."""
    step = 1 << max(0, (nbytes - 1).bit_length() - 3)
    return round_up(max(nbytes, 1), step if SMALLEST_BUFFER < step <= COARSEST_STEP else SMALLEST_BUFFER)


class Buffer:
    def __init__(self, memory: "Memory", raw: wgpu.GPUBuffer) -> None:
        self._memory, self.raw, self.size = memory, raw, raw.size
        memory.used += self.size

    def __del__(self) -> None:
        self._memory.used -= self.size

    def fill(self, array: Array) -> None:
        """Copies into a mapped buffer, and unmaps it."""
        copy_into(np.ndarray(array.shape, array.dtype, mapped_bytes(self.raw)), array)
        unmap(self.raw)

    def take(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Copies out of a mapped buffer, and unmaps it."""
        array = np.empty(shape, dtype)
        copy_into(array, np.ndarray(shape, dtype, mapped_bytes(self.raw)))
        unmap(self.raw)
        return array


class Memory:
    def __init__(self, device: wgpu.GPUDevice, budget: int) -> None:
        self._device, self.budget, self.used = device, budget, 0
        self.plans: OrderedDict[Hashable, Any] = OrderedDict()
        self.constants: WeakValueDictionary[Hashable, Buffer] = WeakValueDictionary()
        self.pool: WeakValueDictionary[tuple[int, int, int], Buffer] = WeakValueDictionary()

    def allocate(self, nbytes: int, usage: int = STORAGE, *, mapped: bool = False) -> Buffer:
        size = round_up(max(nbytes, 1), SMALLEST_BUFFER)
        while True:
            if self.used + size <= self.budget:
                try:
                    return Buffer(self, self._device.create_buffer(size=size, usage=usage, mapped_at_creation=mapped))
                except wgpu.GPUOutOfMemoryError:
                    pass
            if self.plans and size <= self.budget:
                self.drop_oldest()
            elif not gc.collect():
                raise OutOfMemory(
                    f"{size} more bytes do not fit on the device, where {self.used} of {self.budget} allowed are in use"
                )

    def pooled(self, nbytes: int, usage: int = STORAGE, number: int = 0) -> Buffer:
        """A buffer that other plans use too, which is safe because they run one at a time.

        One for uploads is mapped whenever no plan is running.
        """
        key = size_class(nbytes), usage, number
        buffer = self.pool.get(key)
        if buffer is None:
            buffer = self.pool[key] = self.allocate(key[0], usage, mapped=usage & UPLOAD == UPLOAD)
        return buffer

    def recall(self, key: Hashable) -> Any:
        plan = self.plans.get(key)
        if plan is not None:
            self.plans.move_to_end(key)
        return plan

    def drop_orphans(self) -> None:
        """Frees the plans of functions that are gone. A plan's key starts with a weak reference to its function."""
        key: Any
        for key in list(self.plans):
            if key[0]() is None:
                self.plans.pop(key).close()
        gc.collect()

    def keep(self, key: Hashable, plan: object) -> None:
        self.plans[key] = plan
        if len(self.plans) > MOST_PLANS:
            self.drop_oldest()

    def drop_oldest(self) -> None:
        self.plans.popitem(last=False)[1].close()
