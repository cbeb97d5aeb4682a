"""The queue of waiting jobs, and which of them go to a device together."""

import asyncio
from collections import deque
from dataclasses import dataclass

import numpy as np
from cachetools import LRUCache

from gpu.errors import Error
from service.pool.jobs import Job, Outcome

BATCH_SECONDS = 0.5  # a batch that would take longer only keeps its first requests waiting
BATCH_BYTES = 64 << 20


@dataclass(eq=False)
class Ticket:
    job: Job
    done: asyncio.Future[Outcome]
    queued_at: float
    alone: bool = False  # it is a copy meant for one device, or was in a batch whose worker died and may be why

    def fail(self, error: Error) -> None:
        if not self.done.done():
            self.done.set_exception(error)


class TicketQueue:
    def __init__(self, max_batch: int) -> None:
        self.waiting: deque[Ticket] = deque()
        self._max_batch, self._arrived = max_batch, asyncio.Event()
        self._seconds_each: LRUCache[str, float] = LRUCache(4096)  # by model

    def __len__(self) -> int:
        return len(self.waiting)

    def add(self, ticket: Ticket) -> None:
        (self.waiting.appendleft if ticket.alone else self.waiting.append)(ticket)
        self._arrived.set()

    def note_time(self, job: Job, seconds: float) -> None:
        self._seconds_each[job.model.id] = seconds

    async def take(self) -> list[Ticket]:
        """The oldest job, with those for the same model that are already waiting. It never waits for company."""
        while not self.waiting:
            self._arrived.clear()
            await self._arrived.wait()
        batch = [first := self.waiting.popleft()]
        if self.waiting and not first.alone and first.job.inputs is not None:
            seconds = self._seconds_each.get(first.job.model.id, BATCH_SECONDS)
            room, nbytes = min(self._max_batch, BATCH_SECONDS / max(seconds, 1e-6)), _input_bytes(first.job)
            others = deque[Ticket]()
            for ticket in self.waiting:
                job = ticket.job
                fits = len(batch) + 1 <= room and not ticket.alone and job.inputs is not None
                if fits and (job.model.id, job.outputs) == (first.job.model.id, first.job.outputs):
                    nbytes += _input_bytes(job)
                    (batch if nbytes <= BATCH_BYTES else others).append(ticket)
                else:
                    others.append(ticket)
            self.waiting = others
        return [ticket for ticket in batch if not ticket.done.done()]


def _input_bytes(job: Job) -> int:
    return sum(x.nbytes if isinstance(x, np.ndarray) else BATCH_BYTES for x in (job.inputs or {}).values())
