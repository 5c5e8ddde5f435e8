from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from harness.deployment import until
from riskfit.jobs import Result
from service.store import deletion, jobs, queue, room
from service.store.blobs import Cache
from service.store.draft import Draft
from service.store.queue import Lease
from service.store.results import StoredResults

DRAWS = pl.DataFrame(np.random.default_rng(0).normal(size=(1000, 300)))
RESULT = Result({"answer": 1}, {"draws": DRAWS, "other": pl.DataFrame({"x": ["a"]})})
WRITING = "SELECT pid FROM pg_stat_activity WHERE state = 'idle in transaction' AND query LIKE 'INSERT%%'"


def act(database, action, *arguments):
    with database.write() as connection:
        return action(connection, *arguments)


def claim(database):
    job = act(database, queue.claim, 60)[1]
    return Lease(job.id, job.attempts)


def finishing(lease):
    return lambda connection, rest, size: queue.finish(connection, lease, rest, drafted=size)


@pytest.fixture
def lease(database, add_job):
    add_job()
    return claim(database)


@pytest.fixture
def draft(database, lease, idle):
    with Draft(database, lease.job_id, lease_s=60) as begun:
        begun.begin({"draws": DRAWS})
        until(lambda: idle.sql(WRITING))
        yield begun


def test_a_draft_is_unseen_until_it_ends_its_job_with_the_whole_result(database, lease, draft, idle):
    assert idle.sql("SELECT 1 FROM results") == []
    assert draft.commit(RESULT, finishing(lease))
    stored = StoredResults(database, Cache(0), lease.job_id)
    assert stored.document("answer") == 1
    assert all(stored.frame(name).equals(frame) for name, frame in RESULT.frames.items())
    [(size,)] = idle.sql("SELECT sum(octet_length(data)) FROM results")
    assert idle.sql("SELECT status, bytes FROM jobs") == [("succeeded", size)]


@pytest.mark.parametrize(
    "end",
    [
        lambda connection, lease: jobs.cancel_job(connection, "a", lease.job_id),
        lambda connection, lease: deletion.delete_job(connection, "a", lease.job_id, cascade=False),
        queue.hand_back,
    ],
    ids=["cancelled", "deleted", "handed back"],
)
def test_a_job_can_be_taken_from_under_its_draft_which_then_leaves_nothing(database, lease, draft, idle, end):
    act(database, end, lease)
    assert draft.commit(RESULT, finishing(lease))
    assert idle.sql("SELECT 1 FROM results") == idle.sql(WRITING) == []


def test_a_draft_whose_connection_is_lost_leaves_the_result_to_its_caller(database, lease, draft, idle):
    idle.sql(WRITING.replace("pid", "pg_terminate_backend(pid, 5000)", 1))
    assert not draft.commit(RESULT, finishing(lease))
    assert act(database, queue.finish, lease, RESULT)


def test_a_draft_of_other_draws_than_the_results_is_dropped(lease, draft, idle):
    assert not draft.commit(replace(RESULT, frames={"draws": DRAWS.head(5)}), finishing(lease))
    assert idle.sql("SELECT 1 FROM results") == idle.sql(WRITING) == []


def test_a_frozen_workers_draft_does_not_keep_the_next_attempt_from_finishing(database, lease, idle):
    with Draft(database, lease.job_id, lease_s=2) as frozen:
        frozen.begin({"draws": DRAWS})
        until(lambda: idle.sql(WRITING))
        act(database, queue.hand_back, lease)
        assert act(database, queue.finish, claim(database), RESULT)
    assert StoredResults(database, Cache(0), lease.job_id).frame("draws").equals(DRAWS)


def test_nothing_is_drafted_where_room_is_short(database, lease, monkeypatch):
    monkeypatch.setattr(room, "AMPLE_BYTES", 2**60)
    with Draft(database, lease.job_id, lease_s=60) as draft:
        draft.begin({"draws": DRAWS})
        assert not draft.commit(RESULT, finishing(lease))
