"""Running totals along an axis, in time linear in its length."""

from collections.abc import Callable

from gpu.dtypes import INT32
from gpu.lazy.expr import TRUE, Expr, coordinates, literal
from gpu.lazy.sizes import is_static
from gpu.lazy.tensor import Position, Scatter, Tensor, Write, interned, tabulate
from gpu.lazy.views import replaced, strided

Combine = Callable[[Expr, Expr], Expr]

BLOCK = 16


def scan(x: Tensor, axis: int, combine: Combine, *, segments: Tensor | None = None, block: int = BLOCK) -> Tensor:
    """Element `i` is `x[0]` to `x[i]` joined by the associative `combine(earlier, later)`, in `x`'s dtype.

    `segments` broadcasts to `x` and has equal values side by side; the scan starts afresh wherever they change.
    A thread combines up to `block` elements, so a costly `combine` wants a smaller one.
    """
    length = x.shape[axis]
    if x.size == 0 or length == 1:
        return x

    def connected(at: Position, earlier: Expr, later: Expr) -> Expr:
        if segments is None:
            return TRUE
        first, second = (segments.broadcast_read(replaced(at, axis, place)) for place in (earlier, later))
        return first.equals(second)

    def within_block(at: Position, start: Expr, last: Expr) -> Expr:
        chosen = running = x[replaced(at, axis, start)]
        for offset in range(1, block):
            value = x[replaced(at, axis, start + offset)]
            running = connected(at, start + offset - 1, start + offset).where(combine(running, value), value)
            chosen = (last < offset).where(chosen, running)
        return chosen

    if is_static(length) and length <= 2 * block:
        block = length  # one pass in place of three
    if length <= block:
        return tabulate(x.shape, lambda *at: within_block(at, literal(0), at[axis]))
    count = (length - 1) // block  # the last block carries into nothing
    totals = tabulate(
        replaced(x.shape, axis, count), lambda *at: within_block(at, at[axis] * block, literal(block - 1))
    )
    ends = None if segments is None else strided(segments, axis, block - 1, count, block)
    carries = scan(totals, axis, combine, segments=ends, block=block)

    def element(*at: Expr) -> Expr:
        number = at[axis] // block
        own = within_block(at, number * block, at[axis] % block)
        continues = (number > 0) & connected(at, number * block - 1, at[axis])
        return continues.where(combine(carries[replaced(at, axis, number - 1)], own), own)

    return tabulate(x.shape, element)


def running_count(mask: Tensor, axis: int) -> Tensor:
    """How many of a bool tensor's elements are true up to and including each one, as int32."""
    return scan(mask.cast(INT32), axis, Expr.__add__)


def true_positions(mask: Tensor, count: int, fill: int = 0) -> Tensor:
    """Where the first `count` true elements of a vector are, as indices. `fill` stands in for any that it lacks."""
    (slot,), (place,) = coordinates([count]), coordinates(mask.shape)
    rank = running_count(mask, 0)[place].cast(slot.dtype) - 1
    found = Write(mask.shape, (rank,), place, mask[place] & (rank < count))
    return interned(Scatter, (count,), (Write((count,), (slot,), literal(fill)), found))
