"""Matrix products."""

from gpu.dtypes import FLOAT64, INDEX
from gpu.errors import Invalid
from gpu.lazy.checks import require
from gpu.lazy.reductions import contract, total
from gpu.lazy.tensor import Tensor, tabulate
from gpu.lazy.views import move_axis
from service.operators.axes import expect_rank, expect_shape
from service.operators.microsoft.schemas import MICROSOFT
from service.operators.registry import operator


def matrix_product(a: Tensor, b: Tensor) -> Tensor:
    """NumPy's `matmul`, in the wide dtype."""
    expect_rank("A", a, 1)
    expect_rank("B", b, 1)
    if a.shape[-1] != b.shape[max(-2, -b.rank)]:
        raise Invalid(f"shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied", code="shape_mismatch")
    if b.rank <= 2:
        return contract(a, b)  # the batch is just more rows
    rank = max(a.rank, b.rank)
    left = a.reshape((1,) * (rank - max(a.rank, 2) if a.rank > 1 else rank - 2) + a.shape)
    return contract(left, b.reshape((1,) * (rank - b.rank) + b.shape), batch_rank=rank - 2)


@operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return matrix_product(a, b).cast(a.dtype)


def _transposed(x: Tensor, wanted: bool) -> Tensor:
    return move_axis(x, -1, -2) if wanted and x.rank > 1 else x


def _scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    trans_a: bool,
    trans_b: bool,
    broadcast: bool = True,
    opset: int,
) -> Tensor:
    expect_rank("A", a, *((2, 2) if opset < 29 else (1, None)))
    expect_rank("B", b, 2, 2)
    y = matrix_product(_transposed(a, trans_a), _transposed(b, trans_b))
    if a.dtype.is_integer:
        lowest, highest = y.dtype.limits
        if not all(factor.is_integer() and lowest <= factor <= highest for factor in (alpha, beta)):
            y = y.cast(FLOAT64)
    y = _scaled(y, alpha)
    if c is not None:
        if not broadcast:
            expect_shape("C", c, y.shape)
        addend = c.broadcast_to(y.shape)
        y = y + _scaled(addend.cast(y.dtype), beta) if beta else y
    return y.cast(a.dtype)


@operator("FusedMatMul", domain=MICROSOFT)
def fused_matmul(
    a: Tensor, b: Tensor, *, alpha: float, trans_a: bool, trans_b: bool, trans_batch_a: bool, trans_batch_b: bool
) -> Tensor:
    if trans_batch_a or trans_batch_b:
        expect_rank("A", a, 3)
        expect_rank("B", b, a.rank, a.rank)
    left = _transposed(move_axis(a, 0, -2) if trans_batch_a else a, trans_a)
    right = _transposed(move_axis(b, 0, -2) if trans_batch_b else b, trans_b)
    return _scaled(matrix_product(left, right), alpha).cast(a.dtype)


@operator("GroupedMatMul")
def grouped_matmul(x: Tensor, weights: Tensor, indices: Tensor, bias: Tensor | None = None, *, trans_b: bool) -> Tensor:
    """Each selection reads its own matrix in place, so the work does not grow with the number of groups."""
    expect_rank("input", x, 2, 2)
    expect_rank("weights", weights, 3, 3)
    expect_rank("group_indices", indices, 2, 2)
    weights = _transposed(weights, trans_b)
    (rows, selections), (groups, depth, columns) = indices.shape, weights.shape
    expect_shape("input", x, (rows, depth))
    require((indices >= 0) & (indices < groups), "a group index is out of range for {} groups", groups)
    chosen = indices.cast(INDEX)
    terms = tabulate(
        (rows, selections, columns, depth),
        lambda row, pick, column, at: x[row, at].widened() * weights[chosen[row, pick], at, column].widened(),
    )
    y = total(terms, [3]).reshape(terms.shape[:3])
    if bias is not None:
        expect_shape("bias", bias, (groups, columns))
        y = y + tabulate(y.shape, lambda row, pick, column: bias[chosen[row, pick], column].widened())
    return y.cast(x.dtype)
