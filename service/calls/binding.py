"""Matches the names in a request to an operator's inputs and outputs. The order of keys never decides."""

import re
from collections.abc import Collection, Sequence
from typing import Literal

from gpu.errors import Invalid
from service.graphs.schemas import Parameter
from service.names import suggestion

Side = Literal["inputs", "outputs"]

_SHORT_NAMES: dict[Side, dict[str, int]] = {
    "inputs": {"x": 0, "a": 0, "b": 1},
    "outputs": {"y": 0, "c": 0, "output": 0},
}
_ALIASES = {"bias": "b", "target": "targettype"}
_NUMBERED = re.compile(r"([a-z]*)([0-9]{1,9})")


def _plain(name: str) -> str:
    return name.replace("_", "").lower()


def own_place(name: str, parameters: Sequence[Parameter]) -> int | None:
    """By ONNX's name, ignoring case and underscores."""
    exact = (place for place, parameter in enumerate(parameters) if parameter.name == name)
    loose = (place for place, parameter in enumerate(parameters) if _plain(parameter.name) == _plain(name))
    return next(exact, next(loose, None))


def _place(name: str, parameters: Sequence[Parameter], side: Side) -> int | None:
    plain = _plain(name)
    for candidate in (name, _ALIASES.get(plain, plain), plain.removesuffix("t")):
        if (place := own_place(candidate, parameters)) is not None:
            return place
    numbered = _NUMBERED.fullmatch(plain)
    place = int(numbered[2]) if side == "outputs" and numbered and numbered[1] == "y" else _SHORT_NAMES[side].get(plain)
    return place if place is not None and place < len(parameters) and not parameters[place].variadic else None


def bind_names(names: Collection[str], parameters: Sequence[Parameter], side: Side) -> list[str | None]:
    """The names in ONNX's order, with None for what they skip."""
    bound: dict[int, str] = {}
    spare = []
    variadic = bool(parameters) and parameters[-1].variadic
    for name in names:
        place = _place(name, parameters, side)
        if variadic and place in (None, len(parameters) - 1):
            spare.append(name)
        elif place is None:
            message = f"{name!r} is not one of the {side}{suggestion(name, (p.name for p in parameters))}"
            raise Invalid(message, code=f"unknown_{side[:-1]}", path=f"{side}.{name}")
        elif bound.setdefault(place, name) != name:
            listed = ", ".join(parameter.name for parameter in parameters)
            message = f"{bound[place]!r} and {name!r} both mean {parameters[place].name!r}; the {side} are {listed}"
            raise Invalid(message, code=f"duplicate_{side[:-1]}", path=f"{side}.{name}")
    if spare:
        bound |= dict(enumerate(_in_natural_order(spare, parameters[-1], side), len(parameters) - 1))
    return [bound.get(place) for place in range(max(bound, default=-1) + 1)]


def _in_natural_order(names: list[str], parameter: Parameter, side: Side) -> list[str]:
    plain = [_plain(name) for name in names]
    numbered = [match for name in plain if (match := _NUMBERED.fullmatch(name))]
    keys: Sequence[str | int] = []
    if all(len(name) == 1 and name.isalpha() for name in plain) or plain in ([_plain(parameter.name)], ["output"]):
        keys = plain
    elif len({match[1] for match in numbered}) == 1:
        keys = [int(match[2]) for match in numbered]
    if len(set(keys)) != len(names):
        message = (
            f"the order of {', '.join(map(repr, names[:20]))} is not clear; send the {side} as a list, "
            "or name them a, b, c or x0, x1, x2"
        )
        raise Invalid(message, code=f"unknown_{side[:-1]}", path=side)
    return [name for _, name in sorted(zip(keys, names, strict=True))]
