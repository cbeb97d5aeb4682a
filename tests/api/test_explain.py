from concurrent.futures import ThreadPoolExecutor

from gpu.runtime.reports import MOST_TIMED

HEAD = '<ir_version: 10, opset_import: ["": 21]> '
LAYER = """g (float[N, 8] x, float[8, 8] w) => (y) <float[2] halves = {0.5, 0.5}, int64[1] four = {4}> {
    tiled = Tile(halves, four)  bias = Exp(tiled)
    [dense] p = MatMul(x, w)  [shift] s = Add(p, bias)  [scores] y = Softmax(s)
}"""
ADD = {"inputs": [{"dtype": "float32", "shape": [2], "data": [1, 2]}] * 2}


def explained(server, path, body):
    response = server.post(path, json=body, params={"explain": "true"})
    assert response.status_code == 200, response.text
    return response.json()["run"]


def test_a_model_lists_its_kernels_with_their_nodes_but_not_the_work_on_weights(server):
    run = explained(
        server, "/models/run", {"model": {"text": HEAD + LAYER}, "inputs": dict.fromkeys("xw", [[1] * 8] * 8)}
    )
    product, softmax = run["kernels"]
    assert run["dispatches"] == 2
    assert ["dense" in product["nodes"][0], "shift" in product["nodes"][1], "scores" in softmax["nodes"][0]] == [
        True
    ] * 3
    assert (product["kernel"].partition("_")[0], softmax["kernel"]) == ("contract", "rows")
    for kernel in run["kernels"]:
        assert "@compute" in kernel["wgsl"]
        assert min(kernel["grid"]) >= 1
        assert 0 < kernel["milliseconds"] <= run["milliseconds"]


def test_only_the_requests_that_ask_are_explained_even_in_a_crowd(server):
    def kernels(explain):
        run = server.post("/ops/Add", json=ADD, params={"explain": explain}).json()["run"]
        return [kernel["nodes"] for kernel in run["kernels"]] if "kernels" in run else None

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(kernels, [True, False] * 20)) == [[["Add"]], None] * 20


def test_a_long_loop_lists_only_its_first_dispatches(server):
    loop = """g (int64 n, float[2] x) => (y) {
        y = Loop(n, "", x) <body = b (i, go, a) => (on, c) { on = Identity(go)  c = Neg(a) }>
    }"""
    run = explained(
        server, "/models/run", {"model": {"text": HEAD + loop}, "inputs": {"n": MOST_TIMED + 9, "x": [1, 2]}}
    )
    assert (run["dispatches"], len(run["kernels"])) == (MOST_TIMED + 9, MOST_TIMED)


def test_an_unclear_value_is_refused(server):
    response = server.post("/ops/Add?explain=maybe", json=ADD)
    assert (response.status_code, response.json()["path"]) == (422, "query.explain")


def test_an_operator_that_runs_in_many_plans_is_named_in_each(server):
    shapes = [9, 1, 2], [1, 3, 2], [1, 3, 3]
    inputs = [{"dtype": "float32", "shape": shape, "data": {"kind": "constant", "value": 0.1}} for shape in shapes]
    assert {tuple(kernel["nodes"]) for kernel in explained(server, "/ops/RNN", {"inputs": inputs})["kernels"]} == {
        ("RNN",)
    }
