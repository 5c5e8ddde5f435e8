"""Middleware that gives each request an ID, checks its key and limits, and logs and counts it.

This is middleware because FastAPI reads and parses a body before it runs any dependency.
"""

import asyncio
import logging
import re
import secrets
import time

from starlette.concurrency import run_in_threadpool
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.api.auth import authenticate
from service.api.backend import Backend
from service.api.computing.answering import operation_of
from service.api.errors import ProblemError, problem_response
from service.api.monitoring import observe_request
from service.logs import add_to_log_context, log_context, log_fields
from service.settings import MB

# Two bytes of JSON can become hundreds as Python objects, so a limit on bytes does not bound memory.
MAX_JSON_VALUES = 1_000_000
_KEYLESS_BODY_MB = 0.01
_UPLOAD_PATH = "/v1/datasets"
_REQUEST_ID = re.compile(r"[\w.-]{1,64}", re.ASCII)
_PROBES = ("check_alive", "check_ready", "get_metrics")

log = logging.getLogger(__name__)


def _too_large(limit: str) -> ProblemError:
    advice = "Send less at once; a table goes furthest as a Parquet file uploaded to /v1/datasets."
    return ProblemError(413, "body_too_large", f"The body is past the limit of {limit}. {advice}")


def _limited(request: HTTPConnection, receive: Receive, limit_mb: float, is_upload: bool) -> Receive:
    size = values = 0

    async def counting() -> Message:
        nonlocal size, values
        message = await receive()
        part = message.get("body", b"")
        size += len(part)
        values += 0 if is_upload else sum(map(part.count, (b",", b"[", b"{")))
        if size > limit_mb * MB:
            raise _too_large(f"{limit_mb:,g} MB")
        if values > MAX_JSON_VALUES:
            raise _too_large(f"{MAX_JSON_VALUES:,} JSON values")
        return message

    if int(request.headers.get("content-length", 0)) > limit_mb * MB:
        raise _too_large(f"{limit_mb:,g} MB")
    return counting


class Gate:
    def __init__(self, app: ASGIApp, backend: Backend) -> None:
        self.app, self.backend = app, backend

    async def _admit(self, request: HTTPConnection, receive: Receive) -> Receive:
        path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
        if not path.startswith("/v1/"):
            return _limited(request, receive, _KEYLESS_BODY_MB, is_upload=False)
        request.state.caller = caller = await authenticate(self.backend, request, path)
        add_to_log_context(project=caller.project)
        self.backend.throttle.count_request(caller.project)
        settings, is_upload = self.backend.settings, path == _UPLOAD_PATH
        if is_upload and request.scope["method"] == "POST":
            caller.require_writer()
            # Before the body, whose scratch file may be on the same disk.
            await run_in_threadpool(self.backend.check_disk)
        limit_mb = settings.max_upload_mb if is_upload else settings.max_body_mb
        return _limited(request, receive, limit_mb, is_upload)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request, started, status = HTTPConnection(scope), time.perf_counter(), 0
        request_id = request.headers.get("x-request-id", "")
        if not _REQUEST_ID.fullmatch(request_id):
            request_id = f"req_{secrets.token_hex(8)}"

        async def sending(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                ours = [(b"x-request-id", request_id.encode()), (b"x-content-type-options", b"nosniff")]
                message["headers"] = [*message.get("headers", ()), *ours]
            await send(message)

        with log_context(request_id=request_id):
            try:
                await self.app(scope, await self._admit(request, receive), sending)
            except (Exception, asyncio.CancelledError) as error:
                if status:
                    raise
                await problem_response(error)(scope, receive, sending)
            finally:
                seconds = time.perf_counter() - started
                # The route's name and not the URL, which may hold a token or a user's text.
                operation = str(log_fields().get("operation") or operation_of(scope))
                observe_request(operation, status, seconds)
                add_to_log_context(method=scope["method"], operation=operation, status=status)
                add_to_log_context(ms=round(seconds * 1000, 1))
                log.log(logging.DEBUG if operation in _PROBES else logging.INFO, "Answered")
