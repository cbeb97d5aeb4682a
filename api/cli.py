"""The `shaderserve` command. It imports a subcommand's libraries only once the arguments have been read."""

import inspect
import io
import os
import sys
from enum import IntEnum
from importlib import import_module
from typing import Any

from api.commands.arguments import parse
from api.commands.text import printable
from gpu.errors import Error


class Exit(IntEnum):
    OK = 0
    FAILED = 1  # a check, case or test
    USAGE = 2
    ERROR = 3
    NO_ADAPTER = 4
    INTERRUPTED = 130
    CLOSED_PIPE = 141


def _run(command: str, options: dict[str, Any]) -> Exit:
    """A command is the function of its name in the module of its name. One that judges says whether all passed."""
    import pydantic
    import uvloop

    from api.settings import Settings
    from service.limits import enforce
    from service.logs import configure_logs

    given = {name: options.pop(name) for name in options.keys() & Settings.model_fields.keys()}
    try:
        settings = Settings(**{name: value for name, value in given.items() if value is not None})
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        source = f"SHADERSERVE_{name.upper()}" if given.get(name) is None else f"--{name.replace('_', '-')}"
        return _stopped(Exit.USAGE, f"{source}: {problem['msg']}")
    configure_logs(settings.log_format)
    enforce(settings.limits)
    result = getattr(import_module(f"api.commands.{command}"), command)(settings, **options)
    passed = uvloop.run(result) if inspect.iscoroutine(result) else result
    return Exit.FAILED if passed is False else Exit.OK


def _stopped(status: Exit, cause: str) -> Exit:
    print(f"shaderserve: {printable(cause)}", file=sys.stderr)
    return status


def main() -> Exit:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the locale
    try:
        try:
            return _run(*parse(sys.argv[1:]))
        finally:
            print(end="", flush=True)  # so that a closed pipe shows here, and not while Python exits
    except Error as error:
        return _stopped(Exit.NO_ADAPTER if error.code == "no_device" else Exit.ERROR, str(error))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.CLOSED_PIPE
    except OSError as error:
        return _stopped(Exit.ERROR, f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        return _stopped(Exit.ERROR, "the host ran out of memory")
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
