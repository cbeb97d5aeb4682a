"""Scalar expressions. Equal expressions are one object, so shared work is found by identity.

An index is kept as a sum of terms with known coefficients, and a remainder as `x - d * (x // d)`. Splitting a
position into coordinates and joining them again then cancels by plain algebra, which makes reshapes free.
"""

import itertools
import math
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any
from weakref import WeakValueDictionary

from gpu.dtypes import BOOL, INDEX, DType
from gpu.lazy.arithmetic import Arithmetic
from gpu.lazy.sizes import always_at_least, always_equal, content, exact_quotient, is_static

PREDICATES = {"less", "less_equal", "equal", "is_nan", "is_inf"}
UNROLLED_STEPS = 32
UNROLLED_GRID = 16

_serials = itertools.count()
_interned: WeakValueDictionary[Hashable, "Expr"] = WeakValueDictionary()


class Expr(Arithmetic):
    """`op` is a function's name, or one of the forms below.

    | op       | args          | detail                             |
    | variable |               | (name, extent or None)             |
    | literal  |               | the number, as text                |
    | linear   | terms         | (their coefficients, the constant) |
    | quotient | dividend      | the divisor                        |
    | read     | coordinates   | the lazy tensor                    |
    | load     | address       | the buffer                         |
    | fold     | initial, step | (the counter, the running value)   |
    """

    __slots__ = ("__weakref__", "args", "bounds", "detail", "dtype", "op", "order", "variables")

    def __init__(self, op: str, args: tuple["Expr", ...], dtype: DType, detail: Any) -> None:
        self.op, self.args, self.dtype, self.detail = op, args, dtype, detail
        self.variables: frozenset[Expr] = frozenset().union(*(arg.variables for arg in args))
        if op == "variable":
            self.variables = frozenset([self])
        elif op == "fold":
            self.variables -= set(detail)
        # Terms are sorted by structure, so that one computation always has one WGSL text.
        name = detail[0].partition("#")[0] if op == "variable" else op
        self.order: tuple[int, int] = hash((zlib.crc32(name.encode()), *(a.order[0] for a in args))), next(_serials)
        self.bounds: tuple[int, int] | None = _bounds(self) if dtype is INDEX else None

    def apply(self, function: str, *operands: "Expr | float") -> "Expr":
        return call(function, *operands)

    def cast(self, dtype: DType) -> "Expr":
        if dtype is self.dtype:
            return self
        if dtype is INDEX and self.op == "cast" and self.args[0].dtype is INDEX and self.dtype.is_integer:
            return self.args[0] if self.dtype.bits >= 32 else node("cast", (self,), dtype)
        if dtype is INDEX and isinstance(number := self.number, int):
            return literal(max(-(2**31), min(number, 2**31 - 1)), INDEX)
        return node("cast", (self,), dtype)

    def bitcast(self, dtype: DType) -> "Expr":
        return self if dtype is self.dtype else node("bitcast", (self,), dtype)

    def __floordiv__(self, divisor: int) -> "Expr":
        return _quotient(self, divisor)

    def __mod__(self, divisor: int) -> "Expr":
        return self - self // divisor * divisor

    @property
    def number(self) -> float | None:
        """The value, if it depends on nothing but sizes."""
        if self.op == "literal":
            return float(self.detail) if self.dtype.is_float else int(self.detail)
        return self.detail[1] if self.op == "linear" and not self.args else None

    def within(self, extent: int) -> "Expr":
        return (self >= 0) & (self < extent)


def node(op: str, args: tuple[Expr, ...], dtype: DType, detail: Hashable = None) -> Expr:
    key = op, args, dtype, detail
    found = _interned.get(key)
    if found is None:
        found = _interned[key] = Expr(op, args, dtype, detail)
    return found


def variable(name: str, extent: int | None = None, dtype: DType = INDEX) -> Expr:
    return node("variable", (), dtype, (name, extent))


def coordinates(shape: Sequence[int], prefix: str = "axis") -> tuple[Expr, ...]:
    """A variable for each axis of `shape`, or 0 where the axis has one element."""
    return tuple(ZERO if always_equal(n, 1) else variable(f"{prefix}{axis}", n) for axis, n in enumerate(shape))


def literal(value: "Expr | float", dtype: DType = INDEX) -> Expr:
    if isinstance(value, Expr):
        return value
    if dtype is INDEX or not is_static(value):  # type: ignore[arg-type]
        return linear({}, int(value) if is_static(value) else value).cast(dtype)  # type: ignore[arg-type]
    return node("literal", (), dtype, repr(float(value) if dtype.is_float else int(value)))


