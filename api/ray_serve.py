"""The server as a Ray Serve application. Each replica is a whole server on the GPU that Ray gave it."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any

import ray
from ray import serve
from ray.serve.context import _get_global_client
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from api.server.starting import open_app
from api.settings import Settings
from gpu.errors import Invalid, Unavailable
from gpu.runtime.cuda import visible_uuids
from service.limits import enforce
from service.logs import configure_logs
from service.models import find_model_files

REFUSED = {
    "api_key": "Ray logs the arguments, so set SHADERSERVE_API_KEY where each node starts",
    "host": "set it in http_options",
    "port": "set it in http_options",
    "grpc_port": "Ray's proxy passes only HTTP on",
    "model_control": "a load would reach only one replica",
}


def application(arguments: Mapping[str, Any]) -> serve.Application:
    """The `import_path` of a config file. It is checked here, so that a mistake starts no replica."""
    chosen = dict(arguments)
    models = chosen.pop("models", [])
    if not (isinstance(models, list) and all(isinstance(model, str) for model in models)):
        raise Invalid("models must be a list of what `shaderserve serve` takes as models")
    for name in REFUSED.keys() & chosen.keys():
        raise Invalid(f"{name} is not an argument under Ray Serve: {REFUSED[name]}")
    Settings(**chosen)
    replicas: serve.Deployment = serve.deployment(serve.ingress()(Replica), max_ongoing_requests=128)
    return replicas.bind(models, chosen)


def devices_for(assigned: Sequence[str], wanted: str) -> str:
    """The `device` setting for Ray's GPU ids, which are the words of CUDA_VISIBLE_DEVICES."""
    if not assigned:
        return wanted
    if wanted:
        raise Invalid("device cannot be set for a replica that Ray gives a GPU; remove it, or set num_gpus to 0")
    uuids = assigned if all(name.startswith("GPU-") for name in assigned) else visible_uuids()
    if len(uuids) != len(assigned):
        raise Unavailable(
            f"Ray assigned GPU {', '.join(assigned)}, but NVIDIA's driver did not say which that is. "
            "For other GPUs, set num_gpus to 0 and max_replicas_per_node to 1",
            code="no_device",
        )
    return ",".join(uuids)


def _proxy_host() -> str:
    """Asked of the cluster: a proxy that already runs keeps its address, whatever a config file says."""
    client = _get_global_client()
    assert client
    return client.http_config.host or "0.0.0.0"


class Replica:
    async def __init__(self, models: list[str], chosen: dict[str, Any]) -> None:  # type: ignore[misc]
        host = await asyncio.to_thread(_proxy_host)
        settings = Settings(**chosen, host=host, port=0, grpc_port=None, model_control=False)
        settings.device = devices_for(ray.get_runtime_context().get_accelerator_ids()["GPU"], settings.device)
        configure_logs(settings.log_format)
        enforce(settings.limits)
        self._opened = AsyncExitStack()
        self._app = await self._opened.enter_async_context(open_app(settings, find_model_files(models)))
        while not self._app.state.context.models.are_warm:  # Ray sends requests as soon as this returns
            await asyncio.sleep(0.1)

    def __serve_build_asgi_app__(self) -> ASGIApp:
        async def answer(scope: Scope, receive: Receive, send: Send) -> None:
            async def send_without_id(message: Message) -> None:
                if "headers" in message:  # the proxy adds the same one
                    message["headers"] = [header for header in message["headers"] if header[0] != b"x-request-id"]
                await send(message)

            if scope["type"] == "http":  # the app has no lifespan events
                await self._app(scope, receive, send_without_id)

        return answer

    async def check_health(self) -> None:
        """A worker that restarts is no reason to replace the replica. A device that does not open again is."""
        if self._app.state.context.pool.is_lost:
            raise Unavailable("no device is working", code="no_device")

    async def __del__(self) -> None:
        if hasattr(self, "_opened"):
            await self._opened.aclose()
