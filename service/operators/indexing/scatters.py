"""Operators that write at positions given by data."""

import math
from typing import Literal

from gpu.dtypes import BOOL, INDEX, INT32, INT64, UINT64
from gpu.errors import Invalid
from gpu.lazy.checks import require
from gpu.lazy.expr import Expr, all_of, coordinates, flatten, fold, literal
from gpu.lazy.scans import scan
from gpu.lazy.sizes import is_static, typical
from gpu.lazy.sorting import argsort, search, take_along
from gpu.lazy.tensor import Scatter, Tensor, Write, full, interned, tabulate
from gpu.lazy.views import replaced
from service.graphs.string_ids import STRING_ID
from service.operators.axes import axis_in, expect_rank, expect_shape
from service.operators.indexing.gathers import check_element_indices, checked_indices, checked_tuples
from service.operators.registry import operator

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]

MOST_SEARCHED = 2048  # updates that one thread looks through
FEW_COMPARISONS = 1 << 15
_FIRST_OPSET = {"max": 18, "min": 18, "mean": 29}
_ON_BOOLS = {"add": "or", "mul": "and"}


def _scattered(data: Tensor, targets: Tensor, updates: Tensor, axis: int, reduction: Reduction, opset: int) -> Tensor:
    """`targets` broadcasts to `updates`. Sorting puts the updates of one element side by side, in their own order.

    The last of them writes for all, so no two threads meet.
    """
    if opset < _FIRST_OPSET.get(reduction, 0):
        raise Invalid(f"reduction {reduction!r} first appears in opset {_FIRST_OPSET[reduction]}")
    if reduction == "mean" and data.dtype in (BOOL, STRING_ID):
        raise Invalid(f"a mean is not defined for {data.dtype}", code="dtype_mismatch")
    if updates.size == 0:
        return data
    if (
        reduction == "none"
        and updates.shape[axis] <= MOST_SEARCHED
        and (typical(data.shape[axis]) * typical(targets.size) <= max(FEW_COMPARISONS, 2 * typical(data.size)))
    ):
        return _looked_up(data, targets, updates, axis)
    order = argsort(targets.cast(INT32), axis)
    targets = take_along(targets.cast(INT32), order, axis)
    values = take_along(updates, order.broadcast_to(updates.shape), axis)
    positions = targets.cast(INDEX).broadcast_to(updates.shape)
    if reduction != "none":
        before = take_along(data, positions, axis).widened()
        terms = before, values.widened(), targets, axis
        values = (_mean(*terms) if reduction == "mean" else _combined(*terms, reduction)).cast(data.dtype)
    everywhere, at = coordinates(data.shape), coordinates(updates.shape)
    following = positions[replaced(at, axis, at[axis] + 1)]
    is_last = at[axis].equals(updates.shape[axis] - 1) | ~following.equals(positions[at])
    copy = Write(data.shape, everywhere, data[everywhere])
    update = Write(updates.shape, replaced(at, axis, positions[at]), values[at], is_last)
    return interned(Scatter, data.shape, (copy, update))


def _looked_up(data: Tensor, targets: Tensor, updates: Tensor, axis: int) -> Tensor:
    """Each position looks through the targets for its last update. For a few, or for slices, that beats sorting."""

    def last_place(*at: Expr) -> Expr:
        def later(found: Expr, place: Expr) -> Expr:
            return targets[replaced(at, axis, place)].cast(INDEX).equals(at[axis]).where(place, found)

        return fold([updates.shape[axis]], literal(-1), later)

    places = tabulate(replaced(targets.shape, axis, data.shape[axis]), last_place)

    def element(*at: Expr) -> Expr:
        reached = all_of(map(Expr.__lt__, replaced(at, axis), replaced(updates.shape, axis)))
        return (reached & (places[at] >= 0)).where(updates[replaced(at, axis, places[at])], data[at])

    return tabulate(data.shape, element)


def _combined(before: Tensor, values: Tensor, targets: Tensor, axis: int, function: str) -> Tensor:
    function = _ON_BOOLS.get(function, function) if values.dtype is BOOL else function
    return before.call(function, scan(values, axis, lambda a, b: a.call(function, b), segments=targets, block=8))


