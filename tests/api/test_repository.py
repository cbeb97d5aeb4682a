"""Versions, warming, reloading and broken files."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.harness import as_model, running_server

WEIGHTS = 1 << 21


def write_table(path, amount, **options):
    model = as_model("g (int64[N] i) => (float[N] y) { y = Gather(w, i) }")
    model.graph.initializer.append(numpy_helper.from_array(np.full(WEIGHTS, amount, np.float32), "w"))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, **options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    write_table(folder / "tree/2/model.onnx", 2)
    write_table(folder / "tree/10/model.onnx/model.onnx", 10, save_as_external_data=True, location="weights")
    (folder / "tree/config.pbtxt").write_text('name: "tree"')
    write_table(folder / "..data/mounted.onnx", 5)
    (folder / "mounted.onnx").symlink_to(folder / "..data/mounted.onnx")
    (folder / "broken.onnx").write_bytes(b"\xff" * 9)
    onnx.save(as_model("g (int64[1] i) => (float[1] y) <float[1] w = {7}> { y = Gather(w, i) }"), folder / "picky.onnx")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with running_server(folder, "--model-control") as server:
        until(lambda: server.get("/v2/health/ready").is_success)
        yield server


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def ask(server, model):
    tensor = {"name": "i", "datatype": "INT64", "shape": [1], "data": [0]}
    reply = server.post(f"/v2/models/{model}/infer", json={"inputs": [tensor]})
    return reply.json()["outputs"][0]["data"][0] if reply.is_success else f"{reply.status_code} {reply.text}"


def load(server, name):
    return server.post(f"/v2/repository/models/{name}/load")


def test_the_highest_version_is_the_default(server):
    assert [ask(server, model) for model in ("tree", "tree/versions/2", "tree/versions/10")] == [10, 2, 10]
    assert server.get("/v2/models/tree").json()["versions"] == ["2", "10"]


def test_a_kubernetes_volume_shows_each_model_once(server):
    assert ask(server, "mounted") == 5


def test_a_broken_file_takes_down_no_other_model(server, folder):
    assert ask(server, "broken").startswith("503")
    index = server.post("/v2/repository/index")
    (entry,) = (entry for entry in index.json() if entry["name"] == "broken")
    assert (entry["state"], "not a valid ONNX model" in entry["reason"]) == ("UNAVAILABLE", True)
    assert str(folder) not in index.text + ask(server, "broken")


def test_a_failed_warm_up_does_not_fail_the_model(server):
    assert "picky was not warmed" in server.log.read_text()
    assert ask(server, "picky") == 7


def test_a_loaded_model_is_already_compiled(server, folder):
    text = "g (float[N, L] x) => (float[N, L] y) { a = Sin(x)  y = Softmax(a) }"
    onnx.save(as_model(text), folder / "fresh.onnx")
    assert load(server, "fresh").is_success
    misses = [line for line in server.get("/metrics").text.splitlines() if "miss" in line]
    assert server.post("/models/run", json={"model": "fresh", "inputs": {"x": [[1] * 8]}}).is_success
    assert [line for line in server.get("/metrics").text.splitlines() if "miss" in line] == misses != []


def test_a_reload_drops_no_request(server, folder):
    write_table(folder / "busy.onnx", 1)
    load(server, "busy")
    write_table(folder / "busy.onnx", 2)

    def keep_asking(_):
        answers = [ask(server, "busy")]
        while answers[-1] == 1:
            answers.append(ask(server, "busy"))
        return answers[-1]

    with ThreadPoolExecutor(4) as threads:
        lasts = threads.map(keep_asking, range(4))
        assert load(server, "busy").is_success
        assert list(lasts) == [2] * 4


def test_old_versions_are_freed(server, folder):
    def held():
        return server.get("/health").json()["devices"][0]["bytes"]

    sizes = []
    for amount in range(4):
        write_table(folder / "churn.onnx", amount)
        load(server, "churn")
        assert ask(server, "churn") == amount
        sizes.append(held())
    assert sizes[-1] - sizes[0] < 4 * WEIGHTS
    assert server.post("/v2/repository/models/churn/unload").is_success
    assert held() <= sizes[-1] - 4 * WEIGHTS
    assert ask(server, "churn").startswith("404")


def test_the_old_version_outlives_its_files_and_its_worker(server, folder):
    write_table(folder / "kept/1/model.onnx", 3, save_as_external_data=True, location="weights")
    load(server, "kept")
    (folder / "kept/1/weights").write_bytes(b"")
    refusal = load(server, "kept")
    assert (refusal.status_code, str(folder) in refusal.text) == (422, False)
    (folder / "kept/1/model.onnx").write_bytes(b"\xff")
    pid = server.get("/health").json()["devices"][0]["pid"]
    os.kill(pid, signal.SIGKILL)
    until(lambda: server.get("/health").json()["devices"][0]["pid"] not in (pid, None))
    assert ask(server, "kept") == 3


def test_control_is_off_by_default():
    with running_server() as server:
        assert [server.post(f"/v2/repository/models/m/{verb}").status_code for verb in ("load", "unload")] == [403, 403]


@pytest.mark.slow
def test_a_model_from_the_hub():
    with running_server("hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx") as server:
        inputs = {"input_ids": [[101, 102]], "attention_mask": [[1, 1]], "token_type_ids": [[0, 0]]}
        (hidden,) = server.answer("/models/run", {"model": "all-MiniLM-L6-v2", "inputs": inputs})
        assert hidden.shape == (1, 2, 384)
