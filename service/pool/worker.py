"""The worker process. Drivers and ONNX's native code can abort a process, so they only ever run here."""

import gc
import itertools
import os
import select
import socket
import sys
import threading

from gpu.errors import Error
from gpu.runtime.adapters import adapters, choose_adapters
from gpu.runtime.device import Device
from service.engine import Engine
from service.graphs.schemas import versions
from service.heap import reuse_large_blocks
from service.logs import configure_logs
from service.pool.channel import HEADER, Arena, remaining_bytes

PULSE_SECONDS = 0.2
RECURSION_LIMIT = 20_000  # expressions are walked recursively


def _keep_pulse(replies: Arena) -> None:
    """Shows the server that this process is not frozen, and ends it if the server goes, even in mid-job."""
    for beat in itertools.count():
        replies.signal = beat % 256
        if select.select([sys.stdin], [], [], PULSE_SECONDS)[0]:
            os._exit(0)


def main() -> None:
    sys.setrecursionlimit(RECURSION_LIMIT)
    reuse_large_blocks(in_all_threads=False)
    connection, requests, replies = (
        socket.socket(fileno=int(sys.argv[1])),
        Arena(int(sys.argv[2])),
        Arena(int(sys.argv[3])),
    )
    threading.Thread(target=_keep_pulse, args=[replies], daemon=True).start()
    incoming = connection.makefile("rb")
    messages = (
        requests.unpack(header, incoming.read(remaining_bytes(header)), copy=False)
        for header in iter(lambda: incoming.read(HEADER.size), b"")
    )
    versions()  # the server is still starting, so this time is free
    environment, options = next(messages)
    os.environ.update(environment)  # it has the limits and the log format, which may have been set after the launch
    configure_logs()
    try:
        chosen = choose_adapters(adapters(), options.adapters, options.require_gpu)
        engine = Engine(Device(chosen[0].index, options.device), options.model_cache_bytes, options.padded_models)
    except Error as error:
        connection.sendall(replies.pack(error))
        return
    connection.sendall(replies.pack(chosen))
    engine.device.is_interrupted = lambda: requests.signal != 0
    gc.freeze()  # what was imported is never garbage, and looking through it would pause a job
    for jobs in messages:
        connection.sendall(replies.pack(engine.do_together(jobs)))


if __name__ == "__main__":
    main()
