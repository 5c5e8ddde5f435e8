"""`riskfit console`."""

from service.cli.connection import key_for
from service.cli.options import DataDir, load_settings
from service.stack.data_directory import DataDirectory
from service.stack.errors import StackError


def console(data_dir: DataDir = None) -> None:
    """Print a link that signs in to the running service's web console."""
    from service.api.auth import sign_in_link

    settings = load_settings(data_dir=data_dir)
    running = DataDirectory.at(settings.data_dir).running()
    if not (url := settings.url or (running and running.url)):
        raise StackError("No service is running. Start one with `riskfit serve`, or set RISKFIT_URL.")
    print(sign_in_link(url.rstrip("/"), key_for(url, settings, running)))
