import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import onnx
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from api.settings import Settings
from tests.api.test_limits import HEADER, looping
from tests.api.test_pool import ABS, eventually, freeze
from tests.harness import ROOT, as_model, running_server

TRACE = "0af7651916cd43dd8448eb211c80319c"


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            export = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            mock.spans += [span for r in export.resource_spans for scope in r.scope_spans for span in scope.spans]
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as mock:
        mock.spans = []
        threading.Thread(target=mock.serve_forever, daemon=True).start()
        yield mock
        mock.shutdown()


def test_a_request_shows_in_logs_metrics_and_traces(collector, tmp_path):
    onnx.save(as_model("g (float[N] x) => (y) { y = Neg(x) }"), tmp_path / "negate.onnx")
    flags = ["--log-format=json", "--access-log", f"--traces=http://127.0.0.1:{collector.server_port}"]
    samples = ['model_jobs_total{model="negate",result="ok"}', 'batch_size_count{model="negate"}']
    with running_server(tmp_path, *flags) as server:
        eventually(lambda: server.get("/health/ready").status_code == 200)
        before = list(map(server.metric, samples))
        headers = {"X-Request-ID": "mine-1", "traceparent": f"00-{TRACE}-b7ad6b7169203331-01"}
        response = server.post("/models/run", json={"model": "negate", "inputs": {"x": [1]}}, headers=headers)
        assert (response.status_code, response.headers["x-request-id"]) == (200, "mine-1")
        assert list(map(server.metric, samples)) == [count + 1 for count in before]
        server.get("/line%0Abreak")
        server.process.terminate()
        server.process.wait()
        lines = [json.loads(line) for line in server.log.read_text().splitlines() if line.startswith("{")]
    assert [(line["path"], line["status"]) for line in lines if line.get("request_id") == "mine-1"] == [
        ("/models/run", 200)
    ]
    assert lines[-1]["path"] == "/line\nbreak"
    spans = {span.name: span for span in collector.spans if span.trace_id.hex() == TRACE}
    assert spans["job"].parent_span_id == spans["POST /models/run"].span_id
    facts = {fact.key: fact.value.string_value for fact in spans["job"].attributes}
    assert (facts["shaderserve.model"], facts["shaderserve.request_id"]) == ("negate", "mine-1")


def test_odd_request_ids_are_replaced(server):
    offered = ["<b>", "a b", "a" * 129, ""]
    given = {server.get("/nowhere", headers={"X-Request-ID": odd}).headers["x-request-id"] for odd in offered}
    assert len(given - set(offered)) == len(offered)


def test_a_disconnect_frees_the_device_and_sigterm_drains():
    with running_server() as server, ThreadPoolExecutor() as threads:
        endless = {"model": {"text": HEADER + looping("Greater(w, x)")}, "inputs": {"x": [1]}}
        with pytest.raises(httpx.ReadTimeout):
            server.post("/models/run", json=endless, timeout=1.5)
        assert server.post("/ops/Abs", json=ABS, timeout=30).status_code == 200
        assert server.metric('requests_total{route="/models/run",status="499"}') == 1
        worker, running = freeze(server, threads)
        server.process.terminate()
        with pytest.raises(TimeoutError):
            running.result(0.4)
        worker.resume()
        assert (running.result().status_code, server.process.wait()) == (200, 0)


def test_the_manual_lists_every_flag():
    manual = (ROOT / "docs/operations.md").read_text()
    assert [name for name in Settings.model_fields if f"`--{name.replace('_', '-')}`" not in manual] == []
