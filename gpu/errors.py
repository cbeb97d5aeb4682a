"""Every error that a caller is meant to see. `api.messages.errors` gives each one its HTTP status."""

import logging


class Error(Exception):
    """A sentence that names the cause, a code for programs, and the place in the request."""

    code = "internal"

    def __init__(self, message: str, *, code: str | None = None, path: str | None = None) -> None:
        super().__init__(message)
        self.code = code or self.code
        self.path = path

    def within(self, context: str) -> None:
        self.args = (f"{context}: {self}",)


class Unreadable(Error):
    code = "unreadable"


class Unauthorized(Error):
    code = "unauthorized"


class Forbidden(Error):
    code = "forbidden"


class NotFound(Error):
    code = "not_found"


class TooLarge(Error):
    code = "too_large"


class Invalid(Error):
    code = "invalid"


class QueueFull(Error):
    code = "queue_full"


class Unsupported(Error):
    code = "unsupported"


class Unavailable(Error):
    code = "unavailable"


class OutOfMemory(Unavailable):
    code = "out_of_memory"


class DeadlineExceeded(Error):
    code = "deadline_exceeded"


def as_error(exception: Exception) -> Error:
    """What to tell the caller. The traceback of a fault goes to the log."""
    if isinstance(exception, MemoryError):
        return OutOfMemory("the host ran out of memory")
    if isinstance(exception, Error) and exception.code != Error.code:
        return exception
    logging.getLogger(__name__).error("A request failed", exc_info=exception)
    return Error("the request failed on a fault in shaderserve; the server's log has the details")
