"""A lazy tensor: a shape, a dtype, and a rule for the element at each position."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from gpu import dtypes
from gpu.dtypes import INDEX, Array, DType
from gpu.errors import Invalid, TooLarge
from gpu.lazy import expr as scalar
from gpu.lazy.arithmetic import Arithmetic
from gpu.lazy.expr import TRUE, ZERO, Expr, coordinates, flatten, literal, substitute, unflatten, walk
from gpu.lazy.sizes import always_equal, current, is_static

Shape = tuple[int, ...]
Position = tuple[Expr, ...]
T = TypeVar("T", bound="Tensor")

MOST_AXES = 64  # as in NumPy

descriptions: list[str] = []  # of the work being traced, outermost first
_interned: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()


def interned(kind: type[T], *fields: Hashable) -> T:
    """Equal computations are one tensor: they run once, and plans share the constants among them."""
    key = kind, *fields
    found: T | None = _interned.get(key)
    if found is None:
        found = _interned[key] = kind(*fields)  # type: ignore[arg-type]
    elif found.is_constant and descriptions:
        found.origin = descriptions[0]  # it may have been made for another model
    return found


class Tensor(Arithmetic):
    def __init__(self, shape: Shape, dtype: DType, sources: Iterable["Tensor"] = (), fixed: bool = True) -> None:
        self.shape, self.dtype, self.rank, self.size = shape, dtype, len(shape), math.prod(shape)
        self.sources = tuple(dict.fromkeys(sources))
        self.origin = descriptions[0] if descriptions else ""
        self.is_constant: bool = fixed and is_static(*shape) and all(s.is_constant for s in self.sources)

    def __getitem__(self, position: Expr | int | Sequence[Expr | int]) -> Expr:
        """One element. Outside the tensor it is an arbitrary value, which `where` must discard."""
        position = tuple(map(literal, position if isinstance(position, Sequence) else [position]))
        if self.uniform is not None:
            return self.uniform
        position = tuple(ZERO if always_equal(n, 1) else at for at, n in zip(position, self.shape, strict=True))
        return scalar.node("read", position, self.dtype, self)

    __iter__ = None  # __getitem__ alone would make iteration endless

    @cached_property
    def uniform(self) -> Expr | None:
        """The value of every element, where that is known without reading any."""
        return literal(0, self.dtype) if always_equal(self.size, 0) else None

    def apply(self, function: str, *operands: "Tensor | float") -> "Tensor":
        return elementwise(lambda *values: scalar.call(function, *values), *operands)

    def cast(self, dtype: DType) -> "Tensor":
        return self if dtype is self.dtype else elementwise(lambda value: value.cast(dtype), self)

    def bitcast(self, dtype: DType) -> "Tensor":
        return elementwise(lambda value: value.bitcast(dtype), self)

    def reshape(self, shape: Sequence[int]) -> "Tensor":
        if math.prod(shape) != self.size:
            raise Invalid(f"shape {list(self.shape)} cannot be reshaped to {list(shape)}", code="shape_mismatch")
        _check_shape(shape)
        if len(shape) == self.rank and all(map(always_equal, shape, self.shape)):
            return self
        return self._reshaped(tuple(shape))

    def _reshaped(self, shape: Shape) -> "Tensor":
        return interned(Reshaped, shape, self)

    def permute(self, order: Sequence[int]) -> "Tensor":
        return self if list(order) == sorted(order) else self._permuted(tuple(order))

    def _permuted(self, order: tuple[int, ...]) -> "Tensor":
        shape = [self.shape[axis] for axis in order]
        return tabulate(shape, lambda *at: self[[at[order.index(axis)] for axis in range(self.rank)]])

    def broadcast_to(self, shape: Sequence[int]) -> "Tensor":
        if broadcast_shapes(self.shape, shape) != tuple(shape):
            raise Invalid(f"shape {list(self.shape)} does not broadcast to {list(shape)}", code="shape_mismatch")
        return self if self.shape == tuple(shape) else tabulate(shape, lambda *at: self.broadcast_read(at))

    def broadcast_read(self, position: Sequence[Expr]) -> Expr:
        aligned = zip(position[len(position) - self.rank :], self.shape, strict=True)
        return self[[ZERO if extent == 1 else at for at, extent in aligned]]


class Input(Tensor):
    """An argument of a traced function. `contents` reads it on the host, at the price of a guard."""

    def __init__(self, shape: Shape, dtype: DType, contents: Callable[[int], float]) -> None:
        super().__init__(shape, dtype, fixed=False)
        self.contents = contents


class Constant(Tensor):
    """Values known on the host. Rearranging one rearranges it there, which is how weights are prepacked."""

    def __init__(self, array: Array) -> None:
        super().__init__(array.shape, dtypes.of(array.dtype))
        self.array = array
        self._views: dict[Hashable, Constant] = {}

    @cached_property
    def uniform(self) -> Expr | None:
        if self.size > 1 or self.dtype is dtypes.STRING:
            return None
        return literal(self.array.item() if self.size else 0, self.dtype)

    def _view(self, method: str, argument: tuple[int, ...]) -> Tensor:
        if (method, argument) not in self._views:
            self._views[method, argument] = Constant(getattr(self.array, method)(argument))
        return self._views[method, argument]

    def _reshaped(self, shape: Shape) -> Tensor:
        return self._view("reshape", shape) if is_static(*shape) else super()._reshaped(shape)

    def _permuted(self, order: tuple[int, ...]) -> Tensor:
        return self._view("transpose", order)


def _reads_in(*roots: Expr) -> list[Expr]:
    return [part for part in walk(*roots) if part.op == "read"]


def sizes_in(*roots: Expr) -> Iterator[int]:
    for part in walk(*roots):
        match part.op:
            case "linear":
                yield from (*part.detail[0], part.detail[1])
            case "quotient":
                yield part.detail
            case "fold":
                yield part.detail[0].detail[1]


class Map(Tensor):
    """Each element is an expression of its coordinates."""

    def __init__(self, shape: Shape, body: Expr) -> None:
        self.body, self.axes, self.reads = body, coordinates(shape), _reads_in(body)
        super().__init__(shape, body.dtype, (read.detail for read in self.reads), is_static(*sizes_in(body)))

    @cached_property
    def uniform(self) -> Expr | None:
        return self.body if not self.body.variables and not self.reads else super().uniform

    def at(self, position: Position) -> Expr:
        return substitute(self.body, dict(zip(self.axes, position, strict=True)))


class Reshaped(Map):
    def __init__(self, shape: Shape, source: Tensor) -> None:
        self.source = source
        super().__init__(shape, source[reshape_position(coordinates(shape), shape, source.shape)])

    def _reshaped(self, shape: Shape) -> Tensor:
        return self.source.reshape(shape)


class Reduce(Tensor):
    """`source` combined along `axes`, which stay in the shape with one element each."""

    def __init__(self, source: Tensor, axes: tuple[int, ...], function: str) -> None:
        super().__init__(tuple(1 if a in axes else n for a, n in enumerate(source.shape)), source.dtype, [source])
        self.source, self.axes, self.function = source, axes, function


class Contract(Tensor):
    """`left[*batch, *rows, *inner] * right[*batch, *inner, *columns]`, summed over `inner`."""

    def __init__(self, left: Tensor, right: Tensor, batch_rank: int, inner_rank: int) -> None:
        self.left, self.right = left, right
        self.batch = broadcast_shapes(left.shape[:batch_rank], right.shape[:batch_rank])
        self.rows, self.inner = left.shape[batch_rank:-inner_rank], left.shape[-inner_rank:]
        self.columns = right.shape[batch_rank + inner_rank :]
        super().__init__(self.batch + self.rows + self.columns, left.dtype.wide, [left, right])

    def factors(self, position: Position, inner: Position) -> tuple[Expr, Expr]:
        first_column = len(self.batch) + len(self.rows)
        return (
            self.left.broadcast_read(position[:first_column] + inner),
            self.right.broadcast_read(position[: len(self.batch)] + inner + position[first_column:]),
        )


@dataclass(frozen=True)
class Write:
    """For each point of a grid of `shape` where `condition` holds, `value` goes to `position`."""

    shape: Shape
    position: Position
    value: Expr
    condition: Expr = TRUE

    @property
    def expressions(self) -> Position:
        return self.value, self.condition, *self.position


class Scatter(Tensor):
    """The result of some writes, made one after another. Between them they must reach every element."""

    def __init__(self, shape: Shape, writes: tuple[Write, ...]) -> None:
        self.writes = writes
        parts = [part for write in writes for part in write.expressions]
        fixed = is_static(*sizes_in(*parts)) and all(is_static(*write.shape) for write in writes)
        super().__init__(shape, writes[0].value.dtype, (read.detail for read in _reads_in(*parts)), fixed)


def in_order(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Every tensor behind `outputs`, each after its sources."""
    done: dict[Tensor, None] = {}
    pending = [(tensor, False) for tensor in reversed(outputs)]
    while pending:
        tensor, expanded = pending.pop()
        if expanded:
            done[tensor] = None
        elif tensor not in done:
            pending += [(tensor, True), *((source, False) for source in reversed(tensor.sources))]
    return list(done)


