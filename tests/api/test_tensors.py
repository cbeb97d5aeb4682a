import base64
import json

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from gpu import dtypes
from tests.harness import assert_same, to_json


def echo(server, dtype, shape, data, **query):
    body = {"inputs": [{"dtype": dtype, "shape": shape, "data": data}]}
    return server.post("/ops/Identity", content=json.dumps(body), params=query)


def values(response):
    assert response.status_code == 200, response.text
    return response.json()["outputs"]["output"]["data"]["values"]


@pytest.mark.parametrize(
    ("dtype", "shape", "data", "want"),
    [
        (
            "float32",
            [2, 2],
            {"kind": "values", "values": [[1, 2.5], ["NaN", "-Infinity"]]},
            [1, 2.5, "NaN", "-Infinity"],
        ),
        ("FLOAT", [2], [1, "Infinity"], [1, "Infinity"]),
        (11, [], 0.1, [0.1]),
        ("Bool", [3], [True, 0, 1], [1, 0, 1]),
        ("int64", [3], [2**53, "9007199254740993", -(2**63)], [2**53, "9007199254740993", "-9223372036854775808"]),
        ("uint64", [1], [2**64 - 1], ["18446744073709551615"]),
        ("int32", [2], [1.0, -2], [1, -2]),
        ("int8", [0, 3], [], []),
        ("int8", [2, 0, 3], [[], []], []),
        ("uint8", [3], {"kind": "constant", "value": 7}, [7, 7, 7]),
        ("int16", [5], {"kind": "cycle", "values": [1, -2]}, [1, -2, 1, -2, 1]),
        ("float64", [3], {"kind": "linspace", "start": 0, "end": 1}, [0, 0.5, 1]),
        ("float64", [1], {"kind": "linspace", "start": 3, "end": 9}, [3]),
        ("int32", [4], {"kind": "linspace", "start": -1.9, "end": 1.9}, [-1, 0, 0, 1]),
        ("float32", [1], {"kind": "fillFloat32", "sinStep": 1, "cosStep": 2, "scale": 4, "offset": 1}, [3]),
        ("int4", [3], {"kind": "base64", "bytes": base64.b64encode(b"\xf1\x08").decode()}, [1, -1, -8]),
        ("string", [2], ["<é>", "NaN"], ["<é>", "NaN"]),
    ],
)
def test_each_form_of_data(server, dtype, shape, data, want):
    assert values(echo(server, dtype, shape, data)) == want


def test_wave_follows_its_formula_across_chunks(server):
    count = (1 << 20) + 5
    tensor = {"dtype": "float32", "shape": [count], "data": {"kind": "fillFloat32", "sinStep": 0.1, "cosStep": 0.3}}
    i = np.arange(count)
    want = ((np.sin(i * 0.1) + np.cos(i * 0.3)) / 2).astype(np.float32)
    assert_same(server.answer("/ops/Identity", {"inputs": [tensor]})[0], want, 0, 0)


@pytest.mark.parametrize(
    ("dtype", "shape", "data", "status", "cause"),
    [
        ("uint8", [1], [300], 422, "300"),
        ("int32", [1], [1.5], 422, "1.5"),
        ("int32", [1], ["NaN"], 422, "NaN"),
        ("float16", [1], [70000], 422, "70000"),
        ("float32", [1], [1e39], 422, "1e+39"),
        ("float32", [1], [10**400], 422, "beyond"),
        ("float4_e2m1fn", [1], [7], 422, "7"),
        ("float32", [1], [None], 422, "None"),
        ("float32", [1], ["nan"], 422, "nan"),
        ("bool", [1], [2], 422, "2"),
        ("string", [1], [1], 422, "1"),
        ("int", [1], [1], 422, "not a dtype"),
        ("complex64", [1], [1], 501, "complex"),
        ("float32", [3], [1, 2], 422, "2 values"),
        ("float32", [2, 3], [[1, 2], [3, 4], [5, 6]], 422, "nested as [3, 2]"),
        ("float32", [2, 2], [[1, 2], [3]], 422, "nested lists"),
        ("float32", [-1], [], 422, "shape"),
        ("float32", [1], {"kind": "zeros"}, 422, "kind must be"),
        ("float32", [1], {"kind": "cycle", "values": []}, 422, "no values"),
        ("float32", [1], {"kind": "constant", "vaule": 1}, 422, "did you mean 'value'"),
        ("float32", [2], {"kind": "base64", "bytes": "AAAAAA=="}, 422, "4 bytes"),
        ("float32", [1], {"kind": "base64", "bytes": "!"}, 422, "base64"),
        ("uint8", [2], {"kind": "linspace", "start": 0, "end": 256}, 422, "256"),
        ("float32", [1], {"kind": "values", "values": {"$ref": "#/fixtureArrays/x"}}, 422, "fixture file"),
        ("float32", [2**20, 2**20], {"kind": "constant", "value": 1}, 413, "limit"),
        ("float32", [0, 2**30, 2**30, 2**30], [], 413, "limit"),
    ],
)
def test_what_a_tensor_cannot_be(server, dtype, shape, data, status, cause):
    response = echo(server, dtype, shape, data)
    assert (response.status_code, cause in response.json()["error"]) == (status, True), response.text
    assert response.json()["path"].startswith("inputs.0.")


