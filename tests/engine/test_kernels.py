"""The kernels at sizes that cross their tiles, vectors, grids and bindings."""

import numpy as np
import pytest

from tests.harness import Refused, assert_same


def normal(random, *shape):
    return random.standard_normal(shape, np.float32)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((67, 131), (131, 37)),
        ((2, 1, 33, 40), (3, 40, 65)),
        ((33, 509, 19), (33, 19, 127)),
        ((1, 1000), (1000, 77)),
        ((5, 41, 23), (23,)),
        ((23,), (5, 23, 41)),
        ((7, 17011), (17011, 9)),
    ],
    ids=str,
)
def test_products(either_server, random, left, right):
    a, b = normal(random, *left), normal(random, *right)
    assert_same(
        either_server.op("MatMul", a, b), (a.astype(float) @ b).astype(np.float32), atol=4e-6 * left[-1] ** 0.75
    )


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int32, np.int64, np.uint64])
def test_products_of_other_dtypes(either_server, random, dtype):
    scale = 2**20 if np.dtype(dtype).itemsize == 8 else 1
    a, b = ((random.integers(0, 8, shape) * scale).astype(dtype) for shape in ((35, 37), (37, 33)))
    assert_same(either_server.op("MatMul", a, b), a @ b, 0, 0)


@pytest.mark.parametrize(
    ("image", "weights", "attributes"),
    [
        ((2, 3, 23, 19), (17, 3, 7, 7), {"strides": [2, 2], "pads": [3, 3, 3, 3]}),
        ((1, 8, 13, 11), (12, 4, 3, 2), {"group": 2, "dilations": [2, 1], "pads": [1, 0, 2, 1]}),
        ((2, 6, 9, 9), (12, 1, 3, 3), {"group": 6, "auto_pad": "SAME_LOWER", "strides": [2, 2]}),
        ((1, 4, 13, 13), (4, 1, 7, 7), {"group": 4}),
        ((3, 5, 41), (7, 5, 4), {"auto_pad": "SAME_UPPER"}),
        ((1, 2, 5, 6, 7), (5, 2, 2, 3, 2), {}),
    ],
    ids=str,
)
def test_convolutions(either_server, random, image, weights, attributes):
    inputs = normal(random, *image), normal(random, *weights), normal(random, weights[0])
    either_server.op_agrees("Conv", *inputs, atol=5e-5, **attributes)


@pytest.mark.parametrize(
    ("shape", "axes"), [((301, 67), [1]), ((301, 67), [0]), ((5, 7, 11, 13), [0, 2]), ((3, 70001), [1])], ids=str
)
def test_reductions(either_server, random, shape, axes):
    x = random.integers(-9, 9, shape).astype(np.float32)
    assert_same(either_server.op("ReduceSum", x, axes=axes), x.sum(tuple(axes), keepdims=True), 0, 0)
    either_server.op_agrees("Softmax", x, axis=axes[-1], rtol=1e-4, atol=0)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.float16, np.int64, np.float64])
def test_narrow_and_wide_elements_through_each_kind_of_store(either_server, random, dtype):
    x = random.integers(0, 100, (3, 1, 2, 1, 3, 1, 5, 3)).astype(dtype)
    assert_same(either_server.op("Transpose", x), x.T, 0, 0)
    pieces = [x[..., : 1 + n % 3] for n in range(5)]
    assert_same(either_server.op("Concat", *pieces, axis=-1), np.concatenate(pieces, -1), 0, 0)
    if dtype is not np.uint16:
        assert_same(either_server.op("ReduceMax", x, axes=[6]), x.max(6, keepdims=True), 0, 0)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((3, 67, 75), np.float32), ((2, 64, 68), np.float32), ((1, 37, 67), np.uint8)]
)
def test_transposes_in_blocks(either_server, random, shape, dtype):
    x = random.integers(0, 256, shape).astype(dtype)
    assert_same(either_server.op("Transpose", x, perm=[0, 2, 1]), x.transpose(0, 2, 1), 0, 0)


