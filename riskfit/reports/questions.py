"""The reports of jobs that ask something of another job."""

from collections.abc import Sequence
from typing import TypeVar

from riskfit.analyses.regression.checks.records import Checks
from riskfit.analyses.regression.cross_validation.result import Work
from riskfit.analyses.regression.effects.curves import Curve, Curves
from riskfit.analyses.regression.effects.effects import Effects
from riskfit.analyses.regression.groups.records import Groups
from riskfit.analyses.regression.overview import Noted
from riskfit.analyses.regression.sensitivity.records import Sensitivity
from riskfit.charts.chart import short
from riskfit.charts.figures import fixed, spread
from riskfit.charts.report import Report, Section, table
from riskfit.findings import Finding
from riskfit.jobs import Parent
from riskfit.plots.catalogue import PRIORS_ALONE
from riskfit.plots.ribbons import curves_chart
from riskfit.plots.wording import outcome_name, subgroup_name, value_name
from riskfit.posterior.loo import Loo
from riskfit.records import Record
from riskfit.reports import answers
from riskfit.reports.fits import INTERVALS
from riskfit.reports.groups import league_section, league_sentence
from riskfit.reports.regression import loo_sentence
from riskfit.wording import listed

Answer = TypeVar("Answer", bound=Record)


def result_of(job: Parent, record: type[Answer], most: int | None = None) -> Answer:
    """With only the first rows of its data, where `most` is given."""
    document = {name: value for name, value in job.results.document("result").items() if name != "job"}
    return record.model_validate(document | ({"data": document["data"][:most]} if most else {}))


def _intervals(job: Parent) -> str:
    return INTERVALS.replace("95%", f"{job.model['level'] * 100:g}%")


def _weak_test(job: Parent) -> list[str]:
    level = job.model["level"]
    warning = (
        f"This goes by {level * 100:g}% intervals, as asked. Where there is no real difference, such an "
        f"interval still shows one about {1 - level:.0%} of the time."
    )
    return [warning] * (level < 0.95)


def priors_alone(findings: Sequence[Finding]) -> list[str]:
    return [PRIORS_ALONE for each in findings if each.code == "prior_only"]


def effects(job: Parent) -> Report:
    found = result_of(job, Effects)
    scope = [f"This is the average over the {found.rows:,} rows that match `where`."] * bool(
        job.model["where"]
    )
    answer = [answers.effect_sentence(found), *scope, *([found.nnt.detail] if found.nnt else [])]
    answer += [*_weak_test(job), *priors_alone(found.findings)]
    section = answers.effects_section(Noted([found]), level=job.model["level"])
    title = f"The effect of {short(found.variable)}"
    return Report(title, answer, [section], found.findings, [_intervals(job), found.caution])


def _curve_sentence(found: Curves, curve: Curve) -> str:
    """Gives the curve's ends, and any peak or trough between them."""
    points = [point for point in curve.points if point.median is not None] or curve.points
    heights = [point.median or 0 for point in points]
    stops = sorted({0, heights.index(min(heights)), heights.index(max(heights)), len(heights) - 1})
    figures = (
        f"{spread(point, found.outcome.is_risk)} {'at' if at else f'with {short(found.variable)} at'} "
        f"{value_name(point.value)}"
        for at in stops
        for point in [points[at]]
    )
    opening = f"For {subgroup_name(curve.by)}, the" if curve.by else "The"
    return f"{opening} {outcome_name(found.outcome)} is {listed(figures, quote=False)}."


def curves(job: Parent) -> Report:
    found = result_of(job, Curves)
    answer = [_curve_sentence(found, curve) for curve in found.data[:3]]
    answer += [f"Those are the first 3 of {len(found.data):,} curves."] * (len(found.data) > 3)
    answer += priors_alone(found.findings)
    section = Section("The curves", [curves_chart(found)])
    return Report(f"The outcome by {short(found.variable)}", answer, [section], found.findings, [INTERVALS])


def groups(job: Parent) -> Report:
    found = result_of(job, Groups)
    section = league_section(Noted(found), level=job.model["level"])
    answer = [league_sentence(found), *_weak_test(job), *priors_alone(found.findings)]
    return Report(section.heading, answer, [section], found.findings, [_intervals(job)])


def checks(job: Parent) -> Report:
    found = result_of(job, Checks)
    faults = [each for each in found.findings if each.severity != "info"]
    answer = ["There are reasons to doubt this model."] * bool(faults) + answers.misfits(found)
    if found.prior_only:
        answer.append("This fit ignored the data, so the checks show only whether its priors allow for them.")
    answer = answer or ["The data look like those that the model simulates."]
    section = answers.checks_section(Noted(found), "Outcome")
    return Report("Checks of a model", answer, [section], found.findings)


def sensitivity(job: Parent) -> Report:
    found = result_of(job, Sensitivity)
    section = answers.sensitivity_section(Noted(found))
    return Report(
        "Sensitivity to the priors", [answers.sensitivity_sentence(found)], [section], found.findings
    )


def cross_validation(job: Parent) -> Report:
    loo, work = (
        Loo.model_validate(job.results.document("loo")),
        Work.model_validate(job.results.document("work")),
    )
    folds, by = job.model["folds"], job.model["by"]
    unit = f"each level of {short(by)}" if by else "each row"
    method = f"Leaving out {unit} in turn" if folds == "loo" else f"{folds} folds, with {unit} left out once"
    rows = [
        ["Method", method],
        ["Refits", f"{work.refits:,}, of which {work.unconverged:,} did not converge"],
        ["Rows repaired", f"{work.repaired:,}"],
        ["Rows still in doubt", f"{work.unrepaired:,}"],
        ["Error in the score from sampling", fixed(work.mcse)],
    ]
    section = Section("The work", [table(["", f"Of {job.model['parent']}"], rows, len(rows), 2)])
    answer = loo_sentence(loo, f"levels of {short(by)}" if by else "observations")
    return Report("Cross-validation", [answer], [section], loo.findings)
