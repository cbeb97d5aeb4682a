"""Where a stored tensor's elements lie in its buffer."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpu.lazy.expr import Expr, dot, node, strides_of
from gpu.lazy.sizes import ceil_div, content, typical
from gpu.lazy.tensor import Tensor

LANES = 4  # elements that a thread moves at once
PADDED_FROM = 32  # shorter rows would waste too large a share


@dataclass(frozen=True, eq=False)
class Storage:
    tensor: Tensor
    strides: tuple[int, ...]
    nbytes: int

    @classmethod
    def laid_out(cls, tensor: Tensor, order: Sequence[int] | None = None, *, pad_rows: bool = False) -> "Storage":
        """`order` lists the axes from slowest to fastest. Padded rows each start on a whole vector."""
        order = range(tensor.rank) if order is None else order
        extents = [tensor.shape[axis] for axis in order]
        if pad_rows and extents and content(extents[-1]) % LANES and typical(extents[-1]) >= PADDED_FROM:
            extents[-1] = ceil_div(extents[-1], LANES) * LANES
        count, *strides = strides_of([1, *extents])
        return cls(tensor, tuple(strides[order.index(a)] for a in range(tensor.rank)), count * tensor.dtype.itemsize)

    def address(self, position: Sequence[Expr]) -> Expr:
        return dot(position, self.strides)

    def load(self, position: Sequence[Expr]) -> Expr:
        return node("load", (self.address(position),), self.tensor.dtype, self)
