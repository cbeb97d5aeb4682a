"""The Open Inference Protocol, through Triton's own clients."""

import json
import queue
import re
from functools import partial

import grpc
import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from hypothesis import given, settings
from hypothesis import strategies as st
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.harness import as_model, assert_same, running_server

LENGTH = "Inference-Header-Content-Length"
KEY = {"authorization": "Bearer sesame"}
SAMPLES = {
    "bool": np.array([True, False, True]),
    "int8": np.int8([-128, 0, 127]),
    "uint8": np.uint8([0, 1, 255]),
    "int16": np.int16([-300, 0, 300]),
    "uint16": np.uint16([0, 1, 65535]),
    "int32": np.int32([-(2**31), 0, 7]),
    "uint32": np.uint32([0, 1, 2**32 - 1]),
    "int64": np.int64([-(2**63), 0, 2**53 + 1]),
    "uint64": np.uint64([0, 1, 2**64 - 1]),
    "float16": np.float16([0.5, -2, 65504]),
    "float": np.float32([0.1, -2, 3e38]),
    "double": np.float64([0.1, -2, 1e308]),
    "string": np.array(["", "naïve", "a\0b"], object),
}
MODELS = {
    "echo": "g ({}) => ({}) {{ {} }}".format(
        ", ".join(f"{name}[N] x_{name}" for name in SAMPLES),
        ", ".join(f"{name}[N] y_{name}" for name in SAMPLES),
        "  ".join(f"y_{name} = Identity(x_{name})" for name in SAMPLES),
    ),
    "pair": """g (float[N, 2] a, float[N, 2] b) => (float[N, 2] sum, float[N, 2] ratio) {
        sum = Add(a, b)  ratio = Div(a, b)
    }""",
    "brain": "g (bfloat16[2] x) => (bfloat16[2] y) { y = Neg(x) }",
    "listing": "g (float x) => (seq(float) y) { y = SequenceConstruct(x) }",
}
PAIR = {"a": np.float32([[1, 2]]), "b": np.float32([[4, 8]])}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, text in MODELS.items():
        (folder / f"{name}.onnx").write_bytes(as_model(text).SerializeToString())
    with running_server(folder, "--grpc-port", 0, "--model-control", SHADERSERVE_API_KEY="sesame") as server:
        server.headers.update(KEY)
        server.grpc_address = re.search(r"Serving gRPC on (\S+)", server.log.read_text())[1]
        yield server


class Triton:
    """Either client, with the key on every call and its answers as JSON."""

    def __init__(self, module, client):
        self.module, self.client, self.is_grpc = module, client, module is tritonclient.grpc

    def __getattr__(self, name):
        as_json = {"as_json": True} if self.is_grpc and name.startswith("get_") else {}
        return partial(getattr(self.client, name), headers=dict(KEY), **as_json)  # the HTTP client writes to it

    def inputs(self, feeds, **options):
        made = [self.module.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)) for name, x in feeds.items()]
        for tensor, array in zip(made, feeds.values(), strict=True):
            tensor.set_data_from_numpy(array, **options)
        return made


@pytest.fixture
def over_http(server):
    with tritonclient.http.InferenceServerClient(server.base_url.netloc.decode(), network_timeout=600) as client:
        yield Triton(tritonclient.http, client)


@pytest.fixture
def over_grpc(server):
    with tritonclient.grpc.InferenceServerClient(server.grpc_address) as client:
        yield Triton(tritonclient.grpc, client)


@pytest.fixture(params=["over_http", "over_grpc"])
def triton(request):
    return request.getfixturevalue(request.param)


def assert_echoed(result):
    for name, sample in SAMPLES.items():
        got = result.as_numpy(f"y_{name}")
        if name == "string":
            got = np.array([x.decode() if isinstance(x, bytes) else x for x in got], object)
        assert_same(got, sample, 0, 0)


def test_every_datatype_as_binary(triton):
    assert_echoed(triton.infer("echo", triton.inputs({f"x_{name}": x for name, x in SAMPLES.items()})))


def test_empty_tensors(triton):
    result = triton.infer("echo", triton.inputs({f"x_{name}": x[:0] for name, x in SAMPLES.items()}))
    assert {result.as_numpy(f"y_{name}").shape for name in SAMPLES} == {(0,)}


def test_every_datatype_as_json(over_http):
    inputs = over_http.inputs({f"x_{name}": x for name, x in SAMPLES.items()}, binary_data=False)
    outputs = [tritonclient.http.InferRequestedOutput(f"y_{name}", binary_data=False) for name in SAMPLES]
    result = over_http.infer("echo", inputs, outputs=outputs)
    assert_echoed(result)
    assert json.dumps(result.get_output("y_bool")["data"]) == "[true, false, true]"


def model_infer(server, request):
    with grpc.insecure_channel(server.grpc_address) as channel:
        stub = tritonclient.grpc.service_pb2_grpc.GRPCInferenceServiceStub(channel)
        return tritonclient.grpc.InferResult(stub.ModelInfer(request, metadata=list(KEY.items())))


