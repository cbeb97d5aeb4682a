"""The contract kernel: a register-tiled matrix product whose operands and result are arbitrary expressions."""

from dataclasses import dataclass
from types import SimpleNamespace

from gpu.compiler.fusion import product_factors
from gpu.compiler.lowering import Lowering, is_contiguous
from gpu.compiler.shader import Kernel, Shader
from gpu.compiler.storage import LANES, Storage
from gpu.compiler.target import Target
from gpu.kernels.lanes import Axes, Lanes
from gpu.kernels.tiles import Tile, choose_tile
from gpu.lazy.expr import ZERO, Expr, coordinates, substitute, variable
from gpu.lazy.sizes import ceil_div, typical
from gpu.lazy.tensor import Contract, Position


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
    """A thread's part in copying one operand's tile to workgroup memory."""

    def __init__(self, name: str, operand: Operand, tile_number: Expr, width: int, depth: int, thread: Expr) -> None:
        self.name, self.operand, self.depth, self.quads = name, operand, depth, width // LANES
        if is_contiguous(operand.value, operand.inner.variables):
            quad, layer = thread // (depth // LANES), thread % (depth // LANES)
        else:
            quad, layer = thread % self.quads, thread // self.quads
        self.fetches = thread < self.quads * depth // LANES
        self.outer, self.inner = tile_number * width + quad * LANES, layer * LANES
        self.slot = self.inner * self.quads + quad

    def block(self, step: Expr) -> list[list[Expr]]:
        first = step * self.depth + self.inner
        return [[self.operand.at(self.outer + lane, first + k) for lane in range(LANES)] for k in range(LANES)]


def contract_kernel(lower: Lowering, product: Contract, output: Storage | None, target: Target) -> Kernel:
    group, space = lower.group, coordinates(product.shape)
    first_row, first_column = len(product.batch), product.rank - len(product.columns)
    batch, rows, columns = Axes(space[:first_row]), Axes(space[first_row:first_column]), Axes(space[first_column:])
    inner = Axes(coordinates(product.inner, "inner"))
    tile = choose_tile(typical(batch.count), typical(rows.count), typical(columns.count), product.dtype, target)
    row_tiles, column_tiles = ceil_div(rows.count, tile.rows), ceil_div(columns.count, tile.columns)
    steps = ceil_div(inner.count, tile.depth)
    extents = {
        "batch": batch.count,
        "tile_row": row_tiles,
        "tile_column": column_tiles,
        "thread": tile.threads,
        "thread_row": tile.down,
        "thread_column": tile.across,
        "step": steps,
        "next_step": steps,
        "finished": tile.thread_rows * tile.thread_columns // LANES,
    }
    v = SimpleNamespace(**{name: variable(name, extent) for name, extent in extents.items()})
    left, right = (
        Operand(substitute(lower(factor).widened(), batch.at(v.batch)), outer, inner)
        for factor, outer in zip(product_factors(product), (rows, columns), strict=True)
    )

    def column_of(quad: Expr | int) -> Expr:
        return v.tile_column * tile.columns + (v.thread_column + quad * tile.across) * LANES  # type: ignore[no-any-return]

    output = output or Storage.laid_out(group.root, _produced_order(group.write.position, space), pad_rows=True)
    sum_lanes = [variable(f"sum[{lane}]", dtype=product.dtype) for lane in range(LANES)]
    row, first = _finished_row(tile, v), column_of(v.finished % (tile.thread_columns // LANES))
    points = [
        (
            batch.at(v.batch) | rows.at(row) | columns.at(first + lane) | {lower.results[product]: sum_lanes[lane]},
            (row < rows.count) & (first + lane < columns.count),
        )
        for lane in range(LANES)
    ]

    def multiply_add(total: str, scale: str, quad: str) -> str:
        return (
            f"{total} = fma(vec4({scale}), {quad}, {total});"
            if product.dtype.is_float
            else f"{total} += {scale} * {quad};"
        )

    return Shader(target, output).build(
        "contract_staged" if tile.staged else "contract_broadcast",
        batch.count * row_tiles * column_tiles,
        T=product.dtype.wgsl,
        tile=tile,
        v=v,
        zero=ZERO,
        row_tiles=row_tiles,
        column_tiles=column_tiles,
        steps=steps,
        multiply_add=multiply_add,
        sides=[
            Slab("left", left, v.tile_row, tile.rows, tile.depth, v.thread),
            Slab("right", right, v.tile_column, tile.columns, tile.depth, v.thread),
        ],
        left_quad=lambda at: [
            left.at(v.tile_row * tile.rows + v.thread + at, v.step * LANES + k) for k in range(LANES)
        ],
        right_quad=lambda k, quad: [right.at(column_of(quad) + lane, v.step * LANES + k) for lane in range(LANES)],
        sum_lanes=sum_lanes,
        lanes=Lanes.at(points, output.address(group.write.position), lower(group.write.value)),
    )


def _finished_row(tile: Tile, v: SimpleNamespace) -> Expr:
    """A thread's rows come in fours, spaced by the thread grid."""
    own: Expr = v.finished // (tile.thread_columns // LANES)
    first: Expr = v.tile_row * tile.rows + v.thread_row * LANES
    return first + own // LANES * (LANES * tile.down) + own % LANES


def _produced_order(position: Position, space: Position) -> list[int]:
    """The result's axes in the order that the kernel makes them. It is what keeps a convolution channels-last."""
    return sorted(range(len(position)), key=lambda axis: max(map(space.index, position[axis].variables), default=-1))
