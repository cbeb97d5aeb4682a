"""Assigns buffers to tensors so that those that are never alive together share one."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from gpu.compiler.program import Step
from gpu.compiler.storage import Storage
from gpu.runtime.memory import size_class

Slot = tuple[int, int]  # a buffer's size, and its number among those of that size


def lifetimes(steps: Sequence[Step], kept: Collection[Storage]) -> dict[Storage, range]:
    """The steps during which each storage holds something needed. Inputs are there from the start."""
    lives: dict[Storage, range] = {}
    for now, step in enumerate(steps):
        for storage in (*step.reads, step.output):
            first = lives[storage].start if storage in lives else now if storage is step.output else 0
            lives[storage] = range(first, len(steps) if storage in kept else now + 1)
    return lives


def assign_slots(lives: Mapping[Storage, range], sizes: Mapping[Storage, int]) -> dict[Storage, Slot]:
    """Largest tensors first, each into the first buffer that is free for all of its life."""
    busy: dict[Slot, int] = {}  # a bit for each step
    made: Counter[int] = Counter()
    slots = {}
    for storage in sorted(sizes, key=sizes.__getitem__, reverse=True):
        life = (1 << lives[storage].stop) - (1 << lives[storage].start)
        slot = next((slot for slot, steps in busy.items() if not steps & life), None)
        if slot is None:
            size = size_class(sizes[storage])
            slot = size, made[size]
            made[size] += 1
        busy[slot] = busy.get(slot, 0) | life
        slots[storage] = slot
    return slots
