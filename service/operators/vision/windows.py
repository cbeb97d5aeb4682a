"""The sliding window that convolutions and pools share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from gpu.errors import Invalid, TooLarge
from gpu.lazy.expr import TRUE, ZERO, Expr, all_of, coordinates, fold, literal
from gpu.lazy.reductions import identity_of, reduce
from gpu.lazy.sizes import always_equal, ceil_div
from gpu.lazy.tensor import Position, Tensor, tabulate
from gpu.lazy.views import replaced

AutoPad = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]

LONGEST_AXIS = 2**31  # positions are 32-bit
LONGEST_LOOP = 256  # taps: a larger window is shared between threads


@dataclass(frozen=True)
class WindowAxis:
    extent: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    outputs: int = 0

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def reach(self) -> int:
        """More than any position that is computed along this axis."""
        return self.before + self.extent + self.after + self.kernel * self.dilation + self.stride

    def padded_by(self, padding: int, auto_pad: AutoPad) -> "WindowAxis":
        before = padding // 2 if auto_pad == "SAME_UPPER" else padding - padding // 2
        return replace(self, before=before, after=padding - before)

    def source(self, output: Expr, tap: Expr) -> Expr:
        return output * self.stride + tap * self.dilation - self.before

    def taps_between(self, output: Expr, start: int, stop: int) -> Expr:
        """How many taps of a window fall on the positions from `start` up to `stop`."""
        origin = self.source(output, ZERO)
        first, end = ((-origin + edge + self.dilation - 1) // self.dilation for edge in (start, stop))
        return (end.minimum(self.kernel) - first.maximum(0)).maximum(0)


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

    def only(self, axis: int, extents: Sequence[int]) -> "Window":
        """The part that slides along one axis, for an input whose other axes have these `extents`."""
        still = [WindowAxis(extent, 1, 1, 1, 0, 0, extent) for extent in extents]
        return Window(list(replaced(still, axis, self.axes[axis])), self.overhangs)


def per_axis(name: str, values: Sequence[int] | None, count: int, least: int) -> Sequence[int]:
    """An attribute's values, which default to `least`."""
    if values and (len(values) != count or any(value < least for value in values)):
        raise Invalid(f"{name} is {list(values)}, but must be {count} numbers of at least {least}")
    return values or [least] * count


def window_axes(
    extents: Sequence[int],
    kernel: Sequence[int],
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    pads: Sequence[int] | None,
    auto_pad: AutoPad,
) -> list[WindowAxis]:
    """The attributes, checked, before any automatic padding and with no outputs counted."""
    rank = len(extents)
    kernel, pads = per_axis("the kernel's shape", kernel or [0], rank, 1), per_axis("pads", pads, 2 * rank, 0)
    strides, dilations = per_axis("strides", strides, rank, 1), per_axis("dilations", dilations, rank, 1)
    if auto_pad != "NOTSET" and any(pads):
        raise Invalid(f"pads cannot be given with auto_pad {auto_pad}")
    axes = list(map(WindowAxis, extents, kernel, strides, dilations, pads[:rank], pads[rank:]))
    if any(axis.reach >= LONGEST_AXIS for axis in axes):
        raise TooLarge(f"a padded axis with its window and its steps must be shorter than {LONGEST_AXIS}")
    return axes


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
    axes = []
    for axis in window_axes(extents, kernel, strides, dilations, pads, auto_pad):
        extent, stride, span = axis.extent, axis.stride, axis.span
        if auto_pad.startswith("SAME"):
            axis = axis.padded_by(max(0, (ceil_div(extent, stride) - 1) * stride + span - extent), auto_pad)
        room = extent + axis.before + axis.after - span
        outputs = room // stride + 1
        if ceil_mode and auto_pad == "NOTSET":
            outputs = min(ceil_div(room, stride) + 1, ceil_div(extent + axis.before, stride))
        if outputs < 1 and extent != 0:
            raise Invalid(f"a window of {span} does not fit a padded size of {room + span}", code="shape_mismatch")
        axes.append(replace(axis, outputs=max(outputs, 0)))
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
