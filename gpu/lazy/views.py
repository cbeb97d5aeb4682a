"""Rearrangements. They are index arithmetic, so they fuse into whatever reads them."""

import itertools
import math
from collections.abc import Sequence
from typing import TypeVar

from gpu.errors import Invalid
from gpu.lazy.expr import Expr, all_of, coordinates, literal
from gpu.lazy.sizes import always_equal, is_static
from gpu.lazy.tensor import Scatter, Tensor, Write, interned, tabulate

T = TypeVar("T")

SELECTED_PIECES = 4  # up to here a join reads every piece and picks one; beyond, each piece is written once
SMALL_JOIN = 64  # elements: joins of shapes stay expressions, which the host can evaluate


def replaced(items: Sequence[T], axis: int, *new: T) -> tuple[T, ...]:
    """`items` with the one at `axis` exchanged for any number of others."""
    return (*items[:axis], *new, *items[axis + 1 :])


def strided(x: Tensor, axis: int, start: int, count: int, step: int = 1) -> Tensor:
    if always_equal(count, x.shape[axis]) and always_equal(step, 1) and always_equal(start, 0):
        return x
    return tabulate(replaced(x.shape, axis, count), lambda *at: x[replaced(at, axis, at[axis] * step + start)])


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.rank))
    order.insert(destination % x.rank, order.pop(source))
    return x.permute(order)


def merge_axes(x: Tensor, start: int, stop: int) -> Tensor:
    return x.reshape((*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]))


def padded(x: Tensor, before: Sequence[int], after: Sequence[int], fill: Expr | float) -> Tensor:
    """A negative amount crops."""

    def element(*at: Expr) -> Expr:
        inner = [index - amount for index, amount in zip(at, before, strict=True)]
        inside = all_of(index.within(extent) for index, extent in zip(inner, x.shape, strict=True))
        return inside.where(x[inner], literal(fill, x.dtype))

    if all(always_equal(amount, 0) for amount in (*before, *after)):
        return x
    return tabulate([sum(parts) for parts in zip(before, x.shape, after, strict=True)], element)


def concatenate(pieces: Sequence[Tensor], axis: int) -> Tensor:
    first = pieces[0]
    for piece in pieces:
        if piece.rank != first.rank or replaced(piece.shape, axis) != replaced(first.shape, axis):
            message = f"shapes {list(first.shape)} and {list(piece.shape)} cannot be joined along axis {axis}"
            raise Invalid(message, code="shape_mismatch")
    pieces = [piece for piece in pieces if piece.shape[axis] != 0] or [first]
    *starts, total = itertools.accumulate((piece.shape[axis] for piece in pieces), initial=0)
    shape = replaced(first.shape, axis, total)

    def element(*at: Expr) -> Expr:
        value = pieces[0][at]
        for piece, start in zip(pieces[1:], starts[1:], strict=True):
            value = (at[axis] < start).where(value, piece[replaced(at, axis, at[axis] - start)])
        return value

    def write(piece: Tensor, start: int) -> Write:
        at = coordinates(piece.shape)
        return Write(piece.shape, replaced(at, axis, at[axis] + start), piece[at])

    if len(pieces) == 1:
        return pieces[0]
    if len(pieces) <= SELECTED_PIECES:
        return tabulate(shape, element)
    if is_static(*shape) and math.prod(shape) <= SMALL_JOIN:
        groups = (pieces[at : at + SELECTED_PIECES] for at in range(0, len(pieces), SELECTED_PIECES))
        return concatenate([concatenate(group, axis) for group in groups], axis)
    return interned(Scatter, shape, tuple(map(write, pieces, starts)))
