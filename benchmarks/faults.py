"""Pushes jobs of every kind through two APIs and two workers while breaking each part, and checks them all.

python -m benchmarks.faults [--jobs 5000] [--rounds 10] [--seed 1] [--log FILE]

The seed fixes the jobs and the order of the faults. What each fault hits depends on timing.
"""

import argparse
import os
import random
import signal
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import httpx
import psutil
from redis import Redis

from benchmarks.every_kind import CASES, Requests, fingerprint
from harness.deployment import deployed, descendants, is_running, stan_processes, until
from service.stack import processes

SEEDS = (1, 2)
LEASE_S = 5
# So many that no job is given up on for being hit again and again by chance.
WORKER = {"lease_s": LEASE_S, "max_attempts": 20, "worker_concurrency": 2}
PATIENCE_S = 120
SIGTERM_PATIENCE_S = 20
BUSY_PATIENCE_S = 10
ENDED = "finished_at IS NOT NULL"
# The jobs that the disturbed run submits, and not their parents or the children of studies.
SUBMITTED = "name = 'disturbed'"


class Saboteur:
    """Every signal goes to a process that this run started, or to one of its descendants."""

    def __init__(self, deployment, seed):
        self.deployment, self.random = deployment, random.Random(seed)
        self.urls = [deployment.start_api() for _ in range(2)]
        self.workers = [deployment.start_worker(**WORKER) for _ in range(2)]
        self.seen = set()
        self.done = Counter()
        self.sigterm_s = []

    def note_processes(self):
        for pid in (pid for worker in self.workers for pid in descendants(worker.pid)):
            with suppress(psutil.NoSuchProcess):
                self.seen.add(psutil.Process(pid))

    def strays(self):
        """A run starts so many chains that IDs are used again, which psutil tells by the time of creation."""
        return [each for each in self.seen if each.is_running() and is_running(each.pid)]

    def chains(self):
        return [pid for worker in self.workers for pid in stan_processes(worker.pid)]

    def stop_worker(self, which, how):
        self.note_processes()
        started = time.monotonic()
        processes.stop(self.workers[which], how, SIGTERM_PATIENCE_S)
        if how == signal.SIGTERM:
            self.sigterm_s.append(time.monotonic() - started)

    def _replace_worker(self, which, how):
        # One that has only just started would have no job to lose.
        if not processes.eventually(lambda: stan_processes(self.workers[which].pid), BUSY_PATIENCE_S, 0.02):
            self.done["a worker was stopped with no chain running"] += 1
        self.stop_worker(which, how)
        self.workers[which] = self.deployment.start_worker(**WORKER)

    def kill_worker(self, which):
        self._replace_worker(which, signal.SIGKILL)

    def terminate_worker(self, which):
        self._replace_worker(which, signal.SIGTERM)

    def kill_chain(self, _):
        deadline = time.monotonic() + LEASE_S
        while time.monotonic() < deadline:
            with suppress(OSError, IndexError):
                os.kill(self.chains()[0], signal.SIGKILL)
                return
            time.sleep(0.01)
        self.done["kill_chain found none"] += 1

    def kill_api(self, which):
        url = self.urls[which]
        processes.stop(self.deployment.apis[url], signal.SIGKILL, 60)
        self.deployment.start_api(httpx.URL(url).port)

    def restart_postgres(self, crash):
        self.deployment.postgres.stop(signal.SIGQUIT if crash else None)
        time.sleep(1)
        self.deployment.postgres.start()

    def restart_redis(self, _):
        self.deployment.redis.stop(signal.SIGKILL)
        time.sleep(1)
        self.deployment.redis.start()

    def flush_redis(self, _):
        with Redis.from_url(self.deployment.redis.url) as redis:
            redis.flushall()

    def plan(self, rounds):
        kinds = [self.kill_worker, self.terminate_worker, self.kill_chain, self.kill_api]
        kinds += [self.restart_postgres, self.restart_redis, self.flush_redis]
        return [fault for _ in range(rounds) for fault in self.random.sample(kinds, len(kinds))]

    def strike(self, fault):
        fault(self.random.randrange(2))
        self.done[fault.__name__] += 1


def submit(project, urls, key, body, answers):
    """As a careful caller does: the same Idempotency-Key, at either API, until one accepts."""
    first = len(answers)
    for attempt in range(2 * PATIENCE_S):
        url = urls[(first + attempt) % len(urls)]
        with suppress(httpx.TransportError):
            response = project.post(f"{url}/v1/jobs", json=body, headers={"Idempotency-Key": key})
            answers.append(response.status_code)
            if response.status_code == 202:
                return response.json()["id"]
        time.sleep(0.5)
    raise TimeoutError("No API accepted the job.")


def count(deployment, where):
    return deployment.sql(f"SELECT count(*) FROM jobs WHERE {where}")[0][0]


def plan_jobs(jobs, generator):
    """Each job's kind and seed. The kinds have equal shares."""
    kinds = list(islice(cycle(CASES), jobs))
    return [(kind, generator.choice(SEEDS)) for kind in generator.sample(kinds, jobs)]


def calm_run(project, requests, planned):
    """Gives the fingerprint of each kind and seed when nothing is broken."""
    submitted = {each: project.submit(requests.body(*each)) for each in sorted(set(planned))}
    for job in map(project.wait, submitted.values()):
        assert job["status"] == "succeeded", (job["kind"], job["error"])
    return {each: fingerprint(project.deployment, job_id) for each, job_id in submitted.items()}


