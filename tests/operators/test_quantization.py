import numpy as np
import pytest

from service.operators.quantized.gguf import FORMATS
from tests.harness import Refused, assert_same, onnx_reference

MICROSOFT = {"domain": "com.microsoft"}


def codes(random, shape, dtype=np.uint8):
    return random.integers(0, 256, shape).astype(dtype)


def scales(random, shape=()):
    return np.asarray(random.uniform(0.01, 0.02, shape), np.float32)


@pytest.mark.parametrize(("shape", "attributes"), [((), {}), ((37,), {"axis": 0}), ((37, 4), {"block_size": 16})])
def test_linear_quantisation(server, random, shape, attributes):
    x, scale, zero = random.normal(size=(37, 53)).astype("f"), scales(random, shape), codes(random, shape, np.int8)
    server.op_agrees("QuantizeLinear", x, scale, zero, **attributes)
    server.op_agrees("DequantizeLinear", codes(random, x.shape, np.int8), scale, zero, **attributes)


def test_ties_go_to_even(server, random):
    scale = scales(random, 101)
    x = (np.arange(-100, 100, dtype="f")[:, None] + 0.5) * scale
    assert_same(server.op("QuantizeLinear", x, scale, np.zeros(101, np.int8)), np.rint(x / scale).astype(np.int8))


def test_integer_product_is_exact_beyond_float32(either_server, random):
    a, b = codes(random, (3, 19, 1201)) | 128, codes(random, (1201, 37)) | 128
    either_server.op_agrees("MatMulInteger", a, b, np.uint8(1), codes(random, 37) % 4, oracle=onnx_reference)


def test_zero_points_by_row(server, random):
    a, b, zero = codes(random, (7, 7)), codes(random, (7, 5), np.int8), codes(random, 7)
    assert_same(server.op("MatMulInteger", a, b, zero), (a.astype(np.int32) - zero[:, None]) @ b)


def test_quantised_convolution(server, random):
    x = codes(random, (2, 6, 13, 11)), scales(random), np.uint8(121)
    weights = codes(random, (10, 3, 3, 3)), scales(random, 10), np.full(10, 130, np.uint8)
    y = np.float32(0.3), np.uint8(100)
    server.op_agrees("QLinearConv", *x, *weights, *y, codes(random, 10, np.int32), group=2, pads=[1, 0, 1, 2])


def test_dynamically_quantised_product(server, random):
    a, b = random.normal(size=(2, 19, 41)).astype("f"), codes(random, (41, 23))
    parameters = scales(random, 23), codes(random, 23), scales(random, 23)
    server.op_agrees("DynamicQuantizeMatMul", a, b, *parameters, atol=1e-5, **MICROSOFT)


@pytest.mark.parametrize(("bits", "zeros"), [(2, None), (4, "packed"), (4, "float"), (8, "packed")])
def test_matmul_n_bits(server, random, bits, zeros):
    zero = {"packed": codes(random, (23, -(-3 * bits // 8))), "float": scales(random, (23, 3)) * 400}.get(zeros)
    a, b = random.normal(size=(2, 5, 83)).astype("f"), codes(random, (23, 3, 4 * bits))
    inputs = a, b, scales(random, (23, 3)), zero, None, scales(random, 23)
    server.op_agrees("MatMulNBits", *inputs, K=83, N=23, bits=bits, block_size=32, atol=1e-4, **MICROSOFT)


@pytest.mark.parametrize("bits", [4, 8])
def test_gather_block_quantized(server, random, bits):
    data, zero = codes(random, (11, 6 * bits)), codes(random, (11, -(-3 * bits // 8)))
    inputs = data, np.int64([[3, -1], [0, 7]]), scales(random, (11, 3)), zero
    server.op_agrees("GatherBlockQuantized", *inputs, bits=bits, block_size=16, **MICROSOFT)


@pytest.mark.parametrize("storage", [2, 12])
@pytest.mark.parametrize(("radix", "size"), [(8, 1), (3, 5), (7, 22)])
def test_packing_round_trip(server, random, radix, size, storage):
    x, grouping = codes(random, (101, 3)) % radix, {"radix": radix, "group_size": size, "axis": 0}
    server.op_agrees("Pack", x, output_type=storage, opset=29, oracle=onnx_reference, **grouping)
    packed = server.op("Pack", x, output_type=storage, **grouping)
    assert_same(server.op("Unpack", packed, np.int64(101), **grouping), x)


@pytest.mark.parametrize("name", FORMATS)
def test_gguf_formats(server, random, name):
    elements, size, _ = FORMATS[name]
    attributes = {"format": name, "shape": [7, elements], "output_dtype": 1}
    server.op_agrees("DequantizePacked", codes(random, 7 * size), opset=29, oracle=onnx_reference, **attributes)


def test_refusals(server):
    with pytest.raises(Refused, match=r"422 .*y_scale"):
        server.op("QuantizeLinear", np.ones((2, 3), "f"), np.ones(2, "f"))
    with pytest.raises(Refused, match=r"422 .*code is over 7"):
        server.op("Pack", np.uint8([1, 8]), bits=3)


@pytest.mark.parametrize("shape", [(7,), (3, 5), (40_009,), (3, 131, 67), (20_011, 3)])
@pytest.mark.parametrize("shift", [-9, 0, 9])
def test_dynamic_quantize_linear(either_server, random, shape, shift):
    x = random.standard_normal(shape, np.float32) + shift
    either_server.op_agrees("DynamicQuantizeLinear", x, outputs=3, oracle=onnx_reference)
