"""ONNX's softmax attention operators."""

import math
from collections.abc import Mapping
from typing import Literal

from gpu.dtypes import BOOL, FLOAT32, INDEX, DType
from gpu.errors import Invalid
from gpu.lazy.checks import require
from gpu.lazy.expr import Expr, all_of
from gpu.lazy.tensor import Tensor
from gpu.lazy.views import padded
from service.graphs.graph import Graph
from service.graphs.tracing import trace_graph
from service.operators.axes import expect_rank, expect_shape
from service.operators.math.reduction import softmax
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

WIDEST_WINDOW = 2**30  # any wider hides nothing, and would overflow an index


@operator("Attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: bool,
    softcap: float,
    qk_matmul_output_mode: Literal[0, 1, 2, 3],
    scale: float | None = None,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    softmax_precision: DType | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
    opset: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    expect_rank("Q", query, 3, 4)
    if is_packed := query.rank == 3:
        query = split_heads("Q", query, q_num_heads)
        key, value = split_heads("K", key, kv_num_heads), split_heads("V", value, kv_num_heads)
    elif opset >= 25 and (q_num_heads, kv_num_heads) != (None, None):
        raise Invalid("q_num_heads and kv_num_heads are only for inputs of rank 3")
    if min(left_window_size, right_window_size) < -1:
        raise Invalid("a window size must be -1 or more")
    key, value = after_past(past_key, past_value, key, value)
    products = attention_scores(query, key, scale)
    batch, _, queries, keys = products.shape
    if lengths is not None:
        if past_key is not None:
            raise Invalid("nonpad_kv_seqlen cannot be used with past_key and past_value")
        expect_shape("nonpad_kv_seqlen", lengths, [batch])
        require((lengths >= 0) & (lengths <= keys), "nonpad_kv_seqlen must be from 0 to {}", keys)
    ahead = 0 if is_causal else right_window_size

    def visible(sample: Expr, row: Expr, column: Expr) -> Expr:
        if lengths is None:
            position, bounds = row + (0 if past_key is None else past_key.shape[2]), []
        else:
            position, bounds = row + lengths[sample].cast(INDEX) - queries, [column < lengths[sample].cast(INDEX)]
        reaches = (position - column, left_window_size), (column - position, ahead)
        return all_of(bounds + [distance <= most for distance, most in reaches if 0 <= most < WIDEST_WINDOW])

    limited = capped(products, softcap)
    scores = only_where(masked(limited, None if mask is None else _lengthened(mask, keys)), visible)
    precision = _precision(softmax_precision, scores)
    weights = attention_weights(scores.cast(precision).widened()).cast(precision).cast(scores.dtype)
    y = weighted_values(weights, key, value).cast(query.dtype)
    shown = (products, limited, scores, weights)[qk_matmul_output_mode]
    return join_heads(y) if is_packed else y, key, value, shown.cast(query.dtype)


def _lengthened(mask: Tensor, keys: int) -> Tensor:
    """The keys beyond a short mask are hidden."""
    if mask.rank == 0 or mask.shape[-1] >= keys:
        return mask
    mask = mask if mask.dtype is BOOL or mask.dtype.is_float else mask.cast(FLOAT32)
    after = [0] * (mask.rank - 1) + [keys - mask.shape[-1]]
    return padded(mask, [0] * mask.rank, after, False if mask.dtype is BOOL else -math.inf)


def _precision(softmax_precision: DType | None, scores: Tensor) -> DType:
    if softmax_precision is not None and not softmax_precision.is_float:
        raise Invalid(f"softmax_precision is {softmax_precision}, but must be a float type")
    return softmax_precision or scores.dtype


@operator("FlexAttention", domain="ai.onnx.preview")
def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    scale: float | None = None,
    softmax_precision: DType | None = None,
    score_mod: Graph | None = None,
    prob_mod: Graph | None = None,
    scope: Mapping[str, Tensor],
) -> Tensor:
    def modified(x: Tensor, name: str, graph: Graph | None) -> Tensor:
        if graph is None:
            return x
        results = trace_graph(graph, [x], scope)
        if [(result.shape, result.dtype) for result in results] != [(x.shape, x.dtype)]:
            raise Invalid(f"{name} must give one tensor, with the shape and dtype of its input")
        return results[0]

    products = attention_scores(query, key, scale)
    scores = modified(products.cast(_precision(softmax_precision, products)), "score_mod", score_mod)
    weights = modified(softmax(scores.widened(), 3).cast(scores.dtype), "prob_mod", prob_mod)
    return weighted_values(weights.cast(products.dtype), key, value).cast(query.dtype)
