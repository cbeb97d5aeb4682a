import base64
import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.harness import Refused, as_model, assert_same, running_server, to_json

SCALE = """g (int64[N, 2] ids, float[1] gain) => (float[N, 2] scaled, float[N, 2] negated) <float[1] gain = {2}> {
    x = Cast<to = 1>(ids)  scaled = Mul(x, gain)  negated = Neg(x)
}"""
SENT = {"text": onnx.printer.to_text(as_model(SCALE))}


def run(server, **body):
    return server.answer("/models/run", {"model": SENT} | body)


def test_bare_lists_defaults_and_selection(server):
    assert_same(run(server, inputs={"ids": [[1, 2]]}), [np.float32([[2, 4]]), np.float32([[-1, -2]])])
    inputs = {"ids": to_json(np.uint8([[1, 2]])), "gain": [3]}
    assert_same(run(server, inputs=inputs, outputs=["scaled"]), [np.float32([[3, 6]])])
    run(server, model=server.last["model"]["id"], inputs=inputs, outputs={"negated": {"data": [-1, -2]}})
    assert server.last["check"]["passed"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"inputs": {}}, "422 input 'ids' is missing"),
        ({"inputs": {"IDS": [[1, 2]]}}, "422 .*did you mean 'ids'"),
        ({"inputs": {"ids": [[1, 2, 3]]}}, r"422 .*\['N', 2\]"),
        ({"inputs": {"ids": to_json(np.float32([[1, 2]]))}}, "422 .*takes int64"),
        ({"inputs": {"ids": to_json(np.uint64([[1, 2**63]]))}}, "422 .*does not fit"),
        ({"inputs": {"ids": [[1, 2]]}, "outputs": ["x"]}, "422 .*scaled, negated"),
        ({"model": "sha256:00"}, "404 .*send it again"),
        ({"model": {}}, "422 .*either onnx or text"),
        ({"model": {"text": "g ("}}, "422 .*not a valid ONNX model"),
        ({"model": {"onnx": "/////w=="}}, "422 .*not a valid ONNX model"),
        ({"model": {"onnx": ""}}, "422 .*no graph"),
    ],
)
def test_refusals(server, body, cause):
    with pytest.raises(Refused, match=cause):
        run(server, **body)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("y = Neg(z)", "422 nothing in the model defines 'z'"),
        ("y = Neg(z)  z = Neg(y)", "422 .*its own result"),
        ("y = Neg(x)  y = Abs(x)", "422 .*twice"),
        ("y = Neg<alpha = 1>(x)", "422 Neg: .*alpha"),
        ("[second] y = Softmax<axis = 3>(x)", r"422 node 'second' \(Softmax\): axis 3"),
        ("z = acme.Fold(x)  y = ai.onnx.ml.Scaler(z)", "501 .*Fold of domain acme.*Scaler of domain ai.onnx.ml"),
    ],
)
def test_invalid_graphs(server, nodes, cause):
    header = '<ir_version: 10, opset_import: ["": 21, "acme": 1, "ai.onnx.ml": 1]>'
    with pytest.raises(Refused, match=cause):
        server.model(f"{header} g (float[1] x) => (float[1] y) {{ {nodes} }}", {"x": np.float32([1])})


def test_nodes_need_not_be_sorted(server):
    assert_same(
        server.model("g (float x) => (float y) { y = Neg(z)  z = Abs(x) }", {"x": np.float32(-2)}), [np.float32(-2)]
    )


def test_a_form_as_curl_sends_it(server):
    files = {
        "model": ("../m.onnx", as_model(SCALE).SerializeToString()),
        "request": ("inputs.json", json.dumps({"inputs": {"ids": [[1, 2]]}}).encode("utf-8-sig")),
    }
    assert server.post("/models/run", files=files).json()["outputs"]["scaled"]["data"]["values"] == [2, 4]
    assert server.post("/models/run", files={"modle": b"x"}).json()["code"] == "unknown_field"


def external(name="w", location="weights.bin"):
    entry = {"key": "location", "value": location}
    return onnx.TensorProto(name=name, data_type=1, dims=[1], data_location=1, external_data=[entry])


HIDING_PLACES = {
    "initializer": lambda m: m.graph.initializer.append(external()),
    "sparse": lambda m: m.graph.sparse_initializer.add(values=external(), indices=external()),
    "attribute": lambda m: m.graph.node.append(helper.make_node("Constant", [], ["w"], value=external())),
    "subgraph": lambda m: m.graph.node.add().attribute.add(g={"initializer": [external()]}),
    "function": lambda m: m.functions.add().attribute_proto.add(tensors=[external()]),
    "training": lambda m: m.training_info.add(algorithm={"initializer": [external()]}),
}


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_a_sent_model_may_not_have_external_data(server, place):
    model = as_model(SCALE)
    HIDING_PLACES[place](model)
    with pytest.raises(Refused, match=r"422 .*external data"):
        run(server, model={"onnx": base64.b64encode(model.SerializeToString()).decode()})


def test_sparse_initializers(server):
    model = as_model("g (float[2, 2] x) => (float[2, 2] y) { y = Add(x, w) }")
    values, indices = numpy_helper.from_array(np.float32([5]), "w"), numpy_helper.from_array(np.int64([[1, 0]]))
    model.graph.sparse_initializer.add(values=values, indices=indices, dims=[2, 2])
    assert_same(server.model(model, {"x": np.ones((2, 2), np.float32)}), [np.float32([[1, 1], [6, 1]])])


def save(path, model=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((model or as_model(SCALE)).SerializeToString())
    return path


def with_external_weight(location):
    model = as_model("g (float[1] x) => (float[1] y) { y = Add(x, w) }")
    model.graph.initializer.append(external(location=location))
    return model


def test_named_models(tmp_path):
    save(tmp_path / "folder/plain.ONNX")
    save(tmp_path / "folder/bert/1/model.onnx")
    repository = tmp_path / "models--someone--tiny"
    snapshot = repository / "snapshots/abc/onnx"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to(save(repository / "blobs/1", with_external_weight("weights.bin")))
    (repository / "blobs/2").write_bytes(np.float32([5]).tobytes())
    (snapshot / "weights.bin").symlink_to(repository / "blobs/2")
    with running_server(tmp_path / "folder", snapshot / "model.onnx", f"chosen={save(tmp_path / 'a.onnx')}") as server:
        assert {model["name"] for model in server.get("/models").json()["models"]} == {
            "plain",
            "bert",
            "tiny",
            "chosen",
        }
        assert server.get("/models/bert").json()["inputs"][0].items() >= {"dtype": "int64", "shape": ["N", 2]}.items()
        assert server.get("/models/brt").status_code == 404
        assert_same(run(server, model="tiny", inputs={"x": [1]}), [np.float32([6])])
        assert server.last["model"] == {"id": "tiny"}
