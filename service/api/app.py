"""The API, put together."""

import asyncio
import importlib
import pkgutil
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from psycopg.types.json import set_json_loads
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.middleware.gzip import DEFAULT_EXCLUDED_CONTENT_TYPES, GZipMiddleware, IdentityResponder
from starlette.types import Receive, Scope, Send
from werkzeug.http import parse_accept_header

from riskfit.analyses import all_kinds
from riskfit.errors import InputError
from riskfit.expressions.parser import parse
from service import routes
from service.api import monitoring, reference, sign_in
from service.api.backend import Backend, open_backend
from service.api.computing.answering import answer_requests
from service.api.computing.dispatch import Dispatcher, check_place, warm_up
from service.api.computing.pool import Pool
from service.api.computing.processes import Forker
from service.api.errors import problem_response
from service.api.gate import Gate
from service.api.openapi import PROBLEMS, complete_openapi
from service.api.validation import invalid_request, screen_request
from service.console import add_console
from service.logs import configure_logs
from service.settings import Settings
from service.store.allowance import charged_json
from service.store.broker import Waker
from service.store.database import RefusedError

_SMALLEST_COMPRESSED = 4096
# Starlette's list has event streams and images. Draws in a binary file are random numbers, and shrink little.
_NEVER_COMPRESSED = (
    *DEFAULT_EXCLUDED_CONTENT_TYPES,
    "application/vnd.apache.parquet",
    "application/x-netcdf",
)


class _Compression(GZipMiddleware):
    """Starlette looks only for the word, and so would take `gzip;q=0` for a wish and not a refusal."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (
            scope["type"] != "http"
            or parse_accept_header(Headers(scope=scope).get("accept-encoding"))["gzip"]
        ):
            return await super().__call__(scope, receive, send)
        plain = IdentityResponder(
            self.app, self.minimum_size, exclude_content_types=self.exclude_content_types
        )
        await plain(scope, receive, send)


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    backend: Backend = app.state.backend
    configure_logs(backend.settings.log_level)
    duties = backend.listener.listen(), app.state.pool.watch(), warm_up(app.state.pool, backend)
    tasks = [asyncio.create_task(duty) for duty in duties]
    yield
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    app.state.pool.close()
    backend.batcher.close()
    backend.database.close()


def _compute(app: FastAPI, settings: Settings, waker: Waker, channel: socket.socket) -> None:
    """The life of a computing process."""
    configure_logs(settings.log_level)
    app.state.backend = open_backend(settings, waker, cache_share=1 / 4)
    asyncio.run(answer_requests(app, channel))


async def _screen(request: Request) -> None:
    check_place(request)
    await screen_request(request)


async def _answer_problem(request: Request, error: Exception) -> Response:
    return problem_response(
        invalid_request(request, error) if isinstance(error, RequestValidationError) else error
    )


def create_app(settings: Settings | None = None) -> FastAPI:
    settings = settings or Settings()
    all_kinds()
    parse("y ~ x")  # Builds the parser, which each computing process would otherwise do for itself.
    set_json_loads(charged_json)
    app = FastAPI(
        title="riskfit",
        summary="Bayesian models of accident, safety and outcome data",
        description=reference.INTRODUCTION,
        webhooks=reference.webhooks,
        version=version("riskfit"),
        lifespan=_lifespan,
        # FastAPI's reference pages load their scripts from another host, so `add_console` serves Swagger UI.
        docs_url=None,
        redoc_url=None,
        responses=PROBLEMS,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys(
            (HTTPException, RequestValidationError, InputError, RefusedError), _answer_problem
        ),
    )
    app.include_router(monitoring.router)
    app.include_router(sign_in.router)
    for found in pkgutil.iter_modules(routes.__path__):
        router = importlib.import_module(f"{routes.__name__}.{found.name}").router
        app.include_router(router, prefix="/v1", dependencies=[Depends(_screen)])
    add_console(app)
    complete_openapi(app)
    # Whichever process makes an answer compresses it. Higher levels take several times as long for a tenth.
    app.add_middleware(
        _Compression, _SMALLEST_COMPRESSED, compresslevel=1, exclude_content_types=_NEVER_COMPRESSED
    )
    redis_url, waker = settings.server_urls()[1], Waker()
    # Computing processes have the app as it is here, without the middleware below.
    forker = Forker(partial(_compute, app, settings, waker), kept=[waker.descriptor])
    app.state.pool = Pool(forker, settings.api_memory_mb)
    waker.start(redis_url)
    app.state.backend = open_backend(settings, waker, cache_share=1 / 16)
    app.add_middleware(Dispatcher, pool=app.state.pool)
    app.add_middleware(Gate, backend=app.state.backend)
    if settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.cors_origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["Content-Disposition", "Link", "Location", "Retry-After", "X-Request-ID"],
        )
    return app
