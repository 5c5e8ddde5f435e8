"""Submitting a job: its spec is checked against its table, and then it is queued.

@router.post("/jobs/{job_id}/cross-validations", status_code=202)
def cross_validate(creator: Creator, job: Annotated[FinishedJob, finished_job("loo")]) -> Job:
    return submit(creator, job.record.dataset, CrossValidationSpec(parent=job.id), job.record.sampler)
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl
from pydantic import Field, JsonValue, ValidationError, field_validator
from sqlalchemy import Connection

from riskfit.analyses import Kind, all_kinds
from riskfit.errors import InputError, suggestion
from riskfit.jobs import Resolved, Sampler, Task
from riskfit.records import Request
from riskfit.tables.keys import check_codes
from riskfit.tables.roles import any_column
from service.api.auth import Identity
from service.api.creation import Creation, table_digest
from service.api.dependencies import cached_table, load_finished, load_table, merged_spellings
from service.api.validation import invalid_record
from service.logs import add_to_log_context
from service.store import aliases, datasets, jobs, programs
from service.store.admission import check_quotas
from service.store.database import new_id
from service.store.datasets import PackedTable
from service.store.records import Job
from service.store.room import check_disk
from service.store.webhooks import Webhook, add_webhook, is_allowed

DEFAULT_KIND = "regression"
# Convergence asks for 400 effective draws, and a draw is often worth less than one.
MIN_TOTAL_DRAWS = 800
MAX_METADATA_BYTES = 16_384
MAX_METADATA_DEPTH = 8


def _depth(value: JsonValue) -> int:
    if isinstance(value, dict | list):
        return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)
    return 0


class JobOptions(Request):
    """What a caller may attach to any job."""

    name: str | None = Field(
        None, max_length=200, description="Your own words for it. Names need not be unique."
    )
    metadata: dict[str, JsonValue] = Field({}, description="Your own labels, by which jobs can be listed.")
    webhook: Webhook | None = Field(None, description="Called when the job ends.")
    alias: str | None = Field(
        None, pattern=aliases.NAME_PATTERN, description="A name that moves to the job once it has succeeded."
    )

    @field_validator("metadata")
    @classmethod
    def _is_small(cls, metadata: dict[str, JsonValue]) -> dict[str, JsonValue]:
        text = json.dumps(metadata, allow_nan=False, ensure_ascii=False).encode()
        if len(text) > MAX_METADATA_BYTES or _depth(metadata) > MAX_METADATA_DEPTH:
            raise ValueError(f"Keep it within {MAX_METADATA_BYTES:,} bytes and {MAX_METADATA_DEPTH} levels")
        return metadata


NO_OPTIONS = JobOptions()


@dataclass(frozen=True)
class Checked:
    kind: Kind[Any]
    resolved: Resolved[Any]
    sampler: Sampler
    parent_id: str | None


def _parse(model: Mapping[str, Any], pointer: str) -> tuple[Kind[Any], Any]:
    name = model.get("kind", DEFAULT_KIND)
    if not isinstance(name, str) or name not in all_kinds():
        shown = str(name)[:100]
        detail = f"'{shown}' is not a kind of model.{suggestion(shown, all_kinds())}"
        raise InputError("unknown_kind", detail, f"{pointer}/kind")
    kind = all_kinds()[name]
    # Raises for half of a surrogate pair, which JSON lets in and no answer could carry out again.
    json.dumps(model, ensure_ascii=False).encode()
    try:
        return kind, kind.spec.model_validate({**model, "kind": name})
    except ValidationError as error:
        raise invalid_record(error, kind.spec, model, pointer) from None


def _check_options(caller: Identity, sampler: Sampler, webhook: Webhook | None) -> None:
    if sampler.chains * sampler.draws < MIN_TOTAL_DRAWS:
        raise InputError(
            "too_few_draws",
            f"{sampler.chains} chains of {sampler.draws} draws are too few to tell whether a fit can be "
            f"trusted. Ask for at least {MIN_TOTAL_DRAWS} draws in all, or leave `sampler` out.",
            "/sampler/draws",
        )
    if webhook is not None and not is_allowed(webhook.url, caller.backend.settings.webhook_hosts):
        raise InputError(
            "webhook_not_allowed",
            f"Webhooks may not go to {webhook.url.host}:{webhook.url.port}. "
            "The service's operator can allow it in RISKFIT_WEBHOOK_HOSTS.",
            "/webhook/url",
        )


def check(
    caller: Identity,
    data: str | pl.DataFrame | None,
    model: Mapping[str, Any],
    sampler: Sampler | None = None,
    options: JobOptions = NO_OPTIONS,
    pointer: str = "",
    resolves: bool = True,
    is_validation: bool = False,
) -> Checked:
    """Makes every check that `submit` makes, and stores nothing.

    Without `resolves`, the checks against the table are left to the worker.
    """
    # This also refuses a dataset that is not the project's.
    merged = merged_spellings(caller, data) if isinstance(data, str) else {}
    kind, spec = _parse(model, pointer)
    if data is None and kind.needs_dataset:
        raise InputError("invalid_request", f"A {kind.name} job needs a `dataset`. Give its ID.", "/dataset")
    sampler, parent, program = sampler or Sampler(), None, None
    _check_options(caller, sampler, options.webhook)
    if options.alias is not None:
        aliases.check_name(options.alias, "/alias")
    if (reference := getattr(spec, "parent", None)) is not None:
        parent = load_finished(caller, reference).as_parent()
        # An alias may move before the job runs.
        spec = spec.model_copy(update={"parent": parent.id})
        if labels := parent.model.get("labels"):
            spec = spec.model_copy(update={"labels": labels | spec.labels})
    if (program_id := getattr(spec, "program", None)) is not None:
        with caller.database.read() as connection:
            program = programs.program_of(connection, caller.project, program_id)
    if not resolves:
        return Checked(kind, Resolved(spec), sampler, parent.id if parent else None)
    table = cached_table(caller, data) if isinstance(data, str) else pl.DataFrame() if data is None else data
    neighbours_id = getattr(spec, "neighbours", None)
    neighbours = None if neighbours_id is None else load_table(caller, neighbours_id)
    try:
        # A question may be about new rows, which lack some of the columns that its parent had.
        # A program's labels may name its variables, so it checks them itself.
        for name in getattr(spec, "labels", ()) if parent is None and program is None else ():
            any_column(table, name, "/labels")
        task = Task(
            table, spec, sampler, parent, neighbours=neighbours, program=program, is_validation=is_validation
        )
        resolved = kind.resolve(task)
    except InputError as error:
        error.pointer = pointer + error.pointer
        raise
    check_codes(resolved.label_columns(), merged, pointer)
    return Checked(kind, resolved, sampler, parent.id if parent else None)


def _admit(connection: Connection, caller: Identity, data: str | PackedTable | None) -> str | None:
    """Gives the ID of the new job's dataset, if the project has room for the job."""
    settings = caller.backend.settings
    check_disk(connection)
    adding = data.size if isinstance(data, PackedTable) else 0
    check_quotas(connection, caller.project, adding, settings.max_storage_mb, settings.max_queued_jobs)
    if data is None:
        return None
    if isinstance(data, str):
        datasets.require_dataset(connection, caller.project, data, hold=True)
        return data
    dataset_id = new_id("ds")
    datasets.insert_dataset(connection, caller.project, dataset_id, data, inline=True)
    return dataset_id


