"""Subgraphs, functions, sequences, optionals, and shapes that depend on data."""

import numpy as np
import pytest

from tests.harness import Refused, as_model, assert_same

TRACES = 'cache_misses_total{cache="trace"}'

BRANCHES = """g (float[n] x) => (y) {
    sum = ReduceSum <keepdims = 0> (x)
    zero = Constant <value = float {0}> ()
    positive = Greater(sum, zero)
    y = If(positive) <
        then_branch = a () => (r) { r = Mul(x, sum) },
        else_branch = b () => (r) { axes = Constant <value = int64[1] {0}> ()  r = Unsqueeze(x, axes) }
    >
}"""

DOUBLING = """g (int64 trips, bool go, float[3] x, float limit) => (float[3] y, float[?, 3] trail) {
    y, trail = Loop(trips, go, x) <body = b (int64 i, bool c, float[3] v) => (bool more, float[3] w, float[3] seen) {
        w = Add(v, v)
        peak = ReduceMax <keepdims = 0> (w)
        more = Less(peak, limit)
        step = Cast <to = 1> (i)
        seen = Add(v, step)
    }>
}"""

GROWING = """g (int64 trips, float[n] x) => (float[?] y) {
    empty = Constant <value = float[0] {}> ()
    y = Loop(trips, "", empty) <body = b (int64 i, bool c, float[?] v) => (bool more, float[?] w) {
        more = Identity(c)
        axes = Constant <value = int64[1] {0}> ()
        at = Unsqueeze(i, axes)
        next = Gather(x, at)
        w = Concat <axis = 0> (next, v)
    }>
}"""


def test_if_follows_data_into_branches_of_different_rank(server):
    for sign in (1, -1, 1):
        x = np.arange(1, 8, dtype=np.float32) * sign
        assert_same(server.model(BRANCHES, {"x": x}), [x * x.sum() if sign > 0 else x[None]])


def test_if_on_an_input_fuses_with_its_neighbours(server):
    model = """g (bool c, float[99] x) => (float[99] z) {
        w = Abs(x)
        y = If(c) <then_branch = a () => (float[99] r) { r = Neg(w) },
                   else_branch = b () => (float[99] r) { r = Add(w, w) }>
        z = Mul(y, x)
    }"""
    for condition in (True, False):
        server.agrees(model, {"c": np.array(condition), "x": np.linspace(-1, 1, 99, dtype=np.float32)})
        assert server.last["run"]["dispatches"] == 1


@pytest.mark.parametrize(("trips", "go", "limit"), [(5, True, 1e9), (99, True, 40), (0, True, 1), (3, False, 1)])
def test_loop_ends_by_count_or_condition(server, trips, go, limit):
    feeds = {"trips": np.array(trips), "go": np.array(go), "x": np.float32([1, 2, 3]), "limit": np.array(limit, "f")}
    server.agrees(DOUBLING, feeds)


def test_loop_with_a_growing_state_is_not_traced_for_each_trip(server, random):
    x, before = random.random(211, np.float32), server.metric(TRACES)
    assert_same(server.model(GROWING, {"trips": np.array(211), "x": x}), [x[::-1]])
    assert 0 < server.metric(TRACES) - before < 12


def test_loop_refuses_too_many_trips(server):
    with pytest.raises(Refused, match=r"413 .*1000000 trips"):
        server.model(GROWING, {"trips": np.array(2**40), "x": np.ones(2, np.float32)})


def test_an_error_in_a_body_names_the_way_to_it(server):
    with pytest.raises(Refused, match=r"422 Loop: Gather: an index is out of range"):
        server.model(GROWING, {"trips": np.array(3), "x": np.ones(2, np.float32)})


def test_loop_of_no_trips_learns_undeclared_types_from_its_body(server):
    model = """g (int64 trips, int32[2] x) => (y) {
        y = Loop(trips, "") <body = b (i, c) => (more, seen) { more = Identity(c)  seen = Neg(x) }>
    }"""
    assert_same(server.model(model, {"trips": np.array(0), "x": np.int32([1, 2])}), [np.empty((0, 2), np.int32)])


