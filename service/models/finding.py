"""Finds the model files that the command line means, and names them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from gpu.errors import Invalid, NotFound
from service.models.hub import HUB_PREFIX, download

NAME = re.compile(r"[A-Za-z0-9._-]+")
RESERVED = ("run", "stats", ".", "..")


@dataclass(frozen=True)
class ModelFile:
    name: str
    version: int
    path: Path
    home: Path  # what the versions of one model have in common

    @property
    def is_well_named(self) -> bool:
        return bool(NAME.fullmatch(self.name)) and self.name not in RESERVED


@dataclass(frozen=True)
class Repository:
    """The places that the server was given. Each question looks at them afresh."""

    roots: tuple[tuple[str, Path], ...] = ()  # each with the name chosen for it, if any

    def files(self) -> list[ModelFile]:
        return [_identified(file, chosen) for chosen, root in self.roots for file in _files_under(root)]

    def items(self) -> list[tuple[str, Path]]:
        return [(file.name, file.path) for file in self.files()]


def find_model_files(arguments: Iterable[str]) -> Repository:
    """An argument is a file, a folder that holds some or hf:ORG/REPO/FILE, perhaps with NAME= in front."""
    repository = Repository(tuple(map(root_of, arguments)))
    by_name(repository.files())
    return repository


def root_of(argument: str) -> tuple[str, Path]:
    chosen, _, place = argument.partition("=")
    if not place or "/" in chosen or Path(argument).exists():
        chosen, place = "", argument
    path = download(place) if place.startswith(HUB_PREFIX) else Path(place).expanduser().absolute()
    if not path.exists():
        raise NotFound(f"there is no model file or folder at {path}")
    return chosen, path.resolve() if ".." in path.parts and path.is_dir() else path


def by_name(files: Iterable[ModelFile]) -> dict[str, dict[int, ModelFile]]:
    """Each model's versions. Its errors show paths."""
    found: dict[str, dict[int, ModelFile]] = defaultdict(dict)
    for file in files:
        if not file.is_well_named:
            raise Invalid(
                f"{file.name!r} cannot name a model: use letters, digits, '.', '_' and '-', and not 'run' or 'stats'. "
                f"Choose another with NAME={file.path}"
            )
        for other in found[file.name].values():
            if other.home != file.home or (other.version == file.version and other.path != file.path):
                raise Invalid(
                    f"{other.path} and {file.path} would both be served as {file.name!r}; "
                    "give one another name with NAME=PATH"
                )
        found[file.name][file.version] = file
    return dict(found)


def _files_under(path: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Follows links and skips hidden folders: a Kubernetes volume shows each file through both."""
    if not path.is_dir():
        if not above or (path.suffix.lower() == ".onnx" and path.is_file()):
            yield path
    elif path.resolve() not in above and os.access(path, os.R_OK | os.X_OK):
        for entry in sorted(path.iterdir()):
            if not entry.name.startswith("."):
                yield from _files_under(entry, above | {path.resolve()})


def _identified(file: Path, chosen: str) -> ModelFile:
    if file.stem.lower() != "model":
        return ModelFile(chosen or file.stem, 1, file, file)
    folder = file.parent.resolve() if ".." in file.parts else file.parent
    if folder.name == file.name:  # Triton's layout for a model with external data
        folder = folder.parent
    if folder.name.isdecimal():
        return ModelFile(chosen or _name_of(folder), int(folder.name), file, folder.parent)
    return ModelFile(chosen or _name_of(folder), 1, file, file)


def _name_of(folder: Path) -> str:
    """`model.onnx` takes the name of its repository or folder, looking past `onnx/` and version numbers."""
    for above in folder.parents:
        if above.name == "snapshots" and above.parent.name.startswith("models--"):
            return above.parent.name.rpartition("--")[2]
    return next((name for name in folder.parts[:0:-1] if name.lower() != "onnx" and not name.isdecimal()), "model")
