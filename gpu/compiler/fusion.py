"""Decides which tensors are stored, and which kernel computes each of the others on the way."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache

from gpu.compiler.target import Target
from gpu.dtypes import INDEX
from gpu.lazy.expr import ZERO, Expr, coordinates, loops_in, walk
from gpu.lazy.reductions import LONGEST_ROW
from gpu.lazy.sizes import always_equal, typical
from gpu.lazy.tensor import (
    Constant,
    Contract,
    Input,
    Map,
    Position,
    Reduce,
    Reshaped,
    Scatter,
    Tensor,
    Write,
    in_order,
    reshape_position,
)

MOST_FUSED = 96  # tensors in one kernel: bounds compile time and the depth of expressions
MOST_STAGES = 4
MOST_RECOMPUTED = 3  # times that one kernel may compute the same tensor
CHEAP = 4  # operations that cost less than storing their result
FREE_OPERATIONS = {"read", "literal", "variable", "cast", "bitcast"}


@dataclass(eq=False)
class Group:
    """The work of one dispatch: a write into `root`, with the tensors that it computes in registers."""

    root: Tensor
    write: Write
    product: Contract | None = None
    stages: dict[Reduce, Position] = field(default_factory=dict)  # reductions over the same rows, last first
    inlined: dict[Tensor, None] = field(default_factory=dict)
    operands: set[Tensor] = field(default_factory=set)
    has_loop: bool = False

    @property
    def space(self) -> frozenset[Expr]:
        return _variables(coordinates(self.write.shape))

    @property
    def origins(self) -> tuple[str, ...]:
        tensors = [self.product, *reversed(self.stages), *reversed(self.inlined), self.root]
        return tuple(dict.fromkeys(tensor.origin for tensor in tensors if tensor is not None and tensor.origin))

    @property
    def is_simple(self) -> bool:
        """Whether it can still take on a loop or a reduction."""
        return self.product is None and not self.has_loop

    @property
    def rows(self) -> frozenset[Expr]:
        return _variables(next(iter(self.stages.values())))


@dataclass(frozen=True)
class Use:
    """A group reads a tensor at `position` once for each point of `space`; with no `space`, many times."""

    group: Group
    position: Position
    space: frozenset[Expr] | None


@dataclass
class Epilogue:
    """The elementwise work after a product, done on its accumulators."""

    product: Contract
    members: list[Tensor]
    position: Position


def stage_position(stage: Reduce, position: Position) -> Position:
    inner = coordinates(stage.source.shape, "reduced")
    return tuple(inner[axis] if axis in stage.axes else at for axis, at in enumerate(position))


def product_factors(product: Contract) -> tuple[Expr, Expr]:
    return product.factors(coordinates(product.shape), coordinates(product.inner, "inner"))


def _variables(position: Iterable[Expr]) -> frozenset[Expr]:
    return frozenset().union(*(index.variables for index in position))


def _is_plain(position: Position) -> bool:
    """Whether the coordinates are distinct variables, so that each element is read exactly once."""
    moving = [index for index in position if index is not ZERO]
    return all(index.op == "variable" for index in moving) and len(set(moving)) == len(moving)


def fuse(outputs: Sequence[Tensor], target: Target, *, hoist_constants: bool) -> list[Group]:
    """The groups in running order. With `hoist_constants`, work on constants alone is left to be done once."""
    return _Fusion(outputs, target, hoist_constants).groups()


class _Fusion:
    """Walks from the outputs to the inputs, so that all of a tensor's uses are known when its turn comes."""

    def __init__(self, outputs: Sequence[Tensor], target: Target, hoist_constants: bool) -> None:
        self.outputs, self.target, self.hoist_constants = set(outputs), target, hoist_constants
        self.order = in_order(outputs)
        self.place = {tensor: place for place, tensor in enumerate(self.order)}
        self.readers: dict[Tensor, list[Tensor]] = defaultdict(list)
        self.statistics: set[Tensor] = set()  # reductions, and arithmetic on them at their own size
        for tensor in self.order:
            for source in tensor.sources:
                self.readers[source].append(tensor)
            if isinstance(tensor, Reduce) or any(
                s in self.statistics and s.shape == tensor.shape for s in tensor.sources
            ):
                self.statistics.add(tensor)
        self.uses: dict[Tensor, dict[Use, None]] = defaultdict(dict)
        self.epilogues: dict[Tensor, Epilogue] = {}
        self.claimed: set[Tensor] = set()
        self.cost = cache(_cost)

    def groups(self) -> list[Group]:
        for tensor in reversed(self.order):
            if isinstance(tensor, Contract) and not (self.hoist_constants and tensor.is_constant):
                epilogue = self._grow_epilogue(tensor)
                self.epilogues[epilogue.members[-1]] = epilogue
                self.claimed.update(epilogue.members)
        groups: list[Group] = []
        for tensor in reversed(self.order):
            uses = list(self.uses[tensor])
            if isinstance(tensor, Input | Constant) or not (uses or tensor in self.outputs):
                continue
            if tensor in self.outputs or tensor in self.epilogues:
                groups += self._store(tensor)
            elif self.hoist_constants and tensor.is_constant:
                if isinstance(tensor, Map) and self.cost(tensor) == 0 and self._fits(tensor, uses):
                    self._inline(tensor, uses)
            elif isinstance(tensor, Map) and (tensor in self.claimed or self._should_inline(tensor, uses)):
                self._inline(tensor, uses)
            elif isinstance(tensor, Reduce) and self._can_stage(tensor, uses):
                self._stage(tensor, uses[0].group, uses[0].position)
            elif tensor not in self.claimed:
                groups += self._store(tensor)
        return groups[::-1]

    def _grow_epilogue(self, product: Contract) -> Epilogue:
        """Follows one-to-one readers for as long as they come back to a single tensor."""
        positions: dict[Tensor, Position] = {product: coordinates(product.shape)}
        best = Epilogue(product, [product], positions[product])
        waiting = set(self.readers[product])
        last: Tensor = product
        while waiting and last not in self.outputs and len(positions) < MOST_FUSED // 2:
            last = min(waiting, key=self.place.__getitem__)
            operands = {source for member in (*positions, last) for source in member.sources if source not in positions}
            if last in self.claimed or self._bindings(last, operands) > self.target.bindings:
                break
            if not isinstance(last, Map) or (position := _position_after(last, positions)) is None:
                break
            positions[last] = position
            waiting.remove(last)
            if not waiting and (last in self.outputs or last.body.op != "read"):
                best = Epilogue(product, list(positions), position)
            waiting.update(self.readers[last])
        return best

    def _store(self, tensor: Tensor) -> list[Group]:
        if isinstance(tensor, Scatter):
            return [self._open(Group(tensor, write)) for write in reversed(tensor.writes)]
        if epilogue := self.epilogues.get(tensor):
            product, position = epilogue.product, epilogue.position
            value = tensor.at(position) if isinstance(tensor, Map) else tensor[position]
            group = self._open(Group(tensor, Write(product.shape, position, value), product))
            group.operands = {s for member in epilogue.members for s in member.sources} - set(epilogue.members)
            self._record(group, product_factors(product), None)
            return [group]
        position = coordinates(tensor.shape)
        value = tensor.body if isinstance(tensor, Map) else tensor[position]
        group = self._open(Group(tensor, Write(tensor.shape, position, value)))
        if isinstance(tensor, Reduce):
            self._stage(tensor, group, position)
        return [group]

    def _open(self, group: Group) -> Group:
        self._record(group, group.write.expressions, group.space)
        return group

    def _record(self, group: Group, expressions: Sequence[Expr], space: frozenset[Expr] | None) -> None:
        looping = bool(loops_in(*expressions))
        group.has_loop |= looping
        for read in walk(*expressions):
            if read.op == "read":
                self.uses[read.detail][Use(group, read.args, None if looping else space)] = None
                if read.detail not in self.claimed or read.detail in self.epilogues:
                    group.operands.add(read.detail)

    def _inline(self, tensor: Map, uses: list[Use]) -> None:
        for use in uses:
            use.group.inlined[tensor] = None
            use.group.operands.discard(tensor)
            self._record(use.group, [tensor.at(use.position)], use.space)

    def _stage(self, stage: Reduce, group: Group, position: Position) -> None:
        group.stages[stage] = position
        group.operands.discard(stage)
        inner = stage_position(stage, position)
        self._record(group, [stage.source[inner]], _variables(inner))

    def _should_inline(self, tensor: Map, uses: list[Use]) -> bool:
        if not self._fits(tensor, uses):
            return False
        if self.cost(tensor) == 0:  # a join loads from every piece, which is too much for a product to repeat
            is_join = len(tensor.reads) > 1 and typical(tensor.size) <= sum(typical(x.size) for x in tensor.sources)
            return not is_join or all(use.space is not None for use in uses)
        group = uses[0].group
        if len(uses) > MOST_RECOMPUTED or any(use.group is not group or use.space is None for use in uses):
            return False
        read_once = all(use.space and use.space <= _variables(use.position) for use in uses) or not group.space
        if loops_in(tensor.body):
            return read_once and len(uses) == 1 and not group.stages and group.is_simple
        from_buffers = all(isinstance(x, Input) or x.is_constant or always_equal(x.size, 1) for x in tensor.sources)
        return read_once or tensor in self.statistics or (from_buffers and self.cost(tensor) <= CHEAP)

    def _can_stage(self, stage: Reduce, uses: list[Use]) -> bool:
        group, position = uses[0].group, uses[0].position
        if not group.is_simple or isinstance(group.root, Scatter) or len(group.stages) == MOST_STAGES:
            return False
        if any(use.group is not group or use.position != position or use.space is None for use in uses):
            return False
        rows = _variables(position)
        if not _is_plain(position) or not rows <= group.space or (group.stages and rows != group.rows):
            return False
        columns = math.prod(axis.detail[1] for axis in group.space - rows)
        return columns <= LONGEST_ROW and self._fits(stage, uses)

    def _fits(self, tensor: Tensor, uses: list[Use]) -> bool:
        def has_room(group: Group) -> bool:
            needed = self._bindings(group.root, group.operands - {tensor} | set(tensor.sources))
            allowed = max(self.target.bindings, self._bindings(group.root, group.operands))
            return needed <= allowed and len(group.inlined) < MOST_FUSED

        return all(map(has_room, {use.group for use in uses}))

    def _bindings(self, root: Tensor, operands: Iterable[Tensor]) -> int:
        return sum(self.target.windows(tensor.size * tensor.dtype.itemsize) for tensor in (root, *operands))


