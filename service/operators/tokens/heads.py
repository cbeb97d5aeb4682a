"""What the attention operators share. Between them, tensors are [batch, head, position, feature]."""

import math
from collections.abc import Callable

from gpu.dtypes import BOOL
from gpu.errors import Invalid
from gpu.lazy.expr import Expr
from gpu.lazy.reductions import contract, reduce, total
from gpu.lazy.tensor import Tensor, tabulate
from gpu.lazy.views import concatenate, merge_axes, replaced
from service.operators.axes import expect_rank, expect_shape
from service.operators.math.activations import tanh


def split_heads(name: str, x: Tensor, heads: int | None) -> Tensor:
    """From [batch, position, head * feature]."""
    expect_rank(name, x, 3, 3)
    if heads is None or heads < 1:
        raise Invalid(f"{name} has rank 3, so it needs a positive number of heads")
    if x.shape[2] % heads:
        raise Invalid(f"{name} of shape {list(x.shape)} does not split into {heads} heads", code="shape_mismatch")
    return x.reshape((*x.shape[:2], heads, x.shape[2] // heads)).permute([0, 2, 1, 3])


def join_heads(x: Tensor) -> Tensor:
    return merge_axes(x.permute([0, 2, 1, 3]), 2, 4)


def after_past(past_key: Tensor | None, past_value: Tensor | None, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    if past_key is None and past_value is None:
        return key, value
    if past_key is None or past_value is None:
        raise Invalid("past_key and past_value must be given together", code="missing_input")
    return concatenate([past_key, key], 2), concatenate([past_value, value], 2)


def _by_shared_head(x: Tensor, shared: Tensor) -> Tensor:
    """`x @ shared`, where neighbouring heads of `x` use one head of `shared`: they become more rows of its product."""
    (batch, heads, rows, inner), groups = x.shape, shared.shape[1]
    if groups == 0 or heads % groups:
        raise Invalid(f"{heads} query heads cannot share {groups} key and value heads", code="shape_mismatch")
    return merge_axes(contract(x.reshape((batch, groups, heads // groups, rows, inner)), shared, batch_rank=2), 1, 3)


def attention_scores(query: Tensor, key: Tensor, scale: float | None) -> Tensor:
    """[batch, head, query, key], in the wide dtype."""
    expect_rank("the query", query, 4, 4)
    expect_rank("the key", key, 4, 4)
    expect_shape("the key", key, (query.shape[0], *key.shape[1:3], query.shape[3]))
    scale = 1 / math.sqrt(query.shape[3]) if scale is None else scale
    return _by_shared_head(query, key.permute([0, 1, 3, 2])) * scale


def capped(scores: Tensor, softcap: float) -> Tensor:
    return tanh(scores / softcap) * softcap if softcap > 0 else scores


def masked(scores: Tensor, mask: Tensor | None) -> Tensor:
    """A boolean mask says which scores count; another is added."""
    if mask is None:
        return scores
    mask = mask.broadcast_to(scores.shape)
    if mask.dtype is BOOL:
        return mask.where(scores, -math.inf)
    bias = mask.cast(scores.dtype)
    return bias.equals(-math.inf).where(bias, scores + bias)


def only_where(scores: Tensor, visible: Callable[[Expr, Expr, Expr], Expr], hidden: float = -math.inf) -> Tensor:
    """Hides a key from a query unless `visible(sample, query, key)`."""
    return tabulate(scores.shape, lambda *at: visible(at[0], at[2], at[3]).where(scores[at], hidden))


def attention_weights(scores: Tensor, sink: Tensor | None = None) -> Tensor:
    """Softmax, with zeros for a query that sees no key. A `sink` is one more score, which has no value."""
    peak = reduce(scores, "max", [3])
    peak = peak if sink is None else peak.maximum(sink)
    is_blind = peak.equals(-math.inf)
    powers = (scores - is_blind.where(0, peak)).call("exp_of_difference")
    denominator = total(powers, [3]) if sink is None else total(powers, [3]) + (sink - peak).exp()
    return powers * is_blind.where(0, 1 / denominator)


def weighted_values(weights: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """In the wide dtype of `weights`."""
    expect_rank("the value", value, 4, 4)
    expect_shape("the value", value, replaced(key.shape, 3, value.shape[3]))
    return _by_shared_head(weights, value.cast(weights.dtype))
