"""The database that a command works on, and bringing it up to the current schema.

It is an external one, a running service's, or one that is started for the command.
"""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg
from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from psycopg import errors
from sqlalchemy import func, select
from sqlalchemy.exc import DBAPIError

from service.settings import Settings
from service.stack import StackError
from service.stack.data_directory import DataDirectory
from service.store.database import connect as connect_store

_IN_WHEEL = Path(__file__).parents[1] / "_migrations"
MIGRATIONS = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[2] / "migrations"

_GRANT = (
    "The role in RISKFIT_DATABASE_URL must own riskfit's tables, and be able to create them. As an "
    "administrator, run `GRANT USAGE, CREATE ON SCHEMA public TO the_role` in that database, or migrate as "
    "the tables' owner."
)
_MIGRATION_CURES: dict[type, str] = {
    errors.InsufficientPrivilege: _GRANT,
    # Postgres passes over a schema that the role may not use.
    errors.InvalidSchemaName: _GRANT,
    errors.DuplicateTable: "Another program's table has that name. Give riskfit a database of its own.",
    errors.ReadOnlySqlTransaction: "Point RISKFIT_DATABASE_URL at the primary server, not at a replica.",
    errors.DiskFull: "Make room on the database's disk.",
}


def migrate(database_url: str) -> None:
    with closing(connect_store(database_url)) as database, database.write() as connection:
        # Several hosts may start at once.
        connection.execute(select(func.pg_advisory_xact_lock(func.hashtext("riskfit migrate"))))
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        command.upgrade(config, "head")


def revisions() -> set[str]:
    """Every version of the schema that this riskfit knows."""
    return {script.revision for script in ScriptDirectory(MIGRATIONS).walk_revisions()}


def connect(database_url: str) -> psycopg.Connection:
    try:
        return psycopg.connect(database_url, connect_timeout=10)
    except psycopg.ProgrammingError:
        # Its message would repeat the password.
        raise StackError("RISKFIT_DATABASE_URL is not like postgresql://user:password@host/name.") from None
    except psycopg.OperationalError as error:
        raise StackError(f"Cannot reach Postgres. Check RISKFIT_DATABASE_URL.\n{error}") from error


def migrate_or_explain(database_url: str) -> None:
    connect(database_url).close()
    try:
        migrate(database_url)
    except CommandError as error:
        raise StackError(f"The database comes from a newer riskfit. Upgrade this one. ({error})") from error
    except DBAPIError as error:
        cause = str(error.orig).partition("\n")[0]
        cure = _MIGRATION_CURES.get(type(error.orig), "")
        raise StackError(
            f"Could not set up the tables: {cause}. Nothing was changed. {cure}".strip()
        ) from error


@contextmanager
def database(settings: Settings, say: Callable[[str], None], create: bool = False) -> Iterator[str]:
    """Gives the database's URL. Without `create`, a data directory that has none is an error."""
    if settings.database_url:
        connect(settings.database_url).close()
        yield settings.database_url
        return
    directory = DataDirectory.at(settings.data_dir)
    postgres = directory.postgres
    if not (create or postgres.directory.exists() or directory.running()):
        raise StackError(
            f"{directory.path} holds no database. Name the service's with --data-dir or RISKFIT_DATABASE_URL."
        )
    with directory.locked_or_running(say) as running:
        if not running:
            with postgres:
                migrate_or_explain(postgres.url)
                yield postgres.url
        elif running.embedded_database:
            yield postgres.url
        else:
            raise StackError(
                f"The service at {running.url} has its own database. Set RISKFIT_DATABASE_URL to it."
            )
