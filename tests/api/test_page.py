"""The page and /docs, in Chromium. Each test also fails on an error in the console or a request to another host."""

import json
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from playwright.sync_api import expect, sync_playwright

from tests.harness import ROOT, running_server

CHROMIUM = shutil.which("chromium")
KEY = "open-sesame"
REFUSAL = re.compile(r"Failed to load resource: the server responded with a status of (\d+)")

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on the PATH")
expect.set_options(timeout=60_000)


def markup(label):
    return f'<img src=x class="injected">{label}&amp;'


def floats(*values):
    return {"dtype": "float32", "shape": [len(values)], "data": values}


@pytest.fixture(scope="module")
def browser():
    offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=offline)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A server with a model that has markup in every name. Markup cannot name the model itself, only its file."""
    x, y = (helper.make_tensor_value_info(markup(name), TensorProto.FLOAT, [markup("size"), 4, 4]) for name in "xy")
    nodes = [
        helper.make_node("Softmax", [x.name], ["soft"], name=markup("first"), axis=1),
        helper.make_node("Softmax", ["soft"], [y.name], name=markup("last"), axis=2),
    ]
    model = helper.make_model(
        helper.make_graph(nodes, markup("g"), [x], [y]), opset_imports=[helper.make_opsetid("", 21)]
    )
    file = tmp_path_factory.mktemp("models") / f"{markup('file')}.onnx"
    onnx.save(model, file)
    with running_server(f"marked={file}") as server:
        yield server


@contextmanager
def visiting(browser, server, path="/", refusals=(), **options):
    """`refusals` are the statuses that the test asks for. Chromium logs each as an error."""
    home = str(server.base_url.join("/"))
    with browser.new_context(base_url=home, **options) as context:
        context.set_default_timeout(60_000)
        page, urls, errors = context.new_page(), [], []
        context.on("request", lambda request: urls.append(request.url))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.goto(path)
        yield page
        assert page.locator(".injected").count() == 0
    assert {int(found[1]) if (found := REFUSAL.match(error)) else error for error in errors} == set(refusals)
    assert [url for url in urls if not url.removeprefix("blob:").startswith(home)] == []


@pytest.fixture
def page(browser, site):
    with visiting(browser, site) as page:
        yield page


def run(page, target, body=None):
    expect(page.locator("#outcome")).to_contain_text(re.compile("Run the request|dispatch"))
    page.get_by_label("Operator or model").select_option(label=target)
    expect(page.locator("#outcome")).to_contain_text("Run the request")
    if body is not None:
        page.get_by_label("Request body").fill(body if isinstance(body, str) else json.dumps(body))
    page.get_by_role("button", name="Run", exact=True).click()


def choose(page, files):
    chosen = [{"name": name, "mimeType": "application/json", "buffer": text.encode()} for name, text in files.items()]
    page.locator("#files").set_input_files(chosen)


def try_out(page, method, path):
    """Sends an operation of /docs as it is offered, and gives the part that shows the reply."""
    operation = page.locator(f'.opblock-{method}:has([data-path="{path}"])')
    operation.locator(".opblock-summary-control").click()
    operation.get_by_role("button", name="Execute").click()
    return operation.locator(".live-responses-table .response")


def test_it_shows_the_devices_and_models(page, site):
    expect(page.locator("#state")).to_have_text("ready")
    expect(page.locator("#devices")).to_contain_text(site.get("/health").json()["devices"][0]["name"])
    page.locator("#models summary").click()
    expect(page.locator("#models dd")).to_have_text(
        [f"{markup(name)} float32[{markup('size')}, 4, 4]" for name in "xy"]
    )


def test_latency_counts_calls_but_not_the_polling(page, site):
    figures = page.locator("#latency dd")
    expect(page.locator(".chart span")).not_to_have_count(0)
    expect(figures).to_have_text(["0", "–", "–", "–"])  # noqa: RUF001
    for _ in range(3):
        site.post("/ops/Abs", json={"inputs": [floats(-1)]})
    site.post("/models/run", json={"model": "marked", "inputs": {markup("x"): [[[1, 2, 3, 4]] * 4]}})
    time = r"[\d.]+ [mµ]?s$"
    expect(figures).to_have_text(["4", re.compile(f"^{time}"), re.compile(f"^≤ {time}"), re.compile(f"^≤ {time}")])


def test_an_example_runs_and_shows_its_kernel(page, site):
    run(page, "Add")
    expect(page.locator("#outcome .badge")).to_have_text("passed")
    expect(page.locator("#result td")).to_have_text(["11", "22", "13", "24"])
    reply = site.post("/ops/Add?explain=true", json=site.get("/ops/Add").json()["example"]).json()
    (kernel,) = reply["run"]["kernels"]
    expect(page.locator(".kernel summary")).to_contain_text(kernel["kernel"])
    assert page.locator(".kernel pre").text_content() == kernel["wgsl"]
    run(page, "Reshape")
    expect(page.locator("#kernels")).to_contain_text("No kernel ran")


def test_a_model_runs_and_its_kernels_follow_each_other(page):
    with page.expect_response("**/models/run?explain=true") as response:
        run(page, "marked")
    reply = response.value.json()
    expect(page.locator("#result h3")).to_have_text(f"{markup('y')} float32[1, 4, 4]")
    shown = page.locator("#result td").all_text_contents()
    assert list(map(float, shown)) == reply["outputs"][markup("y")]["data"]["values"]
    expect(page.locator(".kernel summary").first).to_contain_text(markup("first"))
    expect(page.locator(".kernel summary").last).to_contain_text(markup("last"))
    times = np.array([kernel["milliseconds"] for kernel in reply["run"]["kernels"]])
    assert len(times) > 1
    starts = page.locator(".track span").evaluate_all("(bars) => bars.map((bar) => parseFloat(bar.style.left))")
    assert starts == pytest.approx(100 * (times.cumsum() - times) / times.sum(), abs=0.01)


def test_numbers_and_strings_survive(page):
    run(
        page,
        "Identity",
        '{"inputs": [{"dtype": "int64", "shape": [2], "data": [9223372036854775807, -9007199254740993]}]}',
    )
    expect(page.locator("#result td")).to_have_text(["9223372036854775807", "-9007199254740993"])
    run(page, "Neg", {"inputs": [floats(0, "NaN", "Infinity")]})
    expect(page.locator("#result td")).to_have_text(["-0", "NaN", "-Infinity"])
    run(
        page,
        "Identity",
        {"inputs": [{"dtype": "string", "shape": [], "data": [markup("text")]}], "outputs": [markup("y")]},
    )
    expect(page.locator("#result td")).to_have_text(json.dumps(markup("text")))


def test_every_example_reaches_the_editor_unchanged(page, site):
    names = [listed["op"] for listed in site.get("/ops").json()["ops"]]
    texts = [site.get(f"/ops/{name}").text for name in names] + ['{"example": [9223372036854775807, -0.0]}']
    shown = page.evaluate(
        """async (texts) => {
            const { parseExactly, pretty } = await import("./page/json.js");
            return texts.map((text) => pretty(parseExactly(text).example));
        }""",
        texts,
    )
    assert [repr(json.loads(text)) for text in shown] == [repr(json.loads(text)["example"]) for text in texts]


def test_a_long_output_is_cut_and_can_be_saved_whole(page):
    run(page, "Neg", {"inputs": [{"dtype": "int32", "shape": [500, 400], "data": {"kind": "constant", "value": 7}}]})
    expect(page.locator("#result .cut")).to_have_text("Showing 256 of 200,000 elements.")
    with page.expect_download() as download:
        page.get_by_role("link", name="Save the whole reply").click()
    assert json.loads(Path(download.value.path()).read_text())["outputs"]["Y"]["data"]["values"] == [-7] * 200_000


def test_failures_give_their_cause(browser, site):
    with visiting(browser, site, refusals=[400, 422]) as page:
        run(page, "Abs", {"inputs": [floats(-1)], "outputs": {"y": floats(2)}})
        expect(page.locator("#outcome .badge")).to_have_text("failed")
        expect(page.locator("#result .reason")).to_contain_text("it is 1.0, not 2.0")
        for body, cause in [("{", "not JSON"), (json.dumps({"inputs": {markup("x"): floats(1)}}), markup("x"))]:
            page.get_by_label("Request body").fill(body)
            page.keyboard.press("Control+Enter")
            expect(page.locator("#outcome .problem")).to_contain_text(cause)
            expect(page.locator("#kernels")).to_be_hidden()


def test_a_fixture_file_shows_each_case(page, site):
    x, big = [floats(-1)], {"dtype": "int64", "shape": [1], "data": [2**53 + 1]}
    cases = [
        {"name": markup("right"), "inputs": x, "outputs": {"y": floats(1)}},
        {"name": "shape", "inputs": x, "outputs": {"y": {"shape": [1]}}},
        {"name": "off by one", "inputs": [big], "outputs": {"y": {"data": [2**53]}}},
        {"inputs": {markup("tensor"): floats(1)}},
    ]
    choose(page, {"abs.JSON": "\ufeff" + json.dumps({"cases": cases}, indent=1).replace("\n", "\r\n")})
    expect(page.locator(".cases .badge")).to_have_text(["passed", "shape only", "failed", "failed"])
    expect(page.locator(".cases .code")).to_have_text([markup("right"), "shape", "off by one", "case 4"])
    expect(page.locator(".cases .reason")).to_contain_text([f"it is {2**53 + 1}, not {2**53}", markup("tensor")])
    tally = site.post("/ops/Abs", json={"cases": cases}).json()
    counts = [f"{tally['passed']} passed", f"{tally['shapeOnly']} shape only", f"{tally['failed']} failed"]
    expect(page.locator("article [role=status] .badge")).to_have_text(counts)


def test_a_dropped_file_runs(page):
    text = (ROOT / "fixtures/Softmax.json").read_text()
    dropped = page.evaluate_handle(
        "([text, name]) => { const data = new DataTransfer(); data.items.add(new File([text], name)); return data; }",
        [text, markup("file")],
    )
    page.dispatch_event("h1", "drop", {"dataTransfer": dropped})
    expect(page.locator(".cases .badge")).to_have_text(["passed"] * len(json.loads(text)["cases"]))
    expect(page.locator("article h3")).to_have_text(markup("file"))


def test_cases_may_name_their_operators_and_bad_files_say_why(browser, site):
    outcomes = {"Abs": 2, "Neg": -2, "Nope": 0}
    mixed = [{"op": op, "inputs": [floats(2)], "outputs": {"y": floats(y)}} for op, y in outcomes.items()]
    files = {
        "mixed.json": json.dumps({"cases": mixed}),
        "single.json": json.dumps(mixed[0]),
        "Abs.json": "{",
        "mine.json": '{"cases": []}',
    }
    with visiting(browser, site, refusals=[400, 404]) as page:
        choose(page, files)
        expect(page.locator("article .problem")).to_contain_text(["not JSON", "no operator 'mine'"])
        expect(page.locator(".cases .badge")).to_have_text(["passed", "passed", "failed", "passed"])
        expect(page.locator(".cases .reason")).to_contain_text("no operator 'Nope'")


def test_it_works_by_keyboard_on_a_narrow_dark_screen(browser, site):
    with visiting(browser, site, viewport={"width": 360, "height": 700}, color_scheme="dark") as page:
        expect(page.locator("#state")).to_have_text("ready")
        for key in ("Tab", "Tab", "Enter", "Tab", "Tab", "Enter"):  # opens the model, then presses Run
            page.keyboard.press(key)
        expect(page.locator("#models dl")).to_be_visible()
        expect(page.locator(".kernel pre")).to_contain_text("@compute")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.locator(".kernel pre").focus()
        page.keyboard.press("Tab")
        expect(page.locator("#files")).to_be_focused()


def test_docs_can_try_out_its_examples(browser, site):
    with visiting(browser, site, "/docs") as page:
        for path in ("/ops/{op}", "/models/run"):
            expect(try_out(page, "post", path)).to_contain_text(re.compile(r'^200.*"values": \[\s*0,\s*2\s*\]', re.S))


def test_both_pages_ask_for_the_key(browser):
    def enter(key):
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")

    with running_server(SHADERSERVE_API_KEY=KEY) as server:
        with visiting(browser, server, refusals=[401]) as page:
            enter("wrong")
            expect(page.get_by_role("dialog")).to_contain_text("refused that key")
            page.keyboard.press("Escape")
            enter(KEY)
            run(page, "Add")
            expect(page.locator("#outcome .badge")).to_have_text("passed")
            page.get_by_role("link", name="API reference").click()
            expect(try_out(page, "get", "/health")).to_contain_text('"devices"')
        with visiting(browser, server, "/docs", refusals=[401]) as page:
            enter(KEY)
            expect(try_out(page, "post", "/ops/{op}")).to_contain_text('"outputs"')
            assert KEY not in page.content()
