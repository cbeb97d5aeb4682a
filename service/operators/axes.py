"""Checks on axes and ranks that operators share."""

from collections.abc import Iterable

from gpu.errors import Invalid
from gpu.lazy.tensor import Tensor


def axis_in(rank: int, axis: int) -> int:
    """Counted from the front."""
    if not -rank <= axis < rank:
        raise Invalid(f"axis {axis} is out of range for rank {rank}", code="out_of_range")
    return int(axis % rank)


def axes_in(rank: int, axes: Iterable[int]) -> list[int]:
    found = [axis_in(rank, axis) for axis in axes]
    if len(set(found)) < len(found):
        raise Invalid(f"axes {list(axes)} name an axis twice")
    return found


def expect_rank(name: str, x: Tensor, least: int, most: int | None = None) -> None:
    """With no `most`, any rank from `least` up."""
    if x.rank < least or (most is not None and x.rank > most):
        wanted = f"{least} or more" if most is None else f"{least} to {most}" if most > least else least
        raise Invalid(f"{name} has shape {list(x.shape)}, but must have rank {wanted}", code="shape_mismatch")


def expect_shape(name: str, x: Tensor, shape: Iterable[int]) -> None:
    if list(x.shape) != list(shape):
        raise Invalid(f"{name} has shape {list(x.shape)}, but must have {list(shape)}", code="shape_mismatch")


def along(x: Tensor, axis: int, rank: int) -> Tensor:
    """`x` with axes of size 1 after it, so that it broadcasts from `axis` on."""
    return x.reshape(x.shape + (1,) * (rank - axis - x.rank))
