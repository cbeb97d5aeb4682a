"""Pooling."""

from gpu.lazy.expr import Expr, fold, literal
from gpu.lazy.reductions import identity_of, mean, reduce
from gpu.lazy.tensor import Tensor, tabulate
from service.operators.axes import expect_rank
from service.operators.registry import operator
from service.operators.windows import AutoPad, Window, sliding_window


def pooled(x: Tensor, window: Window, function: str) -> Tensor:
    nothing = literal(identity_of(function, x.dtype), x.dtype)

    def element(image: Expr, channel: Expr, *output: Expr) -> Expr:
        def step(so_far: Expr, *tap: Expr) -> Expr:
            position, inside = window.source(output, tap)
            return so_far.call(function, inside.where(x[(image, channel, *position)], nothing))

        return fold(window.kernel, nothing, step)

    return tabulate(x.shape[:2] + window.outputs, element)


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: AutoPad,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    ceil_mode: bool = False,
    storage_order: bool = False,
) -> Tensor:
    expect_rank("X", x, 3)
    return pooled(
        x, sliding_window(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode=ceil_mode), "max"
    )


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    expect_rank("X", x, 2)
    return mean(x, range(2, x.rank))


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    expect_rank("X", x, 2)
    return reduce(x, "max", range(2, x.rank))
