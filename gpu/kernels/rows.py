"""The row kernel: reductions along the same rows one after another, then a map that uses their results."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from gpu.compiler import scalars
from gpu.compiler.lowering import Work, is_contiguous, memory_order
from gpu.compiler.shader import Kernel, Shader
from gpu.compiler.storage import LANES, Layout
from gpu.compiler.target import Target
from gpu.kernels.lanes import Axes, Lanes, Point
from gpu.kernels.teams import UNROLLED_STEPS, Team, choose_team
from gpu.lazy.expr import Expr, literal, substitute, variable
from gpu.lazy.reductions import identity_of
from gpu.lazy.sizes import ceil_div, is_static, typical

Part = TypeVar("Part")


class Walk(Generic[Part]):
    """A thread's way along its share of a row: one part for each step if they are few, else one for a loop."""

    def __init__(self, axes: Axes, team: Team, part: Callable[[list[Point]], Part]) -> None:
        self.steps = ceil_div(axes.count, LANES)
        self.counter: Expr | None = None
        if is_static(self.steps) and self.steps <= UNROLLED_STEPS * team.size:
            steps = [variable("member", team.size) + first for first in range(0, self.steps, team.size)]
        else:
            self.counter = variable("step", self.steps)
            steps = [self.counter]
        self.parts = [part(axes.lanes(step)) for step in steps]


@dataclass
class Stage:
    name: str
    function: str
    identity: Expr
    walk: Walk[Expr]
    result: Expr

    def combine(self, other: str) -> str:
        return scalars.call(self.function, self.result.dtype, self.name, other)


def rows_kernel(work: Work, target: Target) -> Kernel:
    value, space, terms = work.value, work.space, [reduction.term for reduction in work.reductions]
    order = list(range(len(space))) if work.layout else memory_order(space, value, *terms)
    rows = Axes(space[axis] for axis in order if space[axis] in work.rows)
    columns = Axes(space[axis] for axis in order if space[axis] not in work.rows)
    output = work.layout or Layout.of(work.shape, value.dtype, order, pad_rows=bool(columns.variables))
    row = variable("row", rows.count)
    in_row = partial(substitute, values=rows.at(row))

    inner = [Axes(over[axis] for axis in memory_order(over, term)) for _, _, term, over in work.reductions]
    longest = max(typical(axes.count) for axes in (columns, *inner))
    rows_adjacent = is_contiguous(terms[0], rows.variables)
    team = choose_team(typical(rows.count), ceil_div(longest, LANES), target, rows_adjacent=rows_adjacent)

    stages = []
    for number, ((result, function, term, _), axes) in enumerate(zip(work.reductions, inner, strict=True)):
        identity = literal(identity_of(function, result.dtype), result.dtype)
        walk = Walk(axes, team, partial(_combined, function, identity, in_row(term)))
        stages.append(Stage(f"total{number}", function, identity, walk, result))
    stores = Walk(columns, team, partial(Lanes.at, address=in_row(output.address(space)), value=in_row(value)))
    return Shader(target, output).build(
        "rows",
        ceil_div(rows.count, team.rows),
        team=team,
        row=row,
        member=variable("member", team.size),
        rows=rows.count,
        stages=stages,
        stores=stores,
    )


def _combined(function: str, identity: Expr, term: Expr, points: list[Point]) -> Expr:
    a, b, c, d = (inside.where(substitute(term, point), identity) for point, inside in points)
    return a.call(function, b).call(function, c.call(function, d))
