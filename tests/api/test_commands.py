import io
import json
import os
import subprocess
from itertools import pairwise

import ml_dtypes
import numpy as np
import pytest

from api.commands.arguments import COMMANDS
from api.commands.files import Request, one_model, save_outputs
from gpu.compiler.tiles import Problem
from gpu.errors import Error
from gpu.runtime.adapters import adapters
from gpu.runtime.tuning import load_tiles
from service.pool.jobs import Interface
from service.types import ValueType
from tests.api.test_models import save, with_external_weight
from tests.harness import ROOT, as_model, assert_same, command, to_json

PRODUCT = "g (float[N, 64] x, float[64, 64] w) => (y) { [first] p = MatMul(x, w)  r = Relu(p)  y = Softmax(r) }"
HOSTILE = "../[bold]\x1b[2J"


def shaderserve(*arguments, status=0, given="", **environment):
    finished = subprocess.run(
        command(*arguments), cwd=ROOT, env=os.environ | environment, input=given, capture_output=True, text=True
    )
    assert (finished.returncode, "Traceback" in finished.stderr) == (status, False), finished.stderr
    return finished


def case(x, y, **fields):
    return {"inputs": [to_json(np.float32(x))], "outputs": {"y": y}, **fields}


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_and_needs_no_libraries(name):
    finished = shaderserve(name, "--help", PYTHONPROFILEIMPORTTIME="1")
    assert f"example:\n  shaderserve {name} " in finished.stdout
    assert "numpy" not in finished.stderr or name == "serve"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "commands:"),
        (["sreve"], "invalid choice"),
        (["run"], "required: MODEL"),
        (["profile", "m.onnx", "--dim", "8"], "not NAME=SIZE"),
        (["profile", "m.onnx", "--dim", "N=8", "x.npy"], "does not go with INPUT"),
        (["serve", "--port", "-1"], "--port: "),
    ],
)
def test_bad_usage(arguments, cause):
    assert cause in shaderserve(*arguments, status=2).stderr


@pytest.mark.parametrize(
    ("files", "cause"), [(["a/m.onnx", "b/m.onnx"], "both be served as 'm'"), (["run.onnx"], "cannot name a model")]
)
def test_bad_names_stop_the_start(tmp_path, files, cause):
    assert cause in shaderserve("serve", *(save(tmp_path / file) for file in files), status=3).stderr


def test_devices_lists_what_the_server_uses(server):
    used = [device for device in json.loads(shaderserve("devices", "--json").stdout)["devices"] if device["used"]]
    assert [device["name"] for device in used] == [device["name"] for device in server.get("/health").json()["devices"]]
    assert used[0]["name"] in shaderserve("devices").stdout
    assert "there is no device '99'" in shaderserve("devices", "--device", 99, status=4).stderr


def test_devices_says_what_to_install(tmp_path):
    if next(iter(adapters())).backend != "Vulkan":
        pytest.skip("only Vulkan's drivers can be hidden")
    nothing = str(tmp_path / "nothing.json")
    finished = shaderserve("devices", status=4, VK_ICD_FILENAMES=nothing, VK_DRIVER_FILES=nothing)
    assert (finished.stdout, "mesa-vulkan-drivers" in finished.stderr) == ("", True)


