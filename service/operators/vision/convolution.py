"""Convolutions."""

from gpu.errors import Invalid
from gpu.lazy.expr import Expr, fold, literal
from gpu.lazy.reductions import contract
from gpu.lazy.tensor import Tensor, tabulate
from gpu.lazy.views import merge_axes, move_axis
from service.operators.axes import along, expect_rank, expect_shape
from service.operators.registry import operator
from service.operators.vision.windows import AutoPad, Window, sliding_window

FEW_FILTERS = 4  # to a group: below this a tile would be mostly padding
MOST_DIRECT_TAPS = 4096


def convolve(x: Tensor, weights: Tensor, window: Window, group: int) -> Tensor:
    """In the wide dtype. The matrix of patches is only ever an expression: the product reads the image itself."""
    (batch, channels, *_), (filters, depth, *_), rank = x.shape, weights.shape, len(window.axes)
    if group < 1 or channels != depth * group or filters % group:
        message = f"weights of shape {list(weights.shape)} in {group} groups do not fit an input of {list(x.shape)}"
        raise Invalid(message, code="shape_mismatch")
    share = filters // group

    def pixel(image: Expr, channel: Expr, output: tuple[Expr, ...], tap: tuple[Expr, ...]) -> Expr:
        position, inside = window.source(output, tap)
        return inside.where(x[(image, channel, *position)], 0)

    if group > 1 and share < FEW_FILTERS and weights.size <= MOST_DIRECT_TAPS * filters:
        taps = move_axis(weights, 0, -1)

        def direct(image: Expr, kernel: Expr, *output: Expr) -> Expr:
            def step(total: Expr, layer: Expr, *tap: Expr) -> Expr:
                value = pixel(image, kernel // share * depth + layer, output, tap)
                return total + value.widened() * taps[(layer, *tap, kernel)].widened()

            return fold((depth, *window.kernel), literal(0, x.dtype.wide), step)

        return tabulate((batch, filters, *window.outputs), direct)

    patches = tabulate(
        (group, batch, *window.outputs, *window.kernel, depth),
        lambda part, image, *at: pixel(image, part * depth + at[-1], at[:rank], at[rank:-1]),
    )
    packed = weights.reshape((group, share, *weights.shape[1:])).permute([0, *range(3, 3 + rank), 2, 1])
    product = contract(patches, packed, batch_rank=1, inner_rank=rank + 1)
    return merge_axes(product.permute([1, 0, rank + 2, *range(2, rank + 2)]), 1, 3)


def with_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return y
    expect_shape("B", bias, [y.shape[1]])
    return y + along(bias, 1, y.rank).cast(y.dtype)


@operator("Conv")
def conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: list[int] | None = None,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
) -> Tensor:
    expect_rank("X", x, 3)
    expect_rank("W", weights, x.rank, x.rank)
    expect_shape("W", weights, (*weights.shape[:2], *(kernel_shape or weights.shape[2:])))
    window = sliding_window(x.shape[2:], weights.shape[2:], strides, dilations, pads, auto_pad)
    return with_bias(convolve(x, weights, window, group), bias).cast(x.dtype)
