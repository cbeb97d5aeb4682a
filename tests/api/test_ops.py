import json

import numpy as np
import pytest

from tests.harness import assert_same, running_server, to_json


def f32(*values):
    return to_json(np.float32(values))


def result(server, op, body):
    response = server.post(f"/ops/{op}", json=body)
    assert response.status_code == 200, response.text
    return {name: tensor["data"]["values"] for name, tensor in response.json()["outputs"].items()}


def test_the_reply(server):
    body = {"inputs": {"b": f32(1), "a": f32(5, 7)}, "outputs": {"y": {"dtype": "float32", "shape": [2]}}}
    reply = server.post("/ops/AI.onnx.sub", content=json.dumps(body), headers={"content-type": "text/plain"}).json()
    assert reply.pop("run").items() >= {"dispatches": 1, "hostOps": []}.items()
    assert reply == {
        "op": "ai.onnx.Sub",
        "opset": 29,
        "outputs": {"y": {"dtype": "float32", "shape": [2], "data": {"kind": "values", "values": [4, 6]}}},
        "check": {"passed": True, "outputs": {"y": {"passed": True, "compared": ["dtype", "shape"]}}},
    }


MATRIX = to_json(np.float32([[1, 2], [3, 4]]))


@pytest.mark.parametrize(
    ("op", "body", "want"),
    [
        ("Concat", {"inputs": {"x10": f32(3), "x2": f32(2)}, "attrs": {"axis": 0}}, {"concat_result": [2, 3]}),
        (
            "Concat",
            {"inputs": {"d": f32(3), "a": f32(1), "b": f32(2)}, "args": {"axis": 0}},
            {"concat_result": [1, 2, 3]},
        ),
        ("Clip", {"inputs": [f32(1, 9), None, to_json(np.float32(5))]}, {"output": [1, 5]}),
        ("Clip", {"inputs": {"inputT": f32(1, 9)}, "attrs": {"min": 2}, "outputs": ["z"]}, {"z": [2, 9]}),
        ("ReduceSum", {"inputs": {"x": MATRIX}, "attrs": {"axes": [0]}}, {"reduced": [4, 6]}),
        ("ReduceSum", {"inputs": {"x": MATRIX, "axes": to_json(np.int32([1]))}}, {"reduced": [3, 7]}),
        ("Cast", {"inputs": [f32(1.5)], "attrs": {"to": "Int8"}}, {"output": [1]}),
        ("Split", {"inputs": [f32(1, 2, 3)], "attrs": {"split": [1, 2]}}, {"y0": [1], "y1": [2, 3]}),
        ("Split", {"inputs": [f32(1, 2)], "outputs": {"y1": {}, "y0": {}}}, {"y0": [1], "y1": [2]}),
        (
            "LayerNormalization",
            {"inputs": {"x": f32(1, 3), "scale": f32(1, 1), "bias": f32(0, 0)}, "outputs": {"mean": {}}},
            {"mean": [2]},
        ),
        (
            "ConstantOfShape",
            {"inputs": [to_json([np.int64(2)][0].reshape(1))], "attrs": {"value": f32(7)}},
            {"output": [7, 7]},
        ),
        ("Constant", {"inputs": [], "attrs": {"value_ints": [1, 2]}}, {"output": [1, 2]}),
        ("Resize", {"inputs": {"x": f32(1, 2)}, "outputs": {"y": {"shape": [4]}}}, {"y": [1, 1, 2, 2]}),
    ],
)
def test_names_bind(server, op, body, want):
    assert result(server, op, body) == want


def test_int64_is_narrowed_where_declared(server):
    body = {"inputs": [f32(1, 9)], "outputs": {"y": {"dtype": "int32"}}}
    assert_same(server.answer("/ops/ArgMax", body)[0], np.int32([1]))


