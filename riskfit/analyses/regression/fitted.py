"""A finished regression, with the rows that it was fitted to."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import polars as pl

from riskfit.errors import InputError
from riskfit.jobs import Parent, Stored
from riskfit.model.design import Design, stored_design
from riskfit.model.encoding import observe
from riskfit.model.matrices import Observations
from riskfit.posterior.questions import Question, Spec, question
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


def regression_question(
    spec: type[Spec],
    record: type[Record],
    prepare: Callable[[Fitted, Any], Prepared],
    work: Callable[[Prepared], int],
    answer: Callable[[Prepared], Record],
) -> Question[Spec]:
    """A question about the fit's own rows. `prepare` makes the checks, and `work` counts summed cells."""

    def prepared(parent: Parent, table: pl.DataFrame, options: Spec) -> Prepared:
        if parent.model["kind"] != "regression":
            detail = f"Only a regression can be asked this, and {parent.id} is a {parent.model['kind']} job."
            raise InputError("not_a_regression", detail, "/parent")
        return prepare(fitted_to(parent.results, parent.table()), options)

    return question(
        spec,
        lambda *asked: answer(prepared(*asked)),
        lambda: [record],
        prepared,
        lambda *asked: work(prepared(*asked)) // _SUMMED_PER_CELL,
    )
