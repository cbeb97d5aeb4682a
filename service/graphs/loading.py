"""Gets a model's graph from a file, from bytes or from ONNX's text format."""

import mmap
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx.external_data_helper import ExternalDataInfo

from gpu.dtypes import Array
from gpu.errors import Invalid, NotFound
from service.graphs.graph import Graph
from service.graphs.parsing import parse_model


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A model's files as they were when it was loaded, whatever happens to them afterwards."""

    model: Array
    external: dict[str, Array]  # by location

    def __len__(self) -> int:
        return len(self.model) + sum(map(len, self.external.values()))


@dataclass(frozen=True)
class Retired:
    """In place of a model's content, tells a worker to let go of it."""


Content = Path | Snapshot | Array | bytes | str  # a file; serialised, as an array if it is large; or text


@dataclass(frozen=True)
class ModelSource:
    id: str  # never the same for different contents
    content: Content | Retired | None  # None asks for the copy that a worker already has

    @property
    def nbytes(self) -> int:
        return 0 if isinstance(self.content, Path | Retired | None) else len(self.content)


def load_graph(content: Content) -> Graph:
    with _reading():
        if isinstance(content, Path):
            content = take_snapshot(content)
        if isinstance(content, Snapshot):
            model = onnx.ModelProto.FromString(content.model.tobytes())
            return parse_model(_with_graph(model), partial(_read_external, content))
        if isinstance(content, str):
            model = onnx.parser.parse_model(content.removeprefix("\ufeff"))
        else:
            model = onnx.ModelProto.FromString(bytes(content))
        for tensor in _external_tensors(model):
            _refuse_external(tensor)
        return parse_model(_with_graph(model), _refuse_external)


def take_snapshot(file: Path) -> Snapshot:
    """Follows symbolic links, which onnx refuses and a Hugging Face cache is made of."""
    with _reading():
        model = _private_copy(file)
        external = {
            location: np.frombuffer(_private_copy(file.parent / location), np.uint8)
            for location in external_locations(model)
        }
        return Snapshot(np.frombuffer(model, np.uint8), external)


def external_locations(serialised: bytes | mmap.mmap) -> list[str]:
    """The files that hold a model's weights, relative to its folder."""
    if serialised.find(b"location") < 0:  # spares most models a parse
        return []
    with _reading():
        tensors = _external_tensors(onnx.ModelProto.FromString(bytes(serialised)))
        owners = {ExternalDataInfo(tensor).location: tensor.name for tensor in tensors}
    for location, name in owners.items():
        if Path(location).is_absolute() or ".." in Path(location).parts:
            raise Invalid(f"the data of tensor {name!r} lies outside the model's folder", code="external_data")
    return list(owners)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NotFound(f"the model's files cannot be read: {error.strerror}") from error
    except (DecodeError, onnx.parser.ParseError, ValueError, IndexError, TypeError, RuntimeError) as error:
        raise Invalid(f"this is not a valid ONNX model: {error!s:.400}", code="invalid_model") from error


def _private_copy(file: Path) -> bytes | mmap.mmap:
    """Backed by a temporary file with no name, so the system can page it out and nothing is left behind."""
    with file.open("rb") as original, tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(original, copy, 1 << 20)
        copy.flush()
        return mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ) if copy.tell() else b""


def _with_graph(model: onnx.ModelProto) -> onnx.ModelProto:
    if not model.graph.output:
        raise ValueError("it has no graph with outputs")
    return model


def _external_tensors(message: Message) -> Iterator[onnx.TensorProto]:
    """Wherever they are: in subgraphs, functions, sparse tensors and parts that never run."""
    if isinstance(message, onnx.TensorProto):
        if message.external_data or message.data_location == onnx.TensorProto.EXTERNAL:
            yield message
        return
    value: Any
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _external_tensors(inner)


def _refuse_external(tensor: onnx.TensorProto) -> None:
    message = f"tensor {tensor.name!r} refers to external data, which a model sent in a request may not do"
    raise Invalid(message, code="external_data")


def _read_external(snapshot: Snapshot, tensor: onnx.TensorProto) -> None:
    info = ExternalDataInfo(tensor)
    if info.location not in snapshot.external:
        raise Invalid(f"tensor {tensor.name!r} does not say where its external data is", code="external_data")
    tensor.raw_data = snapshot.external[info.location][info.offset :][: info.length or None].tobytes()
    tensor.data_location = onnx.TensorProto.DEFAULT