def test_functions_and_subgraphs_nest(server):
    model = """<ir_version: 10, opset_import: ["": 21, "own": 1]>
    g (int64 trips, float[5] x) => (float[5] y, float[?] kept) {
        y = own.Repeat <gain = 3.0> (trips, x)
        kept = own.Positive(y)
    }
    <domain: "own", opset_import: ["": 21, "own": 1]>
    Repeat <gain> (trips, x) => (y) {
        two = Constant <value = int64 {2}> ()
        go = Constant <value = bool {1}> ()
        y = Loop(trips, go, x) <body = b (int64 i, bool c, float[5] v) => (bool more, float[5] w) {
            more = Identity(c)
            early = Less(i, two)
            w = If(early) <
                then_branch = t () => (float[5] r) { k = Constant <value_float: float = @gain> ()  r = Mul(v, k) },
                else_branch = e () => (float[5] r) { r = Sub(v, x) }
            >
        }>
    }
    <domain: "own", opset_import: ["": 21]>
    Positive (x) => (y) {
        zero = Constant <value = float {0}> ()
        mask = Greater(x, zero)
        y = Compress(x, mask)
    }"""
    server.agrees(model, {"trips": np.array(5), "x": np.float32([1, -2, 3, -4, 5])})


SCAN = """g (float[3, 29] s, float[3, n, 29] a, float[n, 3, 29] b) => (float[3, 29] last, float[3, 29, n] all) {
    last, all = Scan(s, a, b) <
        num_scan_inputs = 2, scan_input_axes = [-2, 0], scan_input_directions = [0, 1],
        scan_output_axes = [-1], scan_output_directions = [1],
        body = b (float[3, 29] v, float[3, 29] p, float[3, 29] q) => (float[3, 29] w, float[3, 29] seen) {
            seen = Mul(v, p)
            w = Add(seen, q)
        }
    >
}"""


def scan_feeds(random, length):
    shapes = {"s": (3, 29), "a": (3, length, 29), "b": (length, 3, 29)}
    return {name: random.random(shape, np.float32) for name, shape in shapes.items()}


def test_scan_along_any_axes_in_both_directions(either_server, random):
    either_server.agrees(SCAN, scan_feeds(random, 37))


def test_scan_of_nothing(server, random):
    feeds = scan_feeds(random, 0)
    assert_same(server.model(SCAN, feeds), [feeds["s"], np.empty((3, 29, 0), np.float32)])


def test_scan_in_opset_8_has_a_batch_of_lengths(server, random):
    model = """g (int64[3] lengths, float[3, 2] s, float[3, 5, 2] x) => (float[3, 2] last, float[3, 5, 2] all) {
        last, all = Scan(lengths, s, x) <num_scan_inputs = 1, directions = [1],
            body = b (float[2] v, float[2] p) => (float[2] w, float[2] seen) { w = Add(v, p)  seen = Neg(w) }>
    }"""
    feeds = {"lengths": np.int64([5, 1, 3]), "s": random.random((3, 2), "f"), "x": random.random((3, 5, 2), "f")}
    server.agrees(as_model(model, 8), feeds)


def test_a_shape_computed_from_data_may_change_between_calls(server, random):
    model = """g (float[n] x, float[m] votes) => (float[?, ?] y) {
        top = ReduceMax(votes)
        rows = Cast <to = 7> (top)
        rest = Constant <value = int64[1] {-1}> ()
        shape = Concat <axis = 0> (rows, rest)
        doubled = Add(x, x)
        grid = Reshape(doubled, shape)
        y = Transpose(grid)
    }"""
    for length, rows in [(120, 2), (120, 3), (60, 3), (120, 2), (120, 1), (240, 5), (240, 6), (120, 8), (7, 7)]:
        server.agrees(model, {"x": random.random(length, np.float32), "votes": np.float32([0, rows])})
    with pytest.raises(Refused, match=r"422 .*cannot be reshaped"):
        server.model(model, {"x": np.ones(120, np.float32), "votes": np.float32([0, 7])})


def test_a_later_segment_is_traced_once_for_all_lengths(server):
    model = """g (float[n] x, bool c) => (y) {
        w = Neg(x)
        o = Optional(c)
        d = OptionalGetElement(o)
        y = Where(d, w, x)
    }"""

    def run(length):
        return server.model(model, {"x": np.full(length, -1, np.float32), "c": np.array(True)})

    run(5)
    before = server.metric(TRACES)
    assert [run(length)[0].sum() for length in (6, 7, 9)] == [6, 7, 9]
    assert server.metric(TRACES) == before


