"""Reports go to standard output, and progress to standard error if that is a terminal."""

import sys
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import orjson
from rich.console import Console
from rich.progress import track
from rich.table import Column, Table
from rich.text import Text

from api.commands.text import printable

T = TypeVar("T")

UNWRAPPED = 1 << 20  # columns, so that a file or a pipe gets one line to a row

_errors = Console(stderr=True)


def working(description: str) -> AbstractContextManager[object]:
    return _errors.status(description)


def progress(items: Sequence[T], description: str) -> Iterable[T]:
    """Print nothing meanwhile: rich would send it to standard error."""
    return track(items, description, console=_errors, transient=True, disable=not _errors.is_terminal)


def print_json(report: Any) -> None:
    sys.stdout.buffer.write(orjson.dumps(report, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE))


def print_table(headings: Sequence[str], rows: Iterable[Iterable[object]], numbers: Collection[str] = ()) -> None:
    columns = (Column(name, justify="right" if name in numbers else "left", overflow="fold") for name in headings)
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else UNWRAPPED)
    with console.capture() as drawn:
        console.print(table)
    print("\n".join(map(str.rstrip, drawn.get().splitlines())))
