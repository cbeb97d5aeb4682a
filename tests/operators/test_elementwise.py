import ml_dtypes
import numpy as np
import pytest

from tests.harness import Refused, assert_same, onnx_reference

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INTEGERS = [np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 1e-8, 8e37, -8e37, 16777216])


def edge_pairs(dtype):
    info = np.iinfo(dtype)
    values = [info.min, info.min + 1, -7, -2, -1, 0, 1, 2, 3, 7, info.bits - 1, info.bits, 33, 65, info.max]
    edges = np.array([value for value in values if value >= info.min], dtype)
    return np.repeat(edges, edges.size), np.tile(edges, edges.size)


def wrapped(values, dtype):
    return np.array([value % 2**64 for value in values], np.uint64).astype(dtype)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic_at_the_edges(server, dtype):
    a, b = edge_pairs(dtype)
    assert_same(server.op("BitShift", a, b, direction="LEFT"), a << b)
    assert_same(server.op("BitShift", a, b, direction="RIGHT"), a >> b)
    assert_same(server.op("Sign", a), np.sign(a))
    a, b = a[b != 0], b[b != 0]
    assert_same(server.op("Mod", a, b), np.mod(a, b))
    assert_same(server.op("Mod", a, b, fmod=1), np.fmod(a, b))
    assert_same(server.op("Div", a, b), (a - np.fmod(a, b)) // b)


@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_integer_division_by_zero_is_refused(server, op):
    with pytest.raises(Refused, match=r"422 .*divided by zero"):
        server.op(op, np.int32([4, 5]), np.int32([2, 0]))


@pytest.mark.parametrize(("base", "exponent"), [(np.int32, np.int32), (np.int32, np.int64), (np.int64, np.int8)])
def test_integer_powers_wrap_and_fractions_round_to_zero(server, base, exponent):
    a, b = edge_pairs(base)[0], edge_pairs(exponent)[1]
    want = [0 if y < 0 and abs(x) != 1 else pow(x, abs(y), 2**64) for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    assert_same(server.op("Pow", a, b), wrapped(want, base))


def test_pow_of_mixed_types_is_exact(server):
    assert server.op("Pow", np.int64([3, 5, 10, 49]), np.float32([33, 2, 15, 0.5])).tolist() == [3**33, 25, 10**15, 7]
    assert server.op("Pow", np.float32([-1, -1, -2]), np.int64([2**40 + 1, 2**40, -3])).tolist() == [-1, 1, -0.125]


@pytest.mark.parametrize(
    ("nodes", "function"),
    [
        ("y = Mul(a, zero)", lambda a, b: a * 0),
        ("y = Add(a, zero)", lambda a, b: a + 0),
        ("y = Sub(zero, a)", lambda a, b: 0 - a),
        ("y = Div(zero, a)", lambda a, b: 0 / a),
        ("y = Div(a, zero)", lambda a, b: a / 0),
        ("y = Sub(a, a)", lambda a, b: a - a),
        ("y = Div(a, a)", lambda a, b: a / a),
        ("t = Add(a, b) y = Sub(t, a)", lambda a, b: (a + b) - a),
        ("t = Mul(a, b) y = Div(t, b)", lambda a, b: (a * b) / b),
        ("t = Neg(a) y = Add(t, a)", lambda a, b: -a + a),
        ("t = Add(a, one) y = Sub(t, one)", lambda a, b: (a + 1) - 1),
        ("t = Mul(a, large) y = Mul(t, small)", lambda a, b: (a * np.float32(1e30)) * np.float32(1e-30)),
        ("t = Less(a, b) u = Cast<to = 1>(t) y = Mul(u, a)", lambda a, b: (a < b) * a),
        ("t = Sqrt(a) y = Mul(t, t)", lambda a, b: np.sqrt(a) * np.sqrt(a)),
        ("t = Reciprocal(a) y = Reciprocal(t)", lambda a, b: 1 / (1 / a)),
    ],
)
def test_fused_arithmetic_keeps_its_roundings_and_special_values(server, nodes, function):
    a, b = np.repeat(SPECIAL, SPECIAL.size), np.tile(SPECIAL, SPECIAL.size)
    constants = "<float zero = {0}, float one = {1}, float large = {1e30}, float small = {1e-30}>"
    (got,) = server.model(f"g (float[N] a, float[N] b) => (y) {constants} {{ {nodes} }}", {"a": a, "b": b})
    want = function(a, b)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize(
    ("op", "function"),
    [("Max", np.maximum), ("Min", np.minimum), ("Equal", np.equal), ("GreaterOrEqual", np.greater_equal)],
)
def test_comparisons_respect_nan(server, op, function):
    assert_same(server.op(op, SPECIAL[:, None], SPECIAL), function(SPECIAL[:, None], SPECIAL), 0, 0)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Relu", {}),
        ("LeakyRelu", {"alpha": 0.3}),
        ("ThresholdedRelu", {"alpha": 0.7}),
        ("Elu", {"alpha": 2.0}),
        ("Selu", {}),
        ("Celu", {"alpha": 0.5}),
        ("HardSigmoid", {"alpha": 0.3, "beta": 0.6}),
        ("HardSwish", {}),
        ("Softsign", {}),
        ("Mish", {}),
        ("Shrink", {"lambd": 1.5, "bias": 0.5}),
        ("Gelu", {"approximate": "tanh"}),
        ("Swish", {"alpha": 1.7}),
    ],
)
def test_activation_agrees_with_the_reference(server, random, op, attributes):
    x = np.append(random.normal(0, 4, 1009), [np.nan, np.inf, 0, 80, -80]).astype(np.float32)
    server.op_agrees(op, x, oracle=onnx_reference, opset=24, **attributes)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_round_once(server, dtype):
    x = np.linspace(-12, 12, 2003).astype(dtype)
    for op, function in [("Exp", np.exp), ("Tanh", np.tanh)]:
        assert_same(server.op(op, x), function(x.astype(np.float64)).astype(dtype), float(ml_dtypes.finfo(dtype).eps))
    large = np.full(3, 60000, dtype)
    assert_same(server.op("Mean", large, large, large), large, 0, 0)


