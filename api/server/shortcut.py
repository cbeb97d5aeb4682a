"""Calls POST routes directly. FastAPI takes longer to find one and solve its arguments than a small job takes."""

import inspect
from collections.abc import Iterable

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send


class Shortcut:
    def __init__(self, app: ASGIApp, routes: Iterable[BaseRoute]) -> None:
        self._app = app
        self._routes = [route for route in routes if isinstance(route, APIRoute) and _is_plain(route)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] == "POST":
            for route in self._routes:
                if found := route.path_regex.match(scope["path"]):
                    scope["route"], scope["path_params"] = route, found.groupdict()
                    response = await route.endpoint(request=Request(scope, receive), **scope["path_params"])
                    return await response(scope, receive, send)  # type: ignore[no-any-return]
        return await self._app(scope, receive, send)


def _is_plain(route: APIRoute) -> bool:
    """Whether it takes just the request and the words of its path, and makes its own response."""
    signature = inspect.signature(route.endpoint, eval_str=True)
    taken = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    return (
        route.methods == {"POST"}
        and not route.dependencies
        and inspect.iscoroutinefunction(route.endpoint)
        and signature.return_annotation is Response
        and taken == {"request": Request, **dict.fromkeys(route.param_convertors, str)}
    )
