"""What a route asks for: its caller, a dataset's table, or a job that has results.

@router.get("/jobs/{job_id}/summary", responses=example({...}))
def get_summary(job: Annotated[FinishedJob, finished_job("summary")]) -> Summary:
    return job.results.document("summary")

Handlers that touch the store are plain `def`, so that they run in a thread. They run in a computing
process unless they are marked `@light`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import polars as pl
from fastapi import Depends, Path, Query, Request
from starlette.concurrency import run_in_threadpool

from riskfit.analyses import Kind, all_kinds
from riskfit.errors import InputError
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import names_in
from riskfit.jobs import Parent
from riskfit.posterior.estimates import Interval
from riskfit.tables.keys import MergedSpellings
from service.api.auth import Identity
from service.api.errors import ProblemError
from service.logs import add_to_log_context
from service.store import datasets, jobs
from service.store.allowance import PARSED_JSON_GROWTH
from service.store.database import ConflictError, NotFoundError
from service.store.jobs import JobState
from service.store.pages import Naming
from service.store.records import Job
from service.store.results import StoredResults


async def _caller(request: Request) -> Identity:
    return request.state.caller


async def _writer(request: Request) -> Identity:
    request.state.caller.require_writer()
    return request.state.caller


# Has `.project`, `.read_only`, `.database` and `.backend.settings`.
Caller = Annotated[Identity, Depends(_caller)]
# The same, with a 403 for a read-only key. To create something, see `service.api.creation`.
Writer = Annotated[Identity, Depends(_writer)]

JobReference = Annotated[str, Path(description="A job's ID, or an alias.")]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most items to give.")]
After = Annotated[str | None, Query(description="The `next` of the page before.")]


async def _interval(
    level: Annotated[float, Query(gt=0, lt=1, description="The probability that an interval holds.")] = 0.95,
    interval: Annotated[
        Literal["eti", "hdi"], Query(description="Equal-tailed, or highest-density.")
    ] = "eti",
) -> Interval:
    return Interval(level=level, interval=interval)


def between_commas(texts: list[str] | None) -> list[str]:
    """The items of a query parameter that may be repeated, hold several, or both."""
    return [item.strip() for text in texts or () for item in text.split(",")]


async def _classes(
    classes: Annotated[
        list[str] | None, Query(alias="class", description="Such as `b` or `b,sd`. By default all.")
    ] = None,
) -> list[str]:
    return between_commas(classes)


async def _naming(
    name: Annotated[str | None, Query(description="Only those with exactly this name.")] = None,
    search: Annotated[
        str | None, Query(description="Only those whose name holds this text, in any letter case.")
    ] = None,
) -> Naming:
    return Naming(name, search)


AskedNaming = Annotated[Naming, Depends(_naming)]
DatasetId = Annotated[str, Path(description="A dataset's ID.")]
AskedInterval = Annotated[Interval, Depends(_interval)]
Classes = Annotated[list[str], Depends(_classes)]


def cached_table(caller: Identity, dataset_id: str, names: frozenset[str] | None = None) -> pl.DataFrame:
    """Does not check the project, so the dataset must just have been found in the caller's."""

    def load() -> tuple[pl.DataFrame, float]:
        with caller.database.read() as connection:
            table = datasets.read_table(connection, dataset_id, names)
        return table, table.estimated_size()

    # A clone shares the data, and keeps a change in place from reaching the cache.
    return caller.backend.cache.fetch((dataset_id, names), load).clone()


def load_table(caller: Identity, dataset_id: str) -> pl.DataFrame:
    """The table of a dataset in the caller's project, or a 404."""
    caller.require_key()
    with caller.database.read() as connection:
        datasets.require_dataset(connection, caller.project, dataset_id)
    return cached_table(caller, dataset_id)


def load_columns(caller: Identity, dataset_id: str, texts: Sequence[str | None]) -> pl.DataFrame:
    """Only the columns that these names or expressions read. After a mistake in one it is all of them.

    A text such as `a - b` may be both.
    """
    caller.require_key()
    with caller.database.read() as connection:
        known = [each.name for each in datasets.get_dataset(connection, caller.project, dataset_id).columns]
    wanted = set[str]()
    for text in filter(None, texts):
        try:
            names = set(names_in(parse(text)))
        except InputError:
            names = {text}
        wanted |= {text, *names.intersection(known)} if text in known else names
    return cached_table(caller, dataset_id, frozenset(wanted or known[:1]) if wanted < set(known) else None)


