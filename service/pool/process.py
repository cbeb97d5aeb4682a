"""The server's handle on one worker process."""

import asyncio
import contextlib
import os
import socket
import sys
from pathlib import Path
from typing import Any, Self

import psutil

from gpu.errors import Unavailable
from service.pool.channel import HEADER, Arena, remaining_bytes

WATCH_SECONDS = 0.25
FROZEN_AFTER = 6  # looks in a row that find neither a pulse nor any use of the CPU


class WorkerProcess:
    """An async context: the process is gone when it ends."""

    async def __aenter__(self) -> Self:
        self._requests, self._replies = Arena(), Arena()
        ours, theirs = socket.socketpair()
        shared = [theirs.fileno(), self._requests.descriptor, self._replies.descriptor]
        paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
        with theirs:
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "service.pool.worker", *map(str, shared)),
                stdin=asyncio.subprocess.PIPE,
                stdout=sys.stderr.fileno(),
                pass_fds=shared,
                env=environment,
                start_new_session=True,  # Ctrl-C is for the server, which first lets jobs finish
            )
        self.pid = self._process.pid
        self._reader, self._writer = await asyncio.open_connection(sock=ours)
        return self

    async def __aexit__(self, *_: object) -> None:
        self.kill()
        self._writer.close()
        self._requests.close()
        self._replies.close()
        assert self._process.stdin
        self._process.stdin.close()
        await self._process.wait()

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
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
            while self._process.returncode is None:
                signs = self._replies.signal, process.cpu_times()
                last, unchanged = signs, unchanged + 1 if signs == last else 0
                if unchanged >= FROZEN_AFTER:
                    return lost_worker("stopped responding")
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._process.wait(), WATCH_SECONDS)
        return lost_worker("died")


def lost_worker(what_happened: str) -> Unavailable:
    return Unavailable(f"the device's worker process {what_happened} and is being restarted", code="worker_lost")
