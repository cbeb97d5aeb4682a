"""Stable sorting along an axis. Each element finds its own place, so the passes need no cooperation."""

from collections.abc import Callable

from gpu.dtypes import BOOL, INDEX, INT32, INT64
from gpu.lazy.expr import Expr, coordinates, fold, literal
from gpu.lazy.reductions import reduce
from gpu.lazy.sizes import ceil_div, is_static, parameter
from gpu.lazy.tensor import Position, Scatter, Tensor, Write, elementwise, full, interned, tabulate
from gpu.lazy.views import replaced, strided

SHORT_ROW = 128  # up to here, each element is compared with all the others
FIRST_RUN = 64  # longer rows are sorted that way in runs of this length, which are then merged
WORTH_SIFTING = 16  # times as many elements as are wanted


def take_along(x: Tensor, positions: Tensor, axis: int) -> Tensor:
    """`positions` holds indices, in the shape of the result."""
    return tabulate(positions.shape, lambda *at: x[replaced(at, axis, positions[at])])


def put_along(x: Tensor, order: Tensor, axis: int) -> Tensor:
    """Undoes `take_along` with the permutation `order`."""
    return _moved(x.shape, axis, lambda at: (x[at], order[at]))


def sort_keys(x: Tensor) -> Tensor:
    """Integers in the order of `x`. The two zeros are equal, and so are all NaNs, which come last."""
    if not x.dtype.is_float:
        return x.cast(INT32) if x.dtype is BOOL else x.widened()
    signed = INT64 if x.dtype.bits == 64 else INT32
    highest = int(signed.limits[1])

    def key(value: Expr) -> Expr:
        bits = value.bitcast(signed)
        return value.is_nan().where(highest, (bits < 0).where(-(bits & highest), bits))

    return elementwise(key, x.widened())


def search(count: int, holds: Callable[[Expr], Expr]) -> Expr:
    """How many of the positions below `count` pass a test that holds up to some point and fails from there on."""
    steps = 1
    while count >= 1 << steps:
        steps += 1
    span = 1 << steps
    if not is_static(count):
        steps, span = parameter(steps), parameter(span)

    def narrowed(middle: Expr, _: Expr) -> Expr:
        """`middle` is twice the middle of the interval, whose width is its lowest bit."""
        probe, half = middle // 2 - 1, (middle & -middle) // 2
        return middle + ((probe < count) & holds(probe)).where(half, -half)

    return fold([steps], literal(span), narrowed) // 2


def argsort(x: Tensor, axis: int, *, descending: bool = False, first: int | None = None) -> Tensor:
    """The indices that put `x` in the order of `sort_keys`, or the `first` few. Equal elements keep their order."""
    length = x.shape[axis]
    first = length if first is None else first
    if x.size == 0 or first == 0 or length == 1:
        return full(replaced(x.shape, axis, first), 0, INDEX)
    keys = ~sort_keys(x) if descending else sort_keys(x)
    if length > SHORT_ROW and length > first * WORTH_SIFTING:
        return _sifted(keys, axis, first)
    return strided(_sorted(keys, axis), axis, 0, first)


def _moved(shape: tuple[int, ...], axis: int, move: Callable[[Position], tuple[Expr, Expr]]) -> Tensor:
    """`move` gives, for each position, a value and where along the axis it goes."""
    at = coordinates(shape)
    value, destination = move(at)
    return interned(Scatter, shape, (Write(shape, replaced(at, axis, destination), value),))


def _sorted(keys: Tensor, axis: int) -> Tensor:
    length = keys.shape[axis]
    run = length if length <= SHORT_ROW else FIRST_RUN

    def ranked(at: Position) -> tuple[Expr, Expr]:
        start = at[axis] // run * run

        def counted(count: Expr, offset: Expr) -> Expr:
            other = start + offset
            key = keys[replaced(at, axis, other)]
            precedes = (other < length) & (other < at[axis]).where(key <= keys[at], key < keys[at])
            return count + precedes.cast(INDEX)

        return at[axis], fold([run], start, counted)

    order = _moved(keys.shape, axis, ranked)
    while run < length:
        order = _merged(keys, order, axis, run if keys.is_constant else parameter(run))
        run *= 2
    return order


def _merged(keys: Tensor, order: Tensor, axis: int, run: int) -> Tensor:
    """`order` with each pair of neighbouring sorted runs made one."""

    def merged(at: Position) -> tuple[Expr, Expr]:
        def key_at(place: Expr) -> Expr:
            return keys[replaced(at, axis, order[replaced(at, axis, place)])]

        number, own = at[axis] // run, key_at(at[axis])
        is_second = (number % 2).equals(1)
        other = (number ^ 1) * run

        def precedes(offset: Expr) -> Expr:
            key = key_at(other + offset)
            return (other + offset < keys.shape[axis]) & is_second.where(key <= own, key < own)

        return order[at], at[axis] - number % 2 * run + search(run, precedes)

    return _moved(keys.shape, axis, merged)


def _sifted(keys: Tensor, axis: int, count: int) -> Tensor:
    """The `count` least keys lie in the `count` blocks with the least minima, so only those need sorting."""
    length, block = keys.shape[axis], 2
    while block * block * count < length:
        block *= 2

    def key_at(at: Position, place: Expr) -> Expr:
        return (place < length).where(keys[replaced(at, axis, place)], keys.dtype.limits[1])

    shape = replaced(keys.shape, axis, ceil_div(length, block))
    blocks = tabulate((*shape, block), lambda *at: key_at(at[:-1], at[axis] * block + at[-1]))
    best = strided(_sorted(reduce(blocks, "min", [keys.rank]).reshape(shape), axis), axis, 0, count)
    best = take_along(best, argsort(best, axis), axis)  # in their first order, which settles ties
    places = tabulate(
        replaced(shape, axis, count * block),
        lambda *at: best[replaced(at, axis, at[axis] // block)] * block + at[axis] % block,
    )
    candidates = tabulate(places.shape, lambda *at: key_at(at, places[at]))
    return take_along(places, strided(_sorted(candidates, axis), axis, 0, count), axis)
