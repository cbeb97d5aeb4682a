"""Operators that move elements by rules known from the shapes alone."""

import itertools
from typing import Literal

from gpu.errors import Invalid
from gpu.lazy.expr import Expr
from gpu.lazy.sizes import ceil_div
from gpu.lazy.tensor import Tensor, tabulate
from gpu.lazy.views import concatenate, padded, strided
from service.operators.axes import axes_in, axis_in, expect_rank
from service.operators.registry import operator


@operator("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    if perm is not None and sorted(perm) != list(range(x.rank)):
        raise Invalid(f"perm {perm} is not an ordering of the {x.rank} axes")
    return x.permute(range(x.rank)[::-1] if perm is None else perm)


@operator("Concat")
def concat(*inputs: Tensor, axis: int = 1) -> Tensor:
    return concatenate(inputs, axis_in(inputs[0].rank, axis))


@operator("Split")
def split_(
    x: Tensor,
    split: list[int] | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    output_count: int,
    opset: int,
) -> tuple[Tensor, ...]:
    axis = axis_in(x.rank, axis)
    extent = x.shape[axis]
    if num_outputs is not None and (split or num_outputs != output_count):
        raise Invalid(f"num_outputs must be the number of outputs, {output_count}, and cannot be given with split")
    if not split:
        part = ceil_div(extent, output_count)
        split = [part] * (output_count - 1) + [extent - part * (output_count - 1) if opset >= 18 else part]
    if sum(split) != extent or any(size < 0 for size in split) or len(split) != output_count:
        raise Invalid(
            f"a size of {extent} does not split as {split} into {output_count} outputs", code="shape_mismatch"
        )
    starts = itertools.accumulate(split, initial=0)
    return tuple(strided(x, axis, start, size) for start, size in zip(starts, split, strict=False))


@operator("Slice")
def slice_(
    x: Tensor, starts: list[int], ends: list[int], axes: list[int] | None = None, steps: list[int] | None = None
) -> Tensor:
    axes = axes_in(x.rank, range(len(starts)) if axes is None else axes)
    steps = [1] * len(starts) if steps is None else steps
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise Invalid("starts, ends, axes and steps differ in length", code="shape_mismatch")
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step == 0:
            raise Invalid("a step is 0")
        extent = x.shape[axis]
        start, end = (bound + extent if bound < 0 else bound for bound in (start, end))
        if step > 0:
            start, end = min(max(start, 0), extent), min(max(end, 0), extent)
        else:
            start, end = min(max(start, 0), extent - 1), min(max(end, -1), extent - 1)
        step = max(-(2**31 - 1), min(step, 2**31 - 1))
        x = strided(x, axis, start, max(0, ceil_div(end - start if step > 0 else start - end, abs(step))), step)
    return x


@operator("Tile", since=6)
def tile(x: Tensor, repeats: list[int]) -> Tensor:
    if len(repeats) != x.rank or any(count < 0 for count in repeats):
        raise Invalid(f"repeats {repeats} must be a count for each of the {x.rank} axes")
    shape = [extent * count for extent, count in zip(x.shape, repeats, strict=True)]
    return tabulate(shape, lambda *at: x[[index % extent for index, extent in zip(at, x.shape, strict=True)]])


@operator("Tile", until=6)
def tile_one_axis(x: Tensor, tiles: int, axis: int) -> Tensor:
    return tile(x, [int(tiles) if other == axis_in(x.rank, int(axis)) else 1 for other in range(x.rank)])


@operator("Pad")
def pad(
    x: Tensor,
    pads: list[int],
    value: Tensor | float = 0,
    axes: list[int] | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"],
    paddings: list[int] | None = None,
) -> Tensor:
    pads = pads if paddings is None else paddings
    axes = axes_in(x.rank, range(x.rank) if axes is None else axes)
    if len(pads) != 2 * len(axes):
        raise Invalid(f"pads has {len(pads)} entries, but must have two for each of {len(axes)} axes")
    before, after = [0] * x.rank, [0] * x.rank
    for place, axis in enumerate(axes):
        before[axis], after[axis] = pads[place], pads[place + len(axes)]
    if mode == "constant":
        return padded(x, before, after, value.reshape(())[()] if isinstance(value, Tensor) else value)
    x = padded(x, [min(amount, 0) for amount in before], [min(amount, 0) for amount in after], 0)
    shape = [max(first, 0) + extent + max(last, 0) for first, extent, last in zip(before, x.shape, after, strict=True)]
    if x.size == 0 and 0 not in shape:
        raise Invalid(f"an empty axis cannot be padded in mode {mode!r}")

    def source(index: Expr, axis: int) -> Expr:
        extent, index = x.shape[axis], index - max(before[axis], 0)
        if shape[axis] == extent:
            return index
        if mode == "edge" or extent == 1:
            return index.clamp(0, extent - 1)
        return index % extent if mode == "wrap" else extent - 1 - abs(index % (2 * extent - 2) - (extent - 1))

    return tabulate(shape, lambda *at: x[[source(index, axis) for axis, index in enumerate(at)]])


@operator("Trilu")
def trilu(x: Tensor, k: int = 0, *, upper: bool) -> Tensor:
    expect_rank("input", x, 2)
    k = max(-x.shape[-2], min(k, x.shape[-1]))
    return tabulate(x.shape, lambda *at: (at[-1] - at[-2] >= k if upper else at[-1] - at[-2] <= k).where(x[at], 0))


def _check_blocks(x: Tensor, blocksize: int, *divided: int) -> None:
    if blocksize < 1 or any(extent % blocksize for extent in divided):
        raise Invalid(f"shape {list(x.shape)} does not divide into blocks of {blocksize}", code="shape_mismatch")


@operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    expect_rank("input", x, 4, 4)
    batch, channels, height, width = x.shape
    _check_blocks(x, blocksize, channels, channels // max(blocksize, 1))
    depth = channels // blocksize**2
    if mode == "DCR":
        blocks = x.reshape([batch, blocksize, blocksize, depth, height, width]).permute([0, 3, 4, 1, 5, 2])
    else:
        blocks = x.reshape([batch, depth, blocksize, blocksize, height, width]).permute([0, 1, 4, 2, 5, 3])
    return blocks.reshape([batch, depth, height * blocksize, width * blocksize])


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    expect_rank("input", x, 4, 4)
    batch, channels, height, width = x.shape
    _check_blocks(x, blocksize, height, width)
    height, width = height // blocksize, width // blocksize
    blocks = x.reshape([batch, channels, height, blocksize, width, blocksize])
    order = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    return blocks.permute(order).reshape([batch, channels * blocksize**2, height, width])
