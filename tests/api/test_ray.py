"""`deploy/ray.yaml` on a Ray cluster of its own, which contacts nothing beyond loopback."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import onnx
import psutil
import pydantic
import pytest
import yaml

from api.ray_serve import application, devices_for
from gpu.errors import Error
from tests.api.test_devices import devices_of, software_drivers
from tests.api.test_pool import eventually, has_ended
from tests.harness import ROOT, Client, as_model, running_server

NEGATE = "g (float[N] x) => (float[N] y) { y = Neg(x) }"
# `serve run` alone would start the dashboard, or join a cluster that is not ours.
SERVE_RUN = """
import sys, ray, ray.serve.scripts
ray.init("local", num_cpus=2, num_gpus=1, include_dashboard=False, object_store_memory=80 << 20, _temp_dir=sys.argv[1])
ray.serve.scripts.cli(["run", sys.argv[1] + "/ray.yaml"])
"""


@contextlib.contextmanager
def running_cluster(config, **environment):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = config["http_options"]["port"] = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as home:  # a short path, since Ray's sockets go in it
        Path(home, "ray.yaml").write_text(yaml.safe_dump(config))
        # Without this file, Ray asks the clouds' metadata addresses where it is, even with usage stats off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment |= {"HOME": home, "PYTHONPATH": str(ROOT), "RAY_USAGE_STATS_ENABLED": "0"}
        environment["RAY_AUTH_MODE"] = "token"  # a replica's internal port is open on every address
        environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, this gives the node a loopback address
        driver = psutil.Popen(
            [sys.executable, "-c", SERVE_RUN, home], env=os.environ | environment, stdin=subprocess.DEVNULL
        )
        try:
            limits = httpx.Limits(max_keepalive_connections=0)
            with Client(base_url=f"http://127.0.0.1:{port}", timeout=120, limits=limits, trust_env=False) as client:
                yield client
        finally:
            started = [driver, *driver.children(recursive=True)]
            for process in started:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            driver.wait()
            eventually(lambda: all(map(has_ended, started)))


def two_workers(cluster, *, without=None):
    """Those of two replicas, once both answer."""
    found = set()

    def both_answer():
        with contextlib.suppress(httpx.TransportError):
            if (reply := cluster.get("/health")).status_code == 200:
                found.update({reply.json()["devices"][0]["pid"]} - {without})
        return len(found) == 2

    deadline = time.monotonic() + 300
    while not both_answer():
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return list(map(psutil.Process, found))


def test_two_replicas_serve_through_the_loss_of_a_replica_and_of_a_device(tmp_path):
    (manifest,), drivers = software_drivers(tmp_path, 1)
    with running_server(**drivers) as server:
        uuid = devices_of(server)[0]["uuid"]
    onnx.save(as_model(NEGATE), tmp_path / "negate.onnx")
    config = yaml.safe_load((ROOT / "deploy/ray.yaml").read_text())
    (app,) = config["applications"]
    app["args"] = {"models": [str(tmp_path / "negate.onnx")], "max_rank": 3}
    (replica,) = app["deployments"]
    replica["autoscaling_config"]["min_replicas"] = replica["autoscaling_config"]["max_replicas"] = 2
    replica |= {"ray_actor_options": {"num_gpus": 0.5}, "health_check_period_s": 0.5}

    with running_cluster(config, CUDA_VISIBLE_DEVICES=f"GPU-{uuid}", **drivers) as cluster:
        doomed, survivor = two_workers(cluster)
        assert cluster.model(NEGATE, {"x": np.float32([1.5])})[0] == [-1.5]  # the proxy is on loopback
        assert cluster.get("/health", headers={"x-request-id": "mine"}).headers["x-request-id"] == "mine"
        assert cluster.get("/health", headers={"host": "example.com"}).json()["code"] == "foreign_host"
        assert (
            cluster.post("/ops/Abs", json={"inputs": [{"dtype": "int32", "shape": [1] * 4, "data": [1]}]}).status_code
            == 413
        )

        answered, failed, stop = [], [], threading.Event()

        def ask(number):
            while not stop.is_set():
                reply = cluster.post("/models/run", json={"model": "negate", "inputs": {"x": [number]}})
                if reply.status_code == 200:
                    assert reply.json()["outputs"]["y"]["data"]["values"] == [-number]
                (answered if reply.status_code == 200 else failed).append(number)

        with ThreadPoolExecutor(8) as threads:
            clients = threads.map(ask, range(8))
            try:
                eventually(lambda: len(answered) > 50)
                doomed.parent().kill()
                before = len(answered)
                eventually(lambda: len(answered) > before + 100)
            finally:
                stop.set()
            list(clients)
        assert len(failed) == len(set(failed))  # only what the replica held, which is one request of a client
        assert survivor in two_workers(cluster, without=doomed.pid)
        assert has_ended(doomed)

        owner, hidden = survivor.parent(), manifest.rename(tmp_path / "hidden")
        survivor.kill()
        eventually(lambda: has_ended(owner))
        hidden.rename(manifest)
        assert cluster.answer("/models/run", {"model": "negate", "inputs": {"x": [2]}})[0] == [-2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"host": "127.0.0.1"}, "http_options"),
        ({"model_control": True}, "only one replica"),
        ({"models": "models/"}, "must be a list"),
        ({"max_batches": 2}, "max_batches"),
    ],
)
def test_a_mistake_in_the_arguments_starts_no_replica(arguments, message):
    with pytest.raises((Error, pydantic.ValidationError), match=message):
        application(arguments)


def test_an_assigned_gpu_is_never_guessed():
    assert (devices_for([], "1"), devices_for(["GPU-a", "GPU-b"], "")) == ("1", "GPU-a,GPU-b")
    with pytest.raises(Error, match="device cannot be set"):
        devices_for(["GPU-a"], "0")
    with pytest.raises(Error, match="did not say which"):
        devices_for(list(map(str, range(99))), "")
