"""The contract kernel: a register-tiled matrix product whose operands and result are arbitrary expressions."""

from dataclasses import dataclass, replace

from gpu.compiler.lowering import Work, is_contiguous
from gpu.compiler.shader import Kernel, Shader
from gpu.compiler.storage import LANES, Layout
from gpu.compiler.target import Target
from gpu.compiler.tiles import Problem, Tile
from gpu.kernels.lanes import Axes, Lanes
from gpu.lazy.expr import Expr, substitute, variable
from gpu.lazy.sizes import ceil_div, typical
from gpu.lazy.tensor import Position


class Grid:
    """The variables that the templates define: which tile a workgroup has, and which part of it a thread."""

    def __init__(self, tile: Tile, batch: int, rows: int, columns: int, inner: int) -> None:
        self.tile = tile
        self.row_tiles, self.column_tiles = ceil_div(rows, tile.rows), ceil_div(columns, tile.columns)
        self.steps = ceil_div(inner, tile.depth)
        self.batch, self.step = variable("batch", batch), variable("step", self.steps)
        self.tile_row, self.tile_column = (
            variable("tile_row", self.row_tiles),
            variable("tile_column", self.column_tiles),
        )
        self.thread = variable("thread", tile.threads)
        self.thread_row, self.thread_column = variable("thread_row", tile.down), variable("thread_column", tile.across)
        self.finished = variable("finished", tile.quads)

    def row(self, own: Expr) -> Expr:
        """A thread's rows come in fours, spaced by the thread grid; so do its columns."""
        quad = self.thread_row + own // LANES * self.tile.down
        return self.tile_row * self.tile.rows + quad * LANES + own % LANES

    def column(self, quad: Expr | int) -> Expr:
        return self.tile_column * self.tile.columns + (self.thread_column + quad * self.tile.across) * LANES


@dataclass
class Operand:
    """One side of the product as a matrix of `outer` by `inner`."""

    value: Expr
    outer: Axes
    inner: Axes

    def at(self, outer: Expr, inner: Expr) -> Expr:
        """Beyond the inner edge it is zero. Beyond the outer one it is anything, as those results are not stored."""
        value = substitute(self.value, self.outer.at(outer) | self.inner.at(inner))
        return (inner < self.inner.count).where(value, 0)


class Slab:
    """A thread's part in copying one operand's tile to workgroup memory: a block of four by four."""

    def __init__(
        self, name: str, operand: Operand, grid: Grid, first: Expr, width: int, number: Expr, base: int
    ) -> None:
        self.name, self.quads, self.base = name, width // LANES, base
        layers = grid.tile.depth // LANES
        if is_contiguous(operand.value, operand.inner.variables):
            # Pairs of threads read 32 bytes in a row; more would collide in the banks of workgroup memory.
            quad, layer = number // 2 % self.quads, number // (2 * self.quads) * 2 + number % 2
        else:
            quad, layer = number % self.quads, number // self.quads
        self.fetches = number.within(self.quads * layers)
        self.slot = layer * LANES * self.quads + quad + base
        outer, inner = first + quad * LANES, grid.step * grid.tile.depth + layer * LANES
        self.block = [[operand.at(outer + lane, inner + k) for lane in range(LANES)] for k in range(LANES)]


def contract_kernel(work: Work, target: Target) -> Kernel:
    product = work.product
    assert product
    dtype = product.result.dtype
    batch, rows, columns, inner = map(Axes, (product.batch, product.rows, product.columns, product.inner))
    sizes = batch.count, rows.count, columns.count, inner.count
    problem = Problem._make([*map(typical, sizes), dtype.wgsl])
    tile = target.tile_for(problem)
    grid = Grid(tile, *sizes)
    left, right = (
        Operand(substitute(factor, batch.at(grid.batch)), outer, inner)
        for factor, outer in ((product.left, rows), (product.right, columns))
    )

    order = _produced_order(work.position, work.space)
    output = work.layout or Layout.of(work.shape, work.value.dtype, order, pad_rows=True)
    sums = [variable(f"sum[{lane}]", dtype=dtype) for lane in range(LANES)]
    across = tile.thread_columns // LANES
    row, column = grid.row(grid.finished // across), grid.column(grid.finished % across)
    points = [
        (
            batch.at(grid.batch) | rows.at(row) | columns.at(column + lane) | {product.result: sums[lane]},
            (row < rows.count) & (column + lane < columns.count),
        )
        for lane in range(LANES)
    ]
    kernel = Shader(target, output).build(
        "contract_staged" if tile.staged else "contract_broadcast",
        batch.count * grid.row_tiles * grid.column_tiles,
        T=dtype.wgsl,
        tile=tile,
        at=grid,
        left=left,
        right=right,
        slabs=_slabs(grid, left, right) if tile.staged else [],
        sum_lanes=sums,
        lanes=Lanes.at(points, output.address(work.position), work.value),
    )
    return replace(kernel, problem=problem)


def _slabs(grid: Grid, left: Operand, right: Operand) -> list[Slab]:
    """Where there are more threads than blocks, the first fetch the left operand and the last the right."""
    tile = grid.tile
    idle = tile.threads - tile.columns * tile.depth // LANES**2
    left_quads = tile.rows * tile.depth // LANES
    return [
        Slab("left", left, grid, grid.tile_row * tile.rows, tile.rows, grid.thread, 0),
        Slab("right", right, grid, grid.tile_column * tile.columns, tile.columns, grid.thread - idle, left_quads),
    ]


def _produced_order(position: Position, space: Position) -> list[int]:
    """The result's axes in the order that the kernel makes them. It is what keeps a convolution channels-last."""
    return sorted(range(len(position)), key=lambda axis: max(map(space.index, position[axis].variables), default=-1))
