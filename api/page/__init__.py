"""The files that a browser loads for `/` and `/docs`, by the path that each is served at. None holds any data."""

from importlib.resources import files
from pathlib import Path

_OWN, _SWAGGER = Path(__file__).parent, Path(str(files("fastapi_swagger.resources")))

FILES = {
    "/": _OWN / "index.html",
    "/docs": _OWN / "docs.html",
    **{f"/page/{file.name}": file for file in _OWN.iterdir() if file.suffix in (".js", ".css", ".svg")},
    **{f"/page/{name}": _SWAGGER / name for name in ("swagger-ui-bundle.js", "swagger-ui.css")},
}
