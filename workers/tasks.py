"""Loading the task that a job runs on, and preparing the child jobs that it asks for."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import polars as pl

from riskfit.analyses import all_kinds
from riskfit.errors import InputError
from riskfit.jobs import Child, Failure, Keep, Parent, Progress, Resolved, Task
from riskfit.records import Request
from riskfit.tables.keys import check_codes
from service.settings import MB
from service.store import datasets, jobs, programs
from service.store.blobs import Cache
from service.store.database import Database
from service.store.records import Job
from service.store.results import StoredResults

_CACHE_BYTES = 128 * MB
_CANCELLED = Failure(code="cancelled", detail="It was cancelled.")


class TaskSource:
    """Reads the store for one attempt."""

    def __init__(self, database: Database, project: str) -> None:
        self._database, self._project = database, project
        self._results = partial(StoredResults, database, Cache(_CACHE_BYTES))
        self._table = cache(self._read_table)

    def _read_table(self, dataset_id: str | None) -> pl.DataFrame:
        if dataset_id is None:
            return pl.DataFrame()
        with self._database.read() as connection:
            return datasets.read_table(connection, dataset_id)

    def _parent(self, spec: Request) -> Parent | None:
        if (parent_id := getattr(spec, "parent", None)) is None:
            return None
        with self._database.read() as connection:
            job = jobs.get_job(connection, self._project, parent_id)
        table, neighbours = partial(self._table, job.dataset), job.model.get("neighbours")
        results = self._results(job.id)
        return Parent(job.id, job.model, job.sampler, table, results, partial(self._neighbours, neighbours))

    def _neighbours(self, dataset_id: str | None) -> pl.DataFrame | None:
        if dataset_id is None:
            return None
        with self._database.read() as connection:
            datasets.require_dataset(connection, self._project, dataset_id)
        return self._table(dataset_id)

    def _program(self, program_id: str | None) -> dict[str, Any] | None:
        if program_id is None:
            return None
        with self._database.read() as connection:
            return programs.program_of(connection, self._project, program_id)

    def _task(self, job: Job, spec: Request) -> Task[Any]:
        """The task of a spec on this job's table."""
        neighbours = self._neighbours(getattr(spec, "neighbours", None))
        table, program = self._table(job.dataset), self._program(getattr(spec, "program", None))
        return Task(table, spec, job.sampler, self._parent(spec), neighbours=neighbours, program=program)

    def _resolve(self, job: Job, spec: Request) -> Request:
        """Makes the checks that the API had too little memory for, and stores the defaults."""
        kind = all_kinds()[job.kind]
        resolved = kind.resolve(self._task(job, spec))
        with self._database.write() as connection:
            if job.dataset is not None:
                merged = datasets.merged_spellings(connection, self._project, job.dataset)
                check_codes(resolved.label_columns(), merged)
            jobs.set_model(
                connection, job.id, jobs.model_columns(kind, job.model_as_submitted, resolved, job.sampler)
            )
        return kind.spec.model_validate(resolved.spec.model_dump(mode="json"))

    def task(self, job: Job, progress: Progress, keep: Keep) -> Task[Any]:
        spec = all_kinds()[job.kind].spec.model_validate(job.model)
        with self._database.read() as connection:
            # Only an earlier round can have added jobs, and only resolving gives a job its inputs.
            owned = jobs.owned_jobs(connection, job.id) if job.attempts > 1 else []
            is_unresolved = not job.inputs and jobs.is_unresolved(connection, job.id)
        if is_unresolved:
            spec = self._resolve(job, spec)
        children = [
            Child(
                each.id,
                each.model_as_submitted,
                _CANCELLED if each.status == "cancelled" else each.error,
                self._results(each.id),
            )
            for each in owned
        ]
        return replace(self._task(job, spec), progress=progress, keep=keep, children=children)

    def child_columns(
        self, owner: Job, name: str, model: Mapping[str, Any]
    ) -> tuple[dict[str, Any], Failure | None]:
        """A model that its kind refuses still becomes a job, a failed one, so that its owner learns why."""
        kind = all_kinds()[model["kind"]]
        spec, failure = kind.spec.model_validate(model), None
        task = self._task(owner, spec)
        try:
            resolved = kind.resolve(task)
        except InputError as error:
            resolved, failure = Resolved(spec), Failure(code=error.code, detail=error.detail)
        return {
            "project": self._project,
            "dataset_id": owner.dataset,
            "parent_id": task.parent.id if task.parent else owner.id,
            "name": name,
            "metadata": {},
            **jobs.model_columns(kind, model, resolved, owner.sampler),
        }, failure
