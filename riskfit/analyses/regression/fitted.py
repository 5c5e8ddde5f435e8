"""A finished regression, with the rows that it was fitted to."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import polars as pl

from riskfit.analyses.questions import Question, Spec, question
from riskfit.charts.report import Report
from riskfit.errors import InputError
from riskfit.jobs import Parent, Stored
from riskfit.model.design import Design, stored_design
from riskfit.model.encoding import observe
from riskfit.model.matrices import Observations
from riskfit.posterior.stored import draw_count
from riskfit.records import Record

# Summing a cell is far quicker than summarising it, as a prediction does, so this many count as one.
_SUMMED_PER_CELL = 12


@dataclass(frozen=True)
class Fitted:
    stored: Stored
    design: Design
    draws: int
    table: pl.DataFrame  # the dataset, with any rows that the fit left out
    observations: Observations
    whole: pl.DataFrame | None = None  # the dataset, where `table` holds only some of its rows

    def with_all_rows(self) -> "Fitted":
        return self if self.whole is None else fitted_to(self.stored, self.whole)


Prepared = TypeVar("Prepared")


def fitted_to(stored: Stored, table: pl.DataFrame, part: pl.DataFrame | None = None) -> Fitted:
    """`part` holds some of the table's rows, for an answer that is to be averaged over those alone."""
    design = stored_design(stored)
    rows, whole = (table, None) if part is None or part is table else (part, table)
    return Fitted(stored, design, draw_count(stored), rows, observe(design, rows), whole)


def require_regression(parent: Parent) -> None:
    if parent.model["kind"] != "regression":
        detail = f"Job {parent.id} is a {parent.model['kind']} job. Ask this of a regression."
        raise InputError("not_a_regression", detail, "/parent")


def training_design(parent: Parent, table: pl.DataFrame) -> Design:
    """Returns the design of a regression, provided that `table` is the one that it was fitted to."""
    require_regression(parent)
    if not table.equals(parent.table()):
        detail = f"This question is about the data that job {parent.id} was fitted to. Give that dataset."
        raise InputError("other_dataset", detail, "/parent")
    return stored_design(parent.results)


def regression_question(
    spec: type[Spec],
    record: type[Record],
    prepare: Callable[[Fitted, Any], Prepared],
    work: Callable[[Prepared], int],
    answer: Callable[[Prepared], Record],
    report: Callable[[Parent], Report],
) -> Question[Spec]:
    """A question about the fit's own rows. `prepare` makes the checks, and `work` counts summed cells."""

    def prepared(parent: Parent, table: pl.DataFrame, options: Spec) -> Prepared:
        require_regression(parent)
        return prepare(fitted_to(parent.results, parent.table()), options)

    return question(
        spec,
        lambda *asked: answer(prepared(*asked)),
        lambda: [record],
        report,
        prepared,
        lambda *asked: work(prepared(*asked)) // _SUMMED_PER_CELL,
    )
