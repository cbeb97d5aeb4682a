"""What fuses, what is reused, and how much memory a plan takes: a slowdown shows here without a GPU."""

import dataclasses
import gc

import numpy as np
import onnx
import pytest
import wgpu

from gpu.errors import Unsupported
from gpu.runtime.device import Device
from gpu.runtime.plan import HOT_RUNS
from gpu.runtime.reports import DeviceOptions
from service.graphs.loading import load_graph
from service.graphs.running import Run
from tests.harness import as_model, assert_same, one_node, onnx_runtime

LAYER_NORM = """mean{n} = ReduceMean<axes = [-1]>({x})  centred{n} = Sub({x}, mean{n})  square{n} = Pow(centred{n}, two)
    variance{n} = ReduceMean<axes = [-1]>(square{n})  padded{n} = Add(variance{n}, tiny)  spread{n} = Sqrt(padded{n})
    unit{n} = Div(centred{n}, spread{n})  scaled{n} = Mul(unit{n}, bias)  {y} = Add(scaled{n}, bias)"""
ENCODER = f"""g (float[batch, length, 64] x, float[batch, 1, 1, length] mask) => (y)
<float one = {{1}}, float two = {{2}}, float tiny = {{1e-5}}, int64[2] heads = {{2, 32}},
 int64[3] flat = {{0, 0, 64}}> {{
    outer = Shape<end = 2>(x)  split = Concat<axis = 0>(outer, heads)
    q0 = MatMul(x, wq)  q1 = Add(q0, bias)  q2 = Reshape(q1, split)  q = Transpose<perm = [0, 2, 1, 3]>(q2)
    k0 = MatMul(x, wk)  k1 = Add(k0, bias)  k2 = Reshape(k1, split)  k = Transpose<perm = [0, 2, 3, 1]>(k2)
    v0 = MatMul(x, wv)  v1 = Add(v0, bias)  v2 = Reshape(v1, split)  v = Transpose<perm = [0, 2, 1, 3]>(v2)
    s0 = MatMul(q, k)  s1 = Div(s0, two)  s2 = Add(s1, mask)  p = Softmax(s2)
    c0 = MatMul(p, v)  c1 = Transpose<perm = [0, 2, 1, 3]>(c0)  c = Reshape(c1, flat)
    o0 = MatMul(c, wo)  o = Add(o0, x)  {LAYER_NORM.format(n=0, x="o", y="n")}
    h0 = MatMul(n, wq)  h1 = Add(h0, bias)  h2 = Div(h1, two)  h3 = Erf(h2)  h4 = Add(h3, one)  h = Mul(h1, h4)
    f0 = MatMul(h, wk)  f = Add(f0, n)  {LAYER_NORM.format(n=1, x="f", y="y")}
}}"""
RESIDUAL = """g (float[batch, 8, height, width] x) => (y) {
    a0 = Conv<pads = [1, 1, 1, 1]>(x, w, b)  a1 = BatchNormalization(a0, b, b, b, variance)  a2 = Relu(a1)
    a = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(a2)
    b0 = Conv<pads = [1, 1, 1, 1]>(a, w)  b1 = Add(b0, a)  b2 = Relu(b1)  y = GlobalAveragePool(b2)
}"""


def with_weights(text, random, **shapes):
    model = as_model(text, 17)
    for name, shape in shapes.items():
        weights = random.uniform(0.5 if name == "variance" else -0.2, 0.2 + (name == "variance"), shape)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights.astype(np.float32), name))
    return model


def encoder(random):
    return with_weights(ENCODER, random, bias=64, **dict.fromkeys(["wq", "wk", "wv", "wo"], (64, 64)))


def tokens(random, batch, length):
    mask = np.where(random.random((batch, 1, 1, length)) < 0.2, -1e4, 0).astype(np.float32)
    mask[..., 0] = 0
    return {"x": random.standard_normal((batch, length, 64), np.float32), "mask": mask}


def compiled(server):
    return [server.metric(f'cache_misses_total{{cache="{cache}"}}') for cache in ("pipeline", "trace")]


