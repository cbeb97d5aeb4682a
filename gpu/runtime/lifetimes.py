"""Assigns buffers to tensors so that those that are never alive together share one."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from gpu.compiler.shader import Kernel
from gpu.compiler.storage import Storage
from gpu.runtime.memory import size_class

Slot = tuple[int, int]  # a buffer's size, and its number among those of that size


def assign_slots(
    kernels: Sequence[Kernel], sizes: Mapping[Storage, int], kept: Collection[Storage]
) -> dict[Storage, Slot]:
    """Largest tensors first, each into the first buffer that is free for all of its life. `kept` ones never end."""
    first: dict[Storage, int] = {}
    last: dict[Storage, int] = {}
    for step, kernel in enumerate(kernels):
        for storage in kernel.reads:
            first.setdefault(storage, 0)
            last[storage] = step
        first.setdefault(kernel.output, step)
        last[kernel.output] = step
    busy: dict[Slot, int] = {}  # a bit for each step
    made: Counter[int] = Counter()
    slots = {}
    for storage in sorted(sizes, key=sizes.__getitem__, reverse=True):
        life = (2 << (len(kernels) if storage in kept else last[storage])) - (1 << first[storage])
        slot = next((slot for slot, steps in busy.items() if not steps & life), None)
        if slot is None:
            size = size_class(sizes[storage])
            slot = size, made[size]
            made[size] += 1
        busy[slot] = busy.get(slot, 0) | life
        slots[storage] = slot
    return slots
