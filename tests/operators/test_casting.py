import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from tests.harness import Refused, assert_same

NARROW = ["float16", "bfloat16", "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"] + [
    f"float8_{name}" for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")
]


def dtype_of(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def cast(server, x, name, **attributes):
    return server.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype_of(name)), **attributes)


def every_value(name):
    dtype = dtype_of(name)
    return np.arange(2 ** ml_dtypes.finfo(dtype).bits).astype(f"u{dtype.itemsize}").view(dtype)


def assert_converts(server, x, name, **attributes):
    with np.errstate(all="ignore"):
        assert_same(cast(server, x, name, **attributes), x.astype(dtype_of(name)), rtol=0, atol=0)


@pytest.mark.parametrize("name", [*NARROW, "float8_e8m0fnu"])
def test_every_narrow_float_widens(server, name):
    assert_converts(server, every_value(name), "float64")


@pytest.mark.parametrize("name", NARROW)
def test_every_tie_and_its_neighbours_round_once(server, name):
    with np.errstate(all="ignore"):
        values = every_value(name).astype(np.float64)
    values = np.unique(values[np.isfinite(values)])
    ties = (values[:-1] + values[1:]) / 2
    singles = np.concatenate([values, ties, [np.inf, -np.inf, 3.4e38]]).astype(np.float32)
    assert_converts(server, np.stack([singles, np.nextafter(singles, 0)]), name, saturate=0)
    got = cast(server, np.stack([np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf)]), name)
    np.testing.assert_array_equal(got.astype(np.float64), [values[:-1], values[1:]])


@pytest.mark.parametrize(("source", "power"), [("int32", 30), ("uint32", 31), ("int64", 62), ("uint64", 63)])
def test_wide_integers_round_once(server, source, power):
    tie = 2**power + 2 ** (power - 8)
    got = cast(server, np.array([tie, tie + 1, 3], source), "bfloat16")
    assert got.astype(np.float64).tolist() == [2**power, 2**power + 2 ** (power - 7), 3]


def test_float64_narrows_through_subnormals_and_overflow(server, random):
    assert_converts(server, np.ldexp(random.normal(size=5003), random.integers(-160, 140, 5003)), "float32")


@pytest.mark.parametrize("name", ["int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("source", ["float32", "float64"])
def test_floats_out_of_an_integers_range_saturate(server, source, name):
    got = cast(server, np.array([np.nan, -np.inf, 1e30, 2.9], source), name)
    assert got.tolist() == [0, np.iinfo(name).min, np.iinfo(name).max, 2]


@pytest.mark.parametrize(("source", "name"), [("int32", "uint64"), ("uint32", "int64"), ("int8", "uint64")])
def test_integers_extend_by_their_own_sign(server, source, name):
    assert_converts(server, np.array([-1, 5, -128]).astype(source), name)


def test_widened_integers_compare_with_constants(server):
    graph = """g (int32[3] x) => (bool[3] y) <int64 limit = {2}> {
        wide = Cast<to = 7>(x)
        y = Less(wide, limit)
    }"""
    server.agrees(graph, {"x": np.int32([-4, 1, 7])})


@pytest.mark.parametrize(
    ("mode", "saturate", "codes"),
    [
        ("up", 1, [0, 1, 127, 128, 128, 254, 255]),
        ("down", 1, [0, 0, 127, 127, 127, 254, 255]),
        ("nearest", 0, [255, 1, 127, 127, 128, 255, 255]),
    ],
)
def test_e8m0_follows_the_specifications_table(server, mode, saturate, codes):
    x = np.float32([0, 1.5 * 2.0**-127, 1, 1.25, 1.5, np.inf, np.nan])
    assert cast(server, x, "float8_e8m0fnu", round_mode=mode, saturate=saturate).view(np.uint8).tolist() == codes


@pytest.mark.parametrize("name", ["bfloat16", "float8_e5m2", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e8m0fnu"])
def test_bit_cast_keeps_every_pattern(server, name):
    x = every_value(name)
    bits = x.view(f"u{x.itemsize}")
    assert_same(server.op("BitCast", x, to=helper.np_dtype_to_tensor_dtype(bits.dtype)), bits)
    assert server.op("BitCast", bits, to=helper.np_dtype_to_tensor_dtype(x.dtype)).tobytes() == bits.tobytes()


def test_bit_cast_refuses_another_width(server):
    with pytest.raises(Refused, match=r"422 .*same width"):
        server.op("BitCast", np.float32([1]), to=7)


def test_bit_cast_to_float16_keeps_signalling_nans(server):
    x = every_value("float16")
    assert server.op("BitCast", x.view(np.uint16), to=10).tobytes() == x.tobytes()
