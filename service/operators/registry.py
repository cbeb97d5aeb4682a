"""Ties Python functions to ONNX's operator names, and hands them a node's inputs and attributes.

Inputs are passed in order, and attributes by their names in snake case, with ONNX's defaults. So one parameter
serves both an old attribute and the input that replaced it. Annotations convert:

- `int`, `float`, `bool`, `list[int]`, `list[float]`: a tensor's values, read on the host. Integers may be
  varying sizes. Use these for what sets a shape, never for data.
- `DType`: from ONNX's number.
- `Literal[...]`: checked to be one of those.

A function may also ask for `opset` and `output_count`; a lazy one for `scope`, the tensors that its subgraphs see;
an eager one for `run`. Several outputs are a tuple.
"""

import inspect
import re
import types
import typing
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, Literal, TypeVar

from gpu.dtypes import DType
from gpu.errors import Invalid, Unsupported
from gpu.lazy.host import values_of
from gpu.lazy.tensor import Tensor
from gpu.runtime.values import on_host
from service.types import dtype_from

F = TypeVar("F", bound=Callable[..., Any])
Mode = Literal["lazy", "eager", "host"]

NEWEST = 1000
WITHOUT_EFFECT = {"consumed_inputs"}


class Implementation:
    def __init__(self, function: Callable[..., Any], mode: Mode, opsets: range) -> None:
        self.function, self.mode, self.opsets = function, mode, opsets

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function, eval_str=True).parameters

    def __call__(self, inputs: Sequence[Any], attributes: Mapping[str, Any], **context: Any) -> Any:
        named = {name: value for name, value in context.items() if name in self.parameters}
        for name, value in attributes.items():
            if parameter := self.parameters.get(snake_case(name)):
                named[parameter.name] = _converted(value, parameter)
            elif name not in WITHOUT_EFFECT:
                raise Unsupported(f"attribute {name!r} is not supported")
        ordered: list[Any] = []
        for place, parameter in enumerate(self.parameters.values()):
            if parameter.kind is parameter.VAR_POSITIONAL:
                ordered += inputs[place:]
            elif parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                default = named.pop(parameter.name, None if parameter.default is parameter.empty else parameter.default)
                given = place < len(inputs) and inputs[place] is not None
                ordered.append(_converted(inputs[place], parameter) if given else default)
        return self.function(*ordered, **named)


IMPLEMENTATIONS: dict[tuple[str, str], list[Implementation]] = defaultdict(list)


def operator(
    *names: str, domain: str = "", since: int = 1, until: int = NEWEST, mode: Mode = "lazy"
) -> Callable[[F], F]:
    """Registers a function for the opsets from `since` up to, but not including, `until`.

    A lazy function maps lazy tensors to lazy tensors. An eager one gets the values themselves, for control flow,
    sequences and shapes that depend on data; it runs when there is no lazy one, or that one needs a value which
    is not on the host. A host one is eager and computes outside the GPU, which replies report.
    """

    def register(function: F) -> F:
        for name in names:
            IMPLEMENTATIONS[domain, name].append(Implementation(function, mode, range(since, until)))
        return function

    return register


def implementation(domain: str, name: str, opset: int, *modes: Mode) -> Implementation | None:
    candidates = IMPLEMENTATIONS.get((domain, name), ())
    return next((found for found in candidates if opset in found.opsets and found.mode in modes), None)


@cache
def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])([A-Z])", r"_\1", name).lower()


def _converted(value: Any, parameter: inspect.Parameter) -> Any:
    wanted = parameter.annotation
    if typing.get_origin(wanted) in (types.UnionType, typing.Union):
        wanted, *others = (option for option in typing.get_args(wanted) if option is not types.NoneType)
        if others:
            return value
    if wanted is DType:
        return dtype_from(value)
    if typing.get_origin(wanted) is Literal and value not in typing.get_args(wanted):
        raise Invalid(f"{parameter.name} is {value!r}, not one of {', '.join(map(repr, typing.get_args(wanted)))}")
    if wanted in (int, float, bool, list[int], list[float]) and hasattr(value, "shape"):
        value = values_of(value) if isinstance(value, Tensor) else on_host(value).ravel().tolist()
        if wanted in (int, float, bool):
            if len(value) != 1:
                raise Invalid(f"{parameter.name} must be one number, not {len(value)}", code="shape_mismatch")
            value = value[0]
    return bool(value) if wanted is bool else value
