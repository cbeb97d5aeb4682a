"""Puts the routes together."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.middleware.asyncexitstack import AsyncExitStackMiddleware
from opentelemetry.trace import TracerProvider
from pydantic.json_schema import models_json_schema
from starlette.types import ASGIApp

from api.messages.schemas import Case, Failure, FixtureFile, ModelRun
from api.routes import health, models, ops, page
from api.server.context import Context
from api.server.front import Front
from api.server.shortcut import Shortcut
from api.v2 import routes as v2

ROUTERS = [module.router for module in (ops, models, health, v2, page)]
EXAMPLE_OPERATOR = "Relu"
EXAMPLE_BODIES = {  # what /docs offers to try
    "/ops/{op}": {"inputs": {"x": {"dtype": "float32", "shape": [2], "data": [-1, 2]}}},
    "/models/run": {
        "model": {"text": '<ir_version: 10, opset_import: ["": 21]> g (float[N] x) => (float[N] y) { y = Relu(x) }'},
        "inputs": {"x": [-1, 2]},
    },
}


class App(FastAPI):
    def __init__(self, context: Context, traces: TracerProvider | None = None) -> None:
        self._is_traced = traces is not None
        super().__init__(
            title="shaderserve",
            version=version("shaderserve"),
            docs_url=None,
            redoc_url=None,
            redirect_slashes=False,
            telemetry={
                "tracer_provider": traces,
                "tracing": self._is_traced,
                "operation_spans": False,
                "metrics": False,
                "logs": False,
            },
        )
        self.state.context = context
        for router in ROUTERS:
            self.include_router(router)

    def build_middleware_stack(self) -> ASGIApp:
        """`Front` does the work of FastAPI's own layers."""
        routed: ASGIApp = AsyncExitStackMiddleware(self.router)
        if not self._is_traced:  # a span gets its name from FastAPI's router
            routed = Shortcut(routed, (route for router in ROUTERS for route in router.routes))
        return Front(routed, self.state.context.settings, self.state.context.metrics)

    def openapi(self) -> dict[str, Any]:
        """Adds the bodies, which the routes read themselves and FastAPI therefore does not see."""
        document = super().openapi()
        _, bodies = models_json_schema(
            [(model, "validation") for model in (Case, FixtureFile, ModelRun, Failure)],
            ref_template="#/components/schemas/{model}",
        )
        document.setdefault("components", {}).setdefault("schemas", {}).update(bodies["$defs"])
        failure = {"application/json": {"schema": {"$ref": "#/components/schemas/Failure"}}}
        for operations in document["paths"].values():
            for operation in operations.values():
                operation["responses"].pop("422", None)  # FastAPI's form, which is never sent
                operation["responses"]["default"] = {"description": "An error", "content": failure}
                for parameter in operation.get("parameters", ()):
                    if parameter["name"] == "op":
                        parameter["example"] = EXAMPLE_OPERATOR
        for path, body in EXAMPLE_BODIES.items():
            document["paths"][path]["post"]["requestBody"]["content"]["application/json"]["example"] = body
        return document
