"""Operators that read or make the characters of strings. They run on the host."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import Any, Literal

import numpy as np
import re2

from gpu import dtypes
from gpu.dtypes import BOOL, FLOAT32, STRING, Array, DType
from gpu.errors import Invalid, TooLarge
from gpu.lazy.tensor import Tensor, broadcast_shapes
from gpu.runtime.values import Value, on_host
from service.graphs.running import Run
from service.graphs.string_ids import holds_strings
from service.limits import bytes_of, check_limit
from service.operators.registry import operator

MOST_ELEMENTS = 1 << 26  # in a result that can be far larger than the request

_NUMBER = re.compile(r"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d{1,9})?|inf|infinity|nan)", re.IGNORECASE | re.ASCII)


def _array(values: Iterable[Any], shape: Sequence[int], dtype: Any = object) -> Array:
    return np.array(list(values), dtype).reshape(shape)


def _check_size(shape: Sequence[int]) -> None:
    if math.prod(shape) > MOST_ELEMENTS:
        raise TooLarge(f"a result of shape {list(shape)} is over the host's limit of {MOST_ELEMENTS} elements")


@operator("StringConcat", mode="host")
def string_concat(x: Array, y: Array) -> Array:
    _check_size(shape := broadcast_shapes(x.shape, y.shape))
    joined_bytes = sum(bytes_of([part]) * math.prod(shape) // max(1, part.size) for part in (x, y))
    check_limit("max_expansion", joined_bytes, "the joined text", "bytes")
    return np.asarray(x + y, object)


@operator("StringSplit", mode="host")
def string_split(x: Array, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Array, Array]:
    parts = [(text if delimiter else text.strip()).split(delimiter or None, maxsplit) for text in x.flat]
    width = max(map(len, parts), default=0)
    _check_size((*x.shape, width))
    rows = _array((row + [""] * (width - len(row)) for row in parts), (*x.shape, width))
    return rows, _array(map(len, parts), x.shape, np.int64)


@operator("StringNormalizer", mode="host")
def string_normalizer(
    x: Array,
    *,
    case_change_action: Literal["NONE", "LOWER", "UPPER"],
    is_case_sensitive: bool,
    stopwords: Sequence[str] = (),
    locale: str = "",
) -> Array:
    """Cases follow Unicode's default rules in every locale."""
    if x.ndim == 0 or x.shape[:-1] not in ((), (1,)):
        raise Invalid(f"the input has shape {list(x.shape)}, but must have [C] or [1, C]", code="shape_mismatch")
    changes: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}
    compared = changes["NONE" if is_case_sensitive else "LOWER"]
    stops = set(map(compared, stopwords))
    kept = [changes[case_change_action](word) for word in x.flat if compared(word) not in stops]
    return _array(kept or [""], (*x.shape[:-1], -1))


@operator("RegexFullMatch", mode="host")
def regex_full_match(x: Array, *, pattern: str = "") -> Array:
    options = re2.Options()
    options.log_errors = False
    try:
        compiled = re2.compile(pattern, options)
    except re2.error as error:
        raise Invalid(f"the pattern is not valid RE2: {error.args[0].decode(errors='replace'):.200}") from error
    return _array((compiled.fullmatch(text) is not None for text in x.flat), x.shape, bool)


def _pooled_grams(pool: Sequence[Any], starts: list[int]) -> list[tuple[Any, ...]]:
    grams: list[tuple[Any, ...]] = []
    for length, (start, end) in enumerate(zip(starts, [*starts[1:], len(pool)], strict=True), 1):
        if not 0 <= start <= end <= len(pool) or (end - start) % length:
            raise Invalid(f"ngram_counts {starts} does not divide a pool of {len(pool)} into whole n-grams")
        grams += (tuple(pool[at : at + length]) for at in range(start, end, length))
    return grams


def _grams_in(row: list[Any], lengths: Iterable[int], most_skipped: int) -> Iterable[tuple[Any, ...]]:
    for length in lengths:
        for stride in range(1, 2 if length == 1 else min(most_skipped + 1, len(row)) + 1):
            yield from zip(*(row[place * stride :] for place in range(length)), strict=False)


