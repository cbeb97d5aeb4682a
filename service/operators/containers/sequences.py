"""Sequences, which are lists of values, and optionals, which are a value or None."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from gpu.dtypes import FLOAT32, INDEX, DType
from gpu.errors import Invalid, TooLarge
from gpu.lazy.expr import Expr
from gpu.lazy.host import values_of
from gpu.lazy.sorting import search
from gpu.lazy.tensor import Tensor, tabulate
from gpu.lazy.views import replaced
from gpu.runtime.packing import packed, resident
from gpu.runtime.values import Value, on_host
from service.graphs.running import Datum, Run
from service.graphs.string_ids import holds_strings
from service.operators.axes import axis_in
from service.operators.registry import operator

MOST_ITEMS = 1_000_000


def piece(run: Run, x: Value, axis: int, start: int, length: int) -> Value:
    """`start` reaches the shader as data, so one plan serves every piece of a length."""

    def sliced(x: Tensor, start: Tensor, length: Tensor, axis: int) -> Tensor:
        shape = replaced(x.shape, axis, *values_of(length))
        return tabulate(shape, lambda *at: x[replaced(at, axis, at[axis] + start[()].cast(INDEX))])

    if holds_strings(x):
        return on_host(x)[(*[slice(None)] * axis, slice(start, start + length))]
    return run.lazily(sliced, x, np.array(start, np.int32), np.array(length, np.int32), axis=axis)[0]


def item(run: Run, x: Value, axis: int, place: int) -> Value:
    return piece(run, x, axis, place, 1).reshape(replaced(x.shape, axis))


def joined(run: Run, items: Sequence[Value], axis: int) -> Value:
    """One dispatch, however many items there are."""
    first = items[0]
    _check_alike(items)
    for other in items:
        if len(other.shape) != len(first.shape) or replaced(other.shape, axis) != replaced(first.shape, axis):
            message = f"shapes {list(first.shape)} and {list(other.shape)} cannot be joined along axis {axis}"
            raise Invalid(message, code="shape_mismatch")
    if holds_strings(first):
        return np.concatenate(list(map(on_host, items)), axis)
    bounds = list(itertools.accumulate((other.shape[axis] for other in items), initial=0))
    shape = replaced(first.shape, axis, bounds[-1])
    if 0 in shape:
        return np.empty(shape, first.dtype)
    elements, offsets = packed(run.device, items)
    extents = np.array([math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])])
    tables = np.array(offsets, np.int32), np.array(bounds, np.int32)
    return run.lazily(_unpacked, elements, *tables, extents)[0].reshape(shape)


def _unpacked(elements: Tensor, offsets: Tensor, bounds: Tensor, extents: Tensor) -> Tensor:
    outer, length, inner = values_of(extents)
    offsets, bounds = offsets.cast(INDEX), bounds.cast(INDEX)
    owners = tabulate([length], lambda at: search(offsets.size, lambda number: bounds[number + 1] <= at))

    def element(before: Expr, at: Expr, after: Expr) -> Expr:
        start, end = bounds[owners[at]], bounds[owners[at] + 1]
        return elements[offsets[owners[at]] + (before * (end - start) + at - start) * inner + after]

    return tabulate([outer, length, inner], element)


def stacked(run: Run, items: Sequence[Value], axis: int) -> Value:
    axis = axis_in(len(items[0].shape) + 1, axis)
    if (other := next((x.shape for x in items if x.shape != items[0].shape), None)) is not None:
        raise Invalid(f"shapes {list(items[0].shape)} and {list(other)} cannot be stacked", code="shape_mismatch")
    return joined(run, [x.reshape((*x.shape[:axis], 1, *x.shape[axis:])) for x in items], axis)


def _check_alike(items: Sequence[Value]) -> None:
    if len({x.dtype for x in items}) > 1:
        found = " and ".join(sorted({"string" if holds_strings(x) else x.dtype.name for x in items}))
        raise Invalid(f"the tensors of a sequence must have one dtype, not {found}", code="dtype_mismatch")


def _place(sequence: Sequence[Value], position: int, *, past_end: bool = False) -> int:
    if not -len(sequence) <= position < len(sequence) + past_end:
        raise Invalid(f"position {position} is out of range for a sequence of {len(sequence)}", code="out_of_range")
    return position + len(sequence) if position < 0 else position


@operator("SequenceEmpty", mode="eager")
def sequence_empty(*, dtype: DType = FLOAT32) -> list[Value]:
    return []


@operator("SequenceConstruct", mode="eager")
def sequence_construct(*items: Value) -> list[Value]:
    return list(items)


@operator("SequenceInsert", mode="eager")
def sequence_insert(sequence: list[Value], tensor: Value, position: int | None = None) -> list[Value]:
    _check_alike([*sequence[:1], tensor])
    result = sequence.copy()
    result.insert(len(sequence) if position is None else _place(sequence, position, past_end=True), tensor)
    return result


@operator("SequenceAt", mode="eager")
def sequence_at(sequence: list[Value], position: int) -> Value:
    return sequence[_place(sequence, position)]


@operator("SequenceErase", mode="eager")
def sequence_erase(sequence: list[Value], position: int = -1) -> list[Value]:
    place = _place(sequence, position)
    return sequence[:place] + sequence[place + 1 :]


@operator("SequenceLength", mode="eager")
def sequence_length(sequence: list[Value]) -> Value:
    return np.array(len(sequence), np.int64)


@operator("SplitToSequence", mode="eager")
def split_to_sequence(x: Value, split: Value | None = None, *, axis: int, keepdims: bool, run: Run) -> list[Value]:
    axis, x = axis_in(len(x.shape), axis), resident(run.device, x)
    extent, given = x.shape[axis], np.array(1) if split is None else on_host(split)
    lengths: list[int] = given.ravel().tolist()
    if given.ndim == 0 and (most := lengths[0]) > 0:
        if extent > most * MOST_ITEMS:
            raise TooLarge(f"a tensor may be split into at most {MOST_ITEMS} pieces")
        lengths = [min(most, extent - start) for start in range(0, extent, most)]
    elif given.ndim != 1 or sum(lengths) != extent or any(length < 0 for length in lengths):
        raise Invalid(f"a size of {extent} does not split as {given.tolist()!s:.200}", code="shape_mismatch")
    if split is None and not keepdims:
        return [item(run, x, axis, place) for place in range(extent)]
    starts = itertools.accumulate(lengths, initial=0)
    return [piece(run, x, axis, start, length) for start, length in zip(starts, lengths, strict=False)]


@operator("ConcatFromSequence", mode="eager")
def concat_from_sequence(sequence: list[Value], *, axis: int, new_axis: bool, run: Run) -> Value:
    if not sequence:
        raise Invalid("the sequence is empty")
    return stacked(run, sequence, axis) if new_axis else joined(run, sequence, axis_in(len(sequence[0].shape), axis))


@operator("Identity", "Optional", mode="eager")
def unchanged(x: Datum = None, *, type: object = None) -> Datum:
    return x


@operator("OptionalHasElement", mode="eager")
def optional_has_element(x: Datum = None) -> Value:
    return np.array(x is not None)


@operator("OptionalGetElement", mode="eager")
def optional_get_element(x: Datum) -> Datum:
    if x is None:
        raise Invalid("the optional is empty")
    return x
