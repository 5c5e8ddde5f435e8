"""Questions put to a finished job. A small one is answered at once, and a large one becomes a job of its own.

An analysis declares its questions with `question`. Prediction is declared here, since it can be asked of any
kind that has a `PredictionMethod`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

import polars as pl
from pydantic import Field

from riskfit.analyses import Kind, PredictionMethod, all_kinds
from riskfit.analyses.predictions import PredictionOptions, Predictions
from riskfit.charts.report import Report
from riskfit.errors import InputError
from riskfit.jobs import JobSpec, Parent, Resolved, Result, Stored, Task
from riskfit.listing import as_content
from riskfit.posterior.chunks import reporting
from riskfit.records import Record

# Rows × draws. A larger question becomes a job.
MOST_CELLS_AT_ONCE = 20_000_000
_TRIAL_ROWS = 100


class QuestionSpec(JobSpec):
    """A question's spec adds `kind` and its options."""

    parent: str = Field(description="The job that is asked.")


Spec = TypeVar("Spec", bound=QuestionSpec)
Answer = TypeVar("Answer", bound=Record)


@dataclass(frozen=True, kw_only=True)
class Question(Kind[Spec]):
    answer: Callable[[Parent, pl.DataFrame, Spec], Record]
    records: Callable[[], Sequence[type[Record]]]
    cells: Callable[[Parent, pl.DataFrame, Spec], int]
    # Whether it becomes a job however small it is.
    needs_worker: bool = False


def rows_by_draws(parent: Parent, table: pl.DataFrame, spec: QuestionSpec) -> int:
    return table.height * parent.sampler.chains * parent.sampler.draws


def _parent(task: Task[Spec]) -> Parent:
    assert task.parent is not None
    return task.parent


def question(
    spec: type[Spec],
    answer: Callable[[Parent, pl.DataFrame, Spec], Record],
    records: Callable[[], Sequence[type[Record]]],
    report: Callable[[Parent], Report],
    check: Callable[[Parent, pl.DataFrame, Spec], object],
    cells: Callable[[Parent, pl.DataFrame, Spec], int] = rows_by_draws,
) -> Question[Spec]:
    """Declares a question. `answer` returns one of `records`, and can be cancelled if it uses `map_pieces`.

    `check` raises the InputError that `answer` would, without the work. `cells` is the size of the work.
    """

    def resolve(task: Task[Spec]) -> Resolved[Spec]:
        check(_parent(task), task.table, task.spec)
        return Resolved(task.spec)

    def run(task: Task[Spec]) -> Result:
        parent = _parent(task)
        with reporting(task.progress, "answering", 0, 1):
            record = answer(parent, task.table, task.spec)
        content = {"job": parent.id, **as_content(record, "json")}
        frames = {"result": content.pop("data")} if isinstance(content.get("data"), pl.DataFrame) else {}
        return Result({"result": content | ({"data": None} if frames else {})}, frames)

    name = spec.model_fields["kind"].default
    return Question(
        name, spec, resolve, run, ("result",), report=report, answer=answer, records=records, cells=cells
    )


def citing_parent(kind: Question[Spec]) -> Question[Spec]:
    """Its report is also given the job that was asked, unless that is deleted, to speak in the same units."""
    return replace(kind, cited_jobs=lambda document: [document("result")["job"]])


def stored_answer(stored: Stored) -> dict[str, Any]:
    """Reads what a question's job stored. Long data are stored beside the rest, and come as a frame."""
    document = stored.document("result")
    return document | ({"data": stored.frame("result")} if document.get("data", ()) is None else {})


def result_of(job: Parent, record: type[Answer], most: int | None = None) -> Answer:
    """Reads the answer that a question's job stored. `most` keeps only the first rows of its data."""
    document = {name: value for name, value in stored_answer(job.results).items() if name != "job"}
    return record.model_validate(document | ({"data": document["data"][:most]} if most else {}))


class PredictionSpec(QuestionSpec, PredictionOptions):
    kind: Literal["prediction"] = Field("prediction", description="A large request for predictions.")


def _prediction_method(parent: Parent) -> PredictionMethod:
    kind = all_kinds()[parent.model["kind"]]
    if "program" in parent.model:
        detail = 'A Stan program predicts by its generated quantities. Use the kind "generated_quantity".'
        raise InputError("no_predictions", detail, "/parent")
    if kind.prediction is None:
        raise InputError("no_predictions", f"A {kind.name} job makes no predictions.", "/parent")
    return kind.prediction


def _prediction_methods() -> list[PredictionMethod]:
    return [kind.prediction for kind in all_kinds().values() if kind.prediction]


def _predict(parent: Parent, table: pl.DataFrame, spec: PredictionSpec) -> Record:
    # Only what differs from the defaults counts as asked for, so that a kind can refuse options it lacks.
    options = PredictionOptions(
        **spec.model_dump(exclude={"kind", "parent", "labels"}, exclude_defaults=True)
    )
    return _prediction_method(parent).answer(parent, table, options)


def _prediction_records() -> list[type[Record]]:
    return list(dict.fromkeys([Predictions, *(each.record for each in _prediction_methods())]))


def _prediction_report(job: Parent, fit: Parent | None = None) -> Report:
    if fit:
        return _prediction_method(fit).report(job, fit)
    # The job that predicted has been deleted, so the result's own fields tell which record it is.
    fields = job.results.document("result").keys()
    method = max(_prediction_methods(), key=lambda each: len(fields & each.record.model_fields.keys()))
    return method.report(job)


def _check_prediction(parent: Parent, table: pl.DataFrame, spec: PredictionSpec) -> None:
    method = _prediction_method(parent)
    if method.check:
        method.check(parent.results, table, spec)
    else:
        _predict(parent, table.head(_TRIAL_ROWS), spec)
    method.guard(parent, table, spec)


def _prediction_cells(parent: Parent, table: pl.DataFrame, spec: PredictionSpec) -> int:
    return _prediction_method(parent).size(parent, table, spec) * parent.sampler.chains * parent.sampler.draws


PREDICTION = citing_parent(
    question(
        PredictionSpec,
        _predict,
        _prediction_records,
        _prediction_report,
        _check_prediction,
        _prediction_cells,
    )
)
KINDS = (PREDICTION,)
