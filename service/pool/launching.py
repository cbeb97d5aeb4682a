"""Starts worker processes. It imports little, so that the first can start while the server is still importing."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from service.pool.channel import Arena


class Launched:
    def __init__(self) -> None:
        self.requests, self.replies = Arena(), Arena()
        self.connection, theirs = socket.socketpair()
        shared = [theirs.fileno(), self.requests.descriptor, self.replies.descriptor]
        paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "service.pool.worker", *map(str, shared)],
                stdin=subprocess.PIPE,  # it ends when this closes
                stdout=sys.stderr,
                pass_fds=shared,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(paths)},
                start_new_session=True,  # Ctrl-C is for the server, which first lets jobs finish
            )

    def close(self) -> None:
        with self.process, self.connection:
            self.process.kill()
        self.requests.close()
        self.replies.close()


ahead: list[Launched] = []


def launch() -> Launched:
    return ahead.pop() if ahead else Launched()
