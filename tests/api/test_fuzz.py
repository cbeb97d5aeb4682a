"""No input may give a 500 or end a worker. FUZZ_SCALE=50 makes the runs 50 times as long, with fresh seeds."""

import base64
import copy
import json
import os
import re

import pytest
import schemathesis
from hypothesis import given, settings
from hypothesis import strategies as st

from service.types import CODE_OF
from tests.harness import ROOT, as_model, running_server

SCALE = int(os.environ.get("FUZZ_SCALE", "1"))
DTYPES = sorted(dtype.name for dtype in CODE_OF)
CASES = [
    (path.stem, case)
    for path in sorted((ROOT / "fixtures").glob("*.json"))
    for case in json.loads(path.read_text())["cases"]
]
ODD_NUMBERS = [0, 1, -1, 2, 3, -2, 7, 100, 2**31 - 1, 2**31, -(2**31), 2**63 - 1, -(2**63), 2**64, 0.5, -0.5, 1e38]
ODD_VALUES = [*ODD_NUMBERS, None, True, "", "x", "NaN", "Infinity", [], [0], [-1, -1], [1] * 5, [[1]], [None], {}]
MODELS = [
    "g (float[N] x) => (float[N] y) <float[2] w = {1, 2}> { s = Add(x, w)  y = Softmax <axis = 0> (s) }",
    """g (float[2] x) => (y, z) {
        n = Constant <value_int = 2> ()
        y, z = Loop(n, "", x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w, float[2] u) {
            d = Identity(c)
            w = If(c) <then_branch = t () => (p) { p = Neg(v) }, else_branch = e () => (q) { q = Abs(v) }>
            u = Identity(v)
        }>
    }""",
    """<ir_version: 10, opset_import: ["": 21, "own": 1]>
    g (float[2] x) => (y) { s = own.F <k = 0.5> (x)  q = SequenceConstruct(s, x)
        y = ConcatFromSequence <axis = 0> (q) }
    <domain: "own", opset_import: ["": 21]> F <k> (a) => (b) { b = LeakyRelu <alpha: float = @k> (a) }""",
]
FEEDS = {"x": {"dtype": "float32", "shape": [2], "data": [1, -2]}}


def examples(count):
    return settings(max_examples=count * SCALE, derandomize=SCALE == 1)


@pytest.fixture(scope="module")
def target():
    with running_server("--max-tensor", "16MB", "--gpu-memory", "256MB", "--max-trips", 1000) as server:
        yield server


def survives(server, path, body):
    response = server.post(path, json=body)
    is_orderly = response.status_code in (200, 400, 404, 413, 422, 501) or response.json()["code"] == "out_of_memory"
    assert is_orderly, (path, json.dumps(body), response.text)


