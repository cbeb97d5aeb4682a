"""The models that the server knows: named ones from disk, and those that requests brought along."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from cachetools import LRUCache

from gpu import dtypes
from gpu.errors import Error, Invalid, NotFound
from service.graphs.loading import ModelSource
from service.integers import converted_integers
from service.model_cache import charged_bytes
from service.names import suggestion
from service.pool.jobs import Interface, Job, Outcome
from service.pool.pool import Pool
from service.types import HostValue, ValueType

NAME = re.compile(r"[A-Za-z0-9._-]+")
RESERVED = ("run", "stats", ".", "..")


@dataclass(frozen=True)
class Model:
    source: ModelSource
    interface: Interface

    def input_type(self, name: str) -> ValueType:
        if name not in self.interface.inputs:
            required = [name for name, declared in self.interface.inputs.items() if not declared.optional]
            message = f"the model has no input {name!r}{suggestion(name, required or self.interface.inputs)}"
            raise Invalid(message, code="unknown_input", path=f"inputs.{name}")
        return self.interface.inputs[name]

    def job(self, inputs: Mapping[str, HostValue], outputs: Iterable[str] | None = None) -> Job:
        given = {name: _fitted(value, self.input_type(name), f"inputs.{name}") for name, value in inputs.items()}
        required = [name for name, declared in self.interface.inputs.items() if not declared.optional]
        for name in required:
            if name not in given:
                message = f"input {name!r} is missing; the model needs {', '.join(required)}"
                raise Invalid(message, code="missing_input", path=f"inputs.{name}")
        wanted = tuple(self.interface.outputs if outputs is None else outputs)
        for name in wanted:
            if name not in self.interface.outputs:
                message = f"the model has no output {name!r}{suggestion(name, self.interface.outputs)}"
                raise Invalid(message, code="unknown_output", path=f"outputs.{name}")
        return Job(self.source, given, wanted)


def _fitted(value: HostValue, declared: ValueType, path: str) -> HostValue:
    if value is None:
        if not declared.optional:
            raise Invalid(f"{path} is null, but it is not optional", code="missing_input", path=path)
        return None
    if declared.container not in (None, "sequence" if isinstance(value, list) else "tensor"):
        raise Invalid(f"{path} must be a {declared.container}", code="dtype_mismatch", path=path)
    if isinstance(value, list):
        return [_fitted(item, ValueType(declared.dtype), f"{path}.sequence.{n}") for n, item in enumerate(value)]
    if declared.shape is not None and (
        len(declared.shape) != value.ndim
        or any(isinstance(want, int) and want != got for want, got in zip(declared.shape, value.shape, strict=True))
    ):
        message = f"{path} has shape {list(value.shape)}, but the model takes {list(declared.shape)}"
        raise Invalid(message, code="shape_mismatch", path=f"{path}.shape")
    dtype = dtypes.of(value.dtype)
    if declared.dtype in (None, dtype):
        return value
    if declared.dtype and declared.dtype.is_integer and dtype.is_integer:
        return converted_integers(value, declared.dtype, path)
    raise Invalid(
        f"{path} is {dtype}, but the model takes {declared.dtype}", code="dtype_mismatch", path=f"{path}.dtype"
    )


def find_model_files(arguments: Iterable[str]) -> dict[str, Path]:
    """By name. An argument is a file, a folder that holds some, or NAME=PATH."""
    found: dict[str, Path] = {}
    for argument in arguments:
        chosen, _, rest = argument.partition("=")
        is_named = bool(rest) and "/" not in chosen and not Path(argument).exists()
        path = Path(rest if is_named else argument).expanduser().absolute()
        if not path.exists():
            raise NotFound(f"there is no model file or folder at {path}")
        files = (
            sorted(f for f in path.rglob("*") if f.suffix.lower() == ".onnx" and f.is_file())
            if path.is_dir()
            else [path]
        )
        for file in files:
            name = chosen if is_named else _name_of(file)
            if not NAME.fullmatch(name) or name in RESERVED:
                raise Invalid(
                    f"{name!r} cannot name a model: use letters, digits, '.', '_' and '-', and not 'run' or 'stats'. "
                    f"Choose another with NAME={file}"
                )
            if found.setdefault(name, file) != file:
                raise Invalid(
                    f"{found[name]} and {file} would both be served as {name!r}; give one another name with NAME=PATH"
                )
    return found


def _name_of(file: Path) -> str:
    """`model.onnx` takes the name of its repository or folder, looking past `onnx/` and version numbers."""
    if file.stem.lower() != "model":
        return file.stem
    for folder in file.parents:
        if folder.name == "snapshots" and folder.parent.name.startswith("models--"):
            return folder.parent.name.rpartition("--")[2]
    folders = (
        (folder.name for folder in file.resolve().parents) if ".." in file.parts else (f.name for f in file.parents)
    )
    return next((name for name in folders if name and name.lower() != "onnx" and not name.isdigit()), file.stem)


def source_of(content: bytes | str) -> ModelSource:
    data = content.encode() if isinstance(content, str) else content
    identity = f"sha256:{hashlib.sha256(data).hexdigest()}"
    return ModelSource(identity, content if isinstance(content, str) else np.frombuffer(content, np.uint8))


class Models:
    def __init__(self, pool: Pool) -> None:
        self._pool, room = pool, pool.options.model_cache_bytes
        self.named: dict[str, Model] = {}
        self._sent: LRUCache[str, Model] = LRUCache(room, lambda model: charged_bytes(model.source.nbytes, room))

    async def load_files(self, files: Mapping[str, Path]) -> None:
        for name, path in files.items():
            try:
                self.named[name] = await self._load(ModelSource(name, path))
            except Error as error:
                error.within(str(path))
                raise

    async def receive(self, source: ModelSource) -> Model:
        model = self._sent.get(source.id)
        if model is None:
            model = self._sent[source.id] = await self._load(source)
        return model

    def find(self, name: str) -> Model:
        model = self.named.get(name) or self._sent.get(name)
        if model is None:
            hint = (
                "; it is not cached, so send it again" if name.startswith("sha256:") else suggestion(name, self.named)
            )
            raise NotFound(f"there is no model {name[:200]!r}{hint}", code="unknown_model")
        return model

    async def _load(self, source: ModelSource) -> Model:
        outcome: Outcome = await self._pool.submit(Job(source))
        return Model(source, outcome.answer)
