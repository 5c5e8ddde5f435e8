"""`riskfit keys`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from service.cli.terminal import DataDir, load_settings, print_table, say
from service.stack import StackError

if TYPE_CHECKING:
    from sqlalchemy import Connection

app = typer.Typer(help="Create, list and revoke API keys.", no_args_is_help=True, rich_markup_mode=None)


@contextmanager
def _transaction(data_dir: Path | None, create: bool = False) -> Iterator["Connection"]:
    from sqlalchemy import inspect

    from service.stack.database import database
    from service.store.database import connect
    from service.store.schema import keys

    with (
        database(load_settings(data_dir=data_dir), say, create) as url,
        closing(connect(url)) as store,
        store.write() as connection,
    ):
        if not inspect(connection).has_table(keys.name):
            raise StackError("The database has no tables yet. Run `riskfit migrate` first.")
        yield connection


@app.command()
def create(
    project: Annotated[str, typer.Option(help="A key sees only its own project's datasets and jobs.")],
    read_only: Annotated[bool, typer.Option("--read-only", help="It can ask but not store.")] = False,
    programs: Annotated[
        bool, typer.Option("--programs", help="It can register Stan programs, which the workers then run.")
    ] = False,
    data_dir: DataDir = None,
) -> None:
    """Print a new key. Only its hash is kept, so it cannot be shown again."""
    from riskfit.errors import InputError
    from service.store.keys import create_key

    try:
        with _transaction(data_dir, create=True) as connection:
            key = create_key(connection, project, read_only, programs)
    except InputError as error:
        raise typer.BadParameter(error.detail) from error
    print(key)


@app.command("list")
def list_all(data_dir: DataDir = None) -> None:
    """List the keys made with `create`."""
    from service.store.keys import list_keys

    with _transaction(data_dir) as connection:
        keys = list_keys(connection)
    rows = [
        (
            key.id,
            key.project,
            "read-only" if key.read_only else "full, programs" if key.registers_programs else "full",
            f"{key.created_at:%Y-%m-%d}",
            f"{key.revoked_at:%Y-%m-%d}" if key.revoked_at else "",
        )
        for key in keys
    ]
    print_table(["id", "project", "access", "created", "revoked"], [], rows)


@app.command()
def revoke(
    key: Annotated[str, typer.Argument(help="Its ID from `list`, or the key itself.")],
    data_dir: DataDir = None,
) -> None:
    """Stop a key from working, at once."""
    from service.store.keys import revoke_key

    with _transaction(data_dir) as connection:
        if not revoke_key(connection, key):
            raise StackError(
                "`riskfit keys list` has no such key. To withdraw the service's own key, delete api-key "
                "in the data directory or change RISKFIT_API_KEY, and restart."
            )
    say("Revoked.")
