"""Operators that draw random numbers. They are eager, so that a cached plan gets a new key for each run."""

import secrets
from collections.abc import Callable
from typing import Any

import numpy as np

from gpu.dtypes import BOOL, INT32, INT64, UINT64, Array, DType
from gpu.errors import Invalid
from gpu.lazy.checks import require
from gpu.lazy.expr import Expr
from gpu.lazy.host import NotOnHost
from gpu.lazy.random import normal, random_words, uniform
from gpu.lazy.reductions import reduce
from gpu.lazy.scans import scan
from gpu.lazy.sorting import search
from gpu.lazy.tensor import Shape, Tensor, full, tabulate
from gpu.runtime.values import Value
from service.graphs.running import Run
from service.operators.axes import expect_rank
from service.operators.math.elementwise import as_scalar
from service.operators.registry import operator

Distribution = Callable[..., Tensor]


def _key(seed: float | None) -> Array:
    return np.frombuffer(secrets.token_bytes(8) if seed is None else np.float64(seed).tobytes(), np.uint32)


def _drawn(distribution: Distribution, key: Tensor, shape: Shape, dtype: DType, first: float, second: float) -> Tensor:
    if not dtype.is_float:
        raise Invalid(f"dtype is {dtype}, but must be a float type", code="dtype_mismatch")
    return distribution(key, shape, dtype, first, second).cast(dtype)


def _normal(key: Tensor, shape: Shape, dtype: DType, mean: float, scale: float) -> Tensor:
    return normal(key, shape, dtype) * scale + mean


def _uniform(key: Tensor, shape: Shape, dtype: DType, low: float, high: float) -> Tensor:
    if low > high:
        raise Invalid(f"low is {low}, which is above high, {high}")
    share = uniform(key, shape, dtype)
    bounds = np.array([high, low]).clip(*dtype.limits).astype(dtype.numpy)
    below_high = float(np.nextafter(*bounds))  # rounding must not reach `high`
    return ((1 - share) * low + share * high).clamp(low, below_high)


@operator("RandomNormal", mode="eager")
def random_normal(
    *, run: Run, shape: list[int], dtype: DType, mean: float, scale: float, seed: float | None = None
) -> Value:
    return run.lazily(lambda key: _drawn(_normal, key, tuple(shape), dtype, mean, scale), _key(seed))[0]


@operator("RandomUniform", mode="eager")
def random_uniform(
    *, run: Run, shape: list[int], dtype: DType, low: float, high: float, seed: float | None = None
) -> Value:
    return run.lazily(lambda key: _drawn(_uniform, key, tuple(shape), dtype, low, high), _key(seed))[0]


@operator("RandomNormalLike", mode="eager")
def random_normal_like(
    like: Value, *, run: Run, mean: float, scale: float, dtype: DType | None = None, seed: float | None = None
) -> Value:
    return run.lazily(lambda key, x: _drawn(_normal, key, x.shape, dtype or x.dtype, mean, scale), _key(seed), like)[0]


@operator("RandomUniformLike", mode="eager")
def random_uniform_like(
    like: Value, *, run: Run, low: float, high: float, dtype: DType | None = None, seed: float | None = None
) -> Value:
    return run.lazily(lambda key, x: _drawn(_uniform, key, x.shape, dtype or x.dtype, low, high), _key(seed), like)[0]


@operator("Bernoulli", mode="eager")
def bernoulli(probabilities: Value, *, run: Run, dtype: DType | None = None, seed: float | None = None) -> Value:
    def draw(key: Tensor, chance: Tensor) -> Tensor:
        require((chance >= 0) & (chance <= 1), "a probability is not between 0 and 1")
        return (uniform(key, chance.shape, chance.dtype) < chance.widened()).cast(dtype or chance.dtype)

    return run.lazily(draw, _key(seed), probabilities)[0]


@operator("Multinomial", mode="eager")
def multinomial(logits: Value, *, run: Run, dtype: DType, sample_size: int, seed: float | None = None) -> Value:
    if dtype not in (INT32, INT64):
        raise Invalid(f"dtype is {dtype}, but must be int32 or int64", code="dtype_mismatch")

    def draw(key: Tensor, x: Tensor) -> Tensor:
        expect_rank("input", x, 2, 2)
        rows, classes = x.shape
        largest = reduce(x.widened(), "max", [1])
        require(largest.call("abs") <= x.dtype.limits[1], "a row's largest log-probability is not finite")
        # Integer sums are exact, so a class with no weight is never drawn.
        weights = ((x.widened() - largest).exp() * 2**32).cast(UINT64)
        ends, words = scan(weights, 1, Expr.__add__), random_words(key, (rows, sample_size), UINT64)

        def chosen(row: Expr, sample: Expr) -> Expr:
            point = words[row, sample].call("fmod", ends[row, classes - 1])
            return search(classes, lambda place: ends[row, place] <= point).cast(dtype)

        return tabulate(words.shape, chosen)

    return run.lazily(draw, _key(seed), logits)[0]


@operator("Dropout")
def dropout(
    x: Tensor, ratio: Any, training_mode: bool = False, *, opset: int, is_test: bool = True, seed: int | None = None
) -> tuple[Tensor, Tensor]:
    if training_mode or not is_test:
        raise NotOnHost
    return x, full(x.shape, 1, _mask_dtype(x, opset))


@operator("Dropout", mode="eager")
def eager_dropout(
    data: Value,
    ratio: Value | float = 0.5,
    training_mode: bool = False,
    *,
    run: Run,
    opset: int,
    output_count: int,
    is_test: bool = True,
    seed: int | None = None,
) -> tuple[Value, ...]:
    def drop(key: Tensor, x: Tensor, given: Tensor) -> list[Tensor]:
        share = as_scalar("ratio", given).cast(x.dtype.wide)
        require((share >= 0) & (share < 1), "ratio must be at least 0 and below 1")
        kept = uniform(key, x.shape, x.dtype) >= share
        scaled = x.widened() * (kept.cast(share.dtype) * (1 / (1 - share)))
        return [scaled.cast(x.dtype), kept.cast(_mask_dtype(x, opset))][:output_count]

    if is_test and not training_mode:  # the GPU computed the mode
        return tuple(run.lazily(lambda x: dropout(x, None, opset=opset)[:output_count], data))
    return tuple(run.lazily(drop, _key(seed), data, np.array(ratio, np.float32) if isinstance(ratio, float) else ratio))


def _mask_dtype(x: Tensor, opset: int) -> DType:
    return x.dtype if opset < 10 else BOOL
