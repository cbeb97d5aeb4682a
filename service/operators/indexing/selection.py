"""Operators that pick elements by their values. Where the count depends on data, the GPU counts first."""

import math

from gpu.dtypes import BOOL, INDEX, INT32, INT64
from gpu.errors import Invalid
from gpu.lazy.checks import require
from gpu.lazy.expr import Expr, fold, literal, unflatten
from gpu.lazy.host import values_of
from gpu.lazy.reductions import total
from gpu.lazy.scans import running_count, true_positions
from gpu.lazy.sizes import ceil_div
from gpu.lazy.sorting import argsort, put_along, sort_keys, take_along
from gpu.lazy.tensor import Tensor, full, tabulate
from gpu.lazy.views import move_axis, replaced, strided
from gpu.runtime.values import Value
from service.graphs.running import Run
from service.operators.axes import axis_in, expect_rank
from service.operators.registry import operator

PACKED_BITS = 62


@operator("TopK")
def top_k(x: Tensor, k: int, *, axis: int, largest: bool = True, sorted: bool = True) -> tuple[Tensor, Tensor]:
    axis = axis_in(x.rank, axis)
    if not 0 <= k <= x.shape[axis]:
        raise Invalid(f"k is {k}, but axis {axis} has {x.shape[axis]} elements", code="out_of_range")
    order = argsort(x, axis, descending=largest, first=k)
    return take_along(x, order, axis), order.cast(INT64)


def _count(mask: Tensor) -> Tensor:
    return total(mask.cast(INT32), range(mask.rank))


def _with_axis(x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """With no axis, an operator works on the flattened tensor."""
    return (x.reshape([x.size]), 0) if axis is None else (x, axis_in(x.rank, axis))


def _slices(x: Tensor, positions: Tensor, axis: int) -> Tensor:
    return tabulate(replaced(x.shape, axis, positions.size), lambda *at: x[replaced(at, axis, positions[at[axis]])])


@operator("NonZero", mode="eager")
def non_zero(x: Value, *, run: Run) -> Value:
    def counted(x: Tensor) -> list[Tensor]:
        return [x.cast(BOOL), _count(x.cast(BOOL))]

    def located(mask: Tensor, count: Tensor) -> Tensor:
        places = true_positions(mask.reshape([mask.size]), *values_of(count))

        def coordinate(axis: Expr, number: Expr) -> Expr:
            chosen = literal(0)
            for candidate, index in enumerate(unflatten(places[number], mask.shape)):
                chosen = axis.equals(candidate).where(index, chosen)
            return chosen.cast(INT64)

        return tabulate([mask.rank, places.size], coordinate)

    return run.lazily(located, *run.lazily(counted, x))[0]


@operator("Compress", mode="eager")
def compress(x: Value, condition: Value, *, axis: int | None = None, run: Run) -> Value:
    def kept(x: Tensor, condition: Tensor, count: Tensor) -> Tensor:
        x, along = _with_axis(x, axis)
        expect_rank("condition", condition, 1, 1)
        if condition.size > (extent := x.shape[along]):
            surplus = strided(condition, 0, extent, condition.size - extent)
            require(~surplus, "the condition selects beyond an axis of size {}", extent)
        return _slices(x, true_positions(condition, *values_of(count)), along)

    return run.lazily(kept, x, condition, *run.lazily(_count, condition))[0]


def _grouped(keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each column: its order, where each new value starts in that, and each key's rank among the values."""
    order = argsort(keys, 0)
    ordered = take_along(keys, order, 0)
    starts = tabulate(keys.shape, lambda row, *at: row.equals(0) | ~ordered[row, *at].equals(ordered[row - 1, *at]))
    return order, starts, put_along(running_count(starts, 0) - 1, order, 0)


def _row_keys(keys: Tensor) -> Tensor:
    """One key for each row, in their lexicographic order. Ranks are short, so several columns' fit in one key."""
    rows, columns = keys.shape
    if keys.size == 0:
        return full([rows], 0, INT32)
    if columns == 1:
        return keys.reshape([rows])
    bits = 8
    while rows > 1 << bits:
        bits += 1
    ranks, digits = _grouped(keys)[2], PACKED_BITS // bits

    def key(row: Expr, group: Expr) -> Expr:
        def appended(number: Expr, digit: Expr) -> Expr:
            column = group * digits + digit
            return number * (1 << bits) + (column < columns).where(ranks[row, column], 0).cast(INT64)

        return fold([digits], literal(0, INT64), appended)

    return _row_keys(tabulate([rows, ceil_div(columns, digits)], key))


@operator("Unique", mode="eager")
def unique(x: Value, *, axis: int | None = None, sorted: bool, output_count: int, run: Run) -> tuple[Value, ...]:
    def counted(x: Tensor) -> list[Tensor]:
        rows = move_axis(*_with_axis(x, axis), 0)
        order, starts, ranks = _grouped(_row_keys(sort_keys(rows.reshape([rows.shape[0], math.prod(rows.shape[1:])]))))
        return [order, starts, ranks, _count(starts)]

    def listed(x: Tensor, order: Tensor, starts: Tensor, ranks: Tensor, count: Tensor) -> list[Tensor]:
        (found,) = values_of(count)
        bounds = true_positions(starts, found + 1, fill=starts.size)
        firsts = tabulate([found], lambda at: order[bounds[at]].cast(INDEX))
        counts = tabulate([found], lambda at: bounds[at + 1] - bounds[at])
        if not sorted:
            arrival = argsort(firsts.cast(INT32), 0)
            firsts, counts = take_along(firsts, arrival, 0), take_along(counts, arrival, 0)
            ranks = take_along(put_along(tabulate([found], lambda at: at), arrival, 0), ranks.cast(INDEX), 0)
        x, along = _with_axis(x, axis)
        return [_slices(x, firsts, along), *(y.cast(INT64) for y in (firsts, ranks, counts))][:output_count]

    return tuple(run.lazily(listed, x, *run.lazily(counted, x)))