@pytest.mark.parametrize("dtype", [d for d in dtypes.ALL.values() if d.kind != "string"], ids=str)
def test_a_reply_is_a_valid_input(server, dtype, random):
    codes = random.integers(0, 2 if dtype.kind == "bool" else min(256, 2**dtype.bits), 33 * dtype.itemsize, np.uint8)
    array = codes.view(dtype.numpy)
    text = '<ir_version: 10, opset_import: ["": 21]> g (x) => (x) {}'
    reply = server.post("/models/run", json={"model": {"text": text}, "inputs": {"x": to_json(array)}}).json()
    (again,) = server.answer("/models/run", {"model": {"text": text}, "inputs": reply["outputs"]})
    with np.errstate(invalid="ignore"):
        assert_same(again, array, 0, 0)


@given(
    arrays.arrays(st.sampled_from([np.float16, np.float32, np.float64]), arrays.array_shapes(min_dims=0, min_side=0))
)
def test_listed_floats_are_exact(server, array):
    listed = values(server.post("/ops/Identity", json={"inputs": [to_json(array)]}))
    assert_same(np.array(list(map(float, listed)), array.dtype).reshape(array.shape), array, 0, 0)


def verdict(server, dtype, got, want, case=None, **declared):
    body = {
        "inputs": [{"dtype": dtype, "shape": [len(got)], "data": got}],
        "outputs": {"y": {"data": want, **declared}},
    }
    return server.post("/ops/Identity", json=body | (case or {})).json()["check"]["outputs"]["y"]


@pytest.mark.parametrize(
    ("dtype", "got", "want", "case", "declared", "passes"),
    [
        ("float32", [1], [1.000001], {}, {}, True),
        ("float32", [1], [1.000001], {"tolerance": 0}, {}, False),
        ("float32", [1], [1.5], {"tolerance": 0}, {"tolerance": 0.5}, True),
        ("float32", [100], [101], {"relTolerance": 0.01}, {}, True),
        ("float32", ["NaN"], ["NaN"], {}, {}, False),
        ("float32", ["NaN"], ["NaN"], {}, {"allowNaN": True}, True),
        ("float32", ["Infinity"], ["Infinity"], {"tolerance": 0}, {}, True),
        ("float32", [1], ["Infinity"], {"relTolerance": 1}, {}, False),
        ("bfloat16", [1], [1 + float(ml_dtypes.finfo(ml_dtypes.bfloat16).eps)], {}, {}, True),
        ("int64", [2**62], [2**62 + 1], {}, {}, False),
        ("int64", [2**62], [2**62 + 1], {"tolerance": 1}, {}, True),
        ("int64", [-(2**63)], [2**63 - 1], {"tolerance": 1}, {}, False),
        ("string", ["a"], ["b"], {}, {}, False),
    ],
)
def test_tolerances(server, dtype, got, want, case, declared, passes):
    assert verdict(server, dtype, got, want, case, **declared)["passed"] is passes


def test_a_failed_check_names_the_worst_element(server):
    report = verdict(server, "float32", [1, 2, 3], [1.5, 9, 3])
    assert (report["compared"], report["worst"]) == (["data"], {"index": [1], "got": 2, "want": 9})
