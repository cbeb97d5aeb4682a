"""Operators that read at positions given by data."""

from gpu.dtypes import INDEX
from gpu.errors import Invalid
from gpu.lazy.checks import require_between
from gpu.lazy.expr import Expr
from gpu.lazy.tensor import Constant, Tensor, elementwise, tabulate
from gpu.lazy.views import replaced, strided
from service.operators.axes import axis_in, expect_rank
from service.operators.registry import operator


def checked_indices(indices: Tensor, extent: int) -> Tensor:
    """As positions from 0, failing the run if one lies outside `extent`."""
    message = "an index is out of range for an axis of size {}"
    if not isinstance(indices, Constant):
        require_between(indices, -extent, extent - 1, message, extent)
    elif indices.size and not -extent <= int(indices.array.min()) <= int(indices.array.max()) < extent:
        raise Invalid(message.format(extent), code="out_of_range")

    def from_front(index: Expr) -> Expr:
        position = index.cast(INDEX)
        return (position < 0).where(position + extent, position)

    return elementwise(from_front, indices)


@operator("Gather")
def gather(data: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis = axis_in(data.rank, axis)
    positions, end = checked_indices(indices, data.shape[axis]), axis + indices.rank
    shape = replaced(data.shape, axis, *indices.shape)
    return tabulate(shape, lambda *at: data[(*at[:axis], positions[at[axis:end]], *at[end:])])


def check_element_indices(data: Tensor, indices: Tensor, axis: int) -> None:
    expect_rank("indices", indices, data.rank, data.rank)
    if any(indices.shape[other] > data.shape[other] for other in range(data.rank) if other != axis):
        raise Invalid(f"indices of shape {list(indices.shape)} reach beyond {list(data.shape)}", code="shape_mismatch")


@operator("GatherElements")
def gather_elements(data: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis = axis_in(data.rank, axis)
    check_element_indices(data, indices, axis)
    positions = checked_indices(indices, data.shape[axis])
    return tabulate(indices.shape, lambda *at: data[replaced(at, axis, positions[at])])


def checked_tuples(indices: Tensor, extents: tuple[int, ...]) -> list[Tensor]:
    """The last axis of `indices` as one tensor of positions for each axis that it addresses."""
    expect_rank("indices", indices, 1)
    if indices.shape[-1] > len(extents):
        raise Invalid(
            f"index tuples of length {indices.shape[-1]} are too long for {list(extents)}", code="shape_mismatch"
        )
    parts = (
        strided(indices, indices.rank - 1, part, 1).reshape(indices.shape[:-1]) for part in range(indices.shape[-1])
    )
    return list(map(checked_indices, parts, extents))


@operator("GatherND")
def gather_nd(data: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    if not 0 <= batch_dims < min(data.rank, indices.rank) or data.shape[:batch_dims] != indices.shape[:batch_dims]:
        message = f"shapes {list(data.shape)} and {list(indices.shape)} do not share {batch_dims} batch dimensions"
        raise Invalid(message, code="shape_mismatch")
    parts, outer = checked_tuples(indices, data.shape[batch_dims:]), indices.rank - 1
    shape = indices.shape[:-1] + data.shape[batch_dims + len(parts) :]
    return tabulate(shape, lambda *at: data[(*at[:batch_dims], *(part[at[:outer]] for part in parts), *at[outer:])])
