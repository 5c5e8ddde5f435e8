"""The predictive checks of a finished regression."""

from typing import Literal

import polars as pl
from pydantic import Field

from riskfit.analyses.regression.checks.groups import choose_division
from riskfit.analyses.regression.checks.records import Checks
from riskfit.analyses.regression.checks.report import check_cells, run_checks
from riskfit.analyses.regression.checks.training import training_design
from riskfit.jobs import Parent
from riskfit.posterior.questions import QuestionSpec, question


class ChecksSpec(QuestionSpec):
    kind: Literal["checks"] = "checks"
    by: str | None = Field(None, description="A column or a group of the model. By default its first group.")


def _answer(parent: Parent, table: pl.DataFrame, spec: ChecksSpec) -> Checks:
    return run_checks(parent.results, table, spec.by, parent.sampler.seed)


def _check(parent: Parent, table: pl.DataFrame, spec: ChecksSpec) -> None:
    choose_division(training_design(parent, table), table, spec.by)


KIND = question(
    ChecksSpec,
    _answer,
    lambda: [Checks],
    _check,
    lambda parent, table, spec: check_cells(parent.results, table),
)
