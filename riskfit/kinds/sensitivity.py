"""How much a finished regression owes to its priors."""

from typing import Literal

import polars as pl
from pydantic import Field

from riskfit.analyses.regression.checks.training import training_design
from riskfit.analyses.regression.sensitivity.records import Baseline, Sensitivity
from riskfit.analyses.regression.sensitivity.report import sensitivity, sensitivity_cells
from riskfit.jobs import Parent
from riskfit.posterior.questions import QuestionSpec, question
from riskfit.posterior.summary import read_summary


class SensitivitySpec(QuestionSpec):
    kind: Literal["sensitivity"] = "sensitivity"
    classes: list[str] = Field([], description="Of parameters. By default all.")
    baseline: Baseline | None = Field(None, description="Carried along, since that job may be deleted.")


def _answer(parent: Parent, table: pl.DataFrame, spec: SensitivitySpec) -> Sensitivity:
    return sensitivity(parent.results, table, spec.classes, spec.baseline)


def _check(parent: Parent, table: pl.DataFrame, spec: SensitivitySpec) -> None:
    training_design(parent, table)
    read_summary(parent.results, spec.classes)


def _cells(parent: Parent, table: pl.DataFrame, spec: SensitivitySpec) -> int:
    return sensitivity_cells(parent.results, table, spec.classes)


KIND = question(SensitivitySpec, _answer, lambda: [Sensitivity], _check, _cells)
