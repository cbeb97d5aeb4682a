"""A real server in its own process, a client for it, and the oracles that its answers are compared with."""

import base64
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import ml_dtypes
import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

ROOT = Path(__file__).parents[1]
OPSET = 21


def to_json(value):
    if value is None:
        return None
    if isinstance(value, list):
        return {"sequence": [to_json(item) for item in value]}
    array = np.asarray(value)
    if array.dtype.kind in "OU":
        return {"dtype": "string", "shape": array.shape, "data": array.ravel().tolist()}
    raw = base64.b64encode(numpy_helper.from_array(array).raw_data).decode()
    return {"dtype": array.dtype.name, "shape": array.shape, "data": {"kind": "base64", "bytes": raw}}


def from_json(tensor):
    if tensor is None:
        return None
    if "sequence" in tensor:
        return [from_json(item) for item in tensor["sequence"]]
    if tensor["dtype"] == "string":
        return np.array(tensor["data"]["values"], object).reshape(tensor["shape"])
    code = helper.np_dtype_to_tensor_dtype(np.dtype(getattr(ml_dtypes, tensor["dtype"], tensor["dtype"])))
    raw = base64.b64decode(tensor["data"]["bytes"])
    return numpy_helper.to_array(onnx.TensorProto(data_type=code, dims=tensor["shape"], raw_data=raw))


def as_model(model, opset=OPSET):
    """A model from a graph in ONNX's text format, or the model itself."""
    if not isinstance(model, str):
        return model
    return onnx.parser.parse_model(
        model if model.lstrip()[0] == "<" else f'<ir_version: 10, opset_import: ["": {opset}]> {model}'
    )


def one_node(op, inputs, outputs=1, opset=OPSET, domain="", **attributes):
    """A model of one operator, and its feeds. None leaves an input out."""
    names = ["" if value is None else f"x{place}" for place, value in enumerate(inputs)]
    feeds = {name: np.asarray(value) for name, value in zip(names, inputs, strict=True) if name}
    node = helper.make_node(op, names, [f"y{place}" for place in range(outputs)], domain=domain, **attributes)
    declared = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in feeds.items()
    ]
    graph = helper.make_graph([node], op, declared, [onnx.ValueInfoProto(name=name) for name in node.output])
    opsets = [helper.make_opsetid("", opset), *([helper.make_opsetid(domain, 1)] if domain else [])]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def onnx_runtime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(as_model(model).SerializeToString(), options).run(None, feeds)


def onnx_reference(model, feeds):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(as_model(model)).run(None, feeds)


def assert_same(got, want, rtol=1e-5, atol=1e-6):
    """Dtypes and shapes must be equal, and so must all values but floats."""
    if want is None:
        assert got is None
    elif isinstance(want, list | tuple):
        assert len(got) == len(want)
        for pair in zip(got, want, strict=True):
            assert_same(*pair, rtol, atol)
    else:
        want = np.asarray(want)
        want = want.astype(object) if want.dtype.kind == "U" else want
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if "float" in want.dtype.name:
            np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, atol)
        else:
            np.testing.assert_array_equal(got, want)


class Refused(Exception):
    def __init__(self, response):
        self.status, self.body = response.status_code, response.json()
        super().__init__(f"{self.status} {self.body['error']}")


class Client(httpx.Client):
    """`pytest.raises(Refused, match="422 .*axis")` tests a refusal. `last` is the latest reply."""

    def answer(self, path, body):
        response = self.post(path, json=body, params={"encoding": "base64"})
        if response.status_code != 200:
            raise Refused(response)
        self.last = response.json()
        return [from_json(tensor) for tensor in self.last["outputs"].values()]

    def op(self, op, *inputs, outputs=None, opset=None, **attributes):
        """One output, or with `outputs`, a list of that many."""
        body = {"inputs": [to_json(x) for x in inputs], "attrs": attributes, "opset": opset}
        results = self.answer(f"/ops/{op}", body | {"outputs": [f"y{place}" for place in range(outputs or 1)]})
        return results if outputs else results[0]

    def model(self, model, feeds):
        sent = {"onnx": base64.b64encode(as_model(model).SerializeToString()).decode()}
        return self.answer("/models/run", {"model": sent, "inputs": {name: to_json(x) for name, x in feeds.items()}})

    def agrees(self, model, feeds, oracle=onnx_runtime, **tolerances):
        assert_same(self.model(model, feeds), oracle(model, feeds), **tolerances)

    def op_agrees(self, op, *inputs, oracle=onnx_runtime, rtol=1e-5, atol=1e-6, **node):
        self.agrees(*one_node(op, inputs, **node), oracle, rtol=rtol, atol=atol)

    def metric(self, sample):
        found = re.search(rf"^shaderserve_{re.escape(sample)} (\S+)$", self.get("/metrics").text, re.MULTILINE)
        return float(found[1]) if found else 0


def command(*arguments):
    return [sys.executable, "-m", "api", *map(str, arguments)]


@contextmanager
def running_server(*arguments, **environment):
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            command("serve", "--port", 0, *arguments), cwd=ROOT, env=os.environ | environment, stderr=log
        )
        try:
            while not (found := re.search(r'Listening on ([^\s"]+)["\n]', Path(log.name).read_text())):
                assert process.poll() is None, Path(log.name).read_text()
                time.sleep(0.05)
            with Client(base_url=found[1], timeout=600, trust_env=False) as client:
                client.process, client.log = process, Path(log.name)
                yield client
        finally:
            process.terminate()
            process.wait()
            print(Path(log.name).read_text())
