"""Normalisations."""

from collections.abc import Sequence
from typing import Literal

from gpu.dtypes import FLOAT32, FLOAT64, DType
from gpu.errors import Invalid
from gpu.lazy.expr import Expr
from gpu.lazy.reductions import mean, reduce, total
from gpu.lazy.tensor import Position, Tensor
from gpu.lazy.views import replaced
from service.operators.axes import along, axes_in, axis_in, expect_rank, expect_shape
from service.operators.registry import operator
from service.operators.vision.pooling import lp_norm
from service.operators.vision.windows import over_taps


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


def _stashed(x: Tensor, stash_type: DType) -> Tensor:
    """At the precision asked for, or better."""
    return x.cast(FLOAT64) if stash_type is FLOAT64 else x.widened()


@operator("RMSNormalization")
def rms_normalization(x: Tensor, scale: Tensor, *, axis: int, epsilon: float, stash_type: DType = FLOAT32) -> Tensor:
    wide = _stashed(x, stash_type)
    inverse = 1 / (mean(wide * wide, range(axis_in(x.rank, axis), x.rank)) + epsilon).sqrt()
    return (wide * inverse * scale.cast(wide.dtype).broadcast_to(x.shape)).cast(scale.dtype)


def _standardized(x: Tensor, axes: Sequence[int], epsilon: float, scale: Tensor, bias: Tensor) -> Tensor:
    """`scale` and `bias` apply from axis 1 on."""
    centre, variance = moments(x, axes)
    scale, bias = (along(parameter.cast(x.dtype), 1, x.rank) for parameter in (scale, bias))
    return (x - centre) * (1 / (variance + epsilon).sqrt()) * scale + bias


@operator("InstanceNormalization")
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    expect_rank("input", x, 2)
    expect_shape("scale", scale, x.shape[1:2])
    expect_shape("B", bias, x.shape[1:2])
    return _standardized(x.widened(), range(2, x.rank), epsilon, scale, bias).cast(x.dtype)


@operator("GroupNormalization")
def group_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float, opset: int, stash_type: DType = FLOAT32
) -> Tensor:
    expect_rank("X", x, 2)
    if num_groups < 1 or x.shape[1] % num_groups:
        raise Invalid(f"{x.shape[1]} channels do not divide into {num_groups} groups", code="shape_mismatch")
    share = x.shape[1] // num_groups
    scaled_share = share if opset >= 21 else 1  # earlier, a whole group had one scale
    expect_shape("scale", scale, [num_groups * scaled_share])
    expect_shape("bias", bias, scale.shape)
    groups = _stashed(x, stash_type).reshape(replaced(x.shape, 1, num_groups, share))
    scale, bias = (parameter.reshape((num_groups, scaled_share)) for parameter in (scale, bias))
    return _standardized(groups, range(2, groups.rank), epsilon, scale, bias).cast(x.dtype).reshape(x.shape)


@operator("BatchNormalization")
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    centre: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    opset: int,
    output_count: int,
    training_mode: bool = False,
    is_test: bool = False,
    spatial: bool = True,
) -> tuple[Tensor, ...]:
    expect_rank("X", x, 1)
    wide = x.widened().reshape(x.shape if x.rank > 1 else (*x.shape, 1))
    features = wide.shape[1:2] if spatial or (opset < 7 and scale.rank == 1) else wide.shape[1:]
    for name, parameter in {"scale": scale, "B": bias, "mean": centre, "var": variance}.items():
        expect_shape(name, parameter, features)

    def normalized(*parameters: Tensor) -> Tensor:
        scale, bias, centre, variance = (along(p.cast(wide.dtype), 1, wide.rank) for p in parameters)
        return ((wide - centre) * (scale / (variance + epsilon).sqrt()) + bias).cast(x.dtype).reshape(x.shape)

    def updated(running: Tensor, present: Tensor) -> Tensor:
        kept = running.widened()
        return (kept * momentum + present.cast(kept.dtype) * (1 - momentum)).cast(running.dtype)

    if opset < 14:
        training_mode = not is_test if opset < 7 else output_count > 1
    if not training_mode:
        return (normalized(scale, bias, centre, variance),)
    present = [moment.reshape(features) for moment in moments(wide, [0, *range(1 + len(features), wide.rank)])]
    running = map(updated, (centre, variance), present)
    return normalized(scale, bias, *present), *running, *(moment.cast(x.dtype) for moment in present)


@operator("MeanVarianceNormalization")
def mean_variance_normalization(x: Tensor, *, axes: list[int], epsilon: float = 1e-9) -> Tensor:
    centre, variance = moments(x.widened(), axes_in(x.rank, axes or range(x.rank)))
    return ((x.widened() - centre) / (variance.sqrt() + epsilon)).cast(x.dtype)


@operator("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int, p: Literal[1, 2]) -> Tensor:
    """Dividing by the largest element first keeps squares from overflowing or vanishing."""
    axes, wide = [axis_in(x.rank, axis)], x.widened()
    peak = reduce(abs(wide), "max", axes)
    scaled = wide / (peak.equals(0) | peak.call("is_inf")).where(1, peak)
    norm = lp_norm(scaled, p, lambda powers: total(powers, axes))
    return (scaled / norm.equals(0).where(1, norm)).cast(x.dtype)


@operator("LRN")
def local_response_normalization(x: Tensor, *, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    expect_rank("X", x, 2)
    if size < 1:
        raise Invalid(f"size is {size}, but must be at least 1")
    channels = x.shape[1]
    before, after = (min(reach, channels) for reach in ((size - 1) // 2, size // 2))

    def square(at: Position, tap: Position) -> Expr:
        channel = at[1] + tap[0] - before
        value = x[replaced(at, 1, channel)].widened()
        return channel.within(channels).where(value * value, 0)

    squares = over_taps(x.shape, [before + 1 + after], "add", square)
    return (x.widened() / (squares * (alpha / size) + bias).call("pow", beta)).cast(x.dtype)
