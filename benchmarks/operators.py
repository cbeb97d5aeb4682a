"""The operators that are timed: some from every family, among those that the peer runs on the GPU."""

from collections.abc import Iterator

import numpy as np
from onnx import ValueInfoProto, helper, numpy_helper

from benchmarks.runners import Feeds

# The rows and columns of a matrix, and the shape of an image.
SIZES = {
    "small": ((32, 32), (1, 8, 8, 8)),
    "large": ((2048, 1024), (4, 64, 64, 64)),
    "odd": ((509, 331), (3, 19, 37, 41)),
}


class Fixed:
    """An input that is part of the model."""

    def __init__(self, values, dtype=np.int64) -> None:
        self.array = np.asarray(values, dtype)


def operator_models(size: str) -> Iterator[tuple[str, bytes, Feeds]]:
    random = np.random.default_rng(0)
    (rows, columns), (batch, channels, height, width) = SIZES[size]

    def normal(*shape: int) -> np.ndarray:
        return random.standard_normal(shape, np.float32)

    def weights(*shape: int) -> Fixed:
        return Fixed(normal(*shape) / 8, np.float32)

    x, y, image = normal(rows, columns), normal(rows, columns), normal(batch, channels, height, width)
    positive, window = np.abs(x) + 0.5, {"kernel_shape": [3, 3], "pads": [1] * 4}
    per_channel = Fixed(np.abs(normal(channels)) + 0.5, np.float32)
    cases = [
        *((name, [x], {}) for name in ("Abs", "Relu", "Sigmoid", "Tanh", "Exp", "Erf", "Gelu", "Sin", "Floor")),
        *((name, [positive], {}) for name in ("Sqrt", "Log")),
        *((name, [x, y], {}) for name in ("Add", "Greater")),
        ("Mul", [x, normal(columns)], {}),
        ("Div", [x, positive], {}),
        ("Pow", [positive, y], {}),
        ("Where", [x > 0, x, y], {}),
        ("Clip", [x, Fixed(-1, np.float32), Fixed(1, np.float32)], {}),
        ("Cast", [x], {"to": 10}),
        ("Transpose", [x], {}),
        ("Concat", [x, y], {"axis": 1}),
        ("Slice", [x, Fixed([1, 0]), Fixed([rows, columns]), Fixed([0, 1]), Fixed([1, 2])], {}),
        ("Pad", [x, Fixed([1, 2, 3, 4])], {}),
        ("Tile", [x, Fixed([1, 2])], {}),
        ("Expand", [normal(rows, 1), Fixed([rows, columns])], {}),
        ("Gather", [x, random.integers(0, rows, rows)], {}),
        ("GatherElements", [x, random.integers(0, columns, x.shape)], {"axis": 1}),
        ("ScatterND", [x, random.permutation(rows)[: rows // 2, None], y[: rows // 2]], {}),
        *((name, [x, Fixed([1])], {}) for name in ("ReduceSum", "ReduceMax", "ReduceL2")),
        ("ReduceMean", [x, Fixed([0])], {}),
        ("ArgMax", [x], {"axis": 1}),
        ("CumSum", [x, Fixed(1)], {}),
        ("Softmax", [x], {}),
        ("LayerNormalization", [x, weights(columns), weights(columns)], {}),
        ("InstanceNormalization", [image, per_channel, per_channel], {}),
        ("BatchNormalization", [image, *[per_channel] * 4], {}),
        ("MatMul", [x, normal(columns, columns // 2)], {}),
        ("Gemm", [x, weights(columns // 2, columns), weights(columns // 2)], {"transB": 1}),
        ("Einsum", [x[:128], y[:128]], {"equation": "ik,jk->ij"}),
        ("Conv", [image, weights(channels, channels, 3, 3)], window),
        ("Conv depthwise", [image, weights(channels, 1, 3, 3)], window | {"group": channels}),
        ("ConvTranspose", [image, weights(channels, channels, 2, 2)], {"strides": [2, 2]}),
        ("MaxPool", [image], window | {"strides": [2, 2]}),
        ("AveragePool", [image], window),
        ("GlobalAveragePool", [image], {}),
        ("Resize", [image, None, Fixed([1, 1, 2, 2], np.float32)], {"mode": "linear"}),
        ("DequantizeLinear", [(x * 20).astype(np.int8), Fixed(0.1, np.float32)], {}),
    ]
    for label, inputs, attributes in cases:
        yield label, *_one_node(label.split()[0], inputs, attributes)


def _one_node(op: str, inputs: list, attributes: dict) -> tuple[bytes, Feeds]:
    named = {f"x{place}": value for place, value in enumerate(inputs) if value is not None}
    feeds = {name: value for name, value in named.items() if not isinstance(value, Fixed)}
    graph = helper.make_graph(
        [helper.make_node(op, [f"x{n}" * (x is not None) for n, x in enumerate(inputs)], ["y"], **attributes)],
        op,
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in feeds.items()],
        [ValueInfoProto(name="y")],
        [numpy_helper.from_array(value.array, name) for name, value in named.items() if name not in feeds],
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10
    ).SerializeToString(), feeds
