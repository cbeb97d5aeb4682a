"""Matrix products and convolutions of quantised tensors. Integers are summed exactly, in int32."""

from typing import Any

from gpu.dtypes import FLOAT32, INT16
from gpu.lazy.tensor import Constant, Tensor
from service.operators.axes import expect_rank, expect_shape
from service.operators.math.products import matrix_product
from service.operators.microsoft.schemas import MICROSOFT
from service.operators.quantized.quantization import dynamic_quantize_linear, quantized, spread
from service.operators.registry import operator
from service.operators.vision.convolution import conv, with_bias
from service.operators.vision.windows import AutoPad

ROWS, COLUMNS = -2, -1


def _single(name: str, value: Tensor) -> Tensor:
    if value.size != 1:
        expect_shape(name, value, [])
    return value.reshape(())


def _per_line(name: str, values: Tensor, matrix: Tensor, axis: int) -> Tensor:
    """One value for the whole matrix, or one for each of its `ROWS` or `COLUMNS`."""
    if values.size == 1 or matrix.rank < 2:
        return _single(name, values)
    if values.rank == 1:
        return spread(name, values, matrix, axis)
    shape = list(matrix.shape)
    shape[COLUMNS if axis == ROWS else ROWS] = 1
    return values.broadcast_to(shape)


def _is_zero(zero_point: Tensor) -> bool:
    return isinstance(zero_point, Constant) and not zero_point.array.any()


def _centred(x: Tensor, zero_point: Tensor | None) -> Tensor:
    """With nothing to subtract, weights stay one byte each."""
    dtype = FLOAT32 if x.dtype.is_float else INT16
    return x.cast(dtype) if zero_point is None or _is_zero(zero_point) else x.cast(dtype) - zero_point.cast(dtype)


@operator("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    left = _centred(a, None if a_zero is None else _per_line("a_zero_point", a_zero, a, ROWS))
    right = _centred(b, None if b_zero is None else _per_line("b_zero_point", b_zero, b, COLUMNS))
    if left.dtype is not right.dtype:
        left, right = left.cast(FLOAT32), right.cast(FLOAT32)
    return matrix_product(left, right)


def _product_scale(a: Tensor, a_scale: Tensor, b: Tensor, b_scale: Tensor) -> Tensor:
    scale = _per_line("a_scale", a_scale, a, ROWS).widened() * _per_line("b_scale", b_scale, b, COLUMNS).widened()
    lost = [axis % scale.rank for axis, x in ((ROWS, a), (COLUMNS, b)) if x.rank == 1 and scale.rank >= -axis]
    return scale.reshape([extent for axis, extent in enumerate(scale.shape) if axis not in lost])


def _requantized(sums: Tensor, scale: Tensor, y_scale: Tensor, y_zero: Tensor) -> Tensor:
    steps = sums.cast(FLOAT32) * (scale / _single("y_scale", y_scale).widened())
    return quantized(steps, _single("y_zero_point", y_zero), y_zero.dtype)


@operator("QLinearMatMul")
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    return _requantized(matmul_integer(a, b, a_zero, b_zero), _product_scale(a, a_scale, b, b_scale), y_scale, y_zero)


@operator("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    y = matmul_integer(a, b, a_zero, b_zero).cast(FLOAT32) * _product_scale(a, a_scale, b, b_scale)
    if bias is not None:
        expect_shape("bias", bias, b.shape[-1:])
        y = y + bias.widened()
    return y.cast(a_scale.dtype)


@operator("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    codes, a_scale, a_zero = dynamic_quantize_linear(a)
    return matmul_integer_to_float(codes, b, a_scale, b_scale, a_zero, b_zero, bias)


@operator("ConvInteger")
def conv_integer(
    x: Tensor,
    weights: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: list[int] | None = None,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
) -> Tensor:
    expect_rank("w", weights, 3)
    return conv(
        _centred(x, None if x_zero is None else _single("x_zero_point", x_zero)).widened(),
        _centred(weights, None if w_zero is None else spread("w_zero_point", w_zero, weights, 0)),
        auto_pad=auto_pad,
        group=group,
        kernel_shape=kernel_shape,
        strides=strides,
        dilations=dilations,
        pads=pads,
    )


@operator("QLinearConv")
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weights: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: list[int] | None = None,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
) -> Tensor:
    window: dict[str, Any] = {"kernel_shape": kernel_shape, "strides": strides, "dilations": dilations, "pads": pads}
    sums = with_bias(conv_integer(x, weights, x_zero, w_zero, auto_pad=auto_pad, group=group, **window), bias)
    return _requantized(sums, _single("x_scale", x_scale) * spread("w_scale", w_scale, sums, 1), y_scale, y_zero)
