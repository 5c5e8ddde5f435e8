"""Backups of the database, which holds everything, in pg_dump's custom format."""

import os
import subprocess
import tempfile
from pathlib import Path

from psycopg import sql
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from riskfit.toolchain import tools
from service.stack import StackError
from service.stack.database import connect, migrate_or_explain, revisions
from service.store.schema import metadata

VERSION_TABLE = "alembic_version"


def _tool(name: str) -> str:
    return str(tools() / "bin" / name)


def _target(database_url: str) -> tuple[str, dict[str, str]]:
    """An argument and an environment. The password goes in the second, which other users cannot read."""
    parts = {name: str(value) for name, value in conninfo_to_dict(database_url).items()}
    secret = {"PGPASSWORD": parts.pop("password")} if "password" in parts else {}
    return f"--dbname={make_conninfo(**parts)}", {**os.environ, **secret}


def back_up(database_url: str, file: Path) -> None:
    """One consistent snapshot, even of a busy service. The file appears only once it is whole."""
    target, environment = _target(database_url)
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".riskfit-") as scratch:
        draft = Path(scratch, "backup")
        draft.touch(0o600)
        command = [
            _tool("pg_dump"),
            target,
            "--format=custom",
            "--no-password",
            f"--file={draft}",
        ]
        dump = subprocess.run(command, env=environment, capture_output=True, text=True)
        if dump.returncode:
            raise StackError(f"No backup was made: {dump.stderr.strip()}")
        draft.replace(file)


def _check_is_backup(file: Path) -> None:
    command = [_tool("pg_restore"), "--data-only", f"--table={VERSION_TABLE}", "--file=-", str(file)]
    listing = subprocess.run(command, capture_output=True, text=True)
    if listing.returncode or VERSION_TABLE not in listing.stdout:
        raise StackError(
            f"{file} is not a whole riskfit backup. Nothing was changed. {listing.stderr}".strip()
        )
    if not revisions() & set(listing.stdout.splitlines()):
        raise StackError(f"{file} comes from a newer riskfit. Upgrade this one. Nothing was changed.")


def _check_is_idle(database_url: str) -> None:
    """Refuses while a service runs, since it would go on answering from its cache of the old data."""
    with connect(database_url) as connection:
        ours = (
            "select from pg_stat_activity"
            " where datname = current_database() and application_name ^@ 'riskfit'"
        )
        if connection.execute(ours).rowcount:
            raise StackError("Stop the service, with every API and worker, first. Nothing was changed.")


def _tables_with_rows(database_url: str) -> list[str]:
    with connect(database_url) as connection:
        listed = connection.execute(
            "select schemaname, tablename from pg_tables"
            " where schemaname not in ('pg_catalog', 'information_schema') and tablename <> %s order by 2",
            [VERSION_TABLE],
        )
        any_row = sql.SQL("select 1 from {} limit 1")
        return [
            table
            for schema, table in listed.fetchall()
            if connection.execute(any_row.format(sql.Identifier(schema, table))).fetchone()
        ]


def restore(database_url: str, file: Path, replace: bool) -> None:
    """Restores in one transaction. A database that holds data is refused, unless `replace`."""
    _check_is_backup(file)
    _check_is_idle(database_url)
    if not replace and (filled := _tables_with_rows(database_url)):
        raise StackError(
            f"The database already holds data ({', '.join(filled)}). Nothing was changed. "
            "Restore into a new --data-dir, or pass --replace to discard what is here."
        )
    target, environment = _target(database_url)
    # An older backup would not drop the tables that came after it.
    drop = sql.SQL("drop table if exists {} cascade;").format(
        sql.SQL(", ").join(map(sql.Identifier, metadata.tables))
    )
    load = [
        _tool("psql"),
        target,
        "--no-psqlrc",
        "--no-password",
        "--quiet",
        "--set=ON_ERROR_STOP=1",
    ]
    unpack = [
        _tool("pg_restore"),
        "--clean",
        "--if-exists",
        "--no-owner",
        "--no-acl",
        "--file=-",
        str(file),
    ]
    with (
        tempfile.TemporaryFile("w+") as messages,
        subprocess.Popen(
            load,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=messages,
            text=True,
        ) as psql,
    ):
        print("begin; set client_min_messages = error;", drop.as_string(), file=psql.stdin, flush=True)
        unpacked = subprocess.run(unpack, stdout=psql.stdin, stderr=messages).returncode == 0
        # psql's own --single-transaction would commit the first half of a damaged file.
        psql.communicate("commit;" if unpacked else None)
        if not unpacked or psql.returncode:
            messages.seek(0)
            raise StackError(
                f"Could not restore {file}. Nothing was changed.\n{messages.read()[:2000].strip()}"
            )
    migrate_or_explain(database_url)