def _cost(tensor: Map) -> int:
    """Arithmetic on values for one element. Choosing by position, as padding does, is free."""
    if isinstance(tensor, Reshaped):
        return 0

    def is_work(part: Expr) -> bool:
        if part.op == "fold":
            return True
        if part.op == "read":
            return any(inner.op == "read" for inner in walk(*part.args))
        if part.op == "cast" and part.dtype.is_float and part.dtype.bits < 32:
            return True  # it rounds
        positional = part.dtype is INDEX or part.op == "where" or not any(p.op == "read" for p in walk(part))
        return part.op not in FREE_OPERATIONS and not positional

    return sum(map(is_work, walk(tensor.body))) + max(0, len(tensor.reads) - CHEAP)


def _position_after(reader: Map, positions: dict[Tensor, Position]) -> Position | None:
    """The element of `reader` that needs just the given elements of its sources, if there is exactly one."""
    if isinstance(reader, Reshaped):
        return reshape_position(positions[reader.source], reader.source.shape, reader.shape)
    found = set()
    for read in reader.reads:
        if read.detail in positions:
            if not _is_plain(read.args) or _variables(read.args) != _variables(reader.axes):
                return None
            if reader.size != read.detail.size:
                return None
            given = dict(zip(read.args, positions[read.detail], strict=True))
            found.add(tuple(axis if axis is ZERO else given[axis] for axis in reader.axes))
    return found.pop() if len(found) == 1 and not loops_in(reader.body) else None
