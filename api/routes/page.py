"""The page and the API reference, for a browser."""

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import FileResponse

from api.page import FILES

OWN_FILES_ONLY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
NO_MARKUP_FROM_TEXT = "require-trusted-types-for 'script'; trusted-types 'none'"  # Swagger UI cannot run under this

router = APIRouter(include_in_schema=False)


@router.get("/")
@router.get("/docs")
@router.get("/page/{name}")
async def page_file(request: Request) -> Response:
    path = request.scope["path"]
    if path not in FILES:
        raise HTTPException(404)
    policy = OWN_FILES_ONLY if path == "/docs" else f"{OWN_FILES_ONLY}; {NO_MARKUP_FROM_TEXT}"
    headers = {"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff", "Cache-Control": "no-cache"}
    return FileResponse(FILES[path], headers=headers)
