"""Normalisations."""

from collections.abc import Sequence

from gpu.dtypes import FLOAT32, DType
from gpu.errors import Unsupported
from gpu.lazy.reductions import mean
from gpu.lazy.tensor import Tensor
from service.operators.axes import along, axis_in, expect_rank, expect_shape
from service.operators.registry import operator


def moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Mean and variance, in two passes: one pass loses a small variance beside a large mean."""
    centre = mean(x, axes)
    return centre, mean((x - centre) * (x - centre), axes)


@operator("LayerNormalization")
def layer_normalization(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int, epsilon: float, stash_type: DType = FLOAT32
) -> tuple[Tensor, Tensor, Tensor]:
    wide = x.widened()
    centre, variance = moments(wide, range(axis_in(x.rank, axis), x.rank))
    inverse = 1 / (variance + epsilon).sqrt()
    y = (wide - centre) * inverse * scale.widened().broadcast_to(x.shape)
    y = y if bias is None else y + bias.widened().broadcast_to(x.shape)
    return y.cast(x.dtype), centre.cast(stash_type), inverse.cast(stash_type)


@operator("BatchNormalization", since=9)
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    centre: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    training_mode: bool = False,
) -> Tensor:
    if training_mode:
        raise Unsupported("training mode is not supported")
    expect_rank("X", x, 2)
    for name, parameter in {"scale": scale, "B": bias, "mean": centre, "var": variance}.items():
        expect_shape(name, parameter, [x.shape[1]])
    scale, bias, centre, variance = (along(p.cast(x.dtype.wide), 1, x.rank) for p in (scale, bias, centre, variance))
    return ((x.widened() - centre) * (scale / (variance + epsilon).sqrt()) + bias).cast(x.dtype)
