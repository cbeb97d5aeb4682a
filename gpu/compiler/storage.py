"""Where a stored tensor's elements lie in its buffer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpu.dtypes import DType
from gpu.lazy.expr import Expr, dot, strides_of
from gpu.lazy.sizes import ceil_div, content, typical
from gpu.lazy.tensor import Shape, Tensor

LANES = 4  # elements that a thread moves at once
PADDED_FROM = 32  # shorter rows would waste too large a share


class Layout(NamedTuple):
    dtype: DType
    strides: tuple[int, ...]
    nbytes: int

    @classmethod
    def of(cls, shape: Shape, dtype: DType, order: Sequence[int] | None = None, *, pad_rows: bool = False) -> "Layout":
        """`order` lists the axes from slowest to fastest. Padded rows each start on a whole vector."""
        order = range(len(shape)) if order is None else order
        extents = [shape[axis] for axis in order]
        if pad_rows and extents and content(extents[-1]) % LANES and typical(extents[-1]) >= PADDED_FROM:
            extents[-1] = ceil_div(extents[-1], LANES) * LANES
        count, *strides = strides_of([1, *extents])
        return cls(dtype, tuple(strides[order.index(axis)] for axis in range(len(shape))), count * dtype.itemsize)

    def address(self, position: Sequence[Expr]) -> Expr:
        return dot(position, self.strides)


class Source(NamedTuple):
    """A buffer that a kernel loads from, known only by its place among them."""

    number: int
    layout: Layout


@dataclass(frozen=True, eq=False)
class Storage:
    tensor: Tensor
    layout: Layout
