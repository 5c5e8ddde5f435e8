"""The parts of the service, one to a command, for a deployment."""

import os
import socket
from contextlib import suppress
from typing import Annotated

import typer

from service.cli.options import DataDir, Host, Port, load_settings
from service.cli.serve import prepare
from service.cli.terminal import say
from service.stack.listener import listen
from service.stack.programs import WORKER

# Streams and long polls would otherwise hold a stopping API for as long as their clients like.
DRAIN_S = 3


def api(
    host: Host = None, port: Port = None, fd: Annotated[int | None, typer.Option(hidden=True)] = None
) -> None:
    """Run the API alone, on an external Postgres and Redis."""
    import uvicorn

    from service.api.app import create_app

    settings = load_settings(host=host, port=port)
    listener = listen(settings.host, settings.port) if fd is None else socket.socket(fileno=fd)
    config = uvicorn.Config(
        create_app(settings), log_config=None, access_log=False, timeout_graceful_shutdown=DRAIN_S
    )
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


def worker() -> None:
    """Run a worker alone, on an external Postgres and Redis."""
    load_settings().server_urls()
    prepare()
    os.execv(WORKER[0], WORKER)


def migrate(data_dir: DataDir = None) -> None:
    """Create the database's tables, or bring them up to date."""
    from service.stack.database import database, migrate_or_explain

    with database(load_settings(data_dir=data_dir), say, create=True) as url:
        migrate_or_explain(url)
    say("The database is up to date.")
