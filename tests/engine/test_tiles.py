import dataclasses
import subprocess

import numpy as np
import pytest

from gpu.compiler.tiles import GPU_TILES, Problem, candidates
from gpu.runtime.device import Device, DeviceOptions
from gpu.runtime.tuning import load_tiles
from service.graphs.loading import load_graph
from service.graphs.running import Run
from service.measuring import profile
from tests.harness import ROOT, as_model, assert_same, command, one_node

PROBLEM = Problem(1, 139, 71, 263, "f32")


@pytest.fixture(scope="module", params=[False, True], ids=["native", "portable"])
def device(request):
    return Device(0, DeviceOptions(portable=request.param))


@pytest.mark.parametrize("transposed", [0, 1])
def test_every_tile_gives_the_product(device, random, transposed):
    a, b = (random.integers(-9, 9, shape).astype(np.float32) for shape in ((139, 263), (263, 71)))
    model, feeds = one_node("Gemm", [a.T, b.T] if transposed else [a, b], transA=transposed, transB=transposed)
    tiles, sources = candidates(PROBLEM, device.target.cpu_lanes), set()
    for tile in tiles:
        device.target = dataclasses.replace(device.target, tiles={PROBLEM: tile})
        graph = load_graph(model.SerializeToString())
        assert_same(Run(device).graph(graph, feeds, for_host=True), [a @ b], 0, 0)
        sources.add(profile(device, graph, feeds)[0].source)
    assert len(sources) == len(tiles)


def test_the_rule_gives_large_products_large_tiles_and_deep_small_ones_slices():
    assert candidates(Problem(1, 4096, 4096, 4096, "f32"), 0)[0].rows == 128
    assert candidates(Problem(1, 49, 512, 4608, "f32"), 0)[0].slices > 1
    assert all(tile.shared_quads * 16 <= 16384 and tile.threads <= 256 for tile in GPU_TILES)


def test_profile_and_tune_commands(tmp_path, monkeypatch):
    device = Device()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    model = as_model("g (float[N, 64] x, float[64, 64] w) => (y) { [first] p = MatMul(x, w)  y = Relu(p) }")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())

    def output(name):
        return subprocess.check_output(command(name, tmp_path / "m.onnx", "--dim", "N=40"), cwd=ROOT, text=True)

    assert "'first'" in output("profile")
    assert output("tune").startswith("1 products")
    assert list(load_tiles(device.info)) == [Problem(1, 128, 64, 64, "f32")]
    next((tmp_path / "shaderserve").iterdir()).write_text("[[1")
    assert load_tiles(device.info) == {}
