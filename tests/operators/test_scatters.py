import numpy as np
import pytest

from tests.harness import Refused, assert_same, onnx_reference


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_scatter_elements_with_many_duplicates(server, random, reduction):
    data, updates = (random.integers(-9, 9, shape).astype(np.int32) | 1 for shape in ((4, 13, 3), (3, 211, 2)))
    indices = random.integers(-13, 13, updates.shape)
    server.op_agrees("ScatterElements", data, indices, updates, axis=1, reduction=reduction)


@pytest.mark.parametrize("count", [1, 7, 41])
def test_a_few_updates_need_no_sort_and_the_last_one_wins(either_server, random, count):
    data, updates = (random.standard_normal(shape, np.float32) for shape in ((4, 5, 3), (1, count, 2)))
    either_server.op_agrees("ScatterElements", data, random.integers(-5, 5, updates.shape), updates, axis=1)
    assert either_server.last["run"]["dispatches"] <= 3


@pytest.mark.parametrize(("reduction", "dtype"), [("none", np.uint8), ("add", np.float32), ("add", bool)])
def test_scatter_nd_of_slices(either_server, random, reduction, dtype):
    data, updates = (random.integers(0, 2, shape).astype(dtype) for shape in ((5, 71, 3), (3, 23, 3)))
    indices = random.integers(-5, 5, (3, 23, 2))
    either_server.op_agrees("ScatterND", data, indices, updates, reduction=reduction, oracle=onnx_reference)


def test_constant_indices_are_sorted_once_and_not_in_each_run(server, random):
    indices = ", ".join(map(str, random.integers(-50, 50, 151)))
    model = f"""g (float[50] x, float[151] updates) => (float[50] y) <int64[151, 1] indices = {{{indices}}}> {{
        y = ScatterND(x, indices, updates)
    }}"""
    server.agrees(model, {"x": random.random(50, np.float32), "updates": random.random(151, np.float32)})
    assert server.last["run"]["dispatches"] <= 3


def test_every_update_may_go_to_one_element(server):
    count = 100_003
    got = server.op("ScatterND", np.int64([5, 6]), np.ones((count, 1), np.int64), np.arange(count), reduction="add")
    assert got.tolist() == [5, 6 + count * (count - 1) // 2]


def test_empty_index_tuples_address_the_whole_tensor(server):
    got = server.op("ScatterND", np.float32([1, 2]), np.empty((2, 0), np.int64), np.ones((2, 2), "f"), reduction="add")
    assert got.tolist() == [3, 4]


def test_no_updates_leave_the_data(server):
    assert server.op("ScatterElements", np.float32([1, 2]), np.int64([]), np.float32([])).tolist() == [1, 2]


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_integer_mean_rounds_down_and_does_not_overflow(server, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    data, updates = np.array([high, -2, low, 7], dtype), np.array([high, -1, high - 1, low], dtype)
    got = server.op("ScatterElements", data, np.int64([0, 1, 0, 2]), updates, reduction="mean")
    assert got.tolist() == [high - 1, -2, low, 7]


@pytest.mark.parametrize(("mode", "starts"), [("linear", [0, 8, 3]), ("circular", [11, 2**40, 3])])
def test_tensor_scatter(server, random, mode, starts):
    cache, update = (random.random((3, 2, length, 7), np.float32) for length in (13, 5))
    want = cache.copy()
    for batch, start in enumerate(starts):
        want[batch][:, (start + np.arange(5)) % 13] = update[batch]
    assert_same(server.op("TensorScatter", cache, update, np.array(starts), mode=mode), want)


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_one_hot_leaves_indices_out_of_range_cold(server, dtype):
    indices = np.array([[0, -1.5, 5], [-6, 2**40, 2.9]]).astype(dtype)
    want = np.full((2, 5, 3), -1, np.float32)
    want[0, 0, 0] = want[0, 4, 1] = want[1, 2, 2] = 3
    assert_same(server.op("OneHot", indices, np.array(5.5, dtype), np.float32([-1, 3]), axis=1), want)


def test_one_hot_has_no_negative_indices_before_opset_11(server):
    assert server.op("OneHot", np.int64([-1]), np.array(2), np.int64([0, 1]), opset=9).tolist() == [[0, 0]]


@pytest.mark.parametrize("batch_axis", [0, 1])
def test_reverse_sequence(server, random, batch_axis):
    x, lengths = random.random((11, 11, 3), np.float32), random.integers(1, 12, 11)
    server.op_agrees("ReverseSequence", x, lengths, batch_axis=batch_axis, time_axis=1 - batch_axis)


PAIR, GRID = np.float32([1, 2]), np.ones((1, 2, 1), np.float32)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("ScatterElements", [PAIR, np.int64([0, 2]), PAIR], {}, "index is out of range"),
        ("ScatterElements", [PAIR, np.int64([0]), PAIR], {}, "updates has shape"),
        ("ScatterElements", [PAIR, np.int64([0, 1]), PAIR], {"reduction": "max", "opset": 16}, "opset 18"),
        ("ScatterND", [PAIR, np.int64([[0], [-3]]), PAIR], {}, "index is out of range"),
        ("TensorScatter", [GRID, GRID, np.int64([1])], {}, "write index is out of range"),
        ("ReverseSequence", [GRID, np.int64([1, 2])], {}, "length is out of range"),
        ("OneHot", [PAIR, np.array(-1), PAIR], {}, "depth is -1"),
    ],
)
def test_refusals(server, op, inputs, attributes, message):
    with pytest.raises(Refused, match=f"422 .*{message}"):
        server.op(op, *inputs, **attributes)