@operator("TfIdfVectorizer", mode="host")
def tf_idf_vectorizer(
    x: Value,
    *,
    mode: Literal["TF", "IDF", "TFIDF"],
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int] | None = None,
    pool_strings: list[str] | None = None,
    weights: list[float] | None = None,
) -> Array:
    pool, other = (pool_strings, pool_int64s) if holds_strings(x) else (pool_int64s, pool_strings)
    if pool is None or other:
        raise Invalid("strings take pool_strings and integers pool_int64s, never both", code="dtype_mismatch")
    if len(x.shape) not in (1, 2):
        raise Invalid(f"the input has shape {list(x.shape)}, but must have rank 1 or 2", code="shape_mismatch")
    if not 0 < min_gram_length <= max_gram_length or max_skip_count < 0:
        raise Invalid("gram lengths must be positive and in order, and max_skip_count cannot be negative")
    grams = _pooled_grams(pool, ngram_counts)
    weights = weights if weights and mode != "TF" else [1.0] * len(grams)
    if not len(grams) == len(ngram_indexes) == len(weights) or min(ngram_indexes, default=-1) < 0:
        raise Invalid(f"ngram_indexes and weights must hold a place and a weight for each of {len(grams)} n-grams")
    known = dict(zip(grams, zip(ngram_indexes, weights, strict=True), strict=True))
    lengths = {len(gram) for gram in grams if min_gram_length <= len(gram) <= max_gram_length}
    _check_size(shape := (*x.shape[:-1], max(ngram_indexes) + 1))
    result = np.zeros(shape, np.float32)
    for row, counts in zip(np.atleast_2d(on_host(x)).tolist(), np.atleast_2d(result), strict=True):
        for gram, count in Counter(filter(known.__contains__, _grams_in(row, lengths, max_skip_count))).items():
            place, weight = known[gram]
            counts[place] += weight if mode == "IDF" else weight * count
    return result


def _spelt(number: Any) -> str:
    """The fewest digits that read back as the same number."""
    if math.isfinite(number):
        return np.format_float_positional(number, trim="-")
    return "NaN" if math.isnan(number) else "INF" if number > 0 else "-INF"


def _parsed(text: str, dtype: DType) -> float:
    if not _NUMBER.fullmatch(text := text.strip()):
        raise Invalid(f"{text!r:.60} is not a number")
    if dtype.is_float or dtype is BOOL:
        return float(text)
    number, (lowest, highest) = Decimal(text), dtype.limits
    if not (number.is_finite() and lowest - 1 < number < highest + 1):
        raise Invalid(f"{text!r:.60} is out of range for {dtype}", code="out_of_range")
    return int(number)


@operator("Cast", mode="host")
def cast_strings(x: Value, *, to: DType, saturate: bool = True, round_mode: str = "up", run: Run) -> Value:
    def narrowed(numbers: Tensor, to: DType) -> Any:
        """The node's lazy form knows how to round and saturate."""
        assert run.node
        assert run.node.lazy
        return run.node.lazy([numbers, Tensor((), to)], run.node.attributes, opset=run.node.opset)

    x, source = on_host(x), dtypes.of(x.dtype)
    if source is to:
        return x
    if to is STRING and source.is_float:
        return _array(map(_spelt, (x if x.dtype.kind == "f" and x.itemsize > 1 else x.astype("f")).flat), x.shape)
    if to is STRING:
        return _array((str(int(number)) for number in x.flat), x.shape)
    is_tiny = to.is_float and to.bits < 16
    with np.errstate(over="ignore"):
        numbers = _array((_parsed(text, to) for text in x.flat), x.shape, (FLOAT32 if is_tiny else to).numpy)
    return run.lazily(narrowed, numbers, to=to)[0] if is_tiny else numbers


@operator("CastLike", mode="host")
def cast_strings_like(x: Value, target: Value, *, saturate: bool = True, round_mode: str = "up", run: Run) -> Value:
    return cast_strings(x, to=dtypes.of(target.dtype), saturate=saturate, round_mode=round_mode, run=run)
