"""The attention operators that ONNX Runtime's optimisers write."""

import itertools
from collections.abc import Sequence
from typing import Literal

from gpu.dtypes import INDEX
from gpu.errors import Invalid, Unsupported
from gpu.lazy.checks import require
from gpu.lazy.expr import Expr, all_of
from gpu.lazy.tensor import Tensor, full, tabulate
from gpu.lazy.views import concatenate, replaced, strided
from service.operators.axes import along, expect_rank, expect_shape
from service.operators.math.products import matrix_product
from service.operators.microsoft.fused import simplified_layer_normalization
from service.operators.microsoft.schemas import MICROSOFT
from service.operators.registry import operator
from service.operators.tokens.heads import (
    after_past,
    attention_scores,
    attention_weights,
    capped,
    join_heads,
    masked,
    only_where,
    split_heads,
    weighted_values,
)
from service.operators.tokens.rotary import angles_at, counted_from, rotated


def _cut(name: str, x: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
    expect_shape(name, x, replaced(x.shape, axis, sum(sizes)))
    starts = itertools.accumulate(sizes, initial=0)
    return [strided(x, axis, start, size) for start, size in zip(starts, sizes, strict=False)]


def _unstacked(name: str, x: Tensor, axis: int, count: int) -> list[Tensor]:
    expect_rank(name, x, 5, 5)
    return [piece.reshape(replaced(x.shape, axis)) for piece in _cut(name, x, axis, [1] * count)]


def _is_kept(mask: Tensor, batch: int, queries: int, keys: int) -> Tensor:
    """From the ends of the sequences, their ends and starts, or a flag for each key."""
    if mask.rank == 1 and mask.size in (batch, 2 * batch, 3 * batch + 2):

        def element(sample: Expr, head: Expr, row: Expr, column: Expr) -> Expr:
            start = mask[sample + batch].cast(INDEX) if mask.size == 2 * batch else 0
            return (column >= start) & (column < mask[sample].cast(INDEX))

        return tabulate((batch, 1, 1, keys), element)
    if mask.rank in (2, 3):
        return (mask > 0).reshape((mask.shape[0], 1, mask.shape[1] if mask.rank == 3 else 1, mask.shape[-1]))
    if mask.rank == 4 and min(mask.shape[2:]) >= keys >= queries:  # a square for the longest sequence
        return strided(strided(mask, 2, keys - queries, queries), 3, 0, keys) > 0
    raise Invalid(f"a mask of shape {list(mask.shape)} does not fit a batch of {batch}", code="shape_mismatch")


@operator("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: int | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float,
    unidirectional: bool,
    scale: float | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    if cache_indirection is not None:
        raise Unsupported("cache_indirection is not supported")
    query, key, value = _projections(query, key, value, bias, num_heads)
    spare = None
    if past_length is not None and past_key is not None and past_value is not None:  # the caches have a fixed size
        expect_rank("past_key", past_key, 4, 4)
        sizes = [past_length, key.shape[2], past_key.shape[2] - past_length - key.shape[2]]
        if min(sizes) < 0:
            raise Invalid(f"past_sequence_length is {past_length}, which leaves no room in the cache")
        past_key, _, spare_key = _cut("past_key", past_key, 2, sizes)
        past_value, _, spare_value = _cut("past_value", past_value, 2, sizes)
        spare = spare_key, spare_value
    key, value = after_past(past_key, past_value, key, value)
    scores = masked(attention_scores(query, key, scale or None), attention_bias)
    batch, _, queries, keys = scores.shape
    if mask is not None:
        scores = masked(
            scores, _is_kept(mask, batch, queries, keys).where(full((), 0, scores.dtype), mask_filter_value)
        )
    if unidirectional and queries > 1:
        earlier = 0 if past_key is None else past_key.shape[2]
        scores = only_where(scores, lambda _, row, column: column <= row + earlier)
    y = join_heads(weighted_values(attention_weights(scores), key, value).cast(query.dtype))
    return y, *(after_past(key, value, *spare) if spare else (key, value)), scores.cast(query.dtype)


def _projections(
    query: Tensor, key: Tensor | None, value: Tensor | None, bias: Tensor | None, heads: int
) -> list[Tensor]:
    """Query, key and value by head, from any of the ways in which they may be packed."""
    if key is None:
        parts = [part.permute([0, 2, 1, 3]) for part in _unstacked("query", query, 3, 3)]
    elif value is None:
        parts = [split_heads("query", query, heads), *(x.permute([0, 2, 1, 3]) for x in _unstacked("key", key, 3, 2))]
    else:
        named = {"query": query, "key": key, "value": value}
        parts = [x if x.rank == 4 and name != "query" else split_heads(name, x, heads) for name, x in named.items()]
    if any(part.shape[1] != heads for part in parts):
        raise Invalid(f"query, key and value must each have {heads} heads", code="shape_mismatch")
    if bias is not None:
        expect_rank("bias", bias, 1, 1)
        biases = _cut("bias", bias, 0, [heads * part.shape[3] for part in parts])
        for place in range(1 if key is not None and key.rank == 4 else 3):  # a cached key and value have had theirs
            parts[place] += biases[place].reshape((heads, 1, parts[place].shape[3]))
    return parts


@operator("Attention", domain=MICROSOFT)
def projected_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_length: int | None = None,
    *,
    num_heads: int,
    mask_filter_value: float,
    unidirectional: bool,
    past_present_share_buffer: bool,
    do_rotary: bool,
    rotary_embedding_dim: int,
    qkv_hidden_sizes: list[int] | None = None,
    scale: float | None = None,
    output_count: int,
) -> tuple[Tensor, ...]:
    if do_rotary:
        raise Unsupported("do_rotary is not supported; use RotaryEmbedding with MultiHeadAttention")
    if past_present_share_buffer and past_length is None:
        raise Invalid("past_present_share_buffer needs past_sequence_length", code="missing_input")
    expect_rank("input", x, 3, 3)
    expect_rank("weights", weights, 2, 2)
    sizes = qkv_hidden_sizes or [weights.shape[1] // 3] * 3
    expect_shape("weights", weights, (x.shape[2], sum(sizes)))
    projected = matrix_product(x, weights)
    if bias is not None:
        expect_shape("bias", bias, weights.shape[1:])
        projected += bias.widened()
    query, key, value = _cut("the projection", projected.cast(x.dtype), 2, sizes)
    past_key, past_value = (None, None) if past is None else _unstacked("past", past, 0, 2)
    y, key, value, _ = multi_head_attention(
        *(query, key, value, None, mask, attention_bias, past_key, past_value),
        past_length=past_length if past_present_share_buffer else None,
        num_heads=num_heads,
        mask_filter_value=mask_filter_value,
        unidirectional=unidirectional,
        scale=scale,
    )
    return (y, concatenate([part.reshape((1, *part.shape)) for part in (key, value)], 0)) if output_count > 1 else (y,)


@operator("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total_length: int,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    positions: Tensor | None = None,
    attention_bias: Tensor | None = None,
    sink: Tensor | None = None,
    key_scale: Tensor | None = None,
    value_scale: Tensor | None = None,
    query_gain: Tensor | None = None,
    key_gain: Tensor | None = None,
    query_lengths: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: bool,
    local_window_size: int,
    softcap: float,
    smooth_softmax: int,
    do_rotary: bool,
    rotary_interleaved: bool,
    qk_output: Literal[0, 1, 2],
    qk_norm_epsilon: float,
    sliding_window_cache: bool,
    k_quant_type: str,
    v_quant_type: str,
    kv_cache_bit_width: int = 0,
    q_norm_epsilon: float | None = None,
    k_norm_epsilon: float | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    if sliding_window_cache or {k_quant_type, v_quant_type} != {"NONE"}:
        raise Unsupported("a quantised or sliding-window cache is not supported")
    if (key is None) != (value is None) or (past_key is None) != (past_value is None):
        raise Invalid("key and value must be given together, and so must past_key and past_value", code="missing_input")
    if key is None or value is None:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        query, key, value = _cut("query", split_heads("query", query, sum(counts)), 1, counts)
    else:
        query = split_heads("query", query, num_heads)
        key, value = split_heads("key", key, kv_num_heads), split_heads("value", value, kv_num_heads)
    batch, _, queries, _ = query.shape

    ends = last_positions.reshape([batch]) + 1
    require((ends > 0) & (ends <= total_length), "seqlens_k must be from 0 to {}", total_length - 1)
    fresh = ends.minimum(queries)
    if query_lengths is not None:
        expect_shape("query_seqlens", query_lengths, [batch])
        require((query_lengths >= 0) & (query_lengths <= fresh), "query_seqlens must fit the query and seqlens_k")
        fresh = query_lengths
    starts = ends - fresh

    if query_gain is not None:
        query, _ = simplified_layer_normalization(query, query_gain, epsilon=q_norm_epsilon or qk_norm_epsilon)
    if key_gain is not None:
        key, _ = simplified_layer_normalization(key, key_gain, epsilon=k_norm_epsilon or qk_norm_epsilon)
    if do_rotary:
        if cos is None or sin is None:
            raise Invalid("do_rotary needs cos_cache and sin_cache", code="missing_input")
        if positions is None:
            positions = counted_from(starts, queries)
        elif positions.size == 1 or (queries == total_length and query_lengths is None):  # a first prompt
            positions = counted_from(strided(positions.reshape([positions.size]), 0, 0, 1), queries)
        cos, sin = angles_at(positions, cos, sin)
        query, key = (rotated(x, cos, sin, rotary_interleaved) if x.size else x for x in (query, key))
    cached_until = ends if key.shape[2] == 0 else starts  # with no new keys, the cache is another layer's
    key = _appended("past_key", past_key, key, cached_until, total_length)
    value = _appended("past_value", past_value, value, cached_until, total_length)

    def visible(sample: Expr, row: Expr, column: Expr) -> Expr:
        behind = starts[sample].cast(INDEX) + row - column
        bounds = [behind >= 0] * causal + [behind < local_window_size] * (0 <= local_window_size < 2**31)
        return all_of([column < ends[sample].cast(INDEX), *bounds])

    used_key, used_value = (strided(x, 2, 0, total_length) for x in (key, value))
    scores = capped(attention_scores(query, used_key, scale or None), softcap)
    if attention_bias is not None and attention_bias.rank == 4 and attention_bias.shape[3] > total_length:
        attention_bias = strided(attention_bias, 3, 0, total_length)
    scores = masked(scores, attention_bias)
    if sink is not None:
        expect_shape("head_sink", sink, [num_heads])
        sink = along(sink.widened(), 1, 4)
    elif smooth_softmax == 1:
        sink = full((), 0, scores.dtype)
    weights = attention_weights(only_where(scores, visible), sink)
    y = join_heads(weighted_values(weights, used_key, used_value).cast(query.dtype))
    return y, key, value, (weights if qk_output == 2 else only_where(scores, visible, 0)).cast(query.dtype)


def _appended(name: str, past: Tensor | None, new: Tensor, starts: Tensor, least: int) -> Tensor:
    """The cache with `new` at each sample's start and zeros after it, grown to `least` positions if it has fewer."""
    cache = full(replaced(new.shape, 2, 0), 0, new.dtype) if past is None else past
    expect_rank(name, cache, 4, 4)
    expect_shape(name, cache, replaced(new.shape, 2, capacity := cache.shape[2]))
    if cache.dtype is not new.dtype:
        raise Invalid(f"{name} is {cache.dtype}, but the query is {new.dtype}", code="dtype_mismatch")
    require(starts <= capacity, f"seqlens_k counts more earlier positions than the {{}} in {name}", capacity)

    def element(*at: Expr) -> Expr:
        offset = at[2] - starts[at[0]].cast(INDEX)
        return (offset < 0).where(cache[at], (offset < new.shape[2]).where(new[replaced(at, 2, offset)], 0))

    return tabulate(replaced(new.shape, 2, max(capacity, least)), element)