def places(value):
    """Every container and key in a JSON document."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


def mutate_case(case, random):
    inputs = case["inputs"]
    names = list(inputs if isinstance(inputs, dict) else range(len(inputs)))
    tensors = [inputs[name] for name in names if isinstance(inputs[name], dict) and "shape" in inputs[name]]
    match random.choice(["shape", "shape", "dtype", "values", "attribute", "attribute", "input", "opset", "any"]):
        case "shape" if tensors:
            shape = [random.choice([0, 1, 1, 2, 3, 4]) for _ in range(random.randrange(6))]
            random.choice(tensors).update(shape=shape, data={"kind": "constant", "value": random.randrange(3)})
        case "dtype" if tensors:
            dtype = random.choice(DTYPES)
            for tensor in random.choice([tensors, tensors[:1], tensors[-1:]]):
                tensor.update(dtype=dtype, data={"kind": "constant", "value": "1" if dtype == "string" else 1})
        case "values" if tensors:
            random.choice(tensors)["data"] = {"kind": "cycle", "values": random.choices(ODD_NUMBERS, k=2)}
        case "attribute" if case.get("attrs"):
            container, key = random.choice(list(places(case["attrs"])))
            container[key] = copy.deepcopy(random.choice(ODD_VALUES))
        case "input" if names:
            inputs[random.choice(names)] = random.choice([None, {"sequence": []}, {"sequence": copy.deepcopy(tensors)}])
        case "opset":
            case["opset"] = random.randrange(1, 31)
        case _ if found := list(places(inputs)):
            container, key = random.choice(found)
            container[key] = copy.deepcopy(random.choice(ODD_VALUES))


def mutated_case(random, attribute_names):
    op, case = random.choice(CASES)
    case = copy.deepcopy(case)
    case["outputs"] = {name: {} for name in case.get("outputs", {})}
    if (names := attribute_names(op)) and random.random() < 0.4:
        case.setdefault("attrs", {})[random.choice(names)] = copy.deepcopy(random.choice(ODD_VALUES))
    else:
        mutate_case(case, random)
    if random.random() < 0.3:
        mutate_case(case, random)
    return op, case


def mutated_model(random):
    text = random.choice(MODELS)
    if random.random() < 0.5:
        content = bytearray(as_model(text).SerializeToString())
        for _ in range(random.choice([1, 1, 2])):
            place = random.randrange(len(content))
            content[place] = random.choice([0, 1, 255, content[place] ^ 1 << random.randrange(8)])
        return {"onnx": base64.b64encode(content).decode()}
    words = re.findall(r"\w+|\s+|.", text if text[0] == "<" else f'<ir_version: 10, opset_import: ["": 21]> {text}')
    names = [place for place, word in enumerate(words) if word.isalnum()]
    place = random.choice(random.choice([names, names, range(len(words))]))
    words[place] = random.choice([words[random.choice(names)], random.choice(words), str(random.choice(ODD_NUMBERS))])
    return {"text": "".join(words)}


@examples(150)
@given(st.randoms(use_true_random=True))
def test_mutated_fixtures(target, random):
    def attribute_names(op):
        return [attribute["name"] for attribute in target.get(f"/ops/{op}").json()["attributes"]]

    op, case = mutated_case(random, attribute_names)
    survives(target, f"/ops/{op}", case)


@examples(150)
@given(st.randoms(use_true_random=True))
def test_mutated_models(target, random):
    survives(target, "/models/run", {"model": mutated_model(random), "inputs": FEEDS})


NUMBERS = st.sampled_from(ODD_VALUES) | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
ELEMENTS = st.recursive(NUMBERS | st.text(max_size=3), lambda inner: st.lists(inner, max_size=3), max_leaves=6)
DATA = st.one_of(
    ELEMENTS,
    st.fixed_dictionaries({"kind": st.sampled_from(["values", "cycle"]), "values": ELEMENTS}),
    st.fixed_dictionaries({"kind": st.just("constant"), "value": ELEMENTS}),
    st.fixed_dictionaries({"kind": st.just("linspace"), "start": NUMBERS, "end": NUMBERS}),
    st.fixed_dictionaries({"kind": st.just("fillFloat32"), "sinStep": NUMBERS, "cosStep": NUMBERS, "scale": NUMBERS}),
    st.binary(max_size=8).map(lambda raw: {"kind": "base64", "bytes": base64.b64encode(raw).decode()}),
)
SHAPES = st.lists(st.sampled_from([1, 2, 0, 3, 2**31 - 1]), max_size=3)


@examples(200)
@given(st.sampled_from(DTYPES) | NUMBERS, SHAPES, DATA, DATA)
def test_tensors(target, dtype, shape, data, expected):
    model = {"text": '<ir_version: 10, opset_import: ["": 21]> g (x) => (x) {}'}
    inputs = {"x": {"dtype": dtype, "shape": shape, "data": data}}
    survives(target, "/models/run", {"model": model, "inputs": inputs})
    survives(target, "/models/run", {"model": model, "inputs": inputs, "outputs": {"x": {"data": expected}}})


def test_the_openapi_schema(target):
    document = target.get("/openapi.json").json()
    operations = [found.ok() for found in schemathesis.openapi.from_dict(document).get_all_operations()]
    cases = [operation.as_strategy(mode) for operation in operations for mode in schemathesis.GenerationMode]

    @examples(120)
    @given(st.one_of(cases), st.sampled_from([None, "Add", "Split", "Resize", "Constant"]))
    def check(case, op):
        if op and "op" in case.path_parameters:
            case.path_parameters["op"] = op
        response = case.call(base_url=str(target.base_url))
        assert response.status_code < 500 or response.status_code == 501, response.text
        assert response.status_code < 400 or {"error", "code"} <= response.json().keys()

    check()


def test_a_function_called_without_an_input_that_it_needs(target):
    body = {"model": {"text": MODELS[2].replace("0.5> (x)", "0.5> ()")}, "inputs": FEEDS}
    assert target.post("/models/run", json=body).json()["code"] == "missing_input"
