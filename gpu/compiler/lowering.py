"""Turns a group's reads of lazy tensors into loads from buffers, and follows the order of those in memory."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpu.compiler.fusion import Group, product_factors, stage_position
from gpu.compiler.storage import Layout, Source, Storage
from gpu.lazy.expr import ZERO, Expr, coordinates, node, rebuild, substitute, terms_of, variable, walk
from gpu.lazy.sizes import always_equal, typical
from gpu.lazy.tensor import Contract, Map, Position, Reduce, Scatter, Shape, Tensor


class Reduction(NamedTuple):
    result: Expr  # the variable that holds it
    function: str
    term: Expr
    over: Position


class Product(NamedTuple):
    result: Expr
    left: Expr
    right: Expr
    batch: Position
    rows: Position
    columns: Position
    inner: Position


class Work(NamedTuple):
    """All that a kernel is made from. It names no tensor, so the layers of a model give equal ones."""

    space: Position
    position: Position
    value: Expr
    condition: Expr
    shape: Shape  # of the result
    layout: Layout | None  # of the result, unless the kernel may choose
    is_partial: bool  # other kernels write the rest of the result
    rows: frozenset[Expr]  # the variables of `space` that its reductions depend on
    reductions: tuple[Reduction, ...]
    product: Product | None


class Lowering:
    """Inlined tensors become their expressions; a stage or a product becomes the variable that holds its result."""

    def __init__(self, group: Group, storage_of: Callable[[Tensor], Storage]) -> None:
        self._group, self._storage_of = group, storage_of
        self._results: dict[Tensor, Expr] = {
            stage: variable(f"result{number}", dtype=stage.dtype) for number, stage in enumerate(reversed(group.stages))
        }
        if group.product is not None:
            self._results[group.product] = variable("product", dtype=group.product.dtype)
        self._done: dict[Expr, Expr] = {}
        self.sources: dict[Storage, Source] = {}

    def work(self, layout: Layout | None) -> Work:
        group, write = self._group, self._group.write
        return Work(
            space=coordinates(write.shape),
            position=tuple(map(self._lowered, write.position)),
            value=self._lowered(write.value),
            condition=self._lowered(write.condition),
            shape=group.root.shape,
            layout=layout,
            is_partial=isinstance(group.root, Scatter),
            rows=group.rows if group.stages else frozenset(),
            reductions=tuple(self._reduction(*stage) for stage in reversed(group.stages.items())),
            product=None if group.product is None else self._product(group.product),
        )

    def _reduction(self, stage: Reduce, position: Position) -> Reduction:
        inner = stage_position(stage, position)
        term = self._lowered(stage.source[inner])
        return Reduction(self._results[stage], stage.function, term, tuple(inner[axis] for axis in stage.axes))

    def _product(self, product: Contract) -> Product:
        left, right = (self._lowered(factor).widened() for factor in product_factors(product))
        space, first_row, first_column = (
            coordinates(product.shape),
            len(product.batch),
            product.rank - len(product.columns),
        )
        axes = space[:first_row], space[first_row:first_column], space[first_column:]
        return Product(self._results[product], left, right, *axes, coordinates(product.inner, "inner"))

    def _lowered(self, expr: Expr) -> Expr:
        if expr not in self._done:
            self._done[expr] = self._lower(expr)
        return self._done[expr]

    def _lower(self, expr: Expr) -> Expr:
        if expr.op != "read":
            args = tuple(map(self._lowered, expr.args))
            return expr if args == expr.args else rebuild(expr, args)
        tensor = expr.detail
        if tensor in self._results:
            return self._results[tensor]
        if isinstance(tensor, Map) and tensor in self._group.inlined:
            return self._lowered(tensor.at(expr.args))
        storage = self._storage_of(tensor)
        source = self.sources.setdefault(storage, Source(len(self.sources), storage.layout))
        return node("load", (storage.layout.address(list(map(self._lowered, expr.args))),), tensor.dtype, source)


def _loads(*values: Expr) -> list[Expr]:
    """Largest buffer first."""
    loads = (part for part in walk(*values) if part.op == "load")
    return sorted(loads, key=lambda load: -typical(load.detail.layout.nbytes))


def memory_order(axes: Sequence[Expr], *values: Expr) -> list[int]:
    """The axes from slowest to fastest, as the largest operand that moves along all of them has them."""
    for load in _loads(*values):
        strides = {ZERO: 2**62} | terms_of(load.args[0])[0]
        if all(axis in strides for axis in axes):
            return sorted(range(len(axes)), key=lambda axis: -abs(typical(strides[axes[axis]])))
    return list(range(len(axes)))


def is_contiguous(value: Expr, axes: Sequence[Expr]) -> bool:
    """Whether a step along the last of `axes` is a step of one element in the largest operand."""
    moving = [axis for axis in axes if axis is not ZERO]
    for load in _loads(value)[:1] if moving else []:
        address = substitute(load.args[0], {v: ZERO for v in load.variables if v is not moving[-1]})
        return always_equal(terms_of(address)[0].get(moving[-1], 0), 1)
    return False
