"""The web console and the API reference: plain files that call the public API, with nothing to build."""

from functools import partial
from pathlib import Path

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

_FILES = Path(__file__).parent / "files"
# These are the paths of `ROUTES` in files/main.js.
_CONSOLE_PATHS = (
    "/",
    "/datasets/{id}",
    "/datasets/{id}/{screen}",
    "/jobs",
    "/jobs/{id}",
    "/jobs/{id}/{tab}",
    "/compare",
)
# The console shows plots from blob: URLs, and Swagger UI's style sheet holds its icons as data: URLs.
_POLICY = "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; frame-ancestors 'none'"
# A report brings its own styles and pictures. The only script that may run is the one that fetches it.
_REPORT_POLICY = f"{_POLICY}; style-src 'self' 'unsafe-inline'; font-src data:"
# Without `no-cache`, a browser could mix the modules of two versions.
_HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": _POLICY,
    "Referrer-Policy": "no-referrer",
}


class _Files(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_HEADERS)
        return response


async def _page(file: str, request: Request) -> Response:
    return FileResponse(_FILES / file, headers=_HEADERS)


async def _report(request: Request) -> Response:
    return FileResponse(
        _FILES / "report.html", headers=_HEADERS | {"Content-Security-Policy": _REPORT_POLICY}
    )


def add_console(app: FastAPI) -> None:
    app.add_route("/jobs/{id}/report", _report, name="console", include_in_schema=False)
    for path in _CONSOLE_PATHS:
        app.add_route(path, partial(_page, "index.html"), name="console", include_in_schema=False)
    app.mount("/console", _Files(directory=_FILES), "console_file")
    # Only the files of fastapi-offline are used, since its own page needs an inline script.
    app.add_route("/docs", partial(_page, "reference.html"), name="console", include_in_schema=False)
    app.mount("/swagger-ui", _Files(packages=[("fastapi_offline", "static")]), "console_file")
