import stat

import psycopg
import pytest

from harness.serving import riskfit, serving
from service.stack import StackError, backups
from service.stack.database import migrate_or_explain
from service.stack.servers import Postgres


def projects(postgres):
    with psycopg.connect(postgres.url) as connection:
        return [project for (project,) in connection.execute("select project from keys")]


def execute(postgres, statement):
    with psycopg.connect(postgres.url) as connection:
        connection.execute(statement)


def test_a_restored_service_gives_the_same_answers_to_the_same_keys(service, tmp_path):
    key, file = service.new_key("backed up", programs=True), tmp_path / "riskfit.backup"
    with service.client(key) as api:
        dataset = api.upload([{"y": y, "label": "ñ\t\\N"} for y in (3, 5, 4, 9, 2)])
        job = api.fit(dataset, {"formula": "y ~ 1", "family": "poisson"})
        program = {"name": "ñ", "code": "parameters { real a; }\t// \\N ñ"}
        registered = api.post("/v1/programs", json=program).headers["Location"]
        paths = [f"/v1/datasets/{dataset['id']}/rows", registered]
        paths += [f"/v1/jobs/{job['id']}{route}" for route in ("", "/summary", "/draws?format=csv")]
        before = [api.get(path).raise_for_status().content for path in paths]

    assert riskfit("backup", file, "--data-dir", service.data_dir).returncode == 0
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert "--overwrite" in riskfit("backup", file, "--data-dir", service.data_dir).stderr
    assert "Stop the service" in riskfit("restore", file, "--replace", "--data-dir", service.data_dir).stderr

    restored = riskfit("restore", file, "--data-dir", tmp_path / "data")
    assert restored.returncode == 0, restored.stderr
    with serving(tmp_path / "data") as second, second.client(key) as api:
        assert [api.get(path).content for path in paths] == before
        assert api.post("/v1/programs", json=program).status_code == 201


def test_restoring_changes_nothing_unless_it_is_told_to_and_the_backup_is_whole(tmp_path):
    file = tmp_path / "backup"
    # Also shows that a key can be made while the service is stopped.
    assert riskfit("keys", "create", "--project", "old", "--data-dir", tmp_path).returncode == 0
    with Postgres(tmp_path / "postgres") as postgres:
        backups.back_up(postgres.url, file)
        execute(postgres, "update keys set project = 'new'")
        with pytest.raises(StackError, match=r"already holds data \(keys\)"):
            backups.restore(postgres.url, file, replace=False)

        for damaged in (file.read_bytes()[:-40], b"site,crashes\n"):
            (tmp_path / "damaged").write_bytes(damaged)
            with pytest.raises(StackError, match="Nothing was changed"):
                backups.restore(postgres.url, tmp_path / "damaged", replace=True)
        assert projects(postgres) == ["new"]

        backups.restore(postgres.url, file, replace=True)
        assert projects(postgres) == ["old"]

        execute(postgres, "update alembic_version set version_num = 'future'")
        backups.back_up(postgres.url, file)
        with pytest.raises(StackError, match="newer riskfit"):
            backups.restore(postgres.url, file, replace=True)
        with pytest.raises(StackError, match="newer riskfit"):
            migrate_or_explain(postgres.url)


def test_migrating_without_the_right_to_create_tables_names_a_cure_that_works(service):
    url = service.database_url.replace("riskfit@/postgres", "tenant@/rented")
    with psycopg.connect(service.database_url, autocommit=True) as connection:
        connection.execute("create role tenant login")
        connection.execute("create database rented")
    refused = riskfit("migrate", RISKFIT_DATABASE_URL=url)
    assert refused.returncode == 1
    assert "permission denied for schema public" in refused.stderr
    assert "Traceback" not in refused.stderr
    with psycopg.connect(url, user="riskfit") as connection:
        connection.execute(refused.stderr.split("`")[1].replace("the_role", "tenant"))
    migrate_or_explain(url)