def linear(terms: Mapping[Expr, int], constant: int) -> Expr:
    kept = sorted((term for term, scale in terms.items() if not always_equal(scale, 0)), key=lambda t: t.order)
    if len(kept) == 1 and always_equal(terms[kept[0]], 1) and always_equal(constant, 0):
        return kept[0]
    return node("linear", tuple(kept), INDEX, (tuple(terms[term] for term in kept), constant))


def terms_of(index: Expr) -> tuple[dict[Expr, int], int]:
    if index.op == "linear":
        return dict(zip(index.args, index.detail[0], strict=True)), index.detail[1]
    return {index: 1}, 0


def dot(indices: Iterable[Expr], scales: Iterable[int], constant: int = 0) -> Expr:
    total: dict[Expr, int] = {}
    for index, scale in zip(indices, scales, strict=True):
        terms, offset = terms_of(index)
        constant += offset * scale
        for term, coefficient in terms.items():
            total[term] = total.get(term, 0) + coefficient * scale
    return linear(total, constant)


def _bounds(index: Expr) -> tuple[int, int] | None:
    if index.op == "variable":
        return None if index.detail[1] is None else (0, index.detail[1] - 1)
    if index.op == "quotient" and (inner := index.args[0].bounds):
        return 0 if always_at_least(inner[0], 0) else inner[0] // index.detail, inner[1] // index.detail
    if index.op != "linear":
        return None
    scales, low = index.detail
    high = low
    for term, scale in zip(index.args, scales, strict=True):
        rising = always_at_least(scale, 0)
        if not term.bounds or not (rising or always_at_least(0, scale)):
            return None
        low, high = low + scale * term.bounds[not rising], high + scale * term.bounds[rising]
    return low, high


def _quotient(index: Expr, divisor: int) -> Expr:
    if always_equal(divisor, 1) or always_equal(divisor, 0):  # 0 only occurs in tensors with no elements
        return index
    terms, constant = terms_of(index)
    whole = {term: q for term, scale in terms.items() if (q := exact_quotient(scale, divisor)) is not None}
    rest = {term: scale for term, scale in terms.items() if term not in whole}
    carry = constant // divisor if is_static(constant, divisor) else exact_quotient(constant, divisor)
    carry = 0 if carry is None else carry
    return linear(whole, carry) + _proper_quotient(rest, constant - carry * divisor, divisor)


