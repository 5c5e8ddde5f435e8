from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from riskfit.jobs import Failure, Result
from service.store import jobs, queue
from service.store.database import connect
from service.store.events import read_events
from service.store.queue import Lease
from service.store.records import JobProgress

LOST = Failure(code="worker_lost", detail="It died.")


def act(database, action, *arguments):
    with database.write() as connection:
        return action(connection, *arguments)


def claim(database, lease_s=60, is_spare_slot=False):
    claimed = act(database, queue.claim, lease_s, is_spare_slot)
    return claimed and Lease(claimed[1].id, claimed[1].attempts)


def test_one_projects_many_jobs_do_not_starve_anothers_few(database, add_job):
    many = [add_job("busy") for _ in range(20)]
    act(database, queue.finish, claim(database), Result({}))
    few = [add_job("quiet") for _ in range(2)]
    order = []
    for _ in range(5):
        order.append((lease := claim(database)).job_id)
        act(database, queue.finish, lease, Result({}))
    assert order == [few[0], many[1], few[1], many[2], many[3]]


def test_a_free_worker_goes_to_the_project_with_the_fewest_running(database, add_job):
    add_job("slow"), add_job("slow")
    claim(database)
    quick = [add_job("quick") for _ in range(2)]
    act(database, queue.finish, claim(database), Result({}))
    assert claim(database).job_id == quick[1]


def test_a_spare_slot_takes_a_new_job_before_one_that_was_displaced_and_none_of_a_busy_project(
    database, add_job, idle
):
    add_job("busy"), add_job("busy")
    claim(database)
    displaced, _ = add_job("slow"), add_job("slow")
    act(database, queue.hand_back, claim(database, is_spare_slot=True))
    add_job("quick")
    act(database, queue.finish, claim(database, is_spare_slot=True), Result({}))
    idle.sql("UPDATE jobs SET created_at = created_at - interval '1 minute'")
    assert not act(database, queue.is_spare_slot_wanted)
    new = add_job("quick")
    idle.sql("UPDATE jobs SET created_at = created_at - interval '1 minute'")
    assert act(database, queue.is_spare_slot_wanted)
    assert [claim(database, is_spare_slot=True).job_id for _ in "12"] == [new, displaced]
    assert claim(database, is_spare_slot=True) is None


def test_concurrent_workers_claim_each_job_once(database, add_job):
    made = [add_job(project) for project in "ab" * 15]
    with ThreadPoolExecutor(6) as pool:
        shares = pool.map(lambda _: list(iter(lambda: claim(database), None)), range(6))
    assert sorted(lease.job_id for share in shares for lease in share) == sorted(made)


def test_a_worker_whose_lease_has_passed_to_another_can_write_nothing(database, add_job, idle):
    add_job()
    stale = claim(database, lease_s=-1)
    assert act(database, queue.expired_leases, 0) == [stale]
    act(database, queue.retry_or_fail, stale, LOST, 3)
    current, result = claim(database), Result({"answer": 1})
    assert not act(database, queue.renew, stale, 60)
    assert not act(database, queue.finish, stale, result)
    assert not act(database, queue.hand_back, stale)
    assert idle.sql("SELECT 1 FROM results") == []
    assert [act(database, queue.finish, current, result) for _ in "12"] == [True, False]


def test_a_result_that_comes_after_a_cancel_is_dropped(database, add_job):
    job_id = add_job()
    lease = claim(database)
    act(database, jobs.cancel_job, "a", job_id)
    assert not act(database, queue.finish, lease, Result({}))
    assert act(database, jobs.get_job, "a", job_id).status == "cancelled"


def test_only_lost_attempts_count_towards_giving_up(database, add_job):
    job_id = add_job()
    for _ in range(3):
        act(database, queue.hand_back, claim(database))
    for status in ("queued", "failed"):
        act(database, queue.retry_or_fail, claim(database), LOST, 2)
        assert act(database, jobs.get_job, "a", job_id).status == status


def test_no_lease_expires_until_postgres_has_been_up_for_as_long_as_one(database, add_job):
    add_job()
    claim(database, lease_s=-1)
    assert act(database, queue.expired_leases, 86_400) == []


def test_steps_of_progress_are_numbered_in_order_between_the_changes_of_status(database, add_job):
    job_id, steps = add_job(), [JobProgress(stage=stage, fraction=0.5) for stage in ("b", "a", "c")]
    act(database, queue.renew, lease := claim(database), 60, steps)
    assert act(database, jobs.get_job, "a", job_id).progress == steps[-1]
    act(database, queue.finish, lease, Result({}))
    act(database, queue.add_progress, lease, steps)
    found = [(each.number, each.progress.stage) for each in act(database, read_events, job_id, 0)]
    assert found == list(enumerate(["queued", "starting", "b", "a", "c", "done"], 1))


def test_a_connection_that_was_lost_just_after_its_use_is_replaced_unseen(idle):
    with closing(connect(idle.postgres.url, "short-lived")) as database:
        act(database, queue.count_workers)
        ended = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = %s"
        assert idle.sql(ended, "short-lived") == [(True,)]
        assert act(database, queue.count_workers) == 0
