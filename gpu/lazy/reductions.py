"""Sums, extremes and products of tensors, cut into pieces that one kernel can finish."""

import math
from collections.abc import Sequence

from gpu.dtypes import BOOL, UINT32, DType
from gpu.errors import Invalid, TooLarge
from gpu.lazy.expr import Expr, literal, unflatten
from gpu.lazy.sizes import ceil_div, typical
from gpu.lazy.tensor import Constant, Contract, Reduce, Tensor, full, interned, tabulate

# Longer runs are summed in pieces: it spreads the work, bounds the rounding error, and keeps a shader under the
# 65,535 loop iterations after which Mesa 22 silently stops it.
LONGEST_ROW = 16384
PIECE = 2048
SMALLEST_TILE = 32  # outputs in one matrix below which tiles would be mostly padding


def identity_of(function: str, dtype: DType) -> float:
    lowest, highest = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    return {"add": 0, "mul": 1, "max": lowest, "min": highest}[function]


def reduce(x: Tensor, function: str, axes: Sequence[int]) -> Tensor:
    """Combines along `axes` with "add", "mul", "max" or "min", in at least 32 bits. The axes stay, with size 1."""
    shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
    axes = sorted(axis for axis in axes if x.shape[axis] != 1)
    count = math.prod(x.shape[axis] for axis in axes)
    if count == 0:
        return full(shape, identity_of(function, x.dtype), x.dtype)
    if not axes:
        return x
    wide = x.cast(UINT32) if x.dtype is BOOL else x.widened()
    if count <= LONGEST_ROW:
        return interned(Reduce, wide, tuple(axes), function).cast(x.dtype)
    kept = [axis for axis in range(x.rank) if axis not in axes]
    pieces = _in_pieces(wide.permute(kept + axes), len(kept), len(axes), identity_of(function, wide.dtype))
    partial = reduce(pieces, function, [len(kept) + 1])
    return reduce(partial, function, [len(kept)]).reshape(shape).cast(x.dtype)


def total(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce(x, "add", axes)


def mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    return (total(x.widened(), axes) / math.prod(x.shape[axis] for axis in axes)).cast(x.dtype)


def _in_pieces(x: Tensor, first: int, rank: int, fill: float) -> Tensor:
    """`rank` axes, from `first` on, as one run cut into [pieces, PIECE]."""
    extents = x.shape[first : first + rank]
    count = math.prod(extents)
    if count > 2**31 - PIECE:
        raise TooLarge(f"a sum over {count} elements is over the limit of {2**31 - PIECE}")

    def element(*at: Expr) -> Expr:
        index = at[first] * PIECE + at[first + 1]
        value = x[(*at[:first], *unflatten(index, extents), *at[first + 2 :])]
        return (index < count).where(value, literal(fill, x.dtype))

    return tabulate((*x.shape[:first], ceil_div(count, PIECE), PIECE, *x.shape[first + rank :]), element)


def contract(left: Tensor, right: Tensor, batch_rank: int = 0, inner_rank: int = 1) -> Tensor:
    """`left[*batch, *rows, *inner] * right[*batch, *inner, *columns]` summed over `inner`, in the wide dtype."""
    product = interned(Contract, left, _prepacked(right, batch_rank, inner_rank), batch_rank, inner_rank)
    if product.inner != right.shape[batch_rank : batch_rank + inner_rank]:
        message = f"shapes {list(left.shape)} and {list(right.shape)} differ in the dimension that is summed"
        raise Invalid(message, code="shape_mismatch")
    rows, columns, inner = map(math.prod, (product.rows, product.columns, product.inner))
    if inner == 0 or product.size == 0:
        return full(product.shape, 0, product.dtype)
    if 1 in (typical(rows), typical(columns)) or typical(rows * columns) < SMALLEST_TILE:
        return _matrix_vector(product)
    if inner <= LONGEST_ROW:
        return product
    left = _in_pieces(left, left.rank - inner_rank, inner_rank, 0)
    order = [*range(batch_rank), left.rank - 2, *range(batch_rank, left.rank - 2), left.rank - 1]
    partial = contract(left.permute(order), _in_pieces(right, batch_rank, inner_rank, 0), batch_rank + 1)
    return total(partial, [batch_rank]).reshape(product.shape)


def _prepacked(weights: Tensor, batch_rank: int, inner_rank: int) -> Tensor:
    """Stored with the summed axes last. Tiles read either order well, but a matrix-vector product only this one."""
    inner = range(batch_rank, batch_rank + inner_rank)
    if not isinstance(weights, Constant) or weights.shape[inner[-1]] % 4:
        return weights
    order = [*(axis for axis in range(weights.rank) if axis not in inner), *inner]
    stored = weights.permute(order)
    return tabulate(weights.shape, lambda *at: stored[[at[axis] for axis in order]])


def _matrix_vector(product: Contract) -> Tensor:
    """With no reuse for a tile to exploit, a product is a reduction over rows."""

    def term(*at: Expr) -> Expr:
        left, right = product.factors(at[: product.rank], at[product.rank :])
        return left.widened() * right.widened()

    terms = tabulate(product.shape + product.inner, term)
    return total(terms, range(product.rank, terms.rank)).reshape(product.shape)
