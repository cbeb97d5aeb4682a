"""Operators that make a tensor from a few numbers."""

import math

from gpu.dtypes import FLOAT32, DType
from gpu.errors import Invalid
from gpu.lazy.host import values_of
from gpu.lazy.tensor import Tensor, full, tabulate
from service.operators.axes import expect_rank
from service.operators.registry import operator


@operator("ConstantOfShape")
def constant_of_shape(shape: list[int], *, value: Tensor | None = None) -> Tensor:
    return full(shape, 0, FLOAT32) if value is None else tabulate(shape, lambda *_: value.reshape(())[()])


@operator("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: DType = FLOAT32) -> Tensor:
    (first,), (last,), (step,) = map(values_of, (start, limit, delta))
    if step == 0:
        raise Invalid("delta is 0")
    count = math.ceil((last - first) / step) if start.dtype.is_float else -((first - last) // step)
    wide = start.dtype.wide
    steps = tabulate([max(count, 0)], lambda at: at.cast(wide))
    return (start.reshape(()).cast(wide) + steps * delta.reshape(()).cast(wide)).cast(start.dtype)


@operator("EyeLike")
def eye_like(x: Tensor, *, k: int, dtype: DType | None = None) -> Tensor:
    expect_rank("input", x, 2, 2)
    offset = max(-x.shape[0], min(k, x.shape[1]))
    return tabulate(x.shape, lambda row, column: column.equals(row + offset).cast(dtype or x.dtype))