def test_a_closed_pipe_ends_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    finished = subprocess.run(command("devices"), cwd=ROOT, stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    assert (finished.returncode, "BrokenPipe" in finished.stderr) == (141, False)


def test_check_reports_on_each_model(tmp_path):
    save(tmp_path / "good.onnx")
    save(tmp_path / "escapes.onnx", with_external_weight("../secret"))
    (tmp_path / "config.json").write_text("{}")
    escapes, good, total = shaderserve("check", tmp_path, status=1).stdout.splitlines()
    assert (escapes[:4], "outside the model's folder" in escapes) == ("FAIL", True)
    assert (good.split(), total) == (["pass", str(tmp_path / "good.onnx")], "1 passed, 0 shape only, 1 failed")


def test_check_judges_each_case(tmp_path):
    cases = [
        case([-1], {"data": [1]}, name="café"),
        case([-1], {"shape": [1]}, name="no data"),
        case([-1], {"data": [2]}, name=HOSTILE),
        case([1], {"data": [-1]}, op="Neg"),
        case([1], {}, attrs={"axis": 0}),
    ]
    (tmp_path / "abs.JSON").write_text(json.dumps({"cases": cases}, indent=1), "utf-8-sig", newline="\r\n")
    (tmp_path / "broken.json").write_text("{")
    (tmp_path / "empty.json").write_text('{"cases": []}')
    (tmp_path / "one.json").write_text(json.dumps(case([4], {"data": [2]}, op="Sqrt")))
    report = json.loads(shaderserve("check", tmp_path, "--json", "fixtures/Abs.json", status=1).stdout)
    assert (report["passed"], report["shapeOnly"], report["failed"]) == (4, 1, 4)
    assert [result["case"] for result in report["results"][:4]] == ["café", "no data", HOSTILE, "case 4"]
    reasons = [result["reason"] for result in report["results"] if result["verdict"] == "failed"]
    for reason, cause in zip(reasons, ["it is 1.0, not 2.0", "'axis'", "not JSON", "no cases"], strict=True):
        assert cause in reason
    printed = shaderserve("check", tmp_path / "abs.JSON", status=1, PYTHONIOENCODING="ascii").stdout
    assert ("../[bold]\\x1b[2J: output 'y'" in printed, "caf\\xe9" in printed) == (True, True)


def test_run_prints_and_saves_whatever_the_outputs_are_called(tmp_path):
    model = as_model("g (float[N] x) => (float[N] y) { y = Neg(x) }")
    model.graph.output[0].name = model.graph.node[0].output[0] = HOSTILE
    np.save(tmp_path / "x.npy", np.float32([1, -2.5]))
    printed = shaderserve("run", save(tmp_path / "m.onnx", model), "--save", tmp_path / "out", tmp_path / "x.npy")
    assert printed.stdout.splitlines()[1].split() == ["../[bold]\\x1b[2J", "float32", "[2]", "-1.0", "2.5"]
    assert_same(np.load(tmp_path / "out/..%2F%5Bbold%5D%1B%5B2J.npy"), np.float32([-1, 2.5]))


def test_run_takes_a_body_and_checks_its_declarations(tmp_path):
    np.save(tmp_path / "gain.npy", np.float32([3]))
    arguments = "run", save(tmp_path / "m.onnx"), "-", f"gain={tmp_path / 'gain.npy'}"
    body = {"model": "ignored", "inputs": {"ids": [[1, 2]]}, "outputs": {"scaled": {"data": [3, 6]}}}
    reply = json.loads(shaderserve(*arguments, "--json", given=json.dumps(body)).stdout)
    assert (reply["check"]["passed"], list(reply["outputs"])) == (True, ["scaled"])
    assert reply["outputs"]["scaled"]["data"]["values"] == [3, 6]
    wrong = json.dumps(body | {"inputs": {"ids": [[1, 5]]}})
    assert "check failed: output 'scaled'" in shaderserve(*arguments, given=wrong, status=1).stdout


def test_run_names_what_is_wrong(tmp_path):
    model = save(tmp_path / "m.onnx")
    assert "x.npy: No such file" in shaderserve("run", model, tmp_path / "x.npy", status=3).stderr
    np.save(tmp_path / "x.npy", np.ones((1, 2)))
    assert "is float64, but the model takes int64" in shaderserve("run", model, tmp_path / "x.npy", status=3).stderr


def inputs_for(names, *arguments):
    interface = Interface(dict.fromkeys(names, ValueType()), {})
    return Request(list(map(str, arguments))).for_model(interface).inputs


@pytest.mark.parametrize(
    ("stored", "want"),
    [
        (np.array([[1, 2], [3, 4]], ">f4", order="F"), np.float32([[1, 2], [3, 4]])),
        (np.array(7, np.longlong), np.int64(7)),
        (np.array(["é", "b"]), np.array(["é", "b"], object)),
        (np.array("é".encode()), np.array("é", object)),
    ],
)
def test_arrays_are_read_however_numpy_stored_them(tmp_path, stored, want):
    np.save(tmp_path / "a=b.npy", stored)
    np.savez(tmp_path / "unnamed.npz", stored)
    np.savez_compressed(tmp_path / "named.npz", x=stored, y=stored)
    assert_same(inputs_for("x", tmp_path / "a=b.npy")["x"], want)
    assert_same(inputs_for("x", tmp_path / "unnamed.npz")["x"], want)
    assert_same(list(inputs_for("xy", tmp_path / "named.npz").values()), [want, want])


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("x.npy", npy(np.array([{}], object)), "Object arrays cannot be loaded"),
        ("x.npy", npy(np.ones(9))[:-1], "cannot be read as .npy"),
        ("x.npy", npy(np.complex64([1])), "its dtype, complex64"),
        ("x.npy", b"", "cannot be read as .npy"),
        ("x.npz", b"text", "cannot be read as .npz"),
        ("x.png", b"\x89PNG", "not JSON"),
        ("x.json", b'{"x": [1]}', "x is not a known field"),
        ("x.json", b"[1]", "needs x, y, so name each file"),
    ],
)
def test_bad_inputs_are_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(Error, match=cause):
        inputs_for("xy", tmp_path / name)