def _check_shape(shape: Sequence[int]) -> None:
    """Only stored tensors must fit in memory, but the positions in any must fit in an index."""
    if len(shape) > MOST_AXES:
        raise TooLarge(f"a tensor of {len(shape)} axes is over the limit of {MOST_AXES}")
    if any(extent < 0 for extent in shape):
        raise Invalid(f"shape {list(shape)} has a negative dimension")
    if any(extent >= 2**31 for extent in shape) or math.prod(filter(None, map(current, shape))) >= 2**56:
        raise TooLarge(f"shape {list(shape)} is over the limit of {2**31 - 1} elements to an axis")


def tabulate(shape: Sequence[int], element: Callable[..., Expr]) -> Tensor:
    """The tensor whose element at `(i, j, ...)` is `element(i, j, ...)`."""
    _check_shape(shape)
    shape = tuple(0 if extent == 0 else extent for extent in shape)
    return interned(Map, shape, element(*coordinates(shape)))


def elementwise(function: Callable[..., Expr], *operands: Tensor | float) -> Tensor:
    """`function` of the operands' elements, with NumPy's broadcasting."""
    shape = broadcast_shapes(*(operand.shape for operand in operands if isinstance(operand, Tensor)))
    return tabulate(
        shape, lambda *at: function(*(x.broadcast_read(at) if isinstance(x, Tensor) else x for x in operands))
    )


