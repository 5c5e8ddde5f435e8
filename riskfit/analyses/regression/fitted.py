"""A finished regression with the rows that it was fitted to.

Plots and reports bound their cost by working from fewer draws or rows, and say so where they do.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np
import polars as pl

from riskfit.analyses.questions import Question, Spec, question
from riskfit.analyses.regression.held_draws import FEWEST_DRAWS, held_draws, reader
from riskfit.analyses.regression.weighing import SampledDesign, sampled_design
from riskfit.arrays import Ints
from riskfit.charts.report import Report
from riskfit.draws import DrawReader
from riskfit.errors import InputError
from riskfit.jobs import Parent, Stored
from riskfit.listing import Listing
from riskfit.model.design import Design, stored_design
from riskfit.model.encoding import observe
from riskfit.model.matrices import Observations
from riskfit.model.rows import Rows
from riskfit.posterior.imputations import Imputations, completed, stored_imputations
from riskfit.posterior.stored import draw_count, with_fewer_draws
from riskfit.records import Record

# Summing a cell is far quicker than summarising it, as a prediction does, so this many count as one.
_SUMMED_PER_CELL = 12
MOST_ROWS = 50_000
# In summed cells, about three seconds.
MOST_WORK = 400_000_000
_BYTES_PER_CHARACTER = 8


@dataclass(frozen=True)
class FittedModel:
    stored: Stored
    design: Design
    # These may be of fewer draws than `stored` has.
    read: DrawReader
    draws: int
    table: pl.DataFrame  # the dataset, with any rows that the fit left out, and the first imputation's values
    observations: Observations
    whole: pl.DataFrame | None = None  # the dataset, where `table` holds only some of its rows
    chosen: Ints | None = None  # the positions of those rows

    @property
    def positions(self) -> Ints:
        """Of the table's rows, in the dataset."""
        return np.arange(self.table.height) if self.chosen is None else self.chosen

    def values_of(self, column: str) -> pl.Series:
        """In the fitted rows. It has no name, since polars takes some for patterns."""
        values, rows = self.table.get_column(column).alias(""), self.observations.rows
        return values if len(rows) == len(values) else values.gather(rows)

    @property
    def imputations(self) -> Imputations | None:
        return stored_imputations(self.stored) if self.design.spec.missing == "impute" else None

    @property
    def survey(self) -> SampledDesign | None:
        return sampled_design(self.stored, self.table if self.whole is None else self.whole)

    def known(self, rows: Rows) -> Rows:
        """Takes the imputed values out of some rows, since they must not pick or split them."""
        if not (imputations := self.imputations):
            return rows
        return replace(rows, table=imputations.blanked(rows.table, self.positions[rows.positions]))

    def with_all_rows(self) -> "FittedModel":
        return self if self.whole is None else fitted_to(self.stored, self.whole)


Prepared = TypeVar("Prepared")


def _with_bytes(seen: Observations) -> tuple[Observations, int]:
    size = 6 * seen.response.nbytes
    for each in seen.matrices.predictors:
        size += 2 * each.population.data.nbytes + 2 * each.offset.nbytes
        size += sum(term.level.nbytes + term.values.nbytes for term in each.pooled)
    return seen, size


def fitted_to(stored: Stored, table: pl.DataFrame, chosen: Ints | None = None) -> FittedModel:
    """Joins a fit to its own table. `chosen` picks some of the rows, for an answer over those alone."""
    design, read, count = stored_design(stored), reader(stored), draw_count(stored)
    table = completed(stored, table) if design.spec.missing == "impute" else table
    if chosen is None or len(chosen) == table.height:
        seen = stored.remember("observations", lambda: _with_bytes(observe(design, table)))
        return FittedModel(stored, design, read, count, table, seen)
    return FittedModel(
        stored, design, read, count, part := table[chosen], observe(design, part), table, chosen
    )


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
    prepare: Callable[[FittedModel, Any], Prepared],
    work: Callable[[Prepared], int],
    answer: Callable[[Prepared], Record],
    report: Callable[[Parent], Report],
) -> Question[Spec]:
    """Declares a question about a fit's own rows. `prepare` checks it, and `work` counts summed cells."""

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


Answer = TypeVar("Answer")
Shown = TypeVar("Shown", covariant=True)


@dataclass(frozen=True)
class Abridged(Generic[Shown]):
    """An answer, with sentences that say what was left out of it."""

    answer: Shown
    notes: Sequence[str] = ()
    omission: str | None = None  # a note that must also go with any summary in words


def share_of_draws(stored: Stored, share: float, fewest: int = FEWEST_DRAWS) -> Abridged[Stored]:
    """Keeps this share of the draws, but never fewer than `fewest`."""
    available = draw_count(stored)
    fewer = with_fewer_draws(stored, max(int(available * share), fewest))
    return Abridged(
        fewer, [] if fewer is stored else [f"From {draw_count(fewer):,} of the {available:,} draws."]
    )


def affordable(fitted: FittedModel, work: int) -> Abridged[FittedModel]:
    """Returns the fit with fewer draws, if `work` is too much to do for all of them."""
    fewer = share_of_draws(fitted.stored, MOST_WORK / max(work, 1))
    count = draw_count(fewer.answer)
    return Abridged(replace(fitted, read=held_draws(fitted.stored, count), draws=count), fewer.notes)


def with_fewest_draws(fitted: FittedModel) -> Abridged[FittedModel]:
    return affordable(fitted, MOST_WORK * fitted.draws)


def few_rows(count: int, seed: int, most: int = MOST_ROWS) -> Abridged[Ints]:
    """Returns the positions of so many rows or, if there are more than `most`, of a random sample."""
    if count <= most:
        return Abridged(np.arange(count))
    chosen = np.sort(np.random.default_rng(seed).choice(count, most, replace=False))
    return Abridged(chosen, [f"From {most:,} of the {count:,} rows, taken at random."])


def cached(job: Parent, name: str, work_out: Callable[[], Abridged[Answer]]) -> Abridged[Answer]:
    """Works the answer out once for each job, where the job's store has a cache."""

    def build() -> tuple[Abridged[Answer], int]:
        abridged = work_out()
        data = getattr(abridged.answer, "data", None)
        listed = data.frame.estimated_size() if isinstance(data, Listing) else 0
        return abridged, int(listed) + _BYTES_PER_CHARACTER * len(repr(abridged))

    return job.results.remember(f"overview of {name}", build)
