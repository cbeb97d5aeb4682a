"""Sizes and indices are simplified symbolically; plain integers are the oracle."""

import itertools
import math
import operator

from hypothesis import example, given, settings
from hypothesis import strategies as st

from gpu.lazy.expr import coordinates, flatten, literal, substitute, unflatten, variable
from gpu.lazy.sizes import Factor, evaluate, guards_hold, recording_guards, symbol

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, min, max]
formulas = st.recursive(
    st.sampled_from("ab") | st.integers(-9, 9),
    lambda inner: st.tuples(st.sampled_from(ARITHMETIC), inner, inner),
    max_leaves=8,
)
sizes = st.tuples(st.integers(2, 40), st.integers(2, 40))


def compute(formula, a, b):
    if isinstance(formula, tuple):
        return formula[0](compute(formula[1], a, b), compute(formula[2], a, b))
    return {"a": a, "b": b}.get(formula, formula)


@settings(max_examples=600)
@given(formulas, sizes, sizes)
@example((operator.floordiv, (operator.sub, "a", 7), 2), (9, 2), (2, 2))
def test_a_size_is_right_wherever_its_guards_hold(formula, traced, later):
    factors = list(map(Factor, traced))
    try:
        wanted = compute(formula, *traced), compute(formula, *later)
    except ZeroDivisionError:
        return
    with recording_guards() as guards:
        size = compute(formula, *map(symbol, factors))
    for values, want in zip((traced, later), wanted, strict=True):
        bindings = dict(zip(factors, values, strict=True))
        if values is traced or guards_hold(guards, bindings):
            assert evaluate(size, bindings) == want


steps = st.tuples(st.integers(-6, 6), st.integers(-6, 6), st.integers(-9, 9), st.integers(1, 12), st.booleans())


@settings(max_examples=300)
@given(st.lists(steps, min_size=1, max_size=4))
def test_a_simplified_index_keeps_its_value(chain):
    def formula(i, j):
        for scale, other, offset, divisor, remainder in chain:
            i = i * scale + j * other + offset
            i = i % divisor if remainder else i // divisor
        return i

    i, j = variable("i", 7), variable("j", 4)
    index = formula(i, j)
    below = index * 4 + 1 < 6
    for at in itertools.product(range(7), range(4)):
        point = {i: literal(at[0]), j: literal(at[1])}
        assert substitute(index, point).number == formula(*at)
        assert substitute(below, point).number == (formula(*at) * 4 + 1 < 6)
        assert index.bounds[0] <= formula(*at) <= index.bounds[1]


@given(st.lists(st.integers(1, 9) | st.builds(lambda n: symbol(Factor(n)), st.integers(2, 9)), min_size=1, max_size=5))
def test_splitting_and_joining_cancel(shape):
    flat = variable("flat", math.prod(shape))
    assert flatten(unflatten(flat, shape), shape) is flat or math.prod(shape) == 1
    assert unflatten(flatten(coordinates(shape), shape), shape) == coordinates(shape)
