"""A loaded model, which checks a request against its interface."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gpu import dtypes
from gpu.errors import Invalid
from service.graphs.loading import ModelSource
from service.integers import converted_integers
from service.models.usage import Usage
from service.names import suggestion
from service.pool.jobs import Interface, Job
from service.types import HostValue, ValueType


@dataclass(eq=False)
class Model:
    source: ModelSource
    interface: Interface
    name: str = ""  # empty for a model that was sent in a request
    version: int = 1
    is_warm: bool = False
    usage: Usage = field(default_factory=Usage)

    @property
    def id(self) -> str:
        """What clients call it."""
        return self.name or self.source.id

    @cached_property
    def has_batch_axis(self) -> bool:
        """Whether every input and output leaves its first axis open."""
        values = (*self.interface.inputs.values(), *self.interface.outputs.values())
        return all(0 in declared.varying_axes for declared in values)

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
        return Job(self.source, given, wanted, self.name)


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


def source_of(content: bytes | str) -> ModelSource:
    data = content.encode() if isinstance(content, str) else content
    identity = f"sha256:{hashlib.sha256(data).hexdigest()}"
    return ModelSource(identity, content if isinstance(content, str) else np.frombuffer(content, np.uint8))
