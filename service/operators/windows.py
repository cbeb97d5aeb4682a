"""The sliding window that convolutions and pools share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from gpu.errors import Invalid
from gpu.lazy.expr import TRUE, Expr, all_of, coordinates, fold, literal
from gpu.lazy.reductions import identity_of, reduce
from gpu.lazy.sizes import always_equal, ceil_div
from gpu.lazy.tensor import Position, Tensor, tabulate

AutoPad = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]

LONGEST_LOOP = 256  # taps: a larger window is shared between threads


@dataclass(frozen=True)
class WindowAxis:
    extent: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    outputs: int

    def source(self, output: Expr, tap: Expr) -> Expr:
        return output * self.stride + tap * self.dilation - self.before


@dataclass(frozen=True)
class Window:
    axes: list[WindowAxis]
    overhangs: bool = False  # `ceil_mode` lets the last window pass the padding

    @property
    def kernel(self) -> tuple[int, ...]:
        return tuple(axis.kernel for axis in self.axes)

    @property
    def outputs(self) -> tuple[int, ...]:
        return tuple(axis.outputs for axis in self.axes)

    def source(self, output: Sequence[Expr], tap: Sequence[Expr]) -> tuple[list[Expr], Expr]:
        """The input position under a tap, and whether it is inside the input."""
        position = [axis.source(*pair) for axis, *pair in zip(self.axes, output, tap, strict=True)]
        inside = all_of(
            (TRUE if always_equal(axis.before, 0) else at >= 0)
            & (TRUE if always_equal(axis.after, 0) and not self.overhangs else at < axis.extent)
            for axis, at in zip(self.axes, position, strict=True)
        )
        return position, inside


def per_axis(name: str, values: Sequence[int] | None, count: int, least: int) -> Sequence[int]:
    """An attribute's values, which default to `least`."""
    if values and (len(values) != count or any(value < least for value in values)):
        raise Invalid(f"{name} is {list(values)}, but must be {count} numbers of at least {least}")
    return values or [least] * count


def sliding_window(
    extents: Sequence[int],
    kernel: Sequence[int],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: AutoPad = "NOTSET",
    *,
    ceil_mode: bool = False,
) -> Window:
    rank = len(extents)
    kernel, pads = per_axis("the kernel's shape", kernel or [0], rank, 1), per_axis("pads", pads, 2 * rank, 0)
    strides, dilations = per_axis("strides", strides, rank, 1), per_axis("dilations", dilations, rank, 1)
    if auto_pad != "NOTSET" and any(pads):
        raise Invalid(f"pads cannot be given with auto_pad {auto_pad}")
    axes = []
    for extent, size, stride, dilation, before, after in zip(
        extents, kernel, strides, dilations, pads[:rank], pads[rank:], strict=True
    ):
        span = (size - 1) * dilation + 1
        if auto_pad.startswith("SAME"):
            padding = max(0, (ceil_div(extent, stride) - 1) * stride + span - extent)
            before = padding // 2 if auto_pad == "SAME_UPPER" else padding - padding // 2
            after = padding - before
        room = extent + before + after - span
        outputs = room // stride + 1
        if ceil_mode and auto_pad == "NOTSET":
            outputs = min(ceil_div(room, stride) + 1, ceil_div(extent + before, stride))
        if outputs < 1 and extent != 0:
            raise Invalid(f"a window of {span} does not fit a padded size of {room + span}", code="shape_mismatch")
        axes.append(WindowAxis(extent, size, stride, dilation, before, after, max(outputs, 0)))
    return Window(axes, ceil_mode)


def over_taps(
    shape: Sequence[int], taps: Sequence[int], function: str, term: Callable[[Position, Position], Expr]
) -> Tensor:
    """At each position of `shape`, `term(position, tap)` combined over a grid of taps, as `reduce` would."""
    rank = len(shape)
    if math.prod(taps) > LONGEST_LOOP:
        terms = tabulate((*shape, *taps), lambda *at: term(at[:rank], at[rank:]))
        return reduce(terms, function, range(rank, terms.rank)).reshape(shape)
    dtype = term(coordinates(shape), coordinates(taps, "tap")).dtype
    nothing = literal(identity_of(function, dtype), dtype)
    return tabulate(shape, lambda *at: fold(taps, nothing, lambda so_far, *tap: so_far.call(function, term(at, tap))))
