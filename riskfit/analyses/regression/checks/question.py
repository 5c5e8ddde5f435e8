"""The question of a regression's predictive checks, and its part of a report."""

from typing import Literal

import polars as pl
from pydantic import Field

from riskfit.analyses.questions import QuestionSpec, question, result_of
from riskfit.analyses.regression.checks.assessment import check_cells, run_checks
from riskfit.analyses.regression.checks.groups import choose_division
from riskfit.analyses.regression.checks.plots import (
    calibration,
    distribution,
    loo_pit,
    statistic_name,
    statistics,
)
from riskfit.analyses.regression.checks.records import Checks
from riskfit.analyses.regression.fitted import Abridged, training_design
from riskfit.charts.report import Report, Section
from riskfit.jobs import Parent
from riskfit.wording import listed


class ChecksSpec(QuestionSpec):
    kind: Literal["checks"] = Field("checks", description="A large request for a model's checks.")
    by: str | None = Field(None, description="A column or a group of the model. By default its first group.")


def _answer(parent: Parent, table: pl.DataFrame, spec: ChecksSpec) -> Checks:
    return run_checks(parent.results, table, spec.by, parent.sampler.seed)


def _check(parent: Parent, table: pl.DataFrame, spec: ChecksSpec) -> None:
    choose_division(training_design(parent, table), table, spec.by)


def misfits(found: Checks) -> list[str]:
    """Names the statistics that lie beyond nearly all simulations, whether or not they raised a finding."""
    names = [statistic_name(each).lower() for each in found.statistics if not 0.005 < each.p < 0.995]
    return [f"The data differ from nearly all simulations in: {listed(names, quote=False)}."] if names else []


def _section(found: Checks) -> Section:
    drawn = [distribution, statistics]
    if found.calibration:
        drawn.append(calibration)
    if found.loo_pit:
        drawn.append(loo_pit)
    return Section("Does the model suit the data?", [draw(Abridged(found), "Outcome") for draw in drawn])


def _report(job: Parent) -> Report:
    found = result_of(job, Checks)
    faults = [each for each in found.findings if each.severity != "info"]
    answer = ["There are reasons to doubt this model."] if faults else []
    answer += misfits(found)
    if found.prior_only:
        answer.append("This fit ignored the data, so the checks show only whether its priors allow for them.")
    answer = answer or ["The data look like those that the model simulates."]
    return Report("Checks of a model", answer, [_section(found)], found.findings)


CHECKS = question(
    ChecksSpec,
    _answer,
    lambda: [Checks],
    _report,
    _check,
    lambda parent, table, spec: check_cells(parent.results, table),
)
