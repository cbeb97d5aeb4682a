"""Reads the model and the inputs that a command line names, and saves outputs."""

import sys
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any
from urllib.parse import quote

import numpy as np
import pydantic_core

from api.messages.bodies import validated
from api.messages.schemas import ModelRun
from gpu import dtypes
from gpu.dtypes import STRING, Array
from gpu.errors import Invalid, NotFound, Unreadable
from service.models import Repository
from service.models.finding import ModelFile, root_of
from service.pool.jobs import Interface
from service.types import HostValue

NUMPY_SUFFIXES = (".npy", ".npz")


def one_model(argument: str) -> ModelFile:
    """Of several versions, the highest."""
    files = Repository((root_of(argument),)).files()
    if not files:
        raise NotFound(f"there is no .onnx file in {argument}")
    if other := next((file for file in files if file.home != files[0].home), None):
        raise Invalid(f"{argument} holds more than one model, such as {files[0].path} and {other.path}; name one")
    return max(files, key=lambda file: file.version)


def read_json(file: Path) -> Any:
    content = sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()
    try:
        return pydantic_core.from_json(content.decode("utf-8-sig"))
    except ValueError as error:
        raise Unreadable(f"{file} is not JSON in UTF-8: {error}") from error


class Request:
    """What the INPUT arguments hold. They are read before the model, so that a bad one is reported at once."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._inputs: list[tuple[str | None, Any]] = []  # None is the model's only input
        self._body: dict[str, Any] = {}
        for argument in arguments:
            self._add(argument)

    def _add(self, argument: str) -> None:
        name, _, place = argument.partition("=")
        if not place or Path(argument).exists():
            name, place = "", argument
        file = Path(place).expanduser()
        content = _read_arrays(file) if file.suffix.lower() in NUMPY_SUFFIXES else read_json(file)
        if file.suffix.lower() == ".npz":
            if name and len(content) != 1:
                raise Invalid(f"{file} has {len(content)} arrays, so it cannot be the input {name!r}")
            for key, array in content.items():
                self._inputs.append((name or (None if key == "arr_0" else key), array))  # savez's name for no name
        elif name or not isinstance(content, dict) or content.keys() & {"dtype", "data", "sequence"}:
            self._inputs.append((name or None, content))
        elif self._body:
            raise Invalid(f"{file} is a second request body; give one")
        else:
            self._body = content | {"model": ""}
            validated(ModelRun, self._body)
            self._inputs += content.get("inputs", {}).items()

    def for_model(self, interface: Interface) -> ModelRun:
        required = [name for name, declared in interface.inputs.items() if not declared.optional]
        inputs = {}
        for name, value in self._inputs:
            if name is None and len(required) != 1:
                raise Invalid(f"the model needs {', '.join(required) or 'no inputs'}, so name each file: NAME=FILE")
            if (name := required[0] if name is None else name) in inputs:
                raise Invalid(f"input {name!r} is given twice")
            inputs[name] = value
        return validated(ModelRun, self._body | {"model": "", "inputs": inputs})


def _read_arrays(file: Path) -> Any:
    """Not with `np.load`, which takes any other file for a pickle."""
    try:
        if file.suffix.lower() == ".npy":
            with file.open("rb") as stream:
                return _as_tensor(np.lib.format.read_array(stream, allow_pickle=False))
        with zipfile.ZipFile(file) as archive:
            return {
                member.removesuffix(".npy"): _as_tensor(
                    np.lib.format.read_array(archive.open(member), allow_pickle=False)
                )
                for member in archive.namelist()
            }
    except (ValueError, TypeError, EOFError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise Unreadable(f"{file} cannot be read as {file.suffix.lower()}: {error}") from error


def _as_tensor(array: Array) -> Array:
    if array.dtype.kind in "SU":
        return (np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array).astype(object)
    if array.dtype.name not in dtypes.ALL:
        raise ValueError(f"no tensor has its dtype, {array.dtype.name}")
    return np.asarray(array, dtypes.named(array.dtype.name).numpy, order="C")


def save_outputs(folder: Path, results: Mapping[str, HostValue]) -> None:
    for name, value in results.items():
        for stem, array in _tensors_in(value, quote(name, safe="")):
            dtype = dtypes.of(array.dtype)
            stored = str if dtype is STRING else dtype.numpy if dtype.numpy.isbuiltin == 1 else dtype.wide.numpy
            np.save(folder / f"{stem}.npy", array.astype(stored, copy=False), allow_pickle=False)


def _tensors_in(value: HostValue, stem: str) -> Iterator[tuple[str, Array]]:
    if isinstance(value, list):
        for place, item in enumerate(value):
            yield from _tensors_in(item, f"{stem}@{place}")
    elif value is not None:
        yield stem, value
