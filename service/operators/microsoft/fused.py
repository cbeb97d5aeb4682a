"""ONNX Runtime's fusions of activations and normalisations. The compiler fuses anyway, so each is just its parts."""

from gpu.dtypes import FLOAT32, INT32, DType
from gpu.errors import Invalid
from gpu.lazy.checks import require
from gpu.lazy.reductions import mean, total
from gpu.lazy.tensor import Tensor, full
from service.operators.axes import axis_in, expect_rank, expect_shape
from service.operators.indexing.gathers import gather
from service.operators.math.activations import gelu, swish
from service.operators.math.named_activations import named_activation
from service.operators.math.normalization import layer_normalization, rms_normalization
from service.operators.microsoft.schemas import MICROSOFT
from service.operators.registry import operator
from service.operators.tokens.rotary import counted_from
from service.operators.vision.convolution import conv
from service.operators.vision.windows import AutoPad

operator("Gelu", domain=MICROSOFT)(gelu)
operator("QuickGelu", domain=MICROSOFT)(swish)


def _biased(x: Tensor, bias: Tensor | None) -> Tensor:
    """In the wide dtype."""
    if bias is None:
        return x.widened()
    expect_shape("the bias", bias, x.shape[-1:])
    return x.widened() + bias.widened()


@operator("BiasGelu", domain=MICROSOFT)
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return gelu(_biased(x, bias)).cast(x.dtype)


@operator("FastGelu", domain=MICROSOFT)
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(_biased(x, bias), approximate="tanh").cast(x.dtype)


@operator("FusedConv", domain=MICROSOFT)
def fused_conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: list[int] | None = None,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    activation: str | None = None,
    activation_params: list[float] | None = None,
) -> Tensor:
    window = {"kernel_shape": kernel_shape, "strides": strides, "dilations": dilations, "pads": pads}
    y = conv(x, weights, bias, auto_pad=auto_pad, group=group, **window).widened()
    if addend is not None:
        expect_shape("Z", addend, y.shape)
        y += addend.widened()
    parameters = iter(activation_params or [])
    return (named_activation(activation, parameters, parameters)(y) if activation else y).cast(x.dtype)


@operator("SimplifiedLayerNormalization")
def simplified_layer_normalization(
    x: Tensor, scale: Tensor, *, epsilon: float, axis: int = -1, stash_type: DType = FLOAT32
) -> tuple[Tensor, Tensor]:
    wide = x.widened()
    inverse = 1 / (mean(wide * wide, range(axis_in(x.rank, axis), x.rank)) + epsilon).sqrt()
    return rms_normalization(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type), inverse.cast(stash_type)


def _with_skip(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    return _biased(x, bias) + skip.widened().broadcast_to(x.shape)


@operator("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, beta: Tensor | None = None, bias: Tensor | None = None, *, epsilon: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    summed = _with_skip(x, skip, bias)
    y, centre, inverse = layer_normalization(summed, gamma, beta, axis=-1, epsilon=epsilon)
    return y.cast(x.dtype), centre, inverse, summed.cast(x.dtype)


@operator("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_simplified_layer_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    summed = _with_skip(x, skip, bias)
    y, inverse = simplified_layer_normalization(summed, gamma, epsilon=epsilon)
    return y, full(inverse.shape, 0, inverse.dtype), inverse, summed.cast(x.dtype)


@operator("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    words: Tensor,
    segments: Tensor | None,
    word_table: Tensor,
    position_table: Tensor,
    segment_table: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
    *,
    epsilon: float,
    mask_index_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    expect_rank("input_ids", words, 2, 2)
    batch, length = words.shape

    def embedded(name: str, table: Tensor, ids: Tensor) -> Tensor:
        expect_shape(f"{name}_embedding", table, (*table.shape[:1], gamma.size))
        require(ids >= 0, f"a {name} id is negative")
        return gather(table, ids, axis=0).widened().broadcast_to((batch, length, gamma.size))

    positions = counted_from(full((), 0, INT32), length) if positions is None else positions
    summed = embedded("word", word_table, words) + embedded("position", position_table, positions)
    if segments is not None and segment_table is not None:
        summed += embedded("segment", segment_table, segments)
    elif segments is not None or segment_table is not None:
        raise Invalid("segment_ids and segment_embedding must be given together", code="missing_input")
    y, _, _ = layer_normalization(summed, gamma, beta, axis=-1, epsilon=epsilon)
    if mask is None:
        lengths = full([batch], 0, INT32)
    else:
        expect_shape("mask", mask, words.shape)
        lengths = total(mask.equals(1).cast(INT32), [1]).reshape([batch])
    return y.cast(gamma.dtype), lengths, summed.cast(gamma.dtype)
