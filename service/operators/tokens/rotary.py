"""Rotary position embeddings."""

from gpu.dtypes import INDEX
from gpu.errors import Invalid
from gpu.lazy.checks import require
from gpu.lazy.expr import Expr
from gpu.lazy.tensor import Tensor, tabulate
from gpu.lazy.views import strided
from service.operators.axes import expect_rank, expect_shape
from service.operators.microsoft.schemas import MICROSOFT
from service.operators.registry import operator
from service.operators.tokens.heads import join_heads, split_heads


def rotated(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """Turns the leading pairs of features in each head, by angles of shape [batch, position, pair]."""
    (batch, _, length, features), pairs = x.shape, cos.shape[-1]
    if 2 * pairs > features:
        raise Invalid(f"{2 * pairs} features cannot be rotated in heads of size {features}", code="shape_mismatch")
    cos, sin = (table.broadcast_to((batch, length, pairs)).widened() for table in (cos, sin))

    def element(sample: Expr, head: Expr, position: Expr, feature: Expr) -> Expr:
        pair, side = (feature // 2, feature % 2) if interleaved else (feature % pairs, feature // pairs)
        partner = feature + (1 - side * 2) * (1 if interleaved else pairs)
        own, other = x[sample, head, position, feature], x[sample, head, position, partner].widened()
        angle = sample, position, pair
        turned = own.widened() * cos[angle] + side.equals(0).where(-other, other) * sin[angle]
        return (feature < 2 * pairs).where(turned.cast(x.dtype), own)

    return tabulate(x.shape, element)


def angles_at(positions: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """The caches' rows for positions of shape [batch, position]."""
    expect_rank("position_ids", positions, 2, 2)
    expect_rank("cos_cache", cos, 2, 2)
    expect_shape("sin_cache", sin, cos.shape)
    count, pairs = cos.shape
    require((positions >= 0) & (positions < count), "a position is out of range for a cos_cache of {} rows", count)

    def rows(table: Tensor) -> Tensor:
        return tabulate((*positions.shape, pairs), lambda *at: table[positions[at[:2]].cast(INDEX), at[2]])

    return rows(cos), rows(sin)


def counted_from(first: Tensor, length: int) -> Tensor:
    """A row of consecutive positions for each element of `first`."""
    return tabulate((first.size, length), lambda row, step: first.reshape([first.size])[row] + step.cast(first.dtype))


@operator("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: bool,
    rotary_embedding_dim: int,
    num_heads: int | None = None,
) -> Tensor:
    expect_rank("X", x, 3, 4)
    heads = split_heads("X", x, num_heads) if x.rank == 3 else x
    if positions is not None:
        cos, sin = angles_at(positions, cos, sin)
    expect_rank("cos_cache", cos, 3, 3)
    expect_shape("sin_cache", sin, cos.shape)
    if 2 * cos.shape[2] != (features := rotary_embedding_dim or heads.shape[3]):
        raise Invalid(f"cos_cache has {cos.shape[2]} columns, not half of {features}", code="shape_mismatch")
    y = rotated(heads, cos, sin, interleaved)
    return join_heads(y) if x.rank == 3 else y


@operator("RotaryEmbedding", domain=MICROSOFT)
def microsoft_rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: bool,
    rotary_embedding_dim: int,
    num_heads: int,
    scale: float,  # ONNX Runtime ignores it
    is_packed_batching: bool,  # only lets a sequence be longer than the caches, as it always may here
) -> Tensor:
    expect_rank("input", x, 3, 4)
    expect_rank("cos_cache", cos, 2, 2)
    if positions.size == 1 and positions.rank < 2:
        positions = counted_from(positions, x.shape[-2])
    if x.rank == 3 and not num_heads and not rotary_embedding_dim:
        num_heads = x.shape[2] // (2 * cos.shape[1])
    if 0 < rotary_embedding_dim < 2 * cos.shape[1]:
        cos, sin = (strided(table, 1, 0, rotary_embedding_dim // 2) for table in (cos, sin))
    return rotary_embedding(
        x, cos, sin, positions, interleaved=interleaved, rotary_embedding_dim=rotary_embedding_dim, num_heads=num_heads
    )
