"""The row kernel: reductions along the same rows one after another, then a map that uses their results."""

from dataclasses import dataclass

from gpu.compiler import scalars
from gpu.compiler.fusion import stage_position
from gpu.compiler.lowering import Lowering, is_contiguous, memory_order
from gpu.compiler.shader import Kernel, Shader
from gpu.compiler.storage import LANES, Storage
from gpu.compiler.target import Target
from gpu.kernels.lanes import Axes, Lanes
from gpu.lazy.expr import Expr, coordinates, literal, substitute, variable
from gpu.lazy.reductions import identity_of
from gpu.lazy.sizes import ceil_div, typical
from gpu.lazy.tensor import Reduce

THREADS = 256
CPU_THREADS = 16  # small, so that a few rows still spread over the cores
BUSY_THREADS = 65536  # enough to fill a large GPU


@dataclass
class Stage:
    function: str
    identity: Expr
    step: Expr
    steps: int
    value: Expr
    result: Expr

    def combine(self, left: str, right: str) -> str:
        return scalars.call(self.function, self.result.dtype, left, right)


def rows_kernel(lower: Lowering, output: Storage | None, target: Target) -> Kernel:
    group = lower.group
    value, space = lower(group.write.value), coordinates(group.write.shape)
    positions = {stage: stage_position(stage, at) for stage, at in reversed(group.stages.items())}
    terms = {stage: lower(stage.source[position]) for stage, position in positions.items()}
    order = list(range(len(space))) if output else memory_order(space, value, *terms.values())
    rows = Axes(space[axis] for axis in order if space[axis] in group.rows)
    columns = Axes(space[axis] for axis in order if space[axis] not in group.rows)
    output = output or Storage.laid_out(group.root, order, pad_rows=bool(columns.variables))
    row = variable("row", rows.count)

    stages = []
    for stage, term in terms.items():
        reduced = [positions[stage][axis] for axis in stage.axes]
        inner = Axes(reduced[axis] for axis in memory_order(reduced, term))
        stages.append(_stage(stage, substitute(term, rows.at(row)), inner, lower.results[stage]))

    width = LANES if columns.variables else 1
    steps = ceil_div(columns.count, width)
    step = variable("step", steps)
    indices = [step * width + lane for lane in range(width)]
    points = [(rows.at(row) | columns.at(index), index < columns.count) for index in indices]
    rows_adjacent = is_contiguous(next(iter(terms.values())), rows.variables)
    longest = max(typical(count) for count in (steps, *(stage.steps for stage in stages)))
    threads = CPU_THREADS if target.cpu_lanes else THREADS
    team = 1 if target.cpu_lanes else _team_size(typical(rows.count), longest, rows_adjacent)
    return Shader(target, output).build(
        "rows",
        ceil_div(rows.count, threads // team),
        threads=threads,
        team=team,
        rows_adjacent=rows_adjacent,
        row=row,
        rows=rows.count,
        stages=stages,
        step=step,
        steps=steps,
        lanes=Lanes.at(points, output.address(space), value),
    )


def _stage(stage: Reduce, term: Expr, inner: Axes, result: Expr) -> Stage:
    identity = literal(identity_of(stage.function, stage.dtype), stage.dtype)
    steps = ceil_div(inner.count, LANES)
    step = variable("step", steps)
    indices = [step * LANES + lane for lane in range(LANES)]
    a, b, c, d = ((index < inner.count).where(substitute(term, inner.at(index)), identity) for index in indices)
    value = a.call(stage.function, b).call(stage.function, c.call(stage.function, d))
    return Stage(stage.function, identity, step, steps, value, result)


def _team_size(rows: int, steps: int, rows_adjacent: bool) -> int:
    """Threads for one row: enough to read whole cache lines, and more while the device has room for them."""
    least, most = (1, THREADS // 16) if rows_adjacent else (32, THREADS)
    team = 1
    while team < min(most, steps) and (team < least or team * rows < BUSY_THREADS):
        team *= 2
    return team
