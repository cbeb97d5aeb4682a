"""Bounds the host memory that the requests in flight take together. Each alone has its own limits."""

from contextvars import ContextVar

from gpu.errors import QueueFull
from service.limits import limits

SMALL = 1 << 20  # bytes: such a request is neither counted nor refused

_own: ContextVar["Holding"] = ContextVar("holding")
_large: set["Holding"] = set()


class Holding:
    """A context for one request."""

    nbytes = 0

    def __enter__(self) -> None:
        self._token = _own.set(self)

    def __exit__(self, *_: object) -> None:
        _own.reset(self._token)
        self.nbytes = -(1 << 62)  # a thread of a cancelled request may still report
        _large.discard(self)


def hold(nbytes: int) -> None:
    """Call it before taking the memory. A request that is alone is never refused."""
    if own := _own.get(None):
        own.nbytes += nbytes
        if own.nbytes > SMALL:
            _large.add(own)
            if len(_large) > 1 and sum(other.nbytes for other in _large.copy()) > limits().max_held:
                message = f"the requests in flight are over the limit of {limits().max_held} bytes (--max-held)"
                raise QueueFull(f"{message}; try again shortly", code="memory_full")
