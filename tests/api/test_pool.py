import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from tests.harness import ROOT, Refused, assert_same, command, running_server, to_json

ABS = {"inputs": [to_json(np.float32([-1]))]}


def eventually(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


def worker_of(server):
    return psutil.Process(server.get("/health").json()["devices"][0]["pid"])


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(scope="module")
def small_server():
    with running_server("--queue-size", 1) as server:
        yield server


def freeze(server, threads):
    """Stops the worker, and gives it a request to hold."""
    assert server.post("/ops/Abs", json=ABS).status_code == 200
    worker = worker_of(server)
    worker.suspend()
    running = threads.submit(server.post, "/ops/Abs", json=ABS)
    time.sleep(0.3)
    return worker, running


def test_a_killed_worker_fails_its_request_and_is_replaced(small_server):
    small_server.model("g (float[2000] x) => (y) { y = Neg(x) }" + " " * 5000, {"x": np.ones(2000, np.float32)})
    sent = small_server.last["model"]["id"]
    with ThreadPoolExecutor() as threads:
        worker, running = freeze(small_server, threads)
        worker.kill()
        assert (running.result().status_code, running.result().json()["code"]) == (503, "worker_lost")
    (answer,) = small_server.answer("/models/run", {"model": sent, "inputs": {"x": [2] * 2000}})
    assert_same(answer, np.full(2000, -2, np.float32))


def test_a_frozen_worker_is_replaced_and_the_queue_is_bounded(small_server):
    with ThreadPoolExecutor() as threads:
        worker, running = freeze(small_server, threads)
        waiting = threads.submit(small_server.post, "/ops/Abs", json=ABS)
        eventually(lambda: small_server.metric("queue_depth") == 1)
        refused = small_server.post("/ops/Abs", json=ABS)
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert "stopped responding" in running.result().json()["error"]
        assert waiting.result().status_code == 200
    assert has_ended(worker)


def test_a_deadline_stops_the_work():
    with running_server("--timeout", 0.3) as server, ThreadPoolExecutor() as threads:
        worker = worker_of(server)
        worker.suspend()
        assert threads.submit(server.post, "/ops/Abs", json=ABS).result().status_code == 504
        eventually(lambda: has_ended(worker) and server.get("/health/ready").status_code == 200)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_the_server(ending):
    with running_server() as server:
        children = psutil.Process(server.process.pid).children(recursive=True)
        server.process.send_signal(ending)
        assert server.process.wait() == (0 if ending == signal.SIGTERM else -ending)
        eventually(lambda: children and all(map(has_ended, children)))


def test_concurrent_requests_get_their_own_answers(server):
    def negate(number):
        x = np.full(20_000 if number % 2 else 3, number, np.float32)
        assert_same(server.op("Neg", x), -x)

    with ThreadPoolExecutor(16) as threads:
        list(threads.map(negate, range(100)))


def test_software_adapters_are_announced_or_refused(server):
    health = server.get("/health").json()
    software = health["devices"][0]["software"]
    assert (health["status"], "software adapter" in server.log.read_text()) == ("ok", software)
    assert server.base_url.host == "127.0.0.1"
    if software:
        finished = subprocess.run(
            command("serve", "--port", 0, "--require-gpu"), cwd=ROOT, capture_output=True, text=True
        )
        assert (finished.returncode, "a GPU is required" in finished.stderr) == (4, True)


def test_metrics_count_and_keep_users_text_out(server):
    samples = [
        'requests_total{route="/ops/{op}",status="200"}',
        'errors_total{code="unknown_operator"}',
        'cache_hits_total{cache="plan"}',
        *(f"{stage}_seconds_count" for stage in ("queue", "upload", "compute", "download")),
    ]
    server.post("/ops/Abs", json=ABS)
    before = list(map(server.metric, samples))
    server.post("/ops/Abs", json=ABS)
    server.post("/ops/marker", json=ABS)
    server.get("/marker")
    assert [server.metric(sample) - count for sample, count in zip(samples, before, strict=True)] == [1] * len(samples)
    assert server.metric('gpu_bytes{device="0"}') > 0
    assert "marker" not in server.get("/metrics").text


def test_device_memory_stays_within_its_budget():
    with running_server("--gpu-memory", "8MB") as server:
        for size in range(100_000, 400_000, 37_000):
            assert_same(server.op("Neg", np.ones(size, np.float32)), -np.ones(size, np.float32))
            assert 0 < server.metric('gpu_bytes{device="0"}') <= 8e6
        with pytest.raises(Refused, match=r"503 .*do not fit"):
            server.op("Neg", np.ones(3_000_000, np.float32))
        assert_same(server.op("Neg", np.float32(1)), np.float32(-1))


def test_the_listening_process_loads_no_driver(server):
    server.op("Abs", np.float32([-1]))
    assert not [
        region.path for region in psutil.Process(server.process.pid).memory_maps() if "libvulkan" in region.path
    ]


@pytest.mark.skipif(not psutil.LINUX or psutil.cpu_count() < 2, reason="needs Linux and two cores")
def test_the_compute_threads_of_a_software_adapter_share_no_core():
    with running_server(LP_NUM_THREADS="2") as server:
        if not server.get("/health").json()["devices"][0]["software"]:
            pytest.skip("needs a software adapter")
        found = {frozenset(os.sched_getaffinity(thread.id)) for thread in worker_of(server).threads()}
    first, second = found - {frozenset(os.sched_getaffinity(0))}
    assert first.isdisjoint(second)


@pytest.mark.skipif(not psutil.LINUX, reason="other systems count freed pages as resident")
def test_the_host_memory_of_a_large_request_comes_back(small_server):
    front, x = psutil.Process(small_server.process.pid), np.ones(10_000_000, np.float32)
    small_server.op("Neg", x[:1])
    idle = front.memory_info().rss
    assert np.array_equal(small_server.op("Neg", x), -x)
    eventually(lambda: front.memory_info().rss < idle + 2 * x.nbytes)  # one copy stays, in the worker's channel
