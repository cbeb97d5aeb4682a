"""Puts the routes together."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from pydantic.json_schema import models_json_schema

from api.context import Context
from api.errors import handle_errors
from api.metrics import CountRequests
from api.routes import health, models, ops
from api.schemas import Case, FixtureFile, ModelRun
from api.v2 import routes as v2


class App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Adds the bodies, which the routes read themselves and FastAPI therefore does not see."""
        document = super().openapi()
        _, bodies = models_json_schema(
            [(model, "validation") for model in (Case, FixtureFile, ModelRun)],
            ref_template="#/components/schemas/{model}",
        )
        document.setdefault("components", {}).setdefault("schemas", {}).update(bodies["$defs"])
        return document


def create_app(context: Context) -> FastAPI:
    app = App(title="shaderserve", version=version("shaderserve"), docs_url=None, redoc_url=None)
    app.state.context = context
    for module in (ops, models, health, v2):
        app.include_router(module.router)
    handle_errors(app)
    app.add_middleware(CountRequests, metrics=context.metrics)
    return app
