"""One bounded queue in front of every device's worker."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

from gpu.errors import DeadlineExceeded, Error, QueueFull, Unavailable
from gpu.runtime.adapters import INSTALL_ADVICE, AdapterInfo
from gpu.runtime.device import DeviceOptions
from service.graphs.loading import ModelSource
from service.pool.jobs import Job, ModelMissing, Outcome
from service.pool.process import WorkerProcess, lost_worker

START_SECONDS = 60
RETRY_SECONDS = 2
SENT_ONCE_FROM = 1 << 12  # bytes: a larger model goes to a worker only when it asks

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PoolOptions:
    device: DeviceOptions = field(default_factory=DeviceOptions)
    require_gpu: bool = False
    queue_size: int = 256
    timeout: float = 120
    model_cache_bytes: int = 2 << 30
    max_batch: int = 64
    padded_models: frozenset[str] = frozenset()


@dataclass(eq=False)
class DeviceState:
    index: int
    info: AdapterInfo | None = None
    worker: WorkerProcess | None = None  # while it can take work
    broken: bool = False  # the last attempt to start it failed
    used_bytes: int = 0


@dataclass(eq=False)
class Ticket:
    job: Job
    done: asyncio.Future[Outcome]
    queued_at: float
    worker: WorkerProcess | None = None

    def fail(self, error: Error) -> None:
        if not self.done.done():
            self.done.set_exception(error)


class Pool:
    """An async context. `observe` sees the outcome of every job."""

    def __init__(self, options: PoolOptions, observe: Callable[[Outcome], None] = lambda _: None) -> None:
        self.options, self._observe = options, observe
        self.devices: list[DeviceState] = []
        self.queue: deque[Ticket] = deque()
        self._work = asyncio.Event()
        self._supervisors: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        try:
            best, *others = await self._add_device(0)
            if best.software and self.options.require_gpu:
                raise Unavailable(
                    f"a GPU is required, but there is only the software adapter {best.name}", code="no_device"
                )
            if best.software:
                log.warning(
                    "No GPU found: running on the software adapter %s. For speed, %s.", best.name, INSTALL_ADVICE
                )
            await asyncio.gather(*(self._add_device(other.index) for other in others if not other.software))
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

    async def submit(self, job: Job, timeout: float | None = None) -> Outcome:
        if all(device.broken for device in self.devices):
            raise Unavailable("no device is working", code="no_device")
        if len(self.queue) >= self.options.queue_size:
            raise QueueFull(f"{len(self.queue)} requests are already waiting for a device; try again shortly")
        loop = asyncio.get_running_loop()
        ticket = Ticket(job, loop.create_future(), loop.time())
        self.queue.append(ticket)
        self._work.set()
        deadline = loop.call_later(min(timeout or self.options.timeout, self.options.timeout), self._expire, ticket)
        try:
            outcome = await ticket.done
        finally:
            deadline.cancel()
            if not ticket.worker and ticket in self.queue:
                self.queue.remove(ticket)
        self._observe(outcome)
        if outcome.error:
            raise outcome.error
        return outcome

    def _expire(self, ticket: Ticket) -> None:
        stage = "running" if ticket.worker else "waiting for a device"
        ticket.fail(DeadlineExceeded(f"the request was still {stage} after the limit of {self.options.timeout:g} s"))
        if ticket.worker:
            ticket.worker.kill()  # nothing else stops a running shader

    async def _add_device(self, index: int) -> list[AdapterInfo]:
        state = DeviceState(index)
        started: asyncio.Future[list[AdapterInfo]] = asyncio.get_running_loop().create_future()
        self.devices.append(state)
        self._supervisors.append(asyncio.create_task(self._supervise(state, started)))
        return await started

    async def _supervise(self, state: DeviceState, started: asyncio.Future[list[AdapterInfo]]) -> None:
        while True:
            try:
                async with WorkerProcess() as worker:
                    found = await self._open_device(worker, state.index)
                    state.info, state.worker, state.broken = found[state.index], worker, False
                    if not started.done():
                        started.set_result(found)
                    await self._serve_until_failure(state, worker)
            except Exception as error:
                if not started.done():
                    return started.set_exception(error)
                log.error("Device %d did not restart: %s", state.index, error)
                state.broken = True
                if all(device.broken for device in self.devices):
                    for ticket in self.queue:
                        ticket.fail(Unavailable("no device is working", code="no_device"))
                await asyncio.sleep(RETRY_SECONDS)

    async def _open_device(self, worker: WorkerProcess, index: int) -> list[AdapterInfo]:
        opening = worker.ask((index, self.options.device, self.options.model_cache_bytes))
        try:
            found: list[AdapterInfo] | Error = await asyncio.wait_for(opening, START_SECONDS)
        except TimeoutError as error:
            raise Unavailable(f"the adapter did not open within {START_SECONDS} s", code="no_device") from error
        if isinstance(found, Error):
            raise found
        return found

    async def _serve_until_failure(self, state: DeviceState, worker: WorkerProcess) -> None:
        running: list[Ticket] = []
        serving = asyncio.create_task(self._serve(state, worker, running))
        serving.add_done_callback(lambda _: worker.kill())
        failure = lost_worker("was stopped")
        try:
            failure = await worker.failure()
            log.error("Device %d: %s", state.index, failure)
        finally:
            state.worker, state.used_bytes = None, 0
            serving.cancel()
            for ticket in running:
                ticket.fail(failure)
            await asyncio.gather(serving, return_exceptions=True)

    async def _serve(self, state: DeviceState, worker: WorkerProcess, running: list[Ticket]) -> None:
        loop = asyncio.get_running_loop()
        while True:
            while not self.queue:
                self._work.clear()
                await self._work.wait()
            ticket = self.queue.popleft()
            if ticket.done.done():
                continue
            running[:], ticket.worker = [ticket], worker
            waited = loop.time() - ticket.queued_at
            outcome = await _outcome_of(ticket.job, worker)
            outcome.activity.seconds["queue"] = waited
            running[:], ticket.worker, state.used_bytes = [], None, outcome.device_bytes
            if not ticket.done.done():
                ticket.done.set_result(outcome)


async def _outcome_of(job: Job, worker: WorkerProcess) -> Outcome:
    is_large = job.model.nbytes >= SENT_ONCE_FROM
    outcome: Outcome = await worker.ask(replace(job, model=ModelSource(job.model.id, None)) if is_large else job)
    if isinstance(outcome.error, ModelMissing):
        outcome = await worker.ask(job)
    return outcome
