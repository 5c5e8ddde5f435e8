"""Datasets, jobs, events and aliases, as callers see them."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Union

from pydantic import AfterValidator, Field, GetJsonSchemaHandler, GetPydanticSchema, TypeAdapter

from riskfit.analyses import all_kinds
from riskfit.expressions.values import ValueType
from riskfit.jobs import Failure, Input, Sampler
from riskfit.records import Record

Time = Annotated[datetime, AfterValidator(lambda time: time.astimezone(UTC))]
Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
UNFINISHED = ("queued", "running")


def _schema_of_specs(plain: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
    specs = tuple(kind.spec for kind in all_kinds().values())
    if len(specs) < 2:
        return handler(TypeAdapter(specs[0]).core_schema if specs else plain)
    union: Any = Annotated[Union[specs], Field(discriminator="kind")]  # noqa: UP007
    return handler(TypeAdapter(union).core_schema)


# OpenAPI shows the union of every kind's spec. The value stays plain JSON, so that a stored job can be
# read whatever has since become of its kind.
JobModel = Annotated[dict[str, Any], GetPydanticSchema(get_pydantic_json_schema=_schema_of_specs)]


class DatasetColumn(Record):
    name: str
    type: ValueType
    missing: int
    merged_spellings: list[str] | None = Field(
        None,
        exclude_if=lambda pair: pair is None,
        description="Two spellings that were read as one number. The column cannot be a group or factor.",
    )


class Dataset(Record):
    id: str
    name: str | None
    rows: int
    columns: list[DatasetColumn]
    notes: list[str] = Field(description="What the reader did, such as skipping a title.")
    parent: str | None = Field(None, description="The dataset that this one was derived from.")
    steps: list[dict[str, Any]] | None = Field(None, description="The steps that derived it.")
    bytes: int = Field(description="What it takes to store.")
    created_at: Time


class JobProgress(Record):
    stage: str
    fraction: float


class Job(Record):
    id: str
    kind: str
    status: Status
    name: str | None
    metadata: dict[str, Any]
    dataset: str
    parent: str | None = Field(description="The job that this one refits or starts from, while it exists.")
    study: str | None = Field(description="The study that asked for this job, while it exists.")
    model: JobModel = Field(description="With every default filled in.")
    model_as_submitted: dict[str, Any]
    sampler: Sampler
    inputs: list[Input] = Field(description="The columns, levels and ranges that prediction takes.")
    progress: JobProgress
    error: Failure | None
    attempts: int = Field(description="How often a worker has started it. A study starts once a round.")
    timings: dict[str, float] = Field(description="Seconds, by stage.")
    versions: dict[str, str] | None = Field(description="Of the software that ran it, with the CPU's type.")
    links: dict[str, str] = Field(description="The paths that it answers now.")
    created_at: Time
    started_at: Time | None
    finished_at: Time | None


class Event(Record):
    number: int = Field(description="Counts a job's events from 1.")
    type: Literal["status", "progress"]
    job: str
    status: Status
    progress: JobProgress
    error: Failure | None
    created_at: Time


class Alias(Record):
    name: str
    job: str | None = Field(description="The succeeded job that the name stands for.")
    pending: str | None = Field(description="The job that it will move to, if that succeeds.")
    created_at: Time
