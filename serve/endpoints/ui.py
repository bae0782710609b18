"""The dashboard's static files. All that it shows comes from the REST API."""

from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse, RedirectResponse

from shoal.actors.spec.failure import Cause, ShoalError

FOLDER = Path(__file__).parent.parent / "ui"
MEDIA_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
FILES = {
    file.relative_to(FOLDER).as_posix(): file
    for file in FOLDER.rglob("*")
    if file.suffix in MEDIA_TYPES
}
POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With these two, the browser refuses to parse any string as markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
HEADERS = {
    "Content-Security-Policy": "; ".join(POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}

router = APIRouter(include_in_schema=False)


@router.api_route("/ui", methods=["GET", "HEAD"])
async def entrance() -> Response:
    return RedirectResponse("ui/")  # relative, so that it holds behind a proxy's prefix


@router.api_route("/ui/{name:path}", methods=["GET", "HEAD"])
async def static(name: str) -> Response:
    if not (file := FILES.get(name or "index.html")):
        raise ShoalError("The dashboard has no such file.", Cause.NOT_FOUND)
    return FileResponse(file, headers=HEADERS, media_type=MEDIA_TYPES[file.suffix])
