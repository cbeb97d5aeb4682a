"""Matrix products."""

from gpu.errors import Invalid
from gpu.lazy.reductions import contract
from gpu.lazy.tensor import Tensor
from service.operators.axes import expect_rank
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
) -> Tensor:
    expect_rank("A", a, 2, 2)
    expect_rank("B", b, 2, 2)
    y = _scaled(matrix_product(a.permute([1, 0]) if trans_a else a, b.permute([1, 0]) if trans_b else b), alpha)
    if c is not None:
        addend = c.broadcast_to(y.shape)
        y = y + _scaled(addend.widened(), beta) if beta else y
    return y.cast(a.dtype)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if x.dtype.is_integer and not factor.is_integer():
        raise Invalid(f"a factor of {factor} cannot scale {x.dtype}")
    return x if factor == 1 else x * factor
