"""Inputs for a model when there are no real ones. They are all ones, which suits indices and masks."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from gpu.dtypes import STRING, Array
from gpu.errors import Invalid, TooLarge, Unsupported
from service.names import suggestion
from service.types import ValueType


def with_sizes(declared: Mapping[str, ValueType], sizes: Mapping[str, int], budget: int) -> dict[str, Array]:
    """A dimension that `sizes` does not name is 1."""
    known = {size for value in declared.values() for size in value.shape or () if isinstance(size, str)}
    for name in sizes.keys() - known:
        raise Invalid(f"the model has no dimension {name!r}{suggestion(name, sorted(known))}")
    return _ones(declared, lambda _, name: sizes.get(name or "", 1), budget)


def one_row(declared: Mapping[str, ValueType], length: int, budget: int) -> dict[str, Array]:
    """A dynamic first axis is 1, and the others are `length`."""
    leading = {value.shape[0] for value in declared.values() if value.shape and not value.optional} - {None}
    return _ones(declared, lambda axis, name: 1 if not axis or name in leading else length, budget)


def _ones(
    declared: Mapping[str, ValueType], size_of: Callable[[int, str | None], int], budget: int
) -> dict[str, Array]:
    inputs = {}
    for name, value in declared.items():
        if value.optional:
            continue
        if value.shape is None or value.dtype is None:
            raise Unsupported(f"input {name!r} is not a tensor of known type and rank, so none can be made up")
        shape = [size if isinstance(size, int) else size_of(axis, size) for axis, size in enumerate(value.shape)]
        if (budget := budget - math.prod(filter(None, shape)) * value.dtype.itemsize) < 0:
            raise TooLarge(f"input {name!r}, {shape}, is too large to make up")
        inputs[name] = np.full(shape, "1" if value.dtype is STRING else 1, value.dtype.numpy)
    return inputs
