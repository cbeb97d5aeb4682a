"""Operators that read a shape, or give the same elements another one."""

import math

from gpu.dtypes import INT64
from gpu.errors import Invalid
from gpu.lazy.tensor import Tensor, broadcast_shapes, vector
from service.operators.axes import axes_in, axis_in
from service.operators.registry import operator


@operator("Identity")
def identity(x: Tensor) -> Tensor:
    return x


@operator("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return vector(x.shape[start:end], INT64)


@operator("Size")
def size_of(x: Tensor) -> Tensor:
    return vector([x.size], INT64).reshape(())


@operator("Reshape")
def reshape(x: Tensor, shape: list[int], *, allowzero: bool = False) -> Tensor:
    if shape.count(-1) > 1 or any(extent < -1 for extent in shape):
        raise Invalid(f"shape {shape} may have one -1, and no other negative size")
    if not allowzero:
        if 0 in shape[x.rank :]:
            raise Invalid(f"a 0 in shape {shape} has no dimension of {list(x.shape)} to copy")
        shape = [x.shape[axis] if extent == 0 else extent for axis, extent in enumerate(shape)]
    if -1 in shape:
        rest = -math.prod(shape)
        if rest == 0 or x.size % rest:
            raise Invalid(f"shape {list(x.shape)} cannot be reshaped to {shape}", code="shape_mismatch")
        shape = [x.size // rest if extent == -1 else extent for extent in shape]
    return x.reshape(shape)


@operator("Flatten")
def flatten(x: Tensor, *, axis: int) -> Tensor:
    axis = axis if axis == x.rank else axis_in(x.rank, axis)
    return x.reshape([math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@operator("Squeeze")
def squeeze(x: Tensor, axes: list[int] | None = None) -> Tensor:
    axes = [axis for axis, extent in enumerate(x.shape) if 0 < extent < 2] if axes is None else axes_in(x.rank, axes)
    if any(x.shape[axis] != 1 for axis in axes):
        raise Invalid(f"axes {axes} of shape {list(x.shape)} are not all of size 1", code="shape_mismatch")
    return x.reshape([extent for axis, extent in enumerate(x.shape) if axis not in axes])


@operator("Unsqueeze")
def unsqueeze(x: Tensor, axes: list[int]) -> Tensor:
    shape = list(x.shape)
    for axis in sorted(axes_in(x.rank + len(axes), axes)):
        shape.insert(axis, 1)
    return x.reshape(shape)


@operator("Expand")
def expand(x: Tensor, shape: list[int]) -> Tensor:
    return x.broadcast_to(broadcast_shapes(x.shape, shape))