def merged_spellings(caller: Identity, dataset_id: str) -> MergedSpellings:
    caller.require_key()
    with caller.database.read() as connection:
        return datasets.merged_spellings(connection, caller.project, dataset_id)


def find_job(caller: Identity, reference: str) -> JobState:
    """A job of the caller's, in any state, by ID or alias; or a 404."""
    state = jobs.find_job(caller.database, caller.project, reference)
    if caller.only_job not in (None, state.id):
        raise NotFoundError("job or alias", reference)
    add_to_log_context(job_id=state.id)
    return state


def _record_key(state: JobState) -> tuple[str | None, ...]:
    # All that can change in a job that has ended is its name, and that its parent or its study is deleted.
    return state.id, state.parent_id, state.owner_id, state.name


def read_job(caller: Identity, state: JobState) -> Job:
    def load() -> Job:
        with caller.database.read() as connection:
            return jobs.get_job(connection, caller.project, state.id)

    def load_with_size() -> tuple[Job, int]:
        job = load().model_copy(update={"name": state.name})  # It may just have been renamed.
        return job, len(job.model_dump_json()) * PARSED_JSON_GROWTH

    return caller.backend.cache.fetch(_record_key(state), load_with_size) if state.ended else load()


@dataclass(frozen=True)
class FinishedJob:
    caller: Identity
    record: Job
    results: StoredResults

    @property
    def id(self) -> str:
        """The job's ID, even if the request named it by an alias."""
        return self.record.id

    @property
    def kind(self) -> Kind[Any]:
        return all_kinds()[self.record.kind]

    def table(self) -> pl.DataFrame:
        """The table that it ran on."""
        dataset_id = self.record.dataset
        return pl.DataFrame() if dataset_id is None else cached_table(self.caller, dataset_id)

    def neighbours(self) -> pl.DataFrame | None:
        dataset_id = self.record.model.get("neighbours")
        return None if dataset_id is None else cached_table(self.caller, dataset_id)

    def as_parent(self) -> Parent:
        record = self.record
        return Parent(self.id, record.model, record.sampler, self.table, self.results, self.neighbours)

    def with_boundaries(self, dataset_id: str | None) -> Parent:
        """The job, taking its outlines from a dataset of the caller's if one is named."""
        if dataset_id is None:
            return self.as_parent()
        boundaries = load_table(self.caller, dataset_id)
        return replace(self.as_parent(), neighbours=lambda: boundaries)


def load_finished(caller: Identity, reference: str, link: str | None = None) -> FinishedJob:
    """A succeeded job by ID or alias, of a kind that has `link`. Otherwise a 404 or 409 says why not."""
    return _finished(caller, read_job(caller, find_job(caller, reference)), link)


def _finished(caller: Identity, job: Job, link: str | None) -> FinishedJob:
    offered = all_kinds()[job.kind].links
    if link is not None and link not in offered:
        detail = f"Job {job.id} is a {job.kind} job, which has no {link}. It has: {', '.join(offered)}."
        raise ProblemError(404, "no_such_result", detail)
    if job.status == "cancelled":
        raise ConflictError("job_cancelled", f"Job {job.id} was cancelled, so it has no results.")
    if job.error is not None and link not in job.links:
        raise ConflictError("job_failed", f"Job {job.id} failed ({job.error.code}). {job.error.detail}")
    if job.finished_at is None:
        detail = f"Job {job.id} is still {job.status}. GET /v1/jobs/{job.id}?wait=60 answers when it ends."
        raise ProblemError(409, "not_ready", detail, retry_after=1)
    return FinishedJob(caller, job, StoredResults(caller.database, caller.backend.cache, job.id))


def _job_at_hand(caller: Identity) -> Job | None:
    """Gives the job that the path names without a query, if it has ended and its record is cached."""
    state = caller.path_job
    if state is None or not state.ended or caller.only_job not in (None, state.id):
        return None
    return caller.backend.cache.get(_record_key(state))


def finished_job(link: str | None = None) -> Any:
    """`load_finished` as a dependency, for a path that has `{job_id}`."""

    async def dependency(request: Request, job_id: JobReference) -> FinishedJob:
        caller: Identity = request.state.caller
        if (job := _job_at_hand(caller)) is None:
            return await run_in_threadpool(load_finished, caller, job_id, link)
        add_to_log_context(job_id=job.id)
        return _finished(caller, job, link)

    return Depends(dependency)
