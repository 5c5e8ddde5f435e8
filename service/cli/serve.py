"""The commands that run the service: `serve` and `setup`, and `api` and `worker` for a deployment."""

import os
import shlex
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from riskfit.toolchain import cache_dir, tools, tools_installed
from service.cli.terminal import DataDir, Host, Port, load_settings, results, say, step
from service.stack import StackError
from service.stack.data_directory import Announcement, DataDirectory
from service.stack.processes import WORKER


def prepare() -> None:
    from riskfit.compiled import is_compiled, sampler_program

    if not tools_installed():
        with step("Installing Stan, Postgres and Redis (once, about 250 MB)"):
            tools()
    if not is_compiled():
        with step("Compiling the Stan program (once, about a minute)"):
            sampler_program()


def setup() -> None:
    """Install the tools and compile the Stan program ahead of time."""
    prepare()
    say(f"Ready. The tools are in {cache_dir()}")


def _welcome(url: str, secret: str, key_file: Path | None, data_dir: Path) -> str:
    from service.api.sign_in import LIFETIME_H, sign_in_link

    key = f"$(cat {shlex.quote(str(key_file))})" if key_file else "$RISKFIT_API_KEY"
    link, signing_in = url, "`riskfit console` prints a link that signs you in to the console."
    # Anything but a terminal is a log, which others may read. Rich's own test obeys FORCE_COLOR.
    if sys.stdout.isatty():
        link = sign_in_link(url, secret)
        signing_in = f"The link signs you in once, for {LIFETIME_H} hours; `riskfit console` prints another."
    return f"""
riskfit is running at {url}

  Console  {link}
  API      {url}/docs
  API key  {key_file or "the value of RISKFIT_API_KEY"}
  Data     {data_dir}

{signing_in}
Try the API from another terminal:

  curl -H "Authorization: Bearer {key}" {url}/v1/jobs

Ctrl-C stops it.
"""


def serve(host: Host = None, port: Port = None, data_dir: DataDir = None) -> None:
    """Run the whole service: the API, a worker, Postgres and Redis."""
    from service.stack.supervisor import listen, started

    settings = load_settings(host=host, port=port, data_dir=data_dir)
    directory = DataDirectory.at(settings.data_dir)
    with directory.locked_or_running(say) as running:
        if running:
            raise StackError(
                f"riskfit is already running at {running.url} (process {running.pid}) with the data in "
                f"{directory.path}. Use that one, stop it, or choose another --data-dir."
            )
        with listen(settings.host, settings.port) as listener:
            prepare()
            say("Starting the service")
            with started(settings, listener, say) as stack:
                key_file = None if settings.api_key else directory.key_file
                announcement = Announcement(stack.url, os.getpid(), not settings.database_url, bool(key_file))
                with suppress(KeyboardInterrupt), directory.announced(announcement):
                    with suppress(OSError):  # The log's disk may be full.
                        results.print(_welcome(stack.url, stack.key, key_file, directory.path))
                    stack.supervise(say)
                say("Stopping")


# Streams and long polls would otherwise hold a stopping API for as long as their clients like.
DRAIN_S = 3


def api(
    host: Host = None, port: Port = None, fd: Annotated[int | None, typer.Option(hidden=True)] = None
) -> None:
    """Run the API alone, on an external Postgres and Redis."""
    import uvicorn

    from service.api.app import create_app
    from service.stack.supervisor import listen

    settings = load_settings(host=host, port=port)
    listener = listen(settings.host, settings.port) if fd is None else socket.socket(fileno=fd)
    prepare()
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