def submit(
    creation: Creation,
    data: str | pl.DataFrame | None,
    model: Request | Mapping[str, Any],
    sampler: Sampler | None = None,
    options: JobOptions = NO_OPTIONS,
    pointer: str = "",
    refit_of: str | None = None,
) -> Job:
    """Checks a spec against its table and queues it. The route answers 202 with the job.

    `data` is a dataset's ID, or a table that is then stored for as long as the job is. `model` is a kind's
    spec or its JSON; a `parent` in it names a succeeded job. `pointer` is where it stands in the body.
    """
    caller = creation.caller
    caller.require_writer()
    if isinstance(model, Request):
        model = model.model_dump(mode="json")
    checked = check(caller, data, model, sampler, options, pointer, resolves=not creation.is_lean)
    stored = datasets.pack_table(data) if isinstance(data, pl.DataFrame) else data
    columns: dict[str, Any] = {
        "project": caller.project,
        "parent_id": checked.parent_id or refit_of,
        "name": options.name,
        "metadata": options.metadata,
        **jobs.model_columns(checked.kind, model, checked.resolved, checked.sampler),
        **(jobs.UNRESOLVED if creation.is_lean else {}),
    }
    content = [
        table_digest(stored) if isinstance(stored, PackedTable) else stored,
        model,
        # Without a default seed, which differs from one repeat of a call to the next.
        sampler and sampler.model_dump(exclude_unset=True),
        options.model_dump(mode="json", include=set(JobOptions.model_fields)),
    ]
    with caller.database.write() as connection:
        job_id, is_new = creation.reserve_id(connection, "job", content)
        if is_new:
            dataset_id = _admit(connection, caller, stored)
            if columns["neighbours_id"] is not None:
                datasets.require_dataset(connection, caller.project, columns["neighbours_id"], hold=True)
            if columns["program_id"] is not None:
                programs.hold_program(connection, caller.project, columns["program_id"])
            job = jobs.insert_job(connection, job_id, {**columns, "dataset_id": dataset_id})
            if options.webhook is not None:
                add_webhook(connection, job_id, str(options.webhook.url), options.webhook.secret)
            if options.alias is not None:
                aliases.point_alias(connection, caller.project, options.alias, job_id)
        else:
            job = jobs.get_job(connection, caller.project, job_id)
    caller.backend.waker.wake()
    add_to_log_context(job_id=job_id)
    return job