def test_prelu_before_opset_7_has_a_slope_for_each_channel(server):
    x, slope = -np.ones((1, 2, 2), np.float32), np.float32([2, 3])
    assert server.op("PRelu", x, slope, opset=6).tolist() == [[[-2, -2], [-3, -3]]]
    assert server.op("PRelu", x, slope, opset=7).tolist() == [[[-2, -3], [-2, -3]]]
    with pytest.raises(Refused, match=r"422 .*broadcast"):
        server.op("PRelu", slope, x)


def test_old_arithmetic_broadcasts_only_when_asked(server):
    a, b = np.ones((2, 3), np.float32), np.float32([1, 2])
    assert server.op("Add", a, b, opset=6, broadcast=1, axis=0).tolist() == [[2, 2, 2], [3, 3, 3]]
    with pytest.raises(Refused, match=r"422 .*broadcast is 0"):
        server.op("Add", a, b, opset=6)


def test_clip_takes_scalar_bounds_only(server):
    with pytest.raises(Refused, match=r"422 .*min"):
        server.op("Clip", np.float32([1, 2]), np.float32([0, 3]))


def test_empty_tensors_stay_empty(server):
    empty = np.zeros((0, 3), np.int32)
    assert_same(server.op("Div", empty, empty), empty)
    assert_same(server.op("Sin", empty.astype(np.float32)), empty.astype(np.float32))


@pytest.mark.parametrize("axis", [0, 1])
def test_looping_functions_survive_a_long_reduction(either_server, axis):
    """Mesa 22 ends a shader's loops after 65,535 steps in all."""
    shape = (16384, 9) if axis == 0 else (9, 16384)
    for op, dtype, a, b, want in [("Mod<fmod = 1>", "float", 2.0**120, 3, 1), ("Pow", "int32", -1, 2**31 - 1, -1)]:
        model = f"""g ({dtype}[M, N] a, {dtype}[M, N] b) => (y) <int64[1] axes = {{{axis}}}>
            {{ t = {op}(a, b) y = ReduceSum<keepdims = 0>(t, axes) }}"""
        feeds = {name: np.full(shape, x, dtype.replace("float", "float32")) for name, x in (("a", a), ("b", b))}
        assert either_server.model(model, feeds)[0].tolist() == [want * 16384] * 9


def test_a_fused_float16_result_is_rounded_at_every_boundary(server):
    exact = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32).view(np.uint32)
    ties = np.concatenate([exact + 0x1000, (np.arange(2048, dtype=np.float32) * 2**-25).view(np.uint32)])
    x = np.concatenate([exact, ties - 1, ties, ties + 1, np.float32([1e30, -3e38]).view(np.uint32)]).view(np.float32)
    (got,) = server.model("g (float[N] x) => (y) { half = Cast<to = 10>(x)  y = Cast<to = 1>(half) }", {"x": x})
    with np.errstate(all="ignore"):
        assert_same(got, x.astype(np.float16).astype(np.float32), 0, 0)
    assert (np.signbit(got) == np.signbit(x))[~np.isnan(x)].all()
