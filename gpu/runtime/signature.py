"""Which calls a trace is good for: the sizes and values that it took as given, and those that it left open."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from gpu import dtypes
from gpu.lazy.sizes import SMALLEST, Bindings, Factor, symbol
from gpu.lazy.tensor import Input
from gpu.runtime.values import Value, on_host

FIXED_VARIANTS = 3  # a number that has had this many values is left open from then on
ALIGNED = 4


class Fact(NamedTuple):
    """An argument's size along an axis, or one of its elements."""

    argument: int
    is_element: bool
    place: int


class Arguments:
    def __init__(self, values: Sequence[Value]) -> None:
        self.values = values
        self._contents: dict[int, list[Any]] = {}

    def contents(self, argument: int) -> list[Any]:
        if argument not in self._contents:
            self._contents[argument] = on_host(self.values[argument]).ravel().tolist()
        return self._contents[argument]

    def __getitem__(self, fact: Fact) -> Any:
        return (
            self.contents(fact.argument)[fact.place]
            if fact.is_element
            else self.values[fact.argument].shape[fact.place]
        )


class Variation:
    """What is known to vary between the calls of one function: by declaration, or because it was seen to."""

    def __init__(self, declared: Sequence[Mapping[int, str]] = ()) -> None:
        self.declared = {Fact(n, False, axis): name for n, axes in enumerate(declared) for axis, name in axes.items()}
        self.seen: dict[Fact, set[int]] = defaultdict(set)

    def name_of(self, fact: Fact, value: int) -> str | None:
        """Open sizes with the same name and value become one symbol. None keeps the size fixed."""
        if fact in self.declared:
            return self.declared[fact]
        if len(self.seen[fact]) >= FIXED_VARIANTS:
            return ""
        self.seen[fact].add(value)
        return None


class Signature:
    """Makes the symbolic inputs of one trace, noting everything that the trace learns about its arguments."""

    def __init__(self, arguments: Arguments, variation: Variation) -> None:
        self._arguments: Arguments | None = arguments
        self._variation = variation
        self._factors: dict[tuple[str, int], tuple[Factor, int]] = {}
        self.facts: dict[Fact, Any] = {}  # each is the text of a fixed value, or a factor and its multiple
        self.kinds = [(value.dtype, len(value.shape)) for value in arguments.values]
        self.inputs = [
            Input(
                tuple(self._learn(Fact(number, False, axis)) for axis in range(len(value.shape))),
                dtypes.of(value.dtype),
                partial(self._element, number),
            )
            for number, value in enumerate(arguments.values)
        ]

    def close(self) -> None:
        self._arguments = None  # a cached trace must not keep a request's data alive

    def _element(self, argument: int, index: int) -> Any:
        return self._learn(Fact(argument, True, index))

    def _learn(self, fact: Fact) -> Any:
        assert self._arguments is not None
        value = self._arguments[fact]
        if fact not in self.facts:
            can_vary = type(value) is int and SMALLEST <= value < 2**31
            name = self._variation.name_of(fact, value) if can_vary else None
            if name is None:
                self.facts[fact] = repr(value)
            else:
                # Knowing that rows are aligned keeps vector loads; a declared size must not split in two on that.
                multiple = ALIGNED if not name and value % ALIGNED == 0 and value >= 8 * ALIGNED else 1
                self.facts[fact] = self._factors.setdefault((name, value), (Factor(value // multiple), multiple))
        known = self.facts[fact]
        return value if isinstance(known, str) else symbol(known[0]) * known[1]

    def match(self, arguments: Arguments) -> Bindings | None:
        if self.kinds != [(value.dtype, len(value.shape)) for value in arguments.values]:
            return None
        bindings: Bindings = {}
        for fact, known in self.facts.items():
            try:
                value = arguments[fact]
            except IndexError:
                return None
            if isinstance(known, str):
                if repr(value) != known:
                    return None
                continue
            factor, multiple = known
            if (
                not SMALLEST * multiple <= value < 2**31
                or bindings.setdefault(factor, value // multiple) * multiple != value
            ):
                return None
        return bindings
