"""The server's handle on one worker process."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import psutil

from gpu.errors import Unavailable
from service.pool.channel import HEADER, remaining_bytes
from service.pool.launching import launch

WATCH_SECONDS = 0.25
FROZEN_AFTER = 6  # looks in a row that find neither a pulse nor any use of the CPU


class WorkerProcess:
    """An async context: the process is gone when it ends."""

    async def __aenter__(self) -> Self:
        self._launched = launched = launch()
        self._process, self._requests, self._replies = launched.process, launched.requests, launched.replies
        self.pid = self._process.pid
        waiter = ThreadPoolExecutor(1)  # of its own, since it is taken for as long as the process lives
        self._ended = asyncio.wrap_future(waiter.submit(self._process.wait))
        waiter.shutdown(wait=False)
        self._reader, self._writer = await asyncio.open_connection(sock=launched.connection.dup())
        return self

    async def __aexit__(self, *_: object) -> None:
        self.kill()
        self._writer.close()
        try:
            await self._ended
        finally:
            self._launched.close()

    def kill(self) -> None:
        self._process.kill()

    def interrupt(self) -> None:
        self._requests.signal = 1

    async def ask(self, message: object) -> Any:
        self._requests.signal = 0
        try:
            self._writer.write(self._requests.pack(message))
            header = await self._reader.readexactly(HEADER.size)
            return self._replies.unpack(header, await self._reader.readexactly(remaining_bytes(header)), copy=True)
        except (asyncio.IncompleteReadError, ConnectionError) as error:
            raise lost_worker("died") from error

    async def failure(self) -> Unavailable:
        """Returns once the process has died or frozen. A long native call stops the pulse but not the CPU."""
        last: object = None
        unchanged = 0
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self.pid)
            while not self._ended.done():
                signs = self._replies.signal, process.cpu_times()
                last, unchanged = signs, unchanged + 1 if signs == last else 0
                if unchanged >= FROZEN_AFTER:
                    return lost_worker("stopped responding")
                await asyncio.wait([self._ended], timeout=WATCH_SECONDS)
        return lost_worker("died")


def lost_worker(what_happened: str) -> Unavailable:
    return Unavailable(f"the device's worker process {what_happened} and is being restarted", code="worker_lost")