def disturbed_run(saboteur, callers, planned, rounds, answers):
    """Each fault has its batch of jobs, and strikes while they arrive and run, on a machine of any speed."""
    deployment, faults, jobs = saboteur.deployment, saboteur.plan(rounds), len(planned)
    started, submissions = time.monotonic(), []

    def paced(number):
        time.sleep(0.05)
        project, requests = callers[number % len(callers)]
        body = requests.body(*planned[number]) | {"name": "disturbed"}
        return submit(project, saboteur.urls, f"job {number}", body, answers)

    def submitted(where):
        return count(deployment, f"{SUBMITTED} AND {where}")

    def reached(where, least):
        return processes.eventually(lambda: submitted(where) >= least, PATIENCE_S, 0.2)

    with ThreadPoolExecutor(1) as caller:
        for batch, fault in enumerate(faults, 1):
            earlier, due = len(submissions), jobs * batch // len(faults)
            submissions += [caller.submit(paced, number) for number in range(earlier, due)]
            # By then the workers are busy, and most of the batch is still to come.
            reached("attempt > 0", earlier + (due - earlier) // 3)
            print(
                f"{time.monotonic() - started:4.0f} s, {submitted(ENDED)} ended: {fault.__name__}", flush=True
            )
            saboteur.strike(fault)
            if not reached(ENDED, earlier):
                break
        else:
            reached(ENDED, jobs)
    return [submission.result() for submission in submissions]


def leftovers(saboteur):
    """Stray processes and files, once the workers have had time to sweep and have stopped."""
    scratch = saboteur.deployment.scratch

    def only_the_workers_own():
        return len(list(scratch.iterdir())) == len(list(scratch.glob("*/ready"))) == len(saboteur.workers)

    processes.eventually(only_the_workers_own, 60)
    for which in range(len(saboteur.workers)):
        saboteur.stop_worker(which, signal.SIGTERM)
    processes.eventually(lambda: not saboteur.strays(), 10)
    return len(saboteur.strays()), len(list(scratch.iterdir()))


def print_kinds(deployment):
    query = f"""
        SELECT kind, count(*), count(*) FILTER (WHERE losses > 0), avg((timings ->> 'run_s')::float)
        FROM jobs WHERE {SUBMITTED} GROUP BY 1 ORDER BY 1"""
    print(f"\n{'kind':18}{'jobs':>6}{'lost an attempt':>17}{'mean run_s':>12}")
    for kind, jobs, hit, run_s in deployment.sql(query):
        print(f"{kind:18}{jobs:6}{hit:17}{run_s or 0:12.2f}")
    children = count(deployment, f"owner_id IN (SELECT id FROM jobs WHERE {SUBMITTED})")
    print(f"The studies ran {children} more jobs. {count(deployment, 'losses > 0')} in all lost an attempt.")


def run(deployment, jobs, rounds, seed):
    saboteur, answers = Saboteur(deployment, seed), []
    projects, planned = [deployment.project() for _ in range(3)], plan_jobs(jobs, saboteur.random)
    until(lambda: projects[0].get("/readyz").is_success)
    callers = [(project, Requests(project)) for project in projects]
    expected = calm_run(*callers[0], planned)
    assert len(set(expected.values())) > len(CASES) or jobs <= len(CASES), "Fingerprints miss the seed."

    accepted = disturbed_run(saboteur, callers, planned, rounds, answers)
    status = dict(deployment.sql(f"SELECT id, status FROM jobs WHERE {SUBMITTED}"))
    endings = "SELECT job_id FROM events WHERE status NOT IN ('queued', 'running')"
    stray_processes, stray_files = leftovers(saboteur)
    changed = Counter(
        each
        for each, job_id in zip(planned, accepted, strict=False)
        if status.get(job_id) == "succeeded" and fingerprint(deployment, job_id) != expected[each]
    )
    print_kinds(deployment)
    for (kind, job_seed), how_many in changed.items():
        print(f"{how_many} of {kind} with seed {job_seed} stored other results than in the calm run.")
    print(f"\nFaults: {dict(saboteur.done)}\nAnswers: {dict(Counter(answers))}")
    print(f"Seconds from SIGTERM to a worker's end: {[round(each, 1) for each in saboteur.sigterm_s]}")
    return {
        "lost": jobs - len(set(accepted) & set(status)),
        "created twice": len(set(status) - set(accepted)),
        "stuck": count(deployment, "finished_at IS NULL"),
        "failed": count(deployment, f"{SUBMITTED} AND status IN ('failed', 'cancelled')"),
        "finished twice": len(deployment.sql(f"{endings} GROUP BY 1 HAVING count(*) > 1")),
        "with other results": changed.total(),
        "answers other than 202 and 503": sum(answer not in (202, 503) for answer in answers),
        "workers that outlived SIGTERM": sum(each >= SIGTERM_PATIENCE_S for each in saboteur.sigterm_s),
        "stray processes": stray_processes,
        "stray files": stray_files,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=10, help="how often each fault strikes")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--log", type=Path, help="where to keep the log of the APIs and workers")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, deployed(Path(directory)) as deployment:
        try:
            wrong = run(deployment, options.jobs, options.rounds, options.seed)
        finally:
            if options.log:
                options.log.write_bytes(deployment.log.read_bytes())
    for what, how_many in wrong.items():
        print(f"{how_many:6} {what}")
    raise SystemExit(any(wrong.values()))


if __name__ == "__main__":
    main()