def test_an_encoder_fuses_and_serves_new_lengths_without_compiling(either_server, random):
    model = encoder(random)
    either_server.agrees(model, tokens(random, 2, 2), atol=2e-5)
    assert either_server.last["run"]["dispatches"] <= 11
    before = compiled(either_server)
    for batch, length in [(2, 37), (3, 32), (5, 64), (2, 131)]:
        either_server.agrees(model, tokens(random, batch, length), atol=2e-5)
    assert compiled(either_server) == before


def test_convolutions_take_their_epilogues_at_any_image_size(either_server, random):
    model = with_weights(RESIDUAL, random, w=(8, 8, 3, 3), b=8, variance=8)
    either_server.agrees(model, {"x": random.standard_normal((2, 8, 9, 12), np.float32)}, atol=1e-5)
    before = compiled(either_server)
    either_server.agrees(model, {"x": random.standard_normal((3, 8, 21, 10), np.float32)}, atol=1e-5)
    assert (either_server.last["run"]["dispatches"], compiled(either_server)) == (4, before)


def test_an_operator_stops_compiling_once_its_sizes_are_seen_to_vary(server, random):
    for size in range(3, 22, 2):
        before = compiled(server)
        x = random.standard_normal((size, 5), np.float32)
        assert_same(server.op("Slice", x, starts=[2], ends=[size], axes=[0]), x[2:])
    assert compiled(server) == before


def test_a_plan_follows_the_values_that_set_its_shapes(server):
    model = "g (float[12] x, int64[2] shape) => (y) { matrix = Reshape(x, shape)  y = Transpose(matrix) }"
    for shape in [(3, 4), (4, 3), (2, -1), (3, 4), (6, 2), (12, 1), (4, 3)]:
        server.agrees(model, {"x": np.arange(12, dtype=np.float32) * shape[0], "shape": np.int64(shape)})


def test_weights_are_held_once_and_activations_share_buffers(random):
    device = Device()
    layers = " ".join(f"x{n + 1} = MatMul(x{n}, w)" for n in range(12))
    graph = load_graph(
        with_weights(f"g (float[N, 256] x0) => (x12) {{ {layers} }}", random, w=(256, 256)).SerializeToString()
    )
    for rows in (256, 255, 250):
        Run(device).graph(graph, {"x0": np.ones((rows, 256), np.float32)}, for_host=True)
    matrix = 256 * 256 * 4
    assert device.memory.used < 5.1 * matrix  # the weights, two activations, the upload and the download


@pytest.mark.parametrize("portable", [False, True])
def test_evicted_plans_leave_nothing_in_the_driver(portable):
    def commands():
        return wgpu.diagnostics.wgpu_native_counts.get_dict()["CommandBuffer"]["count"]

    device, before = Device(0, DeviceOptions(memory_bytes=1 << 16, portable=portable)), commands()
    graph = load_graph(as_model("g (float[N] x) => (y) { y = Neg(x) }").SerializeToString())
    for size in range(1000, 3000, 100):
        x = np.arange(size, dtype=np.float32)
        for _ in range(HOT_RUNS + 2):
            assert_same(Run(device).graph(graph, {"x": x}, for_host=True), [-x])
    assert 0 < commands() - before <= len(device.memory.plans) < 20
    del graph
    gc.collect()
    device.memory.drop_orphans()
    assert (commands(), device.memory.used) == (before, 0)


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_a_dtype_that_the_adapter_lacks_is_refused(dtype):
    device = Device()
    device.target = dataclasses.replace(device.target, types=frozenset({"bool", "i32", "u32", "f32"}))
    model, feeds = one_node("Neg", [np.ones(3, dtype)])
    with pytest.raises(Unsupported, match=np.dtype(dtype).name):
        Run(device).graph(load_graph(model.SerializeToString()), feeds)
    model, feeds = one_node("Reshape", [np.ones(4, np.float32), np.int64([2, 2])])
    assert_same(Run(device).graph(load_graph(model.SerializeToString()), feeds), onnx_runtime(model, feeds))
