"""Several adapters in one server. A driver that is listed twice gives two."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

from gpu.errors import Unavailable
from gpu.runtime import adapters
from gpu.runtime.adapters import choose_adapters
from gpu.runtime.reports import AdapterInfo
from tests.api.test_pool import ABS, eventually
from tests.harness import ROOT, as_model, assert_same, command, running_server

MACHINE = [
    AdapterInfo(0, "big", "Vulkan", "", False, "aa-1"),
    AdapterInfo(1, "small", "Vulkan", "", False, "bb-2"),
    AdapterInfo(2, "llvmpipe", "Vulkan", "", True),
]


def software_drivers(folder, count):
    """Copies of the software driver's manifest, and the environment that selects them."""
    listed = os.environ.get("VK_DRIVER_FILES") or os.environ.get("VK_ICD_FILENAMES")
    known = map(Path, listed.split(os.pathsep)) if listed else Path("/usr/share/vulkan/icd.d").glob("*.json")
    if not (manifest := min((path for path in known if path.name.startswith("lvp")), key=other_machine, default=None)):
        pytest.skip("Mesa's software driver is not installed")
    copies = [shutil.copy(manifest, folder / f"driver{number}.json") for number in range(count)]
    return copies, dict.fromkeys(["VK_DRIVER_FILES", "VK_ICD_FILENAMES"], os.pathsep.join(map(str, copies)))


def other_machine(manifest):
    return os.uname().machine not in manifest.name


def devices_of(server):
    return server.get("/health").json()["devices"]


@pytest.mark.parametrize(
    ("wanted", "indices"), [("", [0, 1]), (" , ", [0, 1]), ("2", [2]), ("1, 0,1", [1, 0]), ("GPU-BB-2,aa-1", [1, 0])]
)
def test_adapters_are_chosen_by_index_or_uuid(wanted, indices):
    assert [info.index for info in choose_adapters(MACHINE, wanted)] == indices


@pytest.mark.parametrize("wanted", ["3", "-1", "0,big", "gpu-", "aa"])
def test_an_unknown_adapter_is_refused_with_those_that_there_are(wanted):
    with pytest.raises(Unavailable, match=r"no device '.*': 0 is big with the UUID aa-1; .*; 2 is llvmpipe$"):
        choose_adapters(MACHINE, wanted)


@pytest.mark.parametrize(
    ("names", "uuids"), [("BAA", ["3", "1", "2"]), ("AB", ["", "3"]), ("CCB", ["", "", "3"]), ("D", [""])]
)
def test_a_uuid_is_never_guessed(monkeypatch, names, uuids):
    monkeypatch.setattr(adapters, "device_uuids", lambda: list(zip("AABCC", "12344", strict=True)))
    assert adapters._uuids_of(list(names)) == uuids


def test_the_server_opens_only_the_device_that_is_named(tmp_path):
    _, environment = software_drivers(tmp_path, 2)
    with running_server(SHADERSERVE_DEVICE="1", **environment) as server:
        assert [device["index"] for device in devices_of(server)] == [1]
        assert server.metric('device_up{device="1"}') == 1
    arguments = command("serve", "--port", 0, "--device", "0,2")
    finished = subprocess.run(arguments, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)
    assert finished.returncode == 4
    assert finished.stderr.startswith("shaderserve: there is no device '2': 0 is llvmpipe")


def test_two_adapters_share_the_load_and_one_outlives_the_other(tmp_path):
    manifests, environment = software_drivers(tmp_path, 2)
    onnx.save(as_model("g (float[N] x) => (float[N] y) { y = Neg(x) }"), tmp_path / "negate.onnx")
    with running_server(tmp_path, "--device", "1,0", **environment) as server, ThreadPoolExecutor(8) as threads:

        def negate(number):
            x = np.full(100_000, number, np.float32)
            assert_same(server.op("Neg", x), -x)

        eventually(lambda: server.get("/health/ready").status_code == 200)
        warmed = devices_of(server)
        assert [(device["index"], device["bytes"] > 0) for device in warmed] == [(0, True), (1, True)]
        list(threads.map(negate, range(40)))
        assert all(
            device["bytes"] >= 400_000 > before["bytes"]
            for device, before in zip(devices_of(server), warmed, strict=True)
        )

        hidden = manifests[1].rename(tmp_path / "hidden")
        psutil.Process(warmed[1]["pid"]).kill()
        eventually(lambda: "Device 1 did not restart" in server.log.read_text())
        assert [device["ready"] for device in devices_of(server)] == [True, False]
        assert server.get("/health/ready").status_code == 200
        list(threads.map(negate, range(20)))

        hidden.rename(manifests[1])
        eventually(lambda: devices_of(server)[1]["ready"])
        assert devices_of(server)[0]["pid"] == warmed[0]["pid"]
        assert server.post("/ops/Abs", json=ABS).status_code == 200
