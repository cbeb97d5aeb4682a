import gzip
import json
import socket
import zlib

import numpy as np
import onnx
import pytest

from tests.api.test_pool import ABS, eventually, worker_of
from tests.harness import Refused, as_model, assert_same, running_server

HEADER = '<ir_version: 10, opset_import: ["": 21, "own": 1]>'
X = {"x": np.float32([1])}


@pytest.fixture(scope="module")
def strict():
    limits = {
        "body": "100KB",
        "json-depth": 9,
        "tensors": 3,
        "rank": 3,
        "listed": 50,
        "nodes": 20,
        "nesting": 2,
        "trips": 10,
        "expansion": "10KB",
        "result": "100KB",
    }
    with running_server(*(f"--max-{name}={value}" for name, value in limits.items())) as server:
        yield server


def looping(verdict, trips='""', seen="Identity(v)"):
    return f"""g (float[1] x) => (y, z) <bool go = {{1}}, int64 many = {{1000000000}}, float three = {{3}}> {{
        y, z = Loop({trips}, go, x) <body = b (int64 i, bool c, float[1] v) => (bool d, float[1] w, u) {{
            w = Add(v, x)  d = {verdict}  u = {seen}
        }}>
    }}"""


def doubling_functions(levels):
    bodies = ["b = Neg(a)", *(f"t = own.F{n}(a)  b = own.F{n}(t)" for n in range(levels))]
    functions = (
        f'<domain: "own", opset_import: ["": 21, "own": 1]> F{n} (a) => (b) {{ {body} }}'
        for n, body in enumerate(bodies)
    )
    return f"{HEADER} g (float[1] x) => (y) {{ y = own.F{levels}(x) }} {' '.join(functions)}"


def ones(*shape):
    return {"dtype": "float32", "shape": shape, "data": {"kind": "constant", "value": 1}}


@pytest.mark.parametrize(("coding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_compressed_bodies(strict, coding, compress):
    def post(content):
        return strict.post("/ops/Abs", content=content, headers={"Content-Encoding": coding})

    body = json.dumps(ABS).encode()
    assert post(compress(body.ljust(100_000))).json()["outputs"]["Y"]["data"]["values"] == [1]
    assert post(compress(body.ljust(100_001))).json()["code"] == "body_too_large"
    for broken in (body, compress(body)[:-5], compress(body) + b"more"):
        assert post(broken).json()["code"] == "invalid_encoding"


def test_chunked_bodies_are_counted(strict):
    assert strict.post("/ops/Abs", content=iter([b" " * 60_000] * 2)).json()["code"] == "body_too_large"
    assert strict.post("/ops/Abs", json=ABS, headers={"Content-Encoding": "br"}).json()["code"] == "unknown_encoding"


@pytest.mark.parametrize(
    ("op", "body", "flag"),
    [
        ("Abs", {**ABS, "provenance": [[[[[[[[[]]]]]]]]]}, "json-depth"),
        ("Sum", {"inputs": [ones(1)] * 4}, "tensors"),
        ("Split", {"inputs": [ones(4)], "attrs": {"num_outputs": 4}}, "tensors"),
        ("Abs", {"inputs": [ones(1, 1, 1, 1)]}, "rank"),
        ("Abs", {"inputs": [ones(51)]}, "listed"),
        ("Abs", {"inputs": [ones(30_000)]}, "result"),
    ],
)
def test_request_limits_name_their_flag(strict, op, body, flag):
    response = strict.post(f"/ops/{op}", json=body)
    assert (response.status_code, f"--max-{flag}" in response.json()["error"]) == (413, True), response.text


def test_model_limits_reach_the_worker(strict):
    assert_same(strict.model(doubling_functions(1), X), [X["x"]])
    assert_same(strict.model(looping("Less(w, three)"), X)[0], np.float32([3]))
    chain = " ".join(f"v{n + 1} = Neg(v{n})" for n in range(21))
    sparse = as_model("g (float[1] x) => (y) { y = Add(x, w) }")
    values, indices = onnx.numpy_helper.from_array(X["x"], "w"), onnx.numpy_helper.from_array(np.int64([0]))
    sparse.graph.sparse_initializer.add(values=values, indices=indices, dims=[3000])
    for model, flag in [
        (f"g (float[1] x) => (v21) {{ v0 = Neg(x) {chain} }}", "nodes"),
        (doubling_functions(2), "nesting"),
        (looping("Greater(w, x)"), "trips"),
        (sparse, "expansion"),
    ]:
        with pytest.raises(Refused, match=f"413 .*--max-{flag}"):
            strict.model(model, X)
    with pytest.raises(Refused, match=r"413 .*--max-expansion"):
        strict.op("StringConcat", np.array(["a" * 200] * 9)[:, None], np.array(["b"] * 9))


@pytest.mark.parametrize(
    ("model", "flag"),
    [
        (looping("Identity(c)"), "trips"),
        (looping("Identity(go)", "many"), "trips"),
        (looping("Less(x, three)"), "trips"),
        (looping("Constant <value = bool {1}> ()"), "trips"),
        (
            looping("Identity(c)", "many", "Expand(v, many)")
            .replace("1000000000", "100000")
            .replace("int64 many", "int64[1] many"),
            "result",
        ),
        (doubling_functions(30), "nodes"),
    ],
    ids=["copied", "counted", "invariant", "constant", "gathering", "functions"],
)
def test_endless_work_is_refused_without_being_done(server, model, flag):
    with pytest.raises(Refused, match=f"413 .*--max-{flag}"):
        server.model(model, X)


def test_a_large_count_is_no_fault_if_the_condition_ends_the_loop(server):
    assert_same(server.model(looping("Less(w, three)", "many"), X)[0], np.float32([3]))


def test_deep_nesting_ends_no_process(server):
    worker, deep = worker_of(server), 100_000
    assert server.post("/ops/Abs", content=b"[" * deep).status_code == 413
    for text in (
        f"g ({'seq(' * deep}float{')' * deep} x) => (x) {{}}",
        f"g (bool x) => (y) {{ {'y = If(x) <then_branch = t () => (y) {' * deep} {'}>' * deep} }}",
        f"g (bool x) => (y) {{ y = If(x) <a = {'[' * deep}{']' * deep}> }}",
    ):
        assert server.post("/models/run", json={"model": {"text": HEADER + text}}).status_code in (413, 422)
    assert worker_of(server) == worker


def test_repeated_strings_count_by_their_length(server):
    many = {"dtype": "string", "shape": [10**7], "data": {"kind": "constant", "value": "a" * 10**5}}
    assert server.post("/ops/Identity", json={"inputs": [many]}).status_code == 413


def test_large_requests_in_flight_share_a_limit_that_small_ones_and_lone_ones_pass():
    def generated(count):
        return {"inputs": [{"dtype": "float32", "shape": [count], "data": {"kind": "constant", "value": 1}}]}

    def is_refused_beside_an_upload():
        """If the two come in the other order, it is the upload that is refused."""
        with socket.create_connection((server.base_url.host, server.base_url.port)) as upload:
            upload.sendall(b"POST /ops/Abs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000\r\n\r\n")
            upload.sendall(bytes(4 << 20))
            assert server.post("/ops/ReduceSum", json=generated(200_000)).status_code == 200
            return server.post("/ops/ReduceSum", json=generated(500_000)).json().get("code") == "memory_full"

    with running_server("--max-held=4MB") as server:
        eventually(is_refused_beside_an_upload)
        eventually(lambda: server.post("/ops/ReduceSum", json=generated(2_000_000)).status_code == 200)
