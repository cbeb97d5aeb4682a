"""The classification losses."""

from typing import Literal

from gpu.dtypes import BOOL, INDEX
from gpu.lazy.checks import require
from gpu.lazy.expr import Expr
from gpu.lazy.reductions import total
from gpu.lazy.tensor import Tensor, full, tabulate
from service.operators.axes import expect_rank, expect_shape
from service.operators.math.reduction import log_softmax
from service.operators.registry import operator

Reduction = Literal["none", "sum", "mean"]


@operator("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    x: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: Reduction, ignore_index: int | None = None
) -> Tensor:
    expect_rank("input", x, 2)
    expect_shape("target", target, (x.shape[0], *x.shape[2:]))
    classes, axes = x.shape[1], range(target.rank)
    weight = full([classes], 1, x.dtype) if weight is None else weight
    expect_shape("weight", weight, [classes])
    can_ignore = ignore_index is not None and target.dtype.limits[0] <= ignore_index <= target.dtype.limits[1]
    ignored = target.equals(ignore_index or 0) if can_ignore else full(target.shape, False, BOOL)
    require(ignored | ((target >= 0) & (target < classes)), "a target is out of range for {} classes", classes)

    def share(*at: Expr) -> Expr:
        return ignored[at].where(0, weight[target[at].cast(INDEX)].widened())

    def loss(*at: Expr) -> Expr:
        return ignored[at].where(0, -x[(at[0], target[at].cast(INDEX), *at[1:])].widened() * share(*at))

    losses = tabulate(target.shape, loss)
    if reduction == "none":
        return losses.cast(x.dtype)
    divisor = total(tabulate(target.shape, share), axes) if reduction == "mean" else 1
    return (total(losses, axes) / divisor).reshape(()).cast(x.dtype)


@operator("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    reduction: Reduction,
    ignore_index: int | None = None,
) -> tuple[Tensor, Tensor]:
    expect_rank("scores", scores, 2)
    logarithms = log_softmax(scores.widened(), 1)
    weights = None if weights is None else weights.widened()
    loss = negative_log_likelihood(logarithms, labels, weights, reduction=reduction, ignore_index=ignore_index)
    return loss.cast(scores.dtype), logarithms.cast(scores.dtype)
