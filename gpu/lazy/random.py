"""Random tensors. Each element is a hash of a key and its position, so no thread waits for another."""

from collections.abc import Sequence

from gpu.dtypes import FLOAT64, UINT32, UINT64, DType
from gpu.lazy.expr import Expr, flatten
from gpu.lazy.tensor import Tensor, tabulate


def random_words(key: Tensor, shape: Sequence[int], dtype: DType, stream: int = 0) -> Tensor:
    """Uniform uint32 or uint64 values from a key of two uint32. Different streams are independent."""

    def element(*at: Expr) -> Expr:
        place = flatten(at, shape).cast(UINT32)
        low, high = (key[0].call("threefry", key[1], place, 2 * stream + half).cast(dtype) for half in (0, 1))
        return low if dtype is UINT32 else high * 2**32 + low

    return tabulate(shape, element)


def uniform(key: Tensor, shape: Sequence[int], dtype: DType, stream: int = 0) -> Tensor:
    """From 0 up to but not including 1, in the wide form of `dtype`."""
    word, digits = (UINT64, 53) if dtype is FLOAT64 else (UINT32, 24)
    return (random_words(key, shape, word, stream) & ((1 << digits) - 1)).cast(dtype.wide) * 0.5**digits


def normal(key: Tensor, shape: Sequence[int], dtype: DType) -> Tensor:
    """With mean 0 and variance 1, by Box and Muller's method."""
    radius = ((1 - uniform(key, shape, dtype)).log() * -2).sqrt()
    return radius * uniform(key, shape, dtype, stream=1).call("cos_of_turns")