def test_a_long_stretch_after_an_eager_node_is_one_segment(server):
    steps = "\n".join(f"v{n + 1} = Add(v{n}, {'late' if n == 80 else 'x'})" for n in range(90))
    model = f"g (float[99] x, float[99] late) => (v90) {{ o = Optional(x)  v0 = OptionalGetElement(o) {steps} }}"
    feeds = {"x": np.ones(99, np.float32), "late": np.zeros(99, np.float32)}
    assert_same(server.model(model, feeds), [np.full(99, 90, np.float32)])
    assert server.last["run"]["dispatches"] == 1


@pytest.mark.parametrize(
    ("split", "keepdims", "lengths"),
    [(None, 1, [1] * 7), (None, 0, None), (np.array(3), 0, [3, 3, 1]), (np.int32([2, 0, 5]), 1, [2, 0, 5])],
)
def test_split_to_sequence(server, random, split, keepdims, lengths):
    x = random.integers(0, 99, (5, 7, 3)).astype(np.int8)
    want = np.split(x, np.cumsum(lengths)[:-1], 1) if lengths else list(x.swapaxes(0, 1))
    assert_same(server.op("SplitToSequence", x, split, axis=-2, keepdims=keepdims), want)


def test_concat_from_a_long_sequence_takes_two_dispatches(either_server, random):
    items = [random.integers(0, 99, (3, length, 1)).astype(np.uint8) for length in random.integers(0, 4, 3001)]
    assert_same(either_server.op("ConcatFromSequence", items, axis=1), np.concatenate(items, 1))
    assert either_server.last["run"]["dispatches"] <= 2


def test_sequence_operators_on_device_values(server, random):
    model = """g (float16[4, 67] x, int64 back) => (float16[?, ?, ?] y, int64 count, float16[?] one) {
        rows = SplitToSequence <keepdims = 0> (x)
        one = SequenceAt(rows, back)
        longer = SequenceInsert(rows, one, back)
        shorter = SequenceErase(longer)
        count = SequenceLength(shorter)
        mapped = SequenceMap(shorter, x) <body = b (float16[67] r, float16[4, 67] all) => (float16[4, 67] s) {
            s = Max(r, all)
        }>
        y = ConcatFromSequence <axis = -1, new_axis = 1> (mapped)
    }"""
    x = random.random((4, 67)).astype(np.float16)
    want = np.stack([np.maximum(row, x) for row in x[[0, 1, 2, 2]]], -1)
    assert_same(server.model(model, {"x": x, "back": np.array(-2)}), [want, np.array(4), x[2]])


@pytest.mark.parametrize("opset", [15, 21])
def test_optionals(server, opset):
    model = """g (optional(float[2]) maybe) => (float[2] y) {
        present = OptionalHasElement(maybe)
        y = If(present) <then_branch = a () => (float[2] r) { r = OptionalGetElement(maybe) },
                         else_branch = b () => (float[2] r) { r = Constant <value = float[2] {8, 9}> () }>
    }"""
    assert server.model(as_model(model, opset), {"maybe": np.float32([1, 2])})[0].tolist() == [1, 2]
    assert server.model(as_model(model, opset), {})[0].tolist() == [8, 9]


PAIR = np.float32([1, 2])


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("SequenceAt", [[PAIR], np.array(1)], {}, "position 1 is out of range"),
        ("SequenceErase", [[]], {}, "position -1 is out of range"),
        ("SequenceInsert", [[PAIR], np.int64([1])], {}, "one dtype"),
        ("SequenceLength", [PAIR], {}, "takes sequences"),
        ("Add", [[PAIR], PAIR], {}, "cannot be a sequence"),
        ("SplitToSequence", [PAIR, np.array(0)], {}, "does not split"),
        ("SplitToSequence", [PAIR, np.int64([3, -1])], {}, "does not split"),
        ("ConcatFromSequence", [[]], {"axis": 0}, "is empty"),
        ("ConcatFromSequence", [[PAIR, PAIR[:1]]], {"axis": 0, "new_axis": 1}, "cannot be stacked"),
    ],
)
def test_refusals(server, op, inputs, attributes, message):
    with pytest.raises(Refused, match=f"422 .*{message}"):
        server.op(op, *inputs, **attributes)
