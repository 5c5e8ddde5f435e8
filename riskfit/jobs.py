"""What a job is given and what it gives back, whatever its kind."""

import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Generic, Literal, Protocol, TypeVar

import polars as pl
from pydantic import Field, StringConstraints

from riskfit.codes import ProblemCode
from riskfit.findings import Finding
from riskfit.records import Record, Request


class Sampler(Request):
    seed: int = Field(
        default_factory=lambda: secrets.randbits(31),
        ge=0,
        lt=2**53,
        description="Fresh by default. The same seed gives the same draws.",
    )
    chains: int = Field(4, ge=2, le=16, description="Convergence is judged by comparing chains.")
    draws: int = Field(1000, ge=100, le=20_000, description="For each chain.")


ColumnLabel = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=80, pattern=r"^[^\x00-\x1f]*$")
]


Labels = Annotated[
    dict[str, ColumnLabel],
    Field(
        max_length=1000,
        exclude_if=lambda labels: not labels,
        description="Your own words for columns, or for a Stan program's variables, by name. Plots, reports "
        "and `/answer` use them instead.",
    ),
]


class JobSpec(Request):
    """What the spec of every kind of job takes."""

    labels: Labels = Field(default_factory=dict)


class Input(Record):
    """A column that prediction takes, with what training saw of it."""

    name: str = Field(description="The column's name.")
    type: Literal["integer", "number", "text", "boolean", "date"] = Field(
        description="What its values must be."
    )
    levels: list[str] | None = Field(None, description="For a category: the labels that training saw.")
    minimum: float | str | None = Field(
        None, description="For a number or date: the lowest that training saw."
    )
    maximum: float | str | None = Field(
        None, description="For a number or date: the highest that training saw."
    )


class Failure(Record):
    code: ProblemCode = Field(description="For programs to tell failures apart.")
    detail: str = Field(description="What went wrong, and what to do.")


Value = TypeVar("Value")


class Stored(Protocol):
    """A finished job's results, read on demand."""

    def document(self, name: str) -> Any:
        """Returns parsed JSON, or raises KeyError if the job has no document of that name."""

    def frame(self, name: str, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Returns a table, or raises KeyError if the job has no frame of that name."""

    def columns(self, name: str, columns: Sequence[str], is_once: bool = False) -> Iterable[pl.Series]:
        """Gives a table's columns in any order. With `is_once`, the caller will not ask for them again."""

    def remember(self, name: str, build: Callable[[], tuple[Value, float]]) -> Value:
        """Returns a value that may be cached. `build` returns the value and its rough size in bytes."""


@dataclass(frozen=True)
class Result:
    """What a job stores. It is plain data, so that it outlives any library version."""

    documents: Mapping[str, Any]
    frames: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    timings: Mapping[str, float] = field(default_factory=dict)
    # With a failure the job ends `failed`, and what is here is kept to show why.
    failure: Failure | None = None

    def __or__(self, other: "Result") -> "Result":
        return Result(
            {**self.documents, **other.documents},
            {**self.frames, **other.frames},
            {**self.timings, **other.timings},
            self.failure or other.failure,
        )

    def document(self, name: str) -> Any:
        return self.documents[name]

    def frame(self, name: str, columns: Sequence[str] | None = None) -> pl.DataFrame:
        frame = self.frames[name]
        return frame if columns is None else frame[list(columns)]

    def columns(self, name: str, columns: Sequence[str], is_once: bool = False) -> Iterable[pl.Series]:
        return map(self.frames[name].get_column, columns)

    def remember(self, name: str, build: Callable[[], tuple[Value, float]]) -> Value:
        return build()[0]


@dataclass(frozen=True)
class Parent:
    """A succeeded job that another job starts from."""

    id: str
    model: Mapping[str, Any]  # resolved
    sampler: Sampler
    table: Callable[[], pl.DataFrame]
    results: Stored
    # Reads the dataset that the model names as its `neighbours`, which only a map's outlines need.
    neighbours: Callable[[], pl.DataFrame | None] = lambda: None


@dataclass(frozen=True)
class Child:
    """A job that another job asked for, once it has ended."""

    id: str
    model_as_submitted: Mapping[str, Any]
    error: Failure | None  # a cancelled one has the code `cancelled`
    results: Stored


class NeedsChildren(Exception):
    """Raised by `run` to queue jobs on its own table and give up its worker.

    Once they have all ended, `run` is called again from the start, with them in `Task.children`.
    """

    def __init__(self, models: Sequence[tuple[str, Mapping[str, Any]]]) -> None:
        super().__init__(models)
        self.models = models  # each with the name to give its job


# Takes the stage and the fraction of the whole job done. It is cheap, and raises when the job must stop,
# so long work calls it a few times a second, from any of its threads, and cleans up in `finally`.
Progress = Callable[[str, float], None]


def ignore_progress(stage: str, fraction: float) -> None:
    """Stands in for a `Progress` where nobody is watching."""


# Takes frames that the result will hold as they are, so that they can be stored while the job goes on.
Keep = Callable[[Mapping[str, pl.DataFrame]], None]


def keep_later(frames: Mapping[str, pl.DataFrame]) -> None:
    """Stands in for a `Keep` where nothing is stored early."""


Spec = TypeVar("Spec", bound=Request)


@dataclass(frozen=True)
class Task(Generic[Spec]):
    table: pl.DataFrame
    spec: Spec
    sampler: Sampler = field(default_factory=Sampler)
    parent: Parent | None = None
    progress: Progress = ignore_progress
    children: Sequence[Child] = ()
    neighbours: pl.DataFrame | None = None  # the dataset that the spec names as its `neighbours`
    program: Mapping[str, Any] | None = None  # the Stan program that it names as its `program`, as stored
    is_validation: bool = False  # only then are `Resolved.findings` read, so slow ones are otherwise left out
    keep: Keep = keep_later


# The fields of any spec that name a column of labels, which need not be among the inputs of prediction.
_LABEL_ROLES = ("group", "site", "by", "split_by", "target")


@dataclass(frozen=True)
class Resolved(Generic[Spec]):
    """A spec that has been checked against its table, with every default filled in."""

    spec: Spec
    parameters: Sequence[str] = ()
    inputs: Sequence[Input] = ()
    findings: Sequence[Finding] = ()
    routes: Sequence[str] = ()  # those that this model answers, beyond its kind's

    def label_columns(self) -> list[str]:
        """The columns whose values the job takes for labels. An input with no range is one."""
        spec = self.spec.model_dump()
        roles = [spec.get(role) for role in _LABEL_ROLES]
        names = [role.get("group") if isinstance(role, dict) else role for role in roles]
        inputs = [each.name for each in self.inputs if each.levels is not None or each.minimum is None]
        return [name for name in names if isinstance(name, str)] + inputs
