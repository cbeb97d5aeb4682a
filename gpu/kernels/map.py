"""The map kernel: each thread computes a few neighbouring elements, with no help from others."""

import math

from gpu.compiler.lowering import Work, is_contiguous, memory_order
from gpu.compiler.shader import Kernel, Shader
from gpu.compiler.storage import LANES, Layout
from gpu.compiler.target import Target
from gpu.kernels.lanes import Axes, Lanes, Point
from gpu.lazy.expr import TRUE, Expr, loops_in, unflatten, variable, walk
from gpu.lazy.sizes import ceil_div, typical

THREADS = 256
WINDOW_LOADS = range(9, 25)  # for one element; with more, a block of them would not fit in registers
LOOPED_LOADS = range(5, 25)  # for one row of a larger window
MANY_WINDOWS = 16384
PATCH = 4, 8  # threads down and across that transpose neighbouring blocks, so that both sides use whole cache lines
CPU_PATCH = 16, 4


def map_kernel(work: Work, target: Target) -> Kernel:
    """Where it may choose, it lays the result out as the operands are."""
    value, space = work.value, work.space
    order = list(range(len(space))) if work.layout else memory_order(space, value)
    output = work.layout or Layout.of(work.shape, value.dtype, order)
    axes, owns_padding = Axes(space[axis] for axis in order), not work.is_partial
    is_dense = axes.variables and not loops_in(work.condition, *work.position)
    block = _block_shape(axes, value, CPU_PATCH if target.cpu_lanes else PATCH) if is_dense else None
    if block:
        (item, points), owns_padding = _blocks(axes, *block), False  # what follows a row may be the next row
    elif not is_dense or loops_in(value):
        item = variable("item", axes.count)
        points = [[(axes.at(item), TRUE)]]
    else:
        item = variable("item", ceil_div(axes.count, LANES))
        points = [axes.lanes(item)]
    address, items = output.address(work.position), item.detail[1]
    stores = [Lanes.at(neighbours, address, value, work.condition) for neighbours in points]
    shader = Shader(target, output, owns_padding=owns_padding)
    if block:
        shader.share_loops(*(value for lanes in stores for value in lanes.values))
    return shader.build("map", ceil_div(items, THREADS), threads=THREADS, item=item, items=items, stores=stores)


def _block_shape(axes: Axes, value: Expr, patch: tuple[int, int]) -> tuple[Expr, tuple[int, int]] | None:
    """For a large transpose, the operand's contiguous axis; for a window, an axis along which windows overlap."""
    *others, last = axes.variables
    loops = loops_in(value)
    if len(loops) > 1 or any(loop.op != "fold" for loop in loops):
        return None
    if sum(part.op == "load" for part in walk(*loops or [value])) in (LOOPED_LOADS if loops else WINDOW_LOADS):
        is_large = others and min(typical(others[-1].detail[1]), typical(last.detail[1])) >= LANES
        return (others[-1], (1, 1)) if is_large and typical(axes.count) >= MANY_WINDOWS else None
    if loops or typical(last.detail[1]) < LANES * patch[1] or is_contiguous(value, [last]):
        return None
    long = (axis for axis in others if typical(axis.detail[1]) >= LANES * patch[0])
    return next(((axis, patch) for axis in long if is_contiguous(value, [axis])), None)


def _blocks(axes: Axes, second: Expr, patch: tuple[int, int]) -> tuple[Expr, list[list[Point]]]:
    """Each thread computes four neighbours along the last axis, at four neighbouring places along `second`."""
    *others, last = axes.variables
    outer, height, width = Axes(axis for axis in others if axis is not second), second.detail[1], last.detail[1]
    grid = outer.count, ceil_div(height, LANES * patch[0]), ceil_div(width, LANES * patch[1]), *patch
    item = variable("item", math.prod(grid))
    rest, patch_row, patch_column, down, across = unflatten(item, grid)
    top, left = (patch_row * patch[0] + down) * LANES, (patch_column * patch[1] + across) * LANES
    return item, [
        [
            (outer.at(rest) | {second: top + row, last: left + lane}, (top + row < height) & (left + lane < width))
            for lane in range(LANES)
        ]
        for row in range(LANES)
    ]
