from datetime import timedelta

import pytest

from service.store import aliases, deletion, jobs
from service.store.database import ConflictError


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
