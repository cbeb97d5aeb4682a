"""Float functions over their whole range, against NumPy in extended precision."""

import math

import numpy as np
import pytest

from gpu.runtime.device import Device
from gpu.runtime.function import Function, Traced
from gpu.runtime.values import on_host

pytestmark = [
    pytest.mark.parametrize("dtype", [np.float32, np.float64]),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]

FUNCTIONS = {
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Log": np.log,
    "Log1p": np.log1p,
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Tanh": np.tanh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Erf": lambda x: np.vectorize(math.erf)(x.astype(np.float64)),
}
EXACT = {
    "Sqrt": np.sqrt,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.rint,
    "Sign": np.sign,
    "Reciprocal": np.reciprocal,
}
NEAREST_TO_A_QUARTER_TURN = [16367173 * 2.0**72, 6381956970095103 * 2.0**797]  # of all float32 and all float64


def special_values(dtype):
    info = np.finfo(dtype)
    values = [0, 0.3, 0.5, 1, 1.5, 2, 2.5, 3, np.pi / 2, np.pi, np.inf, np.nan, *NEAREST_TO_A_QUARTER_TURN]
    values += [info.max, info.tiny, 1 + info.eps, 1 - info.epsneg, np.log(info.max), 2.0**info.nmant + 1]
    return np.array([*values, *np.negative(values)], dtype)


def sweep(random, dtype, count=5003):
    info = np.finfo(dtype)
    any_bits = np.frombuffer(random.bytes(count * info.bits // 8), dtype)
    near_one = 1 + random.normal(size=count) * 10 ** random.uniform(-16, 0, count)
    exponents = random.uniform(-1.1, 1.1, count) * np.log(info.max)
    parts = special_values(dtype), any_bits, near_one, exponents, random.normal(0, 2, count)
    values = np.concatenate(parts).astype(dtype)
    return values[~is_subnormal(values)]


def pairs(random, dtype):
    special, x = special_values(dtype), sweep(random, dtype)
    left = np.concatenate([np.repeat(special, special.size), x, x])
    right = np.concatenate([np.tile(special, special.size), random.permutation(x), random.integers(-20, 20, x.size)])
    return left, right.astype(dtype)


def is_subnormal(x):
    """WGSL lets a GPU treat these as zero."""
    return (x != 0) & (abs(x) < np.finfo(x.dtype).tiny)


def assert_within(ulps, got, want):
    rounded = want.astype(got.dtype)
    ordinary = np.isfinite(rounded) & (abs(rounded) >= np.finfo(got.dtype).tiny)
    errors = abs(got[ordinary] - want[ordinary]) / np.spacing(abs(rounded[ordinary]))
    assert np.all(errors <= ulps), errors.max()
    special = ~np.isfinite(rounded) | (want == 0)
    np.testing.assert_array_equal(got[special], rounded[special])
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("op", FUNCTIONS)
def test_function_is_within_a_few_ulp(server, random, op, dtype):
    x = sweep(random, dtype)
    assert_within(5, server.op(op, x), FUNCTIONS[op](x.astype(np.longdouble)))


@pytest.mark.parametrize("op", EXACT)
def test_function_is_correctly_rounded(server, random, op, dtype):
    x = sweep(random, dtype)
    assert_within(0, server.op(op, x), EXACT[op](x))


@pytest.mark.parametrize(
    ("op", "attributes", "function"), [("Div", {}, np.divide), ("Mod", {"fmod": 1}, np.fmod), ("Mod", {}, np.mod)]
)
def test_division_is_correctly_rounded(server, random, op, attributes, function, dtype):
    a, b = pairs(random, dtype)
    kept = ~is_subnormal(np.fmod(a, b))
    assert_within(0, server.op(op, a, b, **attributes)[kept], function(a, b)[kept])


def test_pow_follows_c(server, random, dtype):
    a, b = pairs(random, dtype)
    assert_within(4 if dtype is np.float32 else 24, server.op("Pow", a, b), np.power(a.astype(np.longdouble), b))


def test_powers_that_a_float_can_hold_are_exact(server, dtype):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    cases = [(a, b, a**b) for a in range(-300, 300) for b in range(54) if abs(a**b) < limit]
    cases += [(a * a, 0.5, a) for a in range(4000)] + [(2, -b, 0.5**b) for b in range(126)]
    base, exponent, want = np.array(cases, dtype).T
    np.testing.assert_array_equal(server.op("Pow", base, exponent), want)


def test_gelu_keeps_its_digits_in_the_negative_tail(server, dtype):
    x = np.linspace(-10, 10, 1001, dtype=dtype)
    want = [value / 2 * math.erfc(-value / math.sqrt(2)) for value in x.tolist()]
    # Rounding x / sqrt(2) alone moves the result by up to x^2 times as much.
    assert np.all(abs(server.op("Gelu", x) - want) <= 2 * np.finfo(dtype).eps * (2 + x * x) * np.abs(want))


def test_a_sloppy_quotient_or_root_is_corrected(random, dtype):
    """This adapter may divide exactly, so the estimates that a GPU is allowed to give are made by hand."""
    b, whole = random.integers(1, 4000, (2, 10007)).astype(dtype)
    a = np.concatenate([b * whole, random.normal(0, 100, b.size).astype(dtype)])
    b, bits = np.tile(b, 2), f"i{a.itemsize}"
    sloppy = random.integers(-3, 4, a.size).astype(bits)
    estimates = [(exact.view(bits) + sloppy).view(dtype) for exact in (a / b, np.sqrt(abs(a)))]

    def corrected(inputs):
        a, b, quotient, root = inputs
        return Traced([quotient.call("corrected", a, b, 1), root.call("corrected", abs(a), root, 0.5)], None)

    (quotient, root), _ = Function(corrected)(Device(), [a, b, *estimates])
    np.testing.assert_array_equal(on_host(quotient), a / b)
    np.testing.assert_array_equal(on_host(root), np.sqrt(abs(a)))
