import dataclasses

import numpy as np
import pytest

from gpu.compiler.tiles import GPU_TILES, Problem, candidates
from gpu.runtime.device import Device
from gpu.runtime.reports import DeviceOptions
from service.graphs.loading import load_graph
from service.graphs.running import Run
from service.measuring import profile
from tests.harness import assert_same, one_node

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
