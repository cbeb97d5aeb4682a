"""Linear quantisation: per tensor, per axis and in blocks."""

from gpu.dtypes import FLOAT32, INT32, UINT8, DType
from gpu.errors import Invalid
from gpu.lazy.expr import Expr
from gpu.lazy.reductions import LONGEST_ROW, reduce
from gpu.lazy.sizes import ceil_div
from gpu.lazy.tensor import Tensor, tabulate
from gpu.lazy.views import replaced, strided
from service.operators.axes import along, axis_in, expect_shape
from service.operators.math.casting import E8M0, saturated
from service.operators.registry import operator
from service.types import dtype_from


def spread(name: str, values: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Scales or zero points, in a shape that broadcasts over `x`."""
    if block_size < 0:
        raise Invalid(f"block_size is {block_size}, but must be positive")
    if values.rank <= 1 and values.size == 1:
        return values.reshape(())
    axis = axis_in(x.rank, axis)
    if not block_size:
        expect_shape(name, values, [x.shape[axis]])
        return along(values, axis, x.rank)
    expect_shape(name, values, replaced(x.shape, axis, ceil_div(x.shape[axis], block_size)))
    return tabulate(x.shape, lambda *at: values[replaced(at, axis, at[axis] // block_size)])


def quantized(steps: Tensor, zero_point: Tensor | None, dtype: DType, *, saturate: bool = True) -> Tensor:
    """`steps` are multiples of the scale."""
    if dtype.is_integer:
        steps = steps.call("round")
    if zero_point is not None:
        steps = steps + zero_point.cast(steps.dtype)
    return saturated(steps, dtype) if saturate or dtype.is_integer else steps.cast(dtype)


def _expect_pair(name: str, zero_point: Tensor, scale: Tensor) -> None:
    if zero_point.size != 1 or scale.size != 1:
        expect_shape(name, zero_point, scale.shape)


@operator("QuantizeLinear")
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: bool = True,
) -> Tensor:
    dtype = dtype_from(output_dtype) if output_dtype else UINT8 if zero_point is None else zero_point.dtype
    if dtype.bits > (16 if dtype.is_integer else 8) or dtype is E8M0 or not (dtype.is_integer or dtype.is_float):
        raise Invalid(f"output_dtype is {dtype}, which is not a quantised type", code="dtype_mismatch")
    if zero_point is not None:
        if zero_point.dtype is not dtype:
            raise Invalid(f"output_dtype is {dtype}, but y_zero_point is {zero_point.dtype}", code="dtype_mismatch")
        _expect_pair("y_zero_point", zero_point, scale)
        zero_point = spread("y_zero_point", zero_point, x, axis, block_size)
    working = dtype_from(precision) if precision else FLOAT32 if scale.dtype in (INT32, E8M0) else scale.dtype
    if not working.is_float:
        raise Invalid(f"precision is {working}, but must be a float type", code="dtype_mismatch")
    x, scale = x.cast(working).widened(), spread("y_scale", scale, x, axis, block_size).cast(working).widened()
    steps = (x / scale).cast(working).widened()
    return quantized(steps, zero_point, dtype, saturate=saturate)


@operator("DequantizeLinear")
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = dtype_from(output_dtype) if output_dtype else scale.dtype
    if not dtype.is_float or dtype.bits not in (16, 32):
        raise Invalid(f"output_dtype must be float32, float16 or bfloat16, not {dtype}", code="dtype_mismatch")
    steps = x.cast(FLOAT32)
    if zero_point is not None:
        _expect_pair("x_zero_point", zero_point, scale)
        steps = steps - spread("x_zero_point", zero_point, x, axis, block_size).cast(FLOAT32)
    return (steps * spread("x_scale", scale, x, axis, block_size).widened()).cast(dtype)


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    lowest, highest = _extremes(x)

    def parameter(place: Expr) -> Expr:
        """The scale, then the zero point. As one tensor, they take one dispatch."""
        low, high = lowest[0].minimum(0), highest[0].maximum(0)
        scale = high.equals(low).where(1, (high - low) / 255)
        return place.equals(0).where(scale, (-low / scale).call("round").clamp(0, 255).cast(UINT8).cast(x.dtype))

    both = tabulate([2], parameter)
    scale, zero_point = (strided(both, 0, place, 1).reshape(()) for place in range(2))
    return quantized(x / scale, zero_point, UINT8), scale, zero_point.cast(UINT8)


def _extremes(x: Tensor) -> tuple[Tensor, Tensor]:
    """The least and the greatest element. Of a large tensor, a first pass finds both in each row."""
    lows = highs = x
    if x.rank > 1 and x.size > LONGEST_ROW:
        signed = tabulate((2, *x.shape), lambda side, *at: side.equals(0).where(-x[at], x[at]))
        peaks = reduce(signed, "max", [x.rank])
        lows, highs = -strided(peaks, 0, 0, 1), strided(peaks, 0, 1, 1)
    return reduce(lows, "min", range(lows.rank)).reshape([1]), reduce(highs, "max", range(highs.rank)).reshape([1])
