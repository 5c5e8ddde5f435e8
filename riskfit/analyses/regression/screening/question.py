"""The questions of screening and of residuals, and their reports."""

from typing import Literal

from pydantic import Field

from riskfit.analyses.questions import QuestionSpec, result_of
from riskfit.analyses.regression.checks.calibration import CalibrationFactor
from riskfit.analyses.regression.fitted import regression_question
from riskfit.analyses.regression.screening.ranking import (
    Screening,
    ScreeningOptions,
    plan_screening,
    screening,
    screening_work,
)
from riskfit.analyses.regression.screening.residuals import (
    ResidualOptions,
    Residuals,
    plan_residuals,
    residuals,
    residuals_work,
)
from riskfit.charts.figures import figure, fixed
from riskfit.charts.labels import called
from riskfit.charts.report import MOST_TABLE_ROWS, Report, Section, table
from riskfit.jobs import Parent


class ScreeningSpec(QuestionSpec, ScreeningOptions):
    kind: Literal["screening"] = Field("screening", description="A large request to rank sites.")


class ResidualSpec(QuestionSpec, ResidualOptions):
    kind: Literal["residuals"] = Field("residuals", description="A large request for residuals.")


def _calibration_sentence(found: CalibrationFactor) -> str:
    return (
        f"In all there were {fixed(found.observed, 0)} events, which is {figure(found.factor)} times what "
        f"the model expects ({figure(found.lower)} to {figure(found.upper)})."
    )


def _screening_report(job: Parent) -> Report:
    found = result_of(job, Screening, MOST_TABLE_ROWS)
    worst, first = min(found.worst, found.sites), found.data[0]
    rows = (
        [
            each.site,
            fixed(each.observed, 0),
            *(fixed(total.mean if total else None) for total in (each.modelled, each.adjusted, each.excess)),
            f"{fixed(each.rank.lower, 0)} to {fixed(each.rank.upper, 0)}" if each.rank else "",
            figure(each.p_worst, 2, percent=True),
        ]
        for each in found.data
    )
    columns = [
        called(found.site),
        "Observed",
        "Modelled",
        "Adjusted",
        "Excess",
        "Rank",
        f"Among the worst {worst:,}",
    ]
    basis = f"{found.rank_by} {called(found.response)}" + (f" per {called(found.per)}" if found.per else "")
    answer = [
        f"Of {found.sites:,} sites, '{first.site}' is the worst by {basis}.",
        f"Of the first {worst:,}, about {fixed(found.truly_worst)} can be expected to be truly among the "
        f"worst {worst:,}. The others owe their place to chance.",
        _calibration_sentence(found.calibration),
    ]
    text = (
        "Modelled is what an average site with the same traits has, and adjusted what this one has in the "
        "long run. The figures are means, and totals over each site's rows."
    )
    limit = "Whatever the model lacks about a site counts as its own, so a high place is a reason to look."
    sections = [Section("The worst sites", [text, table(columns, rows, found.sites)])]
    return Report(f"Screening by {called(found.site)}", answer, sections, found.findings, [limit])


def _residuals_report(job: Parent) -> Report:
    found = result_of(job, Residuals, 1)
    rows = (
        [
            called(each.variable or "Fitted value"),
            f"{each.share_outside:.0%}",
            figure(each.largest),
            figure(each.at),
        ]
        for each in found.cure
    )
    answer = [f"The job's result holds the residuals of {found.rows:,} rows."]
    answer += [_calibration_sentence(found.calibration)] if found.calibration else []
    curves = table(["Along", "Outside the band", "Largest", "At"], rows, len(found.cure))
    sections = [Section("Cumulative residuals", [curves])]
    return Report(f"Residuals of {called(found.response)}", answer, sections, found.findings)


SCREENING = regression_question(
    ScreeningSpec, Screening, plan_screening, screening_work, screening, _screening_report
)
RESIDUALS = regression_question(
    ResidualSpec, Residuals, plan_residuals, residuals_work, residuals, _residuals_report
)
