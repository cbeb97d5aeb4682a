"""Gets a model's graph from a file, from bytes or from ONNX's text format."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message
from onnx.external_data_helper import ExternalDataInfo

from gpu.dtypes import Array
from gpu.errors import Invalid, NotFound
from service.graphs.graph import Graph
from service.graphs.parsing import parse_model

Content = Path | Array | bytes | str  # a file; serialised, as an array if it is large; or text


@dataclass(frozen=True)
class ModelSource:
    id: str
    content: Content | None  # None asks for the copy that a worker already has

    @property
    def nbytes(self) -> int:
        return 0 if self.content is None or isinstance(self.content, Path) else len(self.content)


def load_graph(content: Content) -> Graph:
    try:
        if isinstance(content, Path):
            return parse_model(
                _with_graph(onnx.load(content, "protobuf", False)), partial(_read_external, content.parent)
            )
        if isinstance(content, str):
            model = onnx.parser.parse_model(content.removeprefix("\ufeff"))
        else:
            model = onnx.ModelProto.FromString(bytes(content))
        for tensor in _tensors_in(model):
            if tensor.external_data or tensor.data_location == onnx.TensorProto.EXTERNAL:
                _refuse_external(tensor)
        return parse_model(_with_graph(model), _refuse_external)
    except OSError as error:
        raise NotFound(f"the model's files cannot be read: {error.strerror}") from error
    except (DecodeError, onnx.parser.ParseError, ValueError, IndexError, TypeError, RuntimeError) as error:
        raise Invalid(f"this is not a valid ONNX model: {error!s:.400}", code="invalid_model") from error


def _with_graph(model: onnx.ModelProto) -> onnx.ModelProto:
    if not model.graph.output:
        raise ValueError("it has no graph with outputs")
    return model


def _tensors_in(message: Message) -> Iterator[onnx.TensorProto]:
    """Wherever they are: in subgraphs, functions, sparse tensors and parts that never run."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    value: Any
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _tensors_in(inner)


def _refuse_external(tensor: onnx.TensorProto) -> None:
    message = f"tensor {tensor.name!r} refers to external data, which a model sent in a request may not do"
    raise Invalid(message, code="external_data")


def _read_external(folder: Path, tensor: onnx.TensorProto) -> None:
    """Follows symbolic links, which onnx refuses and a Hugging Face cache is made of."""
    info = ExternalDataInfo(tensor)
    location = Path(info.location)
    if location.is_absolute() or ".." in location.parts:
        raise Invalid(f"the data of tensor {tensor.name!r} lies outside the model's folder", code="external_data")
    with (folder / location).open("rb") as file:
        file.seek(info.offset or 0)
        tensor.raw_data = file.read(info.length or -1)
    tensor.data_location = onnx.TensorProto.DEFAULT
