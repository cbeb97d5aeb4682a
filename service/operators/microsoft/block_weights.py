"""ONNX Runtime's operators for weights of a few bits, scaled in blocks."""

from typing import Literal

from gpu.dtypes import FLOAT32, INDEX, UINT8
from gpu.errors import Invalid
from gpu.lazy.checks import require
from gpu.lazy.expr import Expr, literal
from gpu.lazy.sizes import ceil_div
from gpu.lazy.tensor import Tensor, full, tabulate
from gpu.lazy.views import replaced
from service.operators.axes import axis_in, expect_rank, expect_shape
from service.operators.math.products import matrix_product
from service.operators.microsoft.schemas import MICROSOFT
from service.operators.quantized.packing import code_at
from service.operators.registry import operator

SMALLEST_BLOCK = 16


def _check_block_size(block_size: int) -> None:
    if block_size < SMALLEST_BLOCK or block_size.bit_count() != 1:
        raise Invalid(f"block_size is {block_size}, but must be a power of two from {SMALLEST_BLOCK} up")


def _shaped(name: str, x: Tensor, *shape: int) -> Tensor:
    """Older exports keep these flat."""
    if x.rank != 1 or x.size != shape[0] * shape[1]:
        expect_shape(name, x, shape)
    return x.reshape(shape)


def _weights(
    codes: Tensor, scales: Tensor, zero_points: Tensor | None, groups: Tensor | None, k: int, bits: int
) -> Tensor:
    """As a matrix of `k` rows, from `codes` of shape [columns, blocks, bytes]."""
    columns, blocks, block_bytes = codes.shape
    codes, scales = codes.reshape((columns, blocks * block_bytes)), _shaped("scales", scales, columns, blocks)
    if zero_points is not None:
        count = ceil_div(blocks * bits, 8) if zero_points.dtype is UINT8 else blocks
        zero_points = _shaped("zero_points", zero_points, columns, count)
    if groups is not None:
        if groups.shape != (blocks * block_bytes * 8 // bits,):
            expect_shape("g_idx", groups, [k])
        require((groups >= 0) & (groups < blocks), "a value of g_idx is out of range for {} blocks", blocks)

    def weight(row: Expr, column: Expr) -> Expr:
        block = column, row // (block_bytes * 8 // bits) if groups is None else groups[row].cast(INDEX)
        if zero_points is None:
            zero = literal(2 ** (bits - 1), FLOAT32)
        else:
            zero = code_at(zero_points, block, 1, bits) if zero_points.dtype is UINT8 else zero_points[block]
        steps = code_at(codes, (column, row), 1, bits).cast(FLOAT32) - zero.cast(FLOAT32)
        return (steps * scales[block].widened()).cast(scales.dtype)

    return tabulate((k, columns), weight)


@operator("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    bits: Literal[2, 3, 4, 5, 6, 7, 8],
    block_size: int,
    accuracy_level: int,  # the least precision allowed, so float32 meets every level
    weight_prepacked: Literal[0],
    k: int,
    n: int,
) -> Tensor:
    _check_block_size(block_size)
    expect_rank("A", a, 1)
    expect_shape("A", a, (*a.shape[:-1], k))
    if b.size == 0:  # a projection that was left out
        y = full((*a.shape[:-1], n), 0, FLOAT32)
    else:
        expect_shape("B", b, (n, ceil_div(k, block_size), block_size * bits // 8))
        y = matrix_product(a, _weights(b, scales, zero_points, groups, k, bits))
    if bias is not None:
        expect_shape("bias", bias, [n])
        y = y + bias.widened()
    return y.cast(a.dtype)


@operator("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: Literal[2, 4, 8],
    block_size: int,
    gather_axis: int,
    quantize_axis: int,
) -> Tensor:
    """Only the rows that are gathered are dequantised. Unlike Gather's, an index out of range gives zeros."""
    gathered, blocked, last = axis_in(data.rank, gather_axis), axis_in(data.rank, quantize_axis), data.rank - 1
    per_byte = 8 // bits if data.dtype is UINT8 else 1
    shape = replaced(data.shape, last, data.shape[last] * per_byte)
    if block_size or not data.dtype.is_float:
        _check_block_size(block_size)
    block_size = block_size or shape[blocked]
    blocks = replaced(shape, blocked, ceil_div(shape[blocked], max(block_size, 1)))
    scales = scales.broadcast_to(blocks) if data.dtype.is_float else scales
    expect_shape("scales", scales, blocks)
    if zero_points is not None:
        expect_shape("zero_points", zero_points, replaced(blocks, last, ceil_div(blocks[last], per_byte)))

    def code(x: Tensor, position: tuple[Expr, ...]) -> Expr:
        return (code_at(x, position, last, bits) if per_byte > 1 else x[position]).cast(FLOAT32)

    def element(*at: Expr) -> Expr:
        end, extent = gathered + indices.rank, shape[gathered]
        index = indices[at[gathered:end]].cast(INDEX)
        index = (index < 0).where(index + extent, index)
        position = (*at[:gathered], index, *at[end:])
        block = replaced(position, blocked, position[blocked] // block_size)
        middle = 2 ** (bits - 1) if data.dtype is UINT8 else 0
        steps = code(data, position) - (middle if zero_points is None else code(zero_points, block))
        return index.within(extent).where(steps * scales[block].widened(), 0).cast(scales.dtype)

    return tabulate(replaced(shape, gathered, *indices.shape), element)
