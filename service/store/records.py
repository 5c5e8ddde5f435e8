"""Datasets, jobs, events and aliases, as callers see them."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Union

from pydantic import AfterValidator, Field, GetJsonSchemaHandler, GetPydanticSchema, TypeAdapter

from riskfit.analyses import all_kinds
from riskfit.expressions.values import ValueType
from riskfit.jobs import Failure, Input, Sampler
from riskfit.records import Record, Request

Time = Annotated[datetime, AfterValidator(lambda time: time.astimezone(UTC))]
Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
UNFINISHED = ("queued", "running")


def _schema_of_specs(plain: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
    specs = tuple(kind.spec for kind in all_kinds().values())
    union: Any = Annotated[Union[specs], Field(discriminator="kind")]  # noqa: UP007
    return handler(TypeAdapter(union).core_schema)


# OpenAPI shows the union of every kind's spec. The value stays plain JSON, so that a stored job can be
# read whatever has since become of its kind.
JobModel = Annotated[dict[str, Any], GetPydanticSchema(get_pydantic_json_schema=_schema_of_specs)]


class Renaming(Request):
    name: str | None = Field(max_length=200, examples=["Crashes, 2026"], description="Null removes the name.")


class DatasetColumn(Record):
    name: str = Field(description="What formulas and expressions call it.")
    type: ValueType = Field(description="What its values were read as.")
    missing: int = Field(description="How many rows have no value.")
    merged_spellings: list[str] | None = Field(
        None,
        exclude_if=lambda pair: pair is None,
        description="Two spellings that were read as one number. The column cannot be a group or factor.",
    )


class Dataset(Record):
    id: str = Field(description="What requests call it.")
    name: str | None = Field(description="Your own words for it. Names need not be unique.")
    rows: int = Field(description="How many rows it has.")
    columns: list[DatasetColumn] = Field(description="In the table's order.")
    notes: list[str] = Field(description="What the reader did, such as skipping a title.")
    parent: str | None = Field(None, description="The dataset that this one was derived from.")
    steps: list[dict[str, Any]] | None = Field(None, description="The steps that derived it.")
    bytes: int = Field(description="What it takes to store.")
    created_at: Time = Field(description="When it was stored.")


class JobProgress(Record):
    stage: str = Field(description="What it is doing, such as `sampling`.")
    fraction: float = Field(description="The share that is done, from 0 to 1.")


class Job(Record):
    id: str = Field(description="What requests call it.")
    kind: str = Field(description="The `kind` of its model.")
    status: Status = Field(description="It has ended once this is `succeeded`, `failed` or `cancelled`.")
    name: str | None = Field(description="Your own words for it. Names need not be unique.")
    metadata: dict[str, Any] = Field(description="Your own labels, by which jobs can be listed.")
    dataset: str | None = Field(description="The dataset that it runs on. A Stan program may need none.")
    parent: str | None = Field(description="The job that this one refits or starts from, while it exists.")
    study: str | None = Field(description="The study that asked for this job, while it exists.")
    model: JobModel = Field(description="With every default filled in.")
    model_as_submitted: dict[str, Any] = Field(
        description="The model as it was sent, from which refits start."
    )
    sampler: Sampler = Field(description="With every default and the seed filled in.")
    inputs: list[Input] = Field(description="The columns, levels and ranges that prediction takes.")
    progress: JobProgress = Field(description="How far this attempt has got.")
    error: Failure | None = Field(description="Why it failed, if it has.")
    attempts: int = Field(description="How often a worker has started it. A study starts once a round.")
    timings: dict[str, float] = Field(description="Seconds, by stage.")
    versions: dict[str, str] | None = Field(description="Of the software that ran it, with the CPU's type.")
    links: dict[str, str] = Field(description="The paths that it answers now.")
    created_at: Time = Field(description="When it was submitted.")
    started_at: Time | None = Field(description="When a worker began it. Null until then.")
    finished_at: Time | None = Field(description="When it ended. Null until then.")


class Event(Record):
    number: int = Field(description="Counts a job's events from 1.")
    type: Literal["status", "progress"] = Field(description="What has changed.")
    job: str = Field(description="The job's ID.")
    status: Status = Field(description="The job's status at that moment.")
    progress: JobProgress = Field(description="How far it had got.")
    error: Failure | None = Field(description="Why it failed, if it has.")
    created_at: Time = Field(description="When it happened.")


class Alias(Record):
    name: str = Field(description="It works wherever a job's ID does.")
    job: str | None = Field(description="The succeeded job that the name stands for.")
    pending: str | None = Field(description="The job that it will move to, if that succeeds.")
    created_at: Time = Field(description="When the name was first set.")
