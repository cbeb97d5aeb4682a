"""Sizes that vary between runs.

A `Size` acts as the int it is in this trace, and remembers how it follows from the inputs' sizes. Each decision
that depends on one is recorded as a guard; a program serves every later call whose sizes pass its guards.
Sizes hash by their formula, so never put them in a set to compare their values.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

SMALLEST = 2  # 0 and 1 change what broadcasting means, so they are never symbolic

_serials = itertools.count()


@dataclass(frozen=True, eq=False)
class Factor:
    """A size of an input, or a quotient of sizes that does not simplify."""

    value: int
    least: int | None = SMALLEST
    quotient: tuple[int, int] | None = None
    serial: int = field(default_factory=lambda: next(_serials))


Monomial = tuple[Factor, ...]
Terms = dict[Monomial, int]
Guard = tuple[int, Callable[[int, int], bool], bool]
Bindings = dict[Factor, int]

_guards: list[dict[Guard, None]] = []


@contextmanager
def recording_guards() -> Iterator[dict[Guard, None]]:
    _guards.append({})
    try:
        yield _guards[-1]
    finally:
        _guards.pop()
        _quotient.cache_clear()


def guards_hold(guards: Mapping[Guard, None], bindings: Bindings) -> bool:
    try:
        return all(relation(evaluate(size, bindings), 0) is outcome for size, relation, outcome in guards)
    except ZeroDivisionError:
        return False


def _decide(difference: int, relation: Callable[[int, int], bool]) -> bool:
    outcome = relation(current(difference), 0)
    if isinstance(difference, Size) and _guards:
        _guards[-1][difference, relation, outcome] = None
    return outcome


def _arithmetic(exact: Callable[[int, int], Any], inexact: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """An operator and its reflection. Meeting a float pins the size to its present value."""

    def apply(left: Any, right: Any) -> Any:
        if isinstance(left, float) or isinstance(right, float):
            return inexact(float(left), float(right))
        if not (hasattr(left, "__index__") and hasattr(right, "__index__")):
            return NotImplemented
        return exact(*(side if isinstance(side, Size) else int(side) for side in (left, right)))

    return apply, lambda right, left: apply(left, right)


def _add(left: int, right: int) -> int:
    total = dict(_terms(left))
    for monomial, coefficient in _terms(right).items():
        total[monomial] = total.get(monomial, 0) + coefficient
    return _build(total)


def _multiply(left: int, right: int) -> int:
    product: Terms = {}
    for (first, a), (second, b) in itertools.product(_terms(left).items(), _terms(right).items()):
        monomial = tuple(sorted(first + second, key=lambda factor: factor.serial))
        product[monomial] = product.get(monomial, 0) + a * b
    return _build(product)


def _divide(dividend: int, divisor: int) -> int:
    if divisor < 0:
        dividend, divisor = -dividend, -divisor
    if divisor == 0:
        raise ZeroDivisionError
    if (exact := exact_quotient(dividend, divisor)) is not None:
        return exact
    if isinstance(divisor, Size):
        return _quotient(dividend, divisor)
    whole = _build({m: c // divisor for m, c in _terms(dividend).items() if c % divisor == 0 or not m})
    rest = dividend - whole * divisor
    return whole + (_quotient(rest, divisor) if isinstance(rest, Size) else 0)


@cache
def _quotient(dividend: int, divisor: int) -> int:
    least = _least(dividend)
    if least is not None:
        least = least // divisor if not isinstance(divisor, Size) else 0 if least >= 0 else None
    return Size({(Factor(current(dividend) // current(divisor), least, (dividend, divisor)),): 1})


if TYPE_CHECKING:
    _Int = int  # so that shapes are plain `tuple[int, ...]` to the code that uses them
else:
    _Int = object


class Size(_Int):
    """A polynomial in the sizes that vary. Arithmetic gives a plain int whenever they cancel."""

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.value = sum(c * math.prod(factor.value for factor in m) for m, c in terms.items())
        self._hash = hash(frozenset((m, c, c < 0) for m, c in terms.items()))  # hash(-1) is hash(-2)

    if TYPE_CHECKING:

        def __new__(cls, terms: Terms) -> "Size": ...

    __add__, __radd__ = _arithmetic(_add, operator.add)
    __sub__, __rsub__ = _arithmetic(lambda a, b: _add(a, -b), operator.sub)
    __mul__, __rmul__ = _arithmetic(_multiply, operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(_divide, operator.floordiv)
    __mod__, __rmod__ = _arithmetic(lambda a, b: a - a // b * b, operator.mod)
    __truediv__, __rtruediv__ = _arithmetic(lambda a, b: int(a) / int(b), operator.truediv)
    __pow__, __rpow__ = _arithmetic(lambda a, b: int(a) ** int(b), operator.pow)
    __lt__, __gt__ = _arithmetic(lambda a, b: _decide(a - b, operator.lt), operator.lt)
    __le__, __ge__ = _arithmetic(lambda a, b: _decide(a - b, operator.le), operator.le)
    __eq__, _ = _arithmetic(lambda a, b: _decide(a - b, operator.eq), operator.eq)

    def __hash__(self) -> int:
        return self._hash

    def __neg__(self) -> int:
        return Size({monomial: -coefficient for monomial, coefficient in self.terms.items()})

    def __abs__(self) -> int:
        return -self if self < 0 else self

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        _decide(self - self.value, operator.eq)
        return self.value

    def __repr__(self) -> str:
        return str(self.value)


def symbol(factor: Factor) -> int:
    return Size({(factor,): 1})


def _terms(size: int) -> Terms:
    return size.terms if isinstance(size, Size) else {(): size} if size else {}


def _build(terms: Terms) -> int:
    terms = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
    return Size(terms) if any(terms) else terms.get((), 0)


def _least(size: int) -> int | None:
    total = 0
    for monomial, coefficient in _terms(size).items():
        if monomial and coefficient < 0:
            return None
        for factor in monomial:
            if factor.least is None or factor.least < 0:
                return None
            coefficient *= factor.least
        total += coefficient
    return total


def current(size: int) -> int:
    """The value in this trace, with no guard: for messages and estimates only."""
    return size.value if isinstance(size, Size) else size


def evaluate(size: int, bindings: Bindings) -> int:
    if not isinstance(size, Size):
        return size
    total = 0
    for monomial, product in size.terms.items():
        for factor in monomial:
            if factor.quotient and factor not in bindings:
                bindings[factor] = evaluate(factor.quotient[0], bindings) // evaluate(factor.quotient[1], bindings)
            product *= bindings[factor]
        total += product
    return total


def typical(size: int) -> int:
    """A value to tune for that stays the same over a wide range of sizes, and so keeps their shaders the same."""
    if not isinstance(size, Size):
        return size

    def stand_in(factor: Factor) -> int:
        if factor.quotient:
            return typical(factor.quotient[0]) // max(1, typical(factor.quotient[1]))
        middle = 128
        while symbol(factor) > middle * 4:
            middle *= 16
        return middle

    return sum(coefficient * math.prod(map(stand_in, monomial)) for monomial, coefficient in size.terms.items())


def is_static(*sizes: int) -> bool:
    return not any(isinstance(size, Size) for size in sizes)


def mentions(size: int, factor: Factor) -> bool:
    factors = {other for monomial in _terms(size) for other in monomial}
    return factor in factors or any(mentions(part, factor) for other in factors for part in other.quotient or ())


def parameter(value: int) -> int:
    """A number that shaders read at run time, so that kernels which differ only in it are compiled once."""
    return symbol(Factor(value, value, (value, 1)))


def always_equal(left: int, right: int) -> bool:
    if type(left) is Size or type(right) is Size:
        return _terms(left) == _terms(right)
    return left == right


def always_at_least(left: int, right: int) -> bool:
    difference = left - right
    least = _least(difference) if isinstance(difference, Size) else difference
    return least is not None and least >= 0


def content(size: int) -> int:
    """The largest number that always divides `size`."""
    return math.gcd(*size.terms.values()) if isinstance(size, Size) else abs(size)


def exact_quotient(dividend: int, divisor: int) -> int | None:
    """The quotient, if the division leaves no remainder whatever the sizes are."""
    if not isinstance(divisor, Size):
        if content(dividend) % divisor:
            return None
        return _build({monomial: coefficient // divisor for monomial, coefficient in _terms(dividend).items()})

    def leading(size: int) -> tuple[Monomial, int]:
        return max(_terms(size).items(), key=lambda term: (len(term[0]), [f.serial for f in reversed(term[0])]))

    quotient = 0
    factors, scale = leading(divisor)
    while _terms(dividend):
        monomial, coefficient = leading(dividend)
        remaining = list(monomial)
        if coefficient % scale or any(monomial.count(factor) < factors.count(factor) for factor in factors):
            return None
        for factor in factors:
            remaining.remove(factor)
        step = _build({tuple(remaining): coefficient // scale})
        quotient, dividend = quotient + step, dividend - step * divisor
    return quotient


def ceil_div(dividend: int, divisor: int) -> int:
    return (dividend + divisor - 1) // divisor
