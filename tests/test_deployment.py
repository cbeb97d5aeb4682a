"""Keeps the Dockerfile, the compose file and `deploy/` in step with the product."""

import json
import re
import shlex
import subprocess
import sys
import tomllib

import kubernetes_validate
import onnx
import pytest
import yaml

from api.server.access import PROBES
from api.settings import Settings
from tests.api.test_pool import eventually
from tests.harness import ROOT, as_model, running_server

NEGATE = "g (float[N] x) => (float[N] y) { y = Neg(x) }"
KUBERNETES = "1.31"
DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
IMAGE_ENVIRONMENT = dict(word.split("=") for word in shlex.split(re.search("^ENV (.*)", DOCKERFILE, re.MULTILINE)[1]))


def documents(name):
    return list(yaml.safe_load_all((ROOT / name).read_text()))


(COMPOSE,) = documents("docker-compose.yml")
DEPLOYMENT, SERVICE = documents("deploy/kubernetes.yaml")
(RUNTIME,) = documents("deploy/kserve.yaml")


def settings_of(environment, arguments=()):
    """An unknown name or a bad value is an error."""
    chosen = {
        name.removeprefix("SHADERSERVE_").lower(): value
        for name, value in (IMAGE_ENVIRONMENT | environment).items()
        if name.startswith("SHADERSERVE_") and name != "SHADERSERVE_MODELS"
    }
    flags = (word[2:].partition("=") for word in arguments if word.startswith("--"))
    return Settings(**chosen | {name.replace("-", "_"): value or True for name, _, value in flags})


@pytest.fixture(scope="module")
def composed(tmp_path_factory):
    """A server with the compose file's access rules, on a model as KServe lays it out and names it."""
    models = tmp_path_factory.mktemp("mnt")
    onnx.save(as_model(NEGATE), models / "model.onnx")
    _, argument, *_ = RUNTIME["spec"]["containers"][0]["args"]
    hosts = COMPOSE["services"]["shaderserve"]["environment"]["SHADERSERVE_ALLOWED_HOSTS"].partition("$")[0]
    argument = argument.replace("{{.Name}}", "my-model").replace("/mnt/models", str(models))
    with running_server(argument, SHADERSERVE_ALLOWED_HOSTS=hosts) as server:
        eventually(lambda: server.get("/health/ready").status_code == 200)
        yield server


def test_the_image_is_built_from_all_that_the_package_needs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    copied = re.findall("^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert {*project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"], project["project"]["readme"]} < {
        *copied
    }
    assert {*re.search(r"/source\[(.*?)]", DOCKERFILE)[1].split(",")} < {*project["project"]["optional-dependencies"]}


def test_the_health_check_of_the_image(composed):
    _, *arguments = json.loads(re.search("^HEALTHCHECK .* CMD (.*)", DOCKERFILE, re.MULTILINE)[1])
    for port, status in [(composed.base_url.port, 0), (0, 1)]:
        assert subprocess.run([sys.executable, *arguments], env={"SHADERSERVE_PORT": str(port)}).returncode == status


def test_compose_publishes_the_servers_ports_on_loopback_only():
    for service in COMPOSE["services"].values():
        assert all(port.startswith("127.0.0.1:") for port in service["ports"])
        if "build" in service:
            settings = settings_of(service["environment"])
            assert [int(port.split(":")[2]) for port in service["ports"]] == [settings.port, settings.grpc_port]
            assert settings.require_gpu == ("profiles" in service)
            assert int(service["stop_grace_period"].removesuffix("s")) > settings.timeout
        else:
            assert all((ROOT / volume.split(":")[0]).is_file() for volume in service["volumes"])


def test_prometheus_may_scrape_all_that_the_dashboard_shows(composed):
    composed.answer("/models/run", {"model": "my-model", "inputs": {"x": [1]}})
    assert composed.get("/metrics", headers={"host": "example.com"}).status_code == 403
    (config,) = documents("deploy/monitoring/prometheus.yml")
    (target,) = config["scrape_configs"][0]["static_configs"][0]["targets"]
    scraped = composed.get("/metrics", headers={"host": target}).text
    panels = json.loads((ROOT / "deploy/monitoring/dashboard.json").read_text())["panels"]
    queries = [query for panel in panels for query in panel["targets"]]
    assert queries
    for query in queries:
        labels = {*re.findall(r"{{(\w+)}}", query["legendFormat"])} - {"instance"}
        for name in re.findall(r"shaderserve_\w+", query["expr"]):
            sample = re.search(rf"^{name}[ {{].*", scraped, re.MULTILINE)
            assert sample, name
            assert labels <= {*re.findall(r'(\w+)="', sample[0])}, name


def test_the_kubernetes_manifests():
    for manifest in (DEPLOYMENT, SERVICE):
        kubernetes_validate.validate(manifest, KUBERNETES, strict=True)
    pod = DEPLOYMENT["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    settings = settings_of({variable["name"]: "secret" for variable in container["env"]}, container["args"])
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert ports == {"http": settings.port, "grpc": settings.grpc_port}
    assert {port["targetPort"] for port in SERVICE["spec"]["ports"]} == {*ports}
    assert {probe["httpGet"]["path"] for name, probe in container.items() if name.endswith("Probe")} <= PROBES
    assert pod["terminationGracePeriodSeconds"] > settings.timeout
    assert f"USER {pod['securityContext']['runAsUser']}" in DOCKERFILE


def test_the_kserve_runtime(composed):
    (container,) = RUNTIME["spec"]["containers"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": {"containers": [container]}}
    kubernetes_validate.validate(pod, KUBERNETES, strict=True)
    probe = container["readinessProbe"]["httpGet"]
    assert settings_of({}, container["args"]).port == container["ports"][0]["containerPort"] == probe["port"]
    assert composed.get(probe["path"].replace("{{.Name}}", "my-model")).status_code == 200
