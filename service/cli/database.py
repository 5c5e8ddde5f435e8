"""The commands that look after the database: `migrate`, `backup` and `restore`."""

from pathlib import Path
from typing import Annotated

import typer

from service.cli.terminal import DataDir, load_settings, say
from service.stack import StackError


def backup(
    file: Annotated[Path, typer.Argument(dir_okay=False)],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace FILE if it exists.")] = False,
    data_dir: DataDir = None,
) -> None:
    """Write every dataset, program, job, result and key to a file. The service may be running."""
    from service.stack.backups import back_up
    from service.stack.database import database

    if file.exists() and not overwrite:
        raise StackError(f"{file} exists. Choose another name, or pass --overwrite.")
    if not file.parent.is_dir():
        raise StackError(f"There is no directory {file.parent} to write the backup in.")
    with database(load_settings(data_dir=data_dir), say) as url:
        back_up(url, file.absolute())
    say(f"Wrote {file} ({file.stat().st_size:,} bytes).")


def restore(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    replace: Annotated[bool, typer.Option("--replace", help="Discard what the database holds now.")] = False,
    data_dir: DataDir = None,
) -> None:
    """Load a backup into an empty database. Stop the service first."""
    from service.stack import backups
    from service.stack.database import database

    with database(load_settings(data_dir=data_dir), say, create=True) as url:
        backups.restore(url, file.absolute(), replace)
    say(f"Restored {file}.")


def migrate(data_dir: DataDir = None) -> None:
    """Create the database's tables, or bring them up to date."""
    from service.stack.database import database, migrate_or_explain

    with database(load_settings(data_dir=data_dir), say, create=True) as url:
        migrate_or_explain(url)
    say("The database is up to date.")