def test_saved_outputs_load_without_pickle(tmp_path):
    strings, half = np.array(["a", "é"], object), np.array([1.5], ml_dtypes.bfloat16)
    save_outputs(tmp_path, {"s": [strings, half], "s@0": np.int8([1]), "absent": None})
    names = ["s%400.npy", "s@0.npy", "s@1.npy"]
    assert sorted(file.name for file in tmp_path.iterdir()) == names
    assert [np.load(tmp_path / name).tolist() for name in names] == [[1], ["a", "é"], [1.5]]


def test_a_folder_must_mean_one_model(tmp_path):
    files = [save(tmp_path / f"m/{version}/model.onnx") for version in (2, 10)]
    assert one_model(str(tmp_path)).path == files[1]
    save(tmp_path / "other.onnx")
    with pytest.raises(Error, match="more than one model"):
        one_model(str(tmp_path))


def test_profile_prints_a_table(tmp_path):
    model = save(tmp_path / "m.onnx", as_model(PRODUCT))
    heading, product, _, total = shaderserve("profile", model, "--dim", "N=40").stdout.splitlines()
    assert heading.split() == ["kernel", "ms", "share", "grid", "nodes"]
    assert ("'first'" in product, "Relu" in product, total[:12]) == (True, True, "2 dispatches")
    assert "too large to make up" in shaderserve("profile", model, "--dim", f"N={10**30}", status=3).stderr


def test_profile_traces_real_inputs(tmp_path):
    np.savez(tmp_path / "in.npz", x=np.ones((3, 64), np.float32), w=np.ones((64, 64), np.float32))
    model, trace = save(tmp_path / "m.onnx", as_model(PRODUCT)), tmp_path / "trace.json"
    kernels = json.loads(shaderserve("profile", model, tmp_path / "in.npz", "--json", "--trace", trace).stdout)[
        "kernels"
    ]
    assert ["@compute" in kernel["wgsl"] for kernel in kernels] == [True, True]
    slices = [event for event in json.loads(trace.read_bytes())["traceEvents"] if event["ph"] == "X"]
    assert [event["args"] for event in slices] == kernels
    assert [event["dur"] for event in slices] == pytest.approx([k["milliseconds"] * 1000 for k in kernels], abs=2e-3)
    assert all(after["ts"] == pytest.approx(before["ts"] + before["dur"]) for before, after in pairwise(slices))


def test_tune_keeps_its_tiles(tmp_path, monkeypatch):
    info = next(iter(adapters()))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    model = save(tmp_path / "m.onnx", as_model(PRODUCT))
    report = json.loads(shaderserve("tune", model, "--dim", "N=40", "--json").stdout)
    assert (report["products"], list(load_tiles(info))) == (1, [Problem(1, 128, 64, 64, "f32")])
    (tmp_path / report["file"]).write_text("[[1")
    assert load_tiles(info) == {}


def test_conformance_reports_by_operator():
    finished = shaderserve("conformance", "--match", "^test_(abs|bernoulli|sequence_model1)$", "--markdown")
    assert {"    3 passed, 0 failed, 0 disputed", "| Abs | 1, 6, 13 | 1 of 1 |"} <= set(finished.stdout.splitlines())
