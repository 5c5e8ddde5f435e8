from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import select

from harness.deployment import until
from riskfit.jobs import Result
from service.store import aliases, deletion, jobs, schema
from service.store.database import ConflictError, NotFoundError
from service.store.keys import issue_token
from service.store.results import insert_result


def left(idle, table):
    return {row[0] for row in idle.sql(f"SELECT id FROM {table}")}


def test_retention_spares_aliased_recent_unfinished_and_needed_jobs_with_their_data(database, add_job, idle):
    _, aliased, needed = (add_job(status="succeeded") for _ in range(3))
    child = add_job(parent_id=needed, needs_parent=True)
    idle.sql("UPDATE jobs SET finished_at = now() - interval '9 days' WHERE status = 'succeeded'")
    recent = add_job()
    idle.sql("UPDATE datasets SET created_at = now() - interval '9 days'")
    with database.write() as connection:
        jobs.cancel_job(connection, "a", recent)
        aliases.point_alias(connection, "a", "live", aliased)
        deletion.delete_old(connection, timedelta(days=7))
    assert left(idle, "jobs") == {aliased, needed, child, recent}
    assert left(idle, "datasets") == {row[0] for row in idle.sql("SELECT dataset_id FROM jobs")}


def test_rows_that_came_inside_a_question_go_with_its_job(database, add_job, idle):
    made = [add_job(inline=True), add_job()]
    with database.write() as connection:
        for job_id in made:
            deletion.delete_job(connection, "a", job_id, cascade=False)
    assert idle.sql("SELECT inline FROM datasets") == [(False,)]


def test_a_dataset_in_use_goes_only_with_cascade_and_leaves_nothing(database, add_job, idle):
    job_id = add_job(status="succeeded")
    (dataset_id,) = left(idle, "datasets")
    with database.write() as connection:
        aliases.point_alias(connection, "a", "live", job_id)
        with pytest.raises(ConflictError, match=job_id):
            deletion.delete_dataset(connection, "a", dataset_id, cascade=False)
        deletion.delete_dataset(connection, "a", dataset_id, cascade=True)
    assert not any(
        idle.sql(f"SELECT 1 FROM {table}") for table in ("jobs", "dataset_chunks", "aliases", "events")
    )


def racing(idle, first, second):
    """Runs `second` until it has to wait for the open transaction `first`. Gives its future."""
    with ThreadPoolExecutor() as pool, idle.database.write() as connection:
        rest = first(connection)
        next(rest)
        future = pool.submit(transaction, idle, second)
        until(lambda: future.done() or idle.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        next(rest, None)
    return future


def transaction(idle, action):
    with idle.database.write() as connection:
        return action(connection)


def test_a_token_asked_for_during_its_jobs_deletion_is_not_found(database, add_job, idle):
    job_id = add_job()

    def deleting(connection):
        yield deletion.delete_job(connection, "a", job_id, cascade=False)

    asking = racing(idle, deleting, lambda each: issue_token(each, "tok", "key", job_id, timedelta(hours=1)))
    with pytest.raises(NotFoundError, match=job_id):
        asking.result()


@pytest.fixture
def study(add_job, idle):
    """An unfinished study, whose row lies after its model's. Gives its ID and its dataset's."""
    study_id = add_job(status="running")
    (dataset_id,) = left(idle, "datasets")
    add_job(owner_id=study_id, parent_id=study_id, dataset_id=dataset_id, status="succeeded")
    idle.sql("UPDATE jobs SET status = 'queued', started_at = now() WHERE id = %s", study_id)
    idle.sql("ANALYZE jobs")  # A table this small is then read in the order of its rows.
    return study_id, dataset_id


def test_a_study_and_its_dataset_can_be_deleted_at_once(database, study, idle):
    study_id, dataset_id = study
    deletions = [
        lambda connection: deletion.delete_job(connection, "a", study_id, cascade=True),
        lambda connection: deletion.delete_dataset(connection, "a", dataset_id, cascade=True),
    ]
    with ThreadPoolExecutor() as pool, database.write() as connection:
        # Holds both deletions at the study's row, so that they then run side by side.
        connection.exec_driver_sql("SELECT FROM jobs WHERE id = %s FOR UPDATE", (study_id,))
        futures = []
        for each in deletions:
            futures.append(pool.submit(transaction, idle, each))
            until(lambda: len(idle.sql("SELECT 1 FROM pg_locks WHERE NOT granted")) == len(futures))
    assert [future.exception() for future in futures] == [None, None]
    assert not left(idle, "jobs")


def test_a_dataset_can_be_deleted_while_its_study_adds_a_job(database, study, idle):
    study_id, dataset_id = study

    def adding(connection):
        study = select(schema.jobs).filter_by(id=study_id).with_for_update(key_share=True)
        yield (columns := dict(connection.execute(study).one()._mapping))
        jobs.insert_job(connection, "job_late", columns | {"id": "job_late", "owner_id": study_id})

    racing(idle, adding, lambda each: deletion.delete_dataset(each, "a", dataset_id, cascade=True)).result()
    assert not left(idle, "jobs")


@pytest.fixture
def recommended(database, add_job):
    """A finished study's ID, and those of its recommended model and of another."""
    study_id = add_job(kind="study", status="succeeded")
    best, other = (add_job(owner_id=study_id, status="succeeded") for _ in range(2))
    with database.write() as connection:
        insert_result(connection, study_id, Result({"study": {"recommended": best}}))
    return study_id, best, other


def test_a_studys_recommended_model_goes_only_with_cascade(database, recommended, idle):
    study_id, best, other = recommended
    with database.write() as connection:
        deletion.delete_job(connection, "a", other, cascade=False)
        with pytest.raises(ConflictError, match=f"report of {study_id}"):
            deletion.delete_job(connection, "a", best, cascade=False)
        deletion.delete_job(connection, "a", best, cascade=True)
    assert left(idle, "jobs") == {study_id}


def test_retention_spares_a_studys_jobs_for_as_long_as_the_study(database, recommended, idle):
    idle.sql("UPDATE jobs SET finished_at = now() - interval '9 days'")
    with database.write() as connection:
        aliases.point_alias(connection, "a", "live", recommended[0])
        deletion.delete_old(connection, timedelta(days=7))
    assert left(idle, "jobs") == set(recommended)
    idle.sql("DELETE FROM aliases")
    for _ in range(2):
        transaction(idle, lambda connection: deletion.delete_old(connection, timedelta(days=7)))
    assert not left(idle, "jobs")
