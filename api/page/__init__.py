"""The files that a browser loads for `/` and `/docs`, by the path that each is served at. None holds any data."""

from pathlib import Path

from fastapi_swagger import resources

_OWN, _SWAGGER = Path(__file__).parent, Path(resources.__file__).parent

FILES = {
    "/": _OWN / "index.html",
    "/docs": _OWN / "docs.html",
    **{f"/page/{file.name}": file for file in _OWN.iterdir() if file.suffix in (".js", ".css", ".svg")},
    **{f"/page/{name}": _SWAGGER / name for name in ("swagger-ui-bundle.js", "swagger-ui.css")},
}