@pytest.mark.parametrize(
    ("op", "body", "status", "cause"),
    [
        ("Addd", {"inputs": []}, 404, "did you mean 'Add'"),
        ("ai.onnx.ml.Scaler", {"inputs": []}, 501, "ai.onnx.ml"),
        ("Add", {}, 422, "inputs"),
        ("Add", {"inputs": [f32(1)]}, 422, "'B' is missing"),
        ("Add", {"inputs": [f32(1)] * 3}, 422, "at most 2"),
        ("Add", {"inputs": [[1], [2]]}, 422, "must be a tensor"),
        ("Add", {"inputs": [{"sequence": []}, f32(1)]}, 422, "sequence"),
        ("Add", {"inputs": {"a": f32(1), "q": f32(1)}}, 422, "A, B"),
        ("Add", {"inputs": {"a": f32(1), "x": f32(1)}}, 422, "both mean 'A'"),
        ("Add", {"inputs": [f32(1, 2), f32(1, 2, 3)]}, 422, "[2] and [3]"),
        ("Add", {"inputs": [f32(1), to_json(np.int32(1))]}, 422, "float32 and int32"),
        ("Add", {"inputs": [], "op": "Sub"}, 422, "URL"),
        ("Add", {"inputs": [], "atrs": {}}, 422, "did you mean 'attrs'"),
        ("Add", {"inputs": [], "opset": 99}, 501, "opset 99"),
        ("Abs", {"inputs": [f32(1)], "outputs": {"y": {"tolerence": 1}}}, 422, "did you mean 'tolerance'"),
        ("Abs", {"inputs": [f32(1)], "outputs": ["y", "z"]}, 422, "1 outputs"),
        ("Abs", {"inputs": [f32(1)], "outputs": {"y": {"data": [1, 2]}}}, 422, "outputs.y.data"),
        ("Trilu", {"inputs": [MATRIX], "opset": 3}, 422, "first appears in opset 14"),
        ("Softmax", {"inputs": [f32(1)], "attrs": {"axes": 0}}, 422, "did you mean 'axis'"),
        ("Softmax", {"inputs": [f32(1)], "attrs": {"axis": 0.5}}, 422, "an integer"),
        ("Softmax", {"inputs": [f32(1)], "attrs": {"axis": 2**70}}, 422, "an integer"),
        ("Split", {"inputs": [f32(1)], "attrs": {"num_outputs": 2**40}}, 413, "outputs"),
        ("Split", {"inputs": [f32(1), {"sequence": [f32(1), f32(1, 2)]}]}, 422, "sequence"),
        ("Resize", {"inputs": [f32(1), None, {"sequence": [f32(1), f32(1, 2)]}]}, 422, "sequence"),
        ("Resize", {"inputs": [f32(1)], "attrs": {"axes": [0]}, "outputs": {"y": {"shape": []}}}, 422, "Resize"),
        ("Concat", {"inputs": {"left": f32(1), "right": f32(2)}, "attrs": {"axis": 0}}, 422, "as a list"),
        ("Concat", {"inputs": [f32(1)]}, 422, "'axis' is required"),
        ("Expand", {"inputs": [f32(1)], "attrs": {"shape": [2**20, 2**20]}}, 413, "limit"),
        ("Expand", {"inputs": [f32(1)], "attrs": {"shape": [1] * 100}}, 413, "axes"),
        ("Expand", {"inputs": [f32(1)], "attrs": {"shape": [0, 2**62, 2**62]}}, 413, "limit"),
    ],
)
def test_refusals_name_the_cause(server, op, body, status, cause):
    response = server.post(f"/ops/{op}", json=body)
    assert (response.status_code, cause in response.json()["error"]) == (status, True), response.text
    assert response.json()["code"]


@pytest.mark.parametrize("body", [b"", b"{", b"\xff\xfe{\x00}\x00", b'{"inputs": "\\ud800"}'], ids=len)
def test_unreadable_bodies(server, body):
    response = server.post("/ops/Abs", content=body)
    assert (response.status_code, response.json()["code"]) == (400, "invalid_json")


def test_unknown_routes_and_parameters(server):
    assert server.get("/nowhere").json()["code"] == "not_found"
    assert server.put("/health").json()["code"] == "method_not_allowed"
    assert server.post("/ops/Abs?encoding=hex", json={}).json()["path"] == "query.encoding"


def test_a_fixture_file_as_windows_saves_it(server):
    x = {"dtype": "int8", "shape": [2], "data": {"kind": "values", "values": {"$ref": "#/fixtureArrays/pair"}}}
    cases = [
        {"name": "right", "inputs": {"x": x}, "outputs": {"y": {"data": [1, 2]}}, "skipGpu": {}},
        {"name": "shape", "inputs": {"x": x}, "outputs": {"y": {"shape": [2]}}},
        {"name": "wrong", "inputs": {"x": x}, "outputs": {"y": {"data": [1, 3]}}},
        {"name": "broken", "inputs": {}},
    ]
    text = json.dumps({"op": "ai.onnx.Abs", "fixtureArrays": {"pair": [-1, 2]}, "cases": cases}, indent=1)
    reply = server.post("/ops/abs", content=text.replace("\n", "\r\n").encode("utf-8-sig")).json()
    assert (reply["passed"], reply["shapeOnly"], reply["failed"]) == (1, 1, 2)
    assert [case["name"] for case in reply["cases"]] == ["right", "shape", "wrong", "broken"]
    assert reply["cases"][3]["code"] == "missing_input"


def test_every_operator_is_described_with_an_example(server):
    listed = server.get("/ops").json()["ops"]
    described = [server.get(f"/ops/{entry['op']}").json() for entry in listed]
    takes_graph = {d["op"] for d in described if any(a["type"] == "graph" and a["required"] for a in d["attributes"])}
    assert {d["op"] for d in described if d["example"] is None} == takes_graph
    gemm = server.get("/ops/Gemm").json()
    assert [entry["name"] for entry in gemm["inputs"]] == ["A", "B", "C"]
    assert server.post("/ops/Gemm", json=gemm["example"]).json()["check"]["passed"]


def test_openapi_has_the_bodies(server):
    assert {"Case", "ModelRun", "Tensor"} <= server.get("/openapi.json").json()["components"]["schemas"].keys()


def test_size_limits():
    with running_server("--max-body", "2KiB", SHADERSERVE_MAX_TENSOR="4000") as server:
        assert server.post("/ops/Abs", content=b" " * 3000).json()["code"] == "body_too_large"
        assert server.post("/ops/Abs", content=iter([b" " * 1000] * 3)).json()["code"] == "body_too_large"
        half = {"dtype": "float32", "shape": [600], "data": {"kind": "constant", "value": 1}}
        assert server.post("/ops/Add", json={"inputs": [half, half]}).status_code == 413
        assert server.post("/ops/Abs", json={"inputs": [half]}).status_code == 200