def test_more_workgroups_than_one_axis_holds(portable_server):
    model = "g (uint8[7] x, int64[1] n) => (y) { tiled = Tile(x, n)  y = BitwiseNot(tiled) }"
    x = np.arange(7, dtype=np.uint8)
    (y,) = portable_server.model(model, {"x": x, "n": np.int64([9_600_001])})
    assert np.array_equal(y, np.tile(~x, 9_600_001))


def test_tensors_beyond_one_binding(portable_server):
    model = """g (int64[3] rows) => (picked) {
        zero = Constant<value_int = 0>()  one = Constant<value_int = 1>()  count = Constant<value_int = 17000000>()
        table = Range(zero, count, one)  negated = Neg(table)  picked = Gather(negated, rows)
        }"""
    rows = np.int64([1, 2**24 - 1, 16_999_999])
    assert_same(portable_server.model(model, {"rows": rows}), [-rows])
    table = np.arange(17_000_000)
    assert_same(portable_server.op("Gather", table, rows), rows)


def test_more_inputs_than_bindings(portable_server, random):
    inputs = [normal(random, 5) for _ in range(30)]
    portable_server.op_agrees("Sum", *inputs, atol=1e-5)


def test_an_index_computed_on_the_gpu_is_checked(server):
    model = """g (float[N] x) => (y) <int64 one = {1}> {
        best = ArgMax(x)  next = Add(best, one)  [pick] y = Gather(x, next)
    }"""
    assert_same(server.model(model, {"x": np.float32([9, 2, 3])}), [np.float32([2])])
    with pytest.raises(Refused, match=r"422 node 'pick' .*size 4"):
        server.model(model, {"x": np.float32([1, 2, 3, 9])})


def test_fused_half_precision_rounds_after_each_operator(server):
    model = "g (float16[2] a, float16[2] b) => (y) { total = Add(a, b)  y = Sub(total, b) }"
    a, b = np.float16([1, 60000]), np.float16([4096, 60000])
    assert_same(server.model(model, {"a": a, "b": b}), [np.float16([0, np.inf])], 0, 0)


@pytest.mark.parametrize(
    ("kernel", "strides", "dilations"),
    [((5, 5), (1, 1), (1, 1)), ((7, 7), (2, 1), (1, 2)), ((13, 3), (1, 2), (1, 1)), ((9, 11), (1, 1), (1, 1))],
)
@pytest.mark.parametrize("channels_last", [False, True])
def test_large_windows_over_a_large_image(either_server, random, kernel, strides, dilations, channels_last):
    x = random.standard_normal((2, 47, 53, 13) if channels_last else (2, 13, 47, 53), np.float32)
    window = f"kernel_shape = {list(kernel)}, strides = {list(strides)}, dilations = {list(dilations)}"
    model = f"""g (float{list(x.shape)} x, float[13, 1, {kernel[0]}, {kernel[1]}] w) => (a, b) {{
        image = Transpose<perm = {[0, 3, 1, 2] if channels_last else [0, 1, 2, 3]}>(x)
        a0 = Conv<group = 13, pads = [2, 1, 2, 2], {window}>(image, w)  a = Softmax<axis = 1>(a0)
        b = MaxPool<pads = [2, 1, 2, 2], {window}>(image)
    }}"""
    either_server.agrees(model, {"x": x, "w": random.standard_normal((13, 1, *kernel), np.float32) / 8}, atol=1e-5)


def test_a_join_is_made_once_and_not_for_each_tile_of_a_product(server, random):
    model = """g (float[64, 32] a, float[64, 32] b, float[64, 64] w) => (y) {
        x = Concat<axis = 1>(a, b)  y = MatMul(x, w)
    }"""
    a, b, w = (random.standard_normal((64, n), np.float32) for n in (32, 32, 64))
    server.agrees(model, {"a": a, "b": b, "w": w}, atol=1e-5)
    assert server.last["run"]["dispatches"] == 2
