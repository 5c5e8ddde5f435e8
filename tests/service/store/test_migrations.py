"""Each migration, from the store that the first release wrote."""

import subprocess

import psycopg
import pytest

from harness.real_data import shared_file
from riskfit.toolchain import tools
from service.stack.database import migrate
from service.stack.servers import Postgres

KEPT = {
    "datasets": "id, project, rows, columns::text",
    "jobs": "id, dataset_id, status, model::text",
    "results": "job_id, part, name, chunk, md5(data)",
    "keys": "id, hash, project, read_only",
}


def contents(connection):
    return {
        table: sorted(connection.execute(f"SELECT {columns} FROM {table}")) for table, columns in KEPT.items()
    }


@pytest.fixture(scope="module")
def migrated(tmp_path_factory):
    """A connection to the released store after the migrations, and what it held before them."""
    backup = shared_file("released/1e47728/riskfit.backup")
    with Postgres(tmp_path_factory.mktemp("released") / "postgres") as postgres:
        load = [tools() / "bin/pg_restore", "--no-owner", "--no-acl", f"--dbname={postgres.url}", backup]
        subprocess.run(load, check=True)
        with psycopg.connect(postgres.url, autocommit=True) as connection:
            assert connection.execute("SELECT version_num FROM alembic_version").fetchall() == [("0001",)]
            connection.execute(
                "INSERT INTO keys (id, hash, project, read_only) VALUES ('k', 'k', 'p', false)"
            )
            before = contents(connection)
            migrate(postgres.url)
            yield connection, before


def test_what_was_stored_is_unchanged(migrated):
    connection, before = migrated
    assert all(before.values())
    assert contents(connection) == before


def test_no_existing_key_may_register_programs(migrated):
    assert migrated[0].execute("SELECT DISTINCT registers_programs FROM keys").fetchall() == [(False,)]


def test_a_job_may_run_a_program_without_a_dataset_and_keeps_it_from_deletion(migrated):
    connection, _ = migrated
    with connection.transaction(force_rollback=True):
        connection.execute("INSERT INTO programs VALUES ('prog_1', 'default', 'a', 'model {}', '{}', 8)")
        assert connection.execute("UPDATE jobs SET dataset_id = NULL, program_id = 'prog_1'").rowcount
        with pytest.raises(psycopg.errors.ForeignKeyViolation):
            connection.execute("DELETE FROM programs")
