"""Turns a group's reads of lazy tensors into loads from buffers, and follows the order of those in memory."""

from collections.abc import Callable, Sequence

from gpu.compiler.fusion import Group
from gpu.compiler.storage import Storage
from gpu.lazy.expr import ZERO, Expr, rebuild, substitute, terms_of, variable, walk
from gpu.lazy.sizes import always_equal, typical
from gpu.lazy.tensor import Map, Tensor


class Lowering:
    """Inlined tensors become their expressions; a stage or a product becomes the variable that holds its result."""

    def __init__(self, group: Group, storage_of: Callable[[Tensor], Storage]) -> None:
        self.group, self.storage_of = group, storage_of
        self.results: dict[Tensor, Expr] = {
            stage: variable(f"result{number}", dtype=stage.dtype) for number, stage in enumerate(reversed(group.stages))
        }
        if group.product is not None:
            self.results[group.product] = variable("product", dtype=group.product.dtype)
        self._done: dict[Expr, Expr] = {}

    def __call__(self, expr: Expr) -> Expr:
        if expr not in self._done:
            self._done[expr] = self._lower(expr)
        return self._done[expr]

    def _lower(self, expr: Expr) -> Expr:
        if expr.op != "read":
            args = tuple(map(self, expr.args))
            return expr if args == expr.args else rebuild(expr, args)
        tensor = expr.detail
        if tensor in self.results:
            return self.results[tensor]
        if isinstance(tensor, Map) and tensor in self.group.inlined:
            return self(tensor.at(expr.args))
        return self.storage_of(tensor).load([self(index) for index in expr.args])


def _loads(*values: Expr) -> list[Expr]:
    """Largest buffer first."""
    loads = (part for part in walk(*values) if part.op == "load")
    return sorted(loads, key=lambda load: -typical(load.detail.nbytes))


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
