"""Seeded random graphs at awkward sizes against ONNX Runtime, with junk in every reused buffer.

SEEDS=500 ./scripts/test tests/engine/test_random_graphs.py searches further.
"""

import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from gpu.runtime.device import Device
from gpu.runtime.memory import UPLOAD
from gpu.runtime.native import mapped_bytes
from gpu.runtime.reports import DeviceOptions
from service.graphs.loading import load_graph
from service.graphs.running import Run
from tests.harness import assert_same, onnx_runtime

SIZES = [1, 2, 3, 4, 5, 7, 8, 13, 33, 36]


class Builder:
    """Grows a graph from one input, running each node to learn its shape. Axis 0 of the input varies."""

    def __init__(self, random):
        self.random, self.nodes, self.weights = random, [], []
        self.shape = [int(self.pick(SIZES[1:6])), *(int(self.pick(SIZES)) for _ in range(random.integers(1, 4)))]
        self.shapes = {"x": tuple(self.shape)}

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def weight(self, *shape):
        return self.constant(self.random.uniform(-0.5, 0.5, shape).astype(np.float32))

    def ints(self, *values):
        return self.constant(np.int64(values))

    def model(self, outputs):
        given = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["N", *self.shape[1:]])
        graph = helper.make_graph(
            self.nodes, "g", [given], [onnx.ValueInfoProto(name=n) for n in outputs], self.weights
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)

    def step(self):
        x = self.pick(list(self.shapes)[-3:])
        shape, pick = self.shapes[x], self.pick
        rank, axis = len(shape), int(self.random.integers(len(shape)))
        peer = pick([name for name, other in self.shapes.items() if other[1:] == shape[1:] or name == x])
        width, spatial = pick(SIZES), max(rank - 2, 0)
        window = {"kernel_shape": [3] * spatial, "pads": [1] * 2 * spatial, "strides": [pick([1, 2])] * spatial}
        return pick(
            [
                lambda: (pick(["Relu", "Neg", "Abs", "Tanh"]), [x], {}),
                lambda: (pick(["Add", "Mul", "Sub", "Max"]), [x, pick(list(self.shapes))], {}),
                lambda: (pick(["Add", "Mul"]), [x, peer], {}),
                lambda: ("Add", [x, self.weight(shape[-1])], {}),
                lambda: ("Transpose", [x], {"perm": self.random.permutation(rank).tolist()}),
                lambda: ("Reshape", [x, pick([self.ints(0, -1), self.ints(-1, shape[-1]), self.ints(0, 2, -1)])], {}),
                lambda: ("Slice", [x, *map(self.ints, pick([(1, 99, axis, 1), (-1, -99, axis, -2)]))], {}),
                lambda: ("Pad", [x, self.ints(1, 2), "", self.ints(axis)], {"mode": pick(["constant", "edge"])}),
                lambda: ("Concat", [x, peer] * pick([1, 3]), {"axis": axis}),
                lambda: ("Gather", [x, self.ints(0, -1, 0)], {"axis": axis}),
                lambda: (
                    pick(["ReduceMean", "ReduceMax"]),
                    [x, self.ints(axis)],
                    {"keepdims": pick([0, 1]) or int(rank == 1)},
                ),
                lambda: ("Softmax", [x], {"axis": axis}),
                lambda: ("LayerNormalization", [x, self.weight(shape[-1])], {"epsilon": 0.1}),
                lambda: ("MatMul", [x, self.weight(shape[-1], width)], {}),
                lambda: ("MatMul", [x, pick(list(self.shapes))], {}),
                lambda: ("Conv", [x, self.weight(width, shape[1 % rank], *[3] * spatial), self.weight(width)], window),
                lambda: (
                    "Conv",
                    [x, self.weight(shape[1 % rank], 1, *[3] * spatial)],
                    window | {"group": shape[1 % rank]},
                ),
                lambda: ("MaxPool", [x], window),
            ]
        )()

    def grow(self, count):
        while len(self.nodes) < count:
            name = f"t{len(self.nodes)}"
            op, inputs, attributes = self.step()
            self.nodes.append(helper.make_node(op, inputs, [name], **{k: v for k, v in attributes.items() if v != []}))
            result = attempt(self.model([name]), np.ones(self.shape, np.float32))
            if result and result[0].ndim and 0 < result[0].size < 50_000:
                self.shapes[name] = result[0].shape
            else:
                self.nodes.pop()
        used = {name for node in self.nodes for name in node.input}
        return self.model([name for name in self.shapes if name not in used])


def attempt(model, x):
    try:
        return onnx_runtime(model, {"x": x})
    except Exception:  # ONNX Runtime's errors have no common base
        return None


@pytest.fixture(scope="module")
def devices():
    return Device(), Device(0, DeviceOptions(portable=True))


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 30))))
def test_random_graph(devices, seed):
    random, device = np.random.default_rng(seed), devices[seed % 2]
    builder = Builder(random)
    model = builder.grow(12)
    print(onnx.printer.to_text(model.graph).split("{\n")[-1], builder.shapes)
    graph = load_graph(model.SerializeToString())
    for batch in (builder.shape[0], builder.shape[0], builder.shape[0] + 6):
        x = random.standard_normal((batch, *builder.shape[1:]), np.float32)
        if want := attempt(model, x):
            for (size, usage, _), buffer in list(device.memory.pool.items()):
                if usage & UPLOAD == UPLOAD:
                    mapped_bytes(buffer.raw)[:] = b"\xff" * size
                else:
                    device.raw.queue.write_buffer(buffer.raw, 0, b"\xff" * size)
            scale = max(1, *(np.abs(output).max(initial=0) for output in want))
            assert_same(Run(device).graph(graph, {"x": x}, for_host=True), want, atol=2e-5 * scale)