def test_typed_contents(server):
    fields = {"float": "fp32", "double": "fp64", "string": "bytes", "int64": "int64", "uint64": "uint64"}
    request = tritonclient.grpc.service_pb2.ModelInferRequest(model_name="echo")
    for name, sample in SAMPLES.items():
        tensor = request.inputs.add(name=f"x_{name}", datatype=np_to_triton_dtype(sample.dtype), shape=[3])
        if name != "float16":
            values = [x.encode() if name == "string" else x for x in sample.tolist()]
            getattr(tensor.contents, f"{fields.get(name, name.rstrip('0123456789'))}_contents").extend(values)
    with pytest.raises(grpc.RpcError, match="FP16, which needs raw_input_contents"):
        model_infer(server, request)
    request.inputs[1].contents.int_contents[0] = 128
    with pytest.raises(grpc.RpcError, match="does not fit"):
        model_infer(server, request)
    request = tritonclient.grpc.service_pb2.ModelInferRequest(model_name="pair")
    for name, array in PAIR.items():
        request.inputs.add(name=name, datatype="FP32", shape=[1, 2], contents={"fp32_contents": array.ravel()})
    assert_same(model_infer(server, request).as_numpy("sum"), np.float32([[5, 10]]))
    request.raw_input_contents.append(b"")
    with pytest.raises(grpc.RpcError, match="2 inputs, but 1 raw_input_contents"):
        model_infer(server, request)


@pytest.mark.parametrize("compression", ["gzip", "deflate"])
def test_large_compressed_requests(triton, compression, random):
    feeds = {name: random.integers(1, 9, (600_001, 2)).astype(np.float32) for name in "ab"}
    option = {"compression_algorithm" if triton.is_grpc else "request_compression_algorithm": compression}
    result = triton.infer("pair", triton.inputs(feeds), outputs=[triton.module.InferRequestedOutput("sum")], **option)
    assert_same(result.as_numpy("sum"), feeds["a"] + feeds["b"])
    assert result.as_numpy("ratio") is None


def test_binary_and_json_mix_and_infinities_survive(over_http):
    inputs = over_http.inputs({"a": PAIR["a"]}, binary_data=False) + over_http.inputs({"b": np.float32([[0, 8]])})
    outputs = [tritonclient.http.InferRequestedOutput(name, binary_data=name == "sum") for name in ("ratio", "sum")]
    result = over_http.infer("pair", inputs, "1", outputs, request_id="7")
    assert_same(
        [result.as_numpy("ratio"), result.as_numpy("sum")], [np.float32([[np.inf, 0.25]]), np.float32([[1, 10]])]
    )
    assert result.get_response().items() >= {"id": "7", "model_name": "pair", "model_version": "1"}.items()


def test_bfloat16(server):
    x = np.array([1.5, -3], ml_dtypes.bfloat16)
    tensor = {"name": "x", "datatype": "BF16", "shape": [2], "parameters": {"binary_data_size": 4}}
    header = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    reply = server.post("/v2/models/brain/infer", content=header + x.tobytes(), headers={LENGTH: str(len(header))})
    assert reply.content[int(reply.headers[LENGTH]) :] == (-x).tobytes()


def test_descriptions(triton):
    assert triton.get_server_metadata()["name"] == "shaderserve"
    first = triton.get_model_metadata("pair")["inputs"][0]
    assert (first["name"], first["datatype"], list(map(int, first["shape"]))) == ("a", "FP32", [-1, 2])
    for name, is_batched in {"pair": True, "brain": False}.items():
        config = triton.get_model_config(name, "1")
        config = config.get("config", config)
        assert bool(config.get("max_batch_size")) == is_batched
        assert [list(map(int, config[side][0]["dims"])) for side in ("input", "output")] == [[2], [2]]
    assert config["input"][0]["data_type"] == "TYPE_BF16"


def test_unload_load_and_statistics(triton):
    triton.unload_model("pair")
    assert not triton.is_model_ready("pair")
    index = triton.get_model_repository_index()
    states = {entry["name"]: entry["state"] for entry in (index["models"] if triton.is_grpc else index)}
    assert (states["pair"], set(states)) == ("UNAVAILABLE", set(MODELS))
    triton.load_model("pair")
    assert triton.is_model_ready("pair", "1")
    assert not triton.is_model_ready("pair", "2")
    triton.infer("pair", triton.inputs({name: np.ones((3, 2), np.float32) for name in "ab"}))
    with pytest.raises(InferenceServerException, match="input 'b' is missing"):
        triton.infer("pair", triton.inputs({"a": PAIR["a"]}))
    (found,) = triton.get_inference_statistics("pair")["model_stats"]
    stages = found["inference_stats"]
    counts = found["inference_count"], found["execution_count"], stages["success"]["count"], stages["fail"]["count"]
    assert list(map(int, counts)) == [3, 1, 1, 1]
    assert {"cache_hit", "cache_miss"} <= set(stages)
    assert {int(stages[f"compute_{part}"]["count"]) for part in ("input", "infer", "output")} == {1}
    assert len(triton.get_inference_statistics()["model_stats"]) == len(MODELS)


