import pytest

from api import page
from api.server.access import check_sent_models, check_site
from api.settings import Settings
from gpu.errors import Forbidden
from tests.api.test_pool import ABS
from tests.harness import running_server

SENT = {
    "model": {"text": '<ir_version: 10, opset_import: ["": 21]> g (float[1] x) => (y) { y = Abs(x) }'},
    "inputs": {"x": [-1]},
}


def test_a_key_guards_every_route_but_the_probes_and_the_files_of_the_page():
    with running_server(SHADERSERVE_API_KEY="open-sesame") as server:
        right = {"Authorization": "bearer open-sesame"}
        documented = server.get("/openapi.json", headers=right).json()["paths"]
        routes = [(method, path) for path, methods in documented.items() for method in methods]
        for method, path in [*routes, ("get", "/openapi.json"), ("get", "/nowhere")]:
            is_probe = path.endswith(("/health/live", "/health/ready"))
            assert (server.request(method, path).status_code == 401) != is_probe, path
        assert not documented.keys() & page.FILES.keys()
        for path, file in page.FILES.items():
            assert server.get(path).content == file.read_bytes()
            assert server.get(path, headers={"Host": "other.example"}).status_code == 403
            assert server.get(path, headers={"Origin": "https://other.example"}).status_code == 403
        for path in ("/page/", "/page/__init__.py", "/page/..%2Fapp.py", "/docs/"):
            assert [server.get(path, headers=sent).status_code for sent in ({}, right)] == [401, 404], path
        for wrong in (b"Bearer open", b"Bearer", b"Basic open-sesame", b"open-sesame", b"Bearer \xff"):
            refused = server.post("/ops/Abs", json=ABS, headers={"Authorization": wrong})
            assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")
        assert server.post("/ops/Abs", json=ABS, headers=right).status_code == 200
        assert "sesame" not in server.log.read_text()


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, None),
        ({"Host": "[::1]:8000"}, None),
        ({"Host": "other.example:8000", "Origin": "http://other.example:8000"}, "foreign_host"),
        ({"Host": "127.0.0.1.other.example"}, "foreign_host"),
        ({"Host": "["}, "foreign_host"),
        ({"Origin": "https://other.example"}, "foreign_origin"),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, "foreign_origin"),
        ({"Origin": "null"}, "foreign_origin"),
    ],
)
def test_other_sites_cannot_drive_a_loopback_server(server, headers, code):
    response = server.post("/ops/Abs", json=ABS, headers=headers)
    assert (response.status_code, response.json().get("code")) == (403 if code else 200, code)


def test_a_network_address_takes_any_host_but_no_sent_models():
    with running_server("--host", "0.0.0.0") as server:
        server.base_url = server.base_url.copy_with(host="127.0.0.1")
        assert server.post("/ops/Abs", json=ABS, headers={"Host": "inference.example"}).status_code == 200
        for refused in (server.post("/models/run", json=SENT), server.post("/models/run", files={"model": b"\x08\n"})):
            assert (refused.status_code, refused.json()["code"]) == (403, "sent_models_off")


def test_settings_widen_and_narrow_access():
    check_sent_models(Settings(host="0.0.0.0", api_key="key"))
    check_sent_models(Settings(host="0.0.0.0", allow_sent_models=True))
    listed = Settings(host="0.0.0.0", allowed_hosts="a.example, B.example", allowed_origins="https://app.example/")
    check_site(listed, "b.example:8000", "https://app.example")
    with pytest.raises(Forbidden, match="allowed-hosts"):
        check_site(listed, "c.example", None)