def full(shape: Sequence[int], value: float, dtype: DType) -> Tensor:
    return tabulate(shape, lambda *_: literal(value, dtype))


def vector(values: Sequence[float], dtype: DType) -> Tensor:
    """A list of numbers, which may be varying sizes."""
    if is_static(*values):  # type: ignore[arg-type]
        return Constant(np.array(values, dtype.numpy))

    def element(at: Expr) -> Expr:
        chosen = literal(values[-1])
        for place, value in enumerate(values[:-1]):
            chosen = at.equals(place).where(literal(value, INDEX), chosen)
        return chosen.cast(dtype)

    return tabulate([len(values)], element)


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, extent in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = extent
            elif extent not in (1, result[axis]):
                listed = " and ".join(str(list(shape)) for shape in shapes)
                raise Invalid(f"shapes {listed} do not broadcast together", code="shape_mismatch")
    return tuple(result)


def reshape_position(position: Position, shape: Shape, target: Shape) -> Position:
    """Where `position` falls in `target`. Axes that the reshape leaves alone keep their own coordinates."""
    for left in range(1, len(shape)):
        for right in range(1, len(target)):
            if always_equal(math.prod(shape[:left]), math.prod(target[:right])):
                head = unflatten(flatten(position[:left], shape[:left]), target[:right])
                return head + reshape_position(position[left:], shape[left:], target[right:])
    return unflatten(flatten(position, shape), target)