def test_refusals(triton):
    shared = triton.inputs(PAIR)
    shared[0].set_shared_memory("region", 8)
    classes = [triton.module.InferRequestedOutput("sum", class_count=1)]
    for cause, attempt in {
        "did you mean 'pair'": lambda: triton.infer("pear", triton.inputs(PAIR)),
        "no version '2'": lambda: triton.infer("pair", triton.inputs(PAIR), "2"),
        "given twice": lambda: triton.infer("pair", triton.inputs(PAIR) * 2),
        "takes float32": lambda: triton.infer("pair", triton.inputs(PAIR | {"a": np.float64([[1, 2]])})),
        "not UTF-8": lambda: triton.infer("echo", triton.inputs({"x_string": np.array([b"\xff"], object)})),
        "Protocol lacks": lambda: triton.infer("listing", triton.inputs({"x": np.array(1, np.float32)})),
        "classification": lambda: triton.infer("pair", triton.inputs(PAIR), outputs=classes),
        "shared memory": lambda: triton.infer("pair", shared),
        "cannot bring a config": lambda: triton.load_model("pair", config="{}"),
        "hold no model": lambda: triton.load_model("pear"),
        "API key": lambda: triton.client.infer("pair", triton.inputs(PAIR)),
    }.items():
        with pytest.raises(InferenceServerException, match=cause):
            attempt()


def test_probes_need_no_key(triton):
    triton.load_model("pair")
    assert triton.client.is_server_live()
    assert triton.client.is_server_ready()


def test_a_stream_outlives_a_bad_request(over_grpc):
    replies = queue.Queue()
    over_grpc.start_stream(lambda result, error: replies.put(error or result))
    for name in ("pear", "pair"):
        over_grpc.client.async_stream_infer(name, over_grpc.inputs(PAIR))
    assert "no model 'pear'" in str(replies.get(timeout=120))
    assert_same(replies.get(timeout=120).as_numpy("sum"), np.float32([[5, 10]]))


def framed(server, change=None, tail=bytes(16), length=None):
    common = {"datatype": "FP32", "shape": [1, 2], "parameters": {"binary_data_size": 8}}
    header = json.dumps({"inputs": [common | {"name": "a"} | (change or {}), common | {"name": "b"}]}).encode()
    headers = {LENGTH: str(len(header) if length is None else length)}
    return server.post("/v2/models/pair/infer", content=header + tail, headers=headers)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"length": "-1"}, f"400 {LENGTH} is '-1'"),
        ({"length": 9999}, "400 .*in a body of"),
        ({"length": 5}, "400 .*not JSON"),
        ({"tail": bytes(15)}, "400 .*add up to 16 bytes, but 15 follow"),
        ({"tail": bytes(17)}, "400 .*add up to 16 bytes, but 17 follow"),
        ({"change": {"shape": [2, 2]}}, "422 .*has 8 bytes, but FP32 .* takes 16"),
        ({"change": {"shape": [-1, 2]}}, "422 inputs.0.shape"),
        ({"change": {"shape": [2**40, 2]}}, "413 .*over the limit"),
        ({"change": {"data": [1, 2]}}, "422 .*either data or binary_data_size"),
        ({"change": {"datatype": "FP33"}}, "422 .*not a datatype"),
        ({"change": {"datatype": "BYTES", "shape": [1]}}, "422 .*4-byte length"),
    ],
)
def test_malformed_framing(server, fault, cause):
    reply = framed(server, **fault)
    assert re.match(cause, f"{reply.status_code} {reply.json()['error']}")
    assert reply.headers["content-type"] == "application/json"


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3), st.lists, max_leaves=4
)
SIZES = st.integers(-1, 9) | st.sampled_from([2**31, 2**63, 2**64])


@settings(max_examples=300)
@given(
    st.fixed_dictionaries(
        {},
        optional={
            "datatype": st.sampled_from(["BYTES", "BOOL", "FP16", "INT64"]) | JUNK,
            "shape": st.lists(SIZES, max_size=3) | JUNK,
            "parameters": st.fixed_dictionaries({"binary_data_size": SIZES | JUNK}) | JUNK,
            "data": JUNK,
        },
    ),
    st.binary(min_size=16, max_size=16) | st.binary(min_size=8, max_size=8) | st.binary(max_size=20),
    st.sampled_from([None] * 9 + [0, 1, 150, 2**70, "1.5", ""]),
)
def test_no_framing_is_a_server_error(server, change, tail, length):
    assert framed(server, change, tail, length).status_code in (200, 400, 413, 422)


def test_grpc_calls_have_an_id_and_are_counted(server):
    sample = 'requests_total{route="grpc:ModelMetadata",status="%d"}'
    metadata, before = [*KEY.items(), ("x-request-id", "mine")], [server.metric(sample % n) for n in (200, 404)]
    with grpc.insecure_channel(server.grpc_address) as channel:
        describe = tritonclient.grpc.service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelMetadata
        for name in ("echo", "unknown"):
            call = describe.future(tritonclient.grpc.service_pb2.ModelMetadataRequest(name=name), metadata=metadata)
            assert dict(call.trailing_metadata())["x-request-id"] == "mine"
    assert [server.metric(sample % n) - 1 for n in (200, 404)] == before
