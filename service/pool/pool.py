"""One bounded queue in front of every device's worker."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

from gpu.errors import DeadlineExceeded, Error, QueueFull, Unavailable
from gpu.runtime.reports import INSTALL_ADVICE, Activity, AdapterInfo
from service.graphs.loading import ModelSource
from service.pool.jobs import Job, ModelMissing, Outcome
from service.pool.options import PoolOptions
from service.pool.process import WorkerProcess, lost_worker
from service.pool.tickets import Ticket, TicketQueue

START_SECONDS = 60
RETRY_SECONDS = 2
GRACE_SECONDS = 1
SENT_ONCE_FROM = 1 << 12  # bytes: a larger model goes to a worker only when it asks

log = logging.getLogger(__name__)


@dataclass(eq=False)
class DeviceState:
    info: AdapterInfo
    worker: WorkerProcess | None = None  # while it can take work
    broken: bool = False  # the last attempt to start it failed
    used_bytes: int = 0
    running: list[Ticket] = field(default_factory=list)

    @property
    def index(self) -> int:
        return self.info.index


class Pool:
    """An async context. `observe` sees the outcome of every job."""

    def __init__(self, options: PoolOptions, observe: Callable[[Outcome], None] = lambda _: None) -> None:
        self.options, self._observe = options, observe
        self.devices: list[DeviceState] = []
        self.queue = TicketQueue(options.max_batch)
        self._supervisors: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        try:
            chosen = await self._add_device(self.options.adapters)
            if (first := chosen[0]).software and not self.options.adapters:
                log.warning(
                    "No GPU found: running on the software adapter %s. For speed, %s.", first.name, INSTALL_ADVICE
                )
            await asyncio.gather(*(self._add_device(other.identity) for other in chosen[1:]))
            self.devices.sort(key=lambda device: device.index)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._supervisors:
            task.cancel()
        await asyncio.gather(*self._supervisors, return_exceptions=True)

    @property
    def is_ready(self) -> bool:
        return any(device.worker for device in self.devices)

    @property
    def is_lost(self) -> bool:
        """Whether every device has failed, and then failed to restart."""
        return all(device.broken for device in self.devices)

    async def submit_to_each(self, job: Job) -> None:
        """Each idle device takes one copy. A busy one may leave its copy to another."""
        copies = (self.submit(job, alone=True) for _ in self.devices)
        for result in await asyncio.gather(*copies, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result

    async def submit(self, job: Job, timeout: float | None = None, *, alone: bool = False) -> Outcome:
        """`timeout` can only shorten the server's. Cancelling this frees the work."""
        if self.is_lost:
            raise Unavailable("no device is working", code="no_device")
        if len(self.queue) >= self.options.queue_size:
            raise QueueFull(f"{len(self.queue)} requests are already waiting for a device; try again shortly")
        loop = asyncio.get_running_loop()
        ticket = Ticket(job, loop.create_future(), time.perf_counter(), alone)
        self.queue.add(ticket)
        limit = min(timeout or self.options.timeout, self.options.timeout)
        deadline = loop.call_later(limit, self._expire, ticket, limit)
        try:
            outcome = await ticket.done
        except BaseException:
            self._abandon(ticket)
            raise
        finally:
            deadline.cancel()
        self._observe(outcome)
        if outcome.error:
            raise outcome.error
        return outcome

    def _expire(self, ticket: Ticket, limit: float) -> None:
        stage = "waiting for a device" if ticket in self.queue.waiting else "running"
        ticket.fail(DeadlineExceeded(f"the request was still {stage} after the limit of {limit:g} s"))

    def _abandon(self, ticket: Ticket) -> None:
        """A worker stops between plans when asked to. A running shader only stops with its process."""
        if ticket in self.queue.waiting:
            self.queue.waiting.remove(ticket)
        for device in self.devices:
            batch, worker = device.running, device.worker
            if worker and ticket in batch and all(other.done.done() for other in batch):
                worker.interrupt()
                left = ticket.queued_at + self.options.timeout - time.perf_counter()
                asyncio.get_running_loop().call_later(max(left, 0) + GRACE_SECONDS, _kill_if_running, device, batch)

    async def _add_device(self, wanted: str) -> list[AdapterInfo]:
        """Opens the first of the adapters that are wanted, and returns them all. Only a worker may list adapters."""
        started: asyncio.Future[list[AdapterInfo]] = asyncio.get_running_loop().create_future()
        self._supervisors.append(asyncio.create_task(self._supervise(wanted, started)))
        return await started

    async def _supervise(self, wanted: str, started: asyncio.Future[list[AdapterInfo]]) -> None:
        state = None
        while True:
            try:
                async with WorkerProcess() as worker:
                    chosen = await self._open_device(worker, state.info.identity if state else wanted)
                    if state is None:
                        self.devices.append(state := DeviceState(chosen[0]))
                        started.set_result(chosen)
                    state.worker, state.broken = worker, False
                    await self._serve_until_failure(state, worker)
            except Exception as error:
                if state is None:
                    return started.set_exception(error)
                log.error("Device %d did not restart: %s", state.index, error)
                state.broken = True
                if self.is_lost:
                    for ticket in self.queue.waiting:
                        ticket.fail(Unavailable("no device is working", code="no_device"))
                await asyncio.sleep(RETRY_SECONDS)

    async def _open_device(self, worker: WorkerProcess, wanted: str) -> list[AdapterInfo]:
        opening = worker.ask((dict(os.environ), replace(self.options, adapters=wanted)))
        try:
            found: list[AdapterInfo] | Error = await asyncio.wait_for(opening, START_SECONDS)
        except TimeoutError as error:
            raise Unavailable(f"the adapter did not open within {START_SECONDS} s", code="no_device") from error
        if isinstance(found, Error):
            raise found
        return found

    async def _serve_until_failure(self, state: DeviceState, worker: WorkerProcess) -> None:
        serving = asyncio.create_task(self._serve(state, worker))
        serving.add_done_callback(lambda _: worker.kill())
        failure = lost_worker("was stopped")
        try:
            failure = await worker.failure()
            log.error("Device %d: %s", state.index, failure)
        finally:
            serving.cancel()
            lost, state.running, state.worker, state.used_bytes = state.running, [], None, 0
            for ticket in lost:
                if len(lost) == 1 or ticket.done.done():
                    ticket.fail(Unavailable(str(failure), code=failure.code))
                else:
                    ticket.alone = True
                    self.queue.add(ticket)
            await asyncio.gather(serving, return_exceptions=True)

    async def _serve(self, state: DeviceState, worker: WorkerProcess) -> None:
        while True:
            await self._serve_next_batch(state, worker)  # a loop's own variables would keep its tensors while idle

    async def _serve_next_batch(self, state: DeviceState, worker: WorkerProcess) -> None:
        state.running = batch = await self.queue.take()
        if not batch:
            return
        started = time.perf_counter()
        outcomes = await _outcomes_of([ticket.job for ticket in batch], worker)
        self.queue.note_time(batch[0].job, (time.perf_counter() - started) / len(batch))
        state.running, state.used_bytes = [], outcomes[-1].device_bytes
        for ticket, outcome in zip(batch, outcomes, strict=True):
            activity, waited = outcome.activity, {"queue": started - ticket.queued_at}
            outcome.activity = Activity(
                activity.dispatches, activity.seconds | waited, activity.cache, activity.kernels
            )
            if not ticket.done.done():
                ticket.done.set_result(outcome)


def _kill_if_running(device: DeviceState, batch: list[Ticket]) -> None:
    if device.worker and device.running is batch:
        device.worker.kill()


async def _outcomes_of(jobs: list[Job], worker: WorkerProcess) -> list[Outcome]:
    model = jobs[0].model
    brief = ModelSource(model.id, None) if model.nbytes >= SENT_ONCE_FROM else None
    outcomes: list[Outcome] = await worker.ask([replace(job, model=brief) for job in jobs] if brief else jobs)
    if isinstance(outcomes[0].error, ModelMissing):
        outcomes = await worker.ask([replace(job, model=model) for job in jobs])
    return outcomes