def _proper_quotient(terms: dict[Expr, int], constant: int, divisor: int) -> Expr:
    dividend = linear(terms, constant)
    if dividend.bounds and always_at_least(dividend.bounds[0], 0) and always_at_least(divisor - 1, dividend.bounds[1]):
        return ZERO
    if not terms:
        return literal(constant // divisor)
    if (common := math.gcd(content(divisor), *map(content, terms.values()))) > 1:
        return linear({t: scale // common for t, scale in terms.items()}, constant // common) // (divisor // common)
    (first, scale), *others = terms.items()
    if first.op == "quotient" and not others and always_equal(scale, 1):
        return _quotient(first.args[0] + constant * first.detail, first.detail * divisor)
    return node("quotient", (dividend,), INDEX, divisor)


def call(function: str, *operands: Expr | float) -> Expr:
    values = operands[1:] if function == "where" else operands
    dtype = next((value.dtype for value in values if isinstance(value, Expr)), INDEX)
    args = tuple(literal(operand, dtype) for operand in operands)
    if any(arg.dtype is not dtype for arg in args[-len(values) :]):
        raise TypeError(f"{function} of mixed dtypes {[arg.dtype for arg in args]}")
    if function == "where":
        if args[0].number is not None or args[1] is args[2]:
            return args[1] if args[0] is TRUE else args[2]
    elif dtype is INDEX:
        if (simpler := _simplify_index(function, args)) is not None:
            return simpler
    elif dtype is BOOL and function in ("and", "or"):
        neutral = TRUE if function == "and" else FALSE
        for one, other in (args, args[::-1]):
            if one.number is not None:
                return other if one is neutral else one
    return node(function, args, BOOL if function in PREDICATES else dtype)


def _simplify_index(function: str, args: tuple[Expr, ...]) -> Expr | None:
    if function in ("add", "sub", "neg"):
        return dot(args, {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}[function])
    if function == "mul":
        for factor, other in (args, args[::-1]):
            if factor.number is not None:
                return dot([other], [factor.detail[1]])
    if function in ("less", "less_equal", "equal", "min", "max") and (gap := dot(args, (-1, 1)).bounds):
        ordered, reverse = always_at_least(gap[0], 0), always_at_least(0, gap[1])
        below, above = always_at_least(gap[0], 1), always_at_least(-1, gap[1])
        proofs = {
            "less": ((below, TRUE), (reverse, FALSE)),
            "less_equal": ((ordered, TRUE), (above, FALSE)),
            "equal": ((ordered and reverse, TRUE), (below or above, FALSE)),
            "min": ((ordered, args[0]), (reverse, args[1])),
            "max": ((ordered, args[1]), (reverse, args[0])),
        }
        proof = next((result for proven, result in proofs[function] if proven), None)
        if proof is None and function.startswith("less"):
            return _in_whole_steps(dot(args, (-1, 1), -(function == "less")))
        return proof
    return None


def _in_whole_steps(margin: Expr) -> Expr | None:
    """`margin >= 0` with the common factor taken out, so that the lanes of a vector share one test."""
    terms, constant = terms_of(margin)
    step = math.gcd(*map(content, terms.values()))
    if step <= 1 or not is_static(constant % step):
        return None
    return linear({term: -scale // step for term, scale in terms.items()}, 0) <= constant // step


ZERO, TRUE, FALSE = literal(0), literal(True, BOOL), literal(False, BOOL)


def fresh_variable(extent: int | None = None, dtype: DType = INDEX) -> Expr:
    return variable(f"fold#{next(_serials)}", extent, dtype)


def fold(extents: Sequence[int], initial: Expr, step: Callable[..., Expr]) -> Expr:
    """The last value of `value = step(value, *position)`, run by one thread over a grid in row-major order."""
    split = len(extents)  # the axes before it are looped over, and the others unrolled
    for axis in reversed(range(len(extents))):
        count = math.prod(extents[axis:])
        if is_static(count) and count <= (UNROLLED_STEPS if count == extents[-1] else UNROLLED_GRID):
            split = axis

    def unrolled(value: Expr, *outer: Expr) -> Expr:
        positions = itertools.product(*map(range, extents[split:]))
        return reduce(lambda so_far, inner: step(so_far, *outer, *map(literal, inner)), positions, value)

    if not split:
        return unrolled(initial)
    counter, running = fresh_variable(math.prod(extents[:split])), fresh_variable(dtype=initial.dtype)
    last = unrolled(running, *unflatten(counter, extents[:split]))
    return node("fold", (initial, last), initial.dtype, (counter, running))


def all_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(Expr.__and__, conditions, TRUE)


def strides_of(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def flatten(position: Sequence[Expr], shape: Sequence[int]) -> Expr:
    return dot(position, strides_of(shape))


def unflatten(index: Expr, shape: Sequence[int]) -> tuple[Expr, ...]:
    position, outer = [], ZERO
    for extent, stride in zip(shape, strides_of(shape), strict=True):
        passed = outer if always_equal(extent, 1) else index // stride
        position.append(passed - outer * extent)
        outer = passed
    return tuple(position)


def rebuild(expr: Expr, args: tuple[Expr, ...]) -> Expr:
    """`expr` over other arguments, simplified again."""
    match expr.op:
        case "linear":
            return dot(args, *expr.detail)
        case "quotient":
            return args[0] // expr.detail  # type: ignore[no-any-return]
        case "cast":
            return args[0].cast(expr.dtype)
        case "read" | "load" | "fold" | "bitcast":
            return node(expr.op, args, expr.dtype, expr.detail)
    return call(expr.op, *args)


def substitute(expr: Expr, values: Mapping[Expr, Expr]) -> Expr:
    done = {name: value for name, value in values.items() if name.op == "variable"}
    names = set(done)

    def visit(expr: Expr) -> Expr:
        if expr not in done:
            done[expr] = expr if names.isdisjoint(expr.variables) else rebuild(expr, tuple(map(visit, expr.args)))
        return done[expr]

    return visit(expr)


def walk(*roots: Expr) -> Iterator[Expr]:
    """Each distinct subexpression, once."""
    seen, pending = set(), list(reversed(roots))
    while pending:
        if (expr := pending.pop()) not in seen:
            seen.add(expr)
            pending.extend(reversed(expr.args))
            yield expr


def loops_in(*roots: Expr) -> list[Expr]:
    """The folds, and the calls of prelude functions that loop: a remainder of floats, a power of integers."""
    return [x for x in walk(*roots) if x.op in ("fold", *(("fmod", "mod") if x.dtype.is_float else ("pow",)))]