def _mean(before: Tensor, values: Tensor, targets: Tensor, axis: int) -> Tensor:
    def contributions(*at: Expr) -> Expr:
        first = search(targets.shape[axis], lambda place: targets[replaced(at, axis, place)] < targets[at])
        end = search(targets.shape[axis], lambda place: targets[replaced(at, axis, place)] <= targets[at])
        return (end - first + 1).cast(INT32)

    count = tabulate(targets.shape, contributions)
    if values.dtype.is_float:
        return _combined(before, values, targets, axis, "add") / count.cast(values.dtype)
    # Quotients and remainders are summed apart, since the sum itself may overflow.
    wide = UINT64 if values.dtype is UINT64 else INT64
    count, before, values = count.cast(wide), before.cast(wide), values.cast(wide)
    wholes = _combined(before / count, values / count, targets, axis, "add")
    rest = _combined(before.call("fmod", count), values.call("fmod", count), targets, axis, "add")
    return wholes + (rest - rest.call("mod", count)) / count


@operator("Scatter", "ScatterElements")
def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: Reduction = "none", opset: int
) -> Tensor:
    axis = axis_in(data.rank, axis)
    check_element_indices(data, indices, axis)
    expect_shape("updates", updates, indices.shape)
    return _scattered(data, checked_indices(indices, data.shape[axis]), updates, axis, reduction, opset)


@operator("ScatterND")
def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none", opset: int) -> Tensor:
    parts = checked_tuples(indices, data.shape)
    addressed, rest, listed = data.shape[: len(parts)], data.shape[len(parts) :], indices.shape[:-1]
    expect_shape("updates", updates, listed + rest)
    targets = tabulate(listed, lambda *at: flatten([part[at] for part in parts], addressed))
    count, width = math.prod(listed), math.prod(rest)
    rows = data.reshape([math.prod(addressed), width])
    result = _scattered(rows, targets.reshape([count, 1]), updates.reshape([count, width]), 0, reduction, opset)
    return result.reshape(data.shape)


@operator("TensorScatter")
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int, mode: Literal["linear", "circular"]
) -> Tensor:
    axis = axis_in(cache.rank, axis)
    if axis == 0:
        raise Invalid("axis cannot be 0, which is the batch")
    expect_rank("update", update, cache.rank, cache.rank)
    capacity, length = cache.shape[axis], update.shape[axis]
    expect_shape("update", update, replaced(cache.shape, axis, min(length, capacity)))
    starts = full(cache.shape[:1], 0, INT64) if starts is None else starts
    expect_shape("write_indices", starts, cache.shape[:1])
    if mode == "linear":
        message = "a write index is out of range for {} new positions in a cache of {}"
        require((starts >= 0) & (starts <= capacity - length), message, length, capacity)
    first = (starts.call("mod", max(capacity, 1)) if mode == "circular" else starts).cast(INDEX)

    def element(*at: Expr) -> Expr:
        offset = at[axis] - first[at[0]]
        offset = (offset < 0).where(offset + capacity, offset)
        return (offset < length).where(update[replaced(at, axis, offset)], cache[at])

    return tabulate(cache.shape, element)


@operator("OneHot")
def one_hot(indices: Tensor, depth: int, values: Tensor, *, axis: int, opset: int) -> Tensor:
    axis, depth = axis_in(indices.rank + 1, axis), int(depth) if is_static(depth) else depth
    expect_shape("values", values, [2])
    if depth < 0:
        raise Invalid(f"depth is {depth}, but cannot be negative")
    if indices.dtype.is_float:
        indices = indices.is_nan().where(2**30, indices.widened().clamp(-(2**30), 2**30)).cast(INT32)
    hot = indices.cast(INDEX)
    hot = (hot < 0).where(hot + depth, hot) if opset >= 11 else hot
    shape = (*indices.shape[:axis], depth, *indices.shape[axis:])
    return tabulate(shape, lambda *at: hot[replaced(at, axis)].equals(at[axis]).where(values[1], values[0]))


@operator("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    expect_rank("input", x, 2)
    if {batch_axis, time_axis} != {0, 1}:
        raise Invalid(f"batch_axis and time_axis are {batch_axis} and {time_axis}, but one must be 0 and the other 1")
    expect_shape("sequence_lens", lengths, [x.shape[batch_axis]])
    steps = x.shape[time_axis]
    require((lengths >= 0) & (lengths <= steps), "a sequence length is out of range for {} steps", steps)

    def element(*at: Expr) -> Expr:
        step, length = at[time_axis], lengths[at[batch_axis]].cast(INDEX)
        return x[replaced(at, time_axis, (step < length).where(length - 1 - step, step))]

    return tabulate(x.shape, element)
