"""The map kernel: each thread computes a few neighbouring elements, with no help from others."""

from gpu.compiler.lowering import Lowering, is_contiguous, memory_order
from gpu.compiler.shader import Kernel, Shader
from gpu.compiler.storage import LANES, Storage
from gpu.compiler.target import Target
from gpu.kernels.lanes import Axes, Lanes, Point
from gpu.lazy.expr import TRUE, Expr, coordinates, unflatten, variable
from gpu.lazy.sizes import ceil_div, typical
from gpu.lazy.tensor import Scatter

THREADS = 256
PATCH = 4, 8  # threads down and across that transpose neighbouring blocks, so that both sides use whole cache lines


def map_kernel(lower: Lowering, output: Storage | None, target: Target) -> Kernel:
    """With no `output` given, the result is laid out as the operands are."""
    group, write = lower.group, lower.group.write
    value, space = lower(write.value), coordinates(write.shape)
    order = list(range(len(space))) if output else memory_order(space, value)
    output = output or Storage.laid_out(group.root, order)
    axes = Axes(space[axis] for axis in order)
    owns_padding = not isinstance(group.root, Scatter)
    if group.has_loop or not axes.variables:
        item = variable("item", axes.count)
        stores = [[(axes.at(item), TRUE)]]
    elif (crossing := _crossing_axis(axes, value)) is not None:
        (item, stores), owns_padding = _blocks(axes, crossing), False  # what follows a row may be the next row
    else:
        item = variable("item", ceil_div(axes.count, LANES))
        stores = [axes.lanes(item)]
    address, items = output.address([lower(index) for index in write.position]), item.detail[1]
    return Shader(target, output, owns_padding=owns_padding).build(
        "map",
        ceil_div(items, THREADS),
        threads=THREADS,
        item=item,
        items=items,
        stores=[Lanes.at(points, address, value, lower(write.condition)) for points in stores],
    )


def _crossing_axis(axes: Axes, value: Expr) -> Expr | None:
    """The axis along which the operand is contiguous, if this is a large transpose."""
    *others, last = axes.variables
    if typical(last.detail[1]) < LANES * PATCH[1] or is_contiguous(value, [last]):
        return None
    long = (axis for axis in others if typical(axis.detail[1]) >= LANES * PATCH[0])
    return next((axis for axis in long if is_contiguous(value, [axis])), None)


def _blocks(axes: Axes, crossing: Expr) -> tuple[Expr, list[list[Point]]]:
    """Each thread reads a block of four by four along one axis, and writes it along the other."""
    *others, last = axes.variables
    outer, height, width = Axes(axis for axis in others if axis is not crossing), crossing.detail[1], last.detail[1]
    grid = outer.count, ceil_div(height, LANES * PATCH[0]), ceil_div(width, LANES * PATCH[1]), *PATCH
    item = variable("item", grid[0] * grid[1] * grid[2] * PATCH[0] * PATCH[1])
    rest, patch_row, patch_column, down, across = unflatten(item, grid)
    top, left = (patch_row * PATCH[0] + down) * LANES, (patch_column * PATCH[1] + across) * LANES
    return item, [
        [
            (outer.at(rest) | {crossing: top + row, last: left + lane}, (top + row < height) & (left + lane < width))
            for lane in range(LANES)
        ]
        for row in range(LANES)
    ]
