"""Finding the service that a command should use, and `riskfit console`, which prints a link to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from riskfit_client import Client
from service.cli.serve import prepare
from service.cli.terminal import DataDir, load_settings, say
from service.stack import StackError
from service.stack.data_directory import Announcement, DataDirectory

if TYPE_CHECKING:
    from service.settings import Settings

RETRIES = 4


def key_for(url: str, settings: "Settings", running: Announcement | None) -> str:
    if settings.api_key:
        return settings.api_key
    # The key in the data directory goes only to the address that the directory's own service holds.
    if running and running.key_in_file and url.rstrip("/") == running.url:
        return DataDirectory.at(settings.data_dir).key()
    raise StackError(f"Set RISKFIT_API_KEY to a key for the service at {url}.")


@contextmanager
def connected(settings: "Settings") -> Iterator[Client]:
    directory = DataDirectory.at(settings.data_dir)
    if settings.url:
        key = key_for(settings.url, settings, None if settings.api_key else directory.running())
        with Client(settings.url, key, RETRIES) as client:
            yield client
        return
    with directory.locked_or_running(say) as running:
        if running:
            with Client(running.url, key_for(running.url, settings, running), RETRIES) as client:
                yield client
            return
        from service.stack.supervisor import listen, started

        prepare()
        say("No service is running, so one is started for this command")
        log = directory.path / "fit.log"
        log.touch(0o600)
        with (
            log.open("wb") as output,
            listen("127.0.0.1", 0) as listener,
            started(settings, listener, say, output) as stack,
            Client(stack.url, stack.key, RETRIES) as client,
        ):
            yield client


def console(data_dir: DataDir = None) -> None:
    """Print a link that signs in to the running service's web console, once."""
    from service.api.sign_in import sign_in_link

    settings = load_settings(data_dir=data_dir)
    running = DataDirectory.at(settings.data_dir).running()
    if not (url := settings.url or (running and running.url)):
        raise StackError("No service is running. Start one with `riskfit serve`, or set RISKFIT_URL.")
    print(sign_in_link(url.rstrip("/"), key_for(url, settings, running)))
