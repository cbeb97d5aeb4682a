"""The map kernel: each thread computes a few neighbouring elements, with no help from others."""

from gpu.compiler.lowering import Lowering, memory_order
from gpu.compiler.shader import Kernel, Shader
from gpu.compiler.storage import LANES, Storage
from gpu.compiler.target import Target
from gpu.kernels.lanes import Axes, Lanes
from gpu.lazy.expr import coordinates, variable
from gpu.lazy.sizes import ceil_div
from gpu.lazy.tensor import Scatter

THREADS = 256


def map_kernel(lower: Lowering, output: Storage | None, target: Target) -> Kernel:
    """With no `output` given, the result is laid out as the operands are."""
    group, write = lower.group, lower.group.write
    value, space = lower(write.value), coordinates(write.shape)
    order = list(range(len(space))) if output else memory_order(space, value)
    output = output or Storage.laid_out(group.root, order)
    axes = Axes(space[axis] for axis in order)
    width = 1 if group.has_loop or not axes.variables else LANES
    items = ceil_div(axes.count, width)
    item = variable("item", items)
    indices = [item * width + lane for lane in range(width)]
    points = [(axes.at(index), index < axes.count) for index in indices]
    address = output.address([lower(index) for index in write.position])
    lanes = Lanes.at(points, address, value, lower(write.condition))
    shader = Shader(target, output, owns_padding=not isinstance(group.root, Scatter))
    return shader.build("map", ceil_div(items, THREADS), threads=THREADS, item=item, items=items, lanes=lanes)
