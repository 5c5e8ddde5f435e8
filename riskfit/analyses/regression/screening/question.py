"""The questions of screening and of residuals, and their reports."""

from collections.abc import Iterator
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
from riskfit.charts.figures import (
    figure,
    fixed,
    mean_spread,
    per_one,
    readable_scale,
    scale_name,
    times,
    value_name,
)
from riskfit.charts.labels import called
from riskfit.charts.report import MOST_TABLE_ROWS, Report, Section, intervals_note, table
from riskfit.jobs import Parent
from riskfit.wording import capitalised, chance, listed, quoted

_FEWEST_LISTED = 20


class ScreeningSpec(QuestionSpec, ScreeningOptions):
    kind: Literal["screening"] = Field("screening", description="A large request to rank sites.")


class ResidualSpec(QuestionSpec, ResidualOptions):
    kind: Literal["residuals"] = Field("residuals", description="A large request for residuals.")


def _calibration_sentence(found: CalibrationFactor, response: str) -> str:
    return (
        f"In all there were {fixed(found.observed, 0)} {called(response)}, which is {figure(found.factor)} "
        f"({figure(found.lower)} to {figure(found.upper)}) times what the model expects."
    )


def _worst_sentences(found: Screening, per: str, scale: int) -> Iterator[str]:
    """Gives the worst site's figures, and then names all of the `worst`."""
    worst, first, events = min(found.worst, found.sites), found.data[0], called(found.response)
    basis = " beyond those of an average site with the same traits" * (found.rank_by == "excess")
    yield (
        f"Among the {found.sites:,} compared by {called(found.site)}, {quoted(first.site)} is the worst. "
        f"It had {fixed(first.observed, 0)} {events}. With its luck taken out, it has "
        f"{mean_spread(first.score and times(first.score, scale))} {events}{per}{basis}."
    )
    if 1 < worst < found.sites:
        yield (
            f"The worst {worst:,} are {listed((each.site for each in found.data[:worst]), worst)}. About "
            f"{fixed(found.truly_worst)} of them can be expected to belong there, and the others owe their "
            "place to chance."
        )


def _screening_report(job: Parent) -> Report:
    found = result_of(job, Screening, max(job.model["worst"], MOST_TABLE_ROWS))
    score = found.data[0].score
    scale = readable_scale(score.mean or 0) if found.per and score else 1
    per = ""
    if found.per == "1":
        per = " per row" if scale == 1 else f" per {scale_name(scale)} rows"
    elif found.per:
        size = called(found.per)
        per = f" {per_one(size)}" if scale == 1 else f" per {scale_name(scale)} {size}"
    rows = (
        [
            each.site,
            mean_spread(each.score and times(each.score, scale)),
            fixed(each.observed, 0),
            *(figure(total.mean if total else None) for total in (each.modelled, each.adjusted)),
            f"{fixed(each.rank.lower, 0)} to {fixed(each.rank.upper, 0)}" if each.rank else "",
            fixed(None) if each.p_worst is None else chance(each.p_worst),
        ]
        for each in found.data[: max(found.worst, _FEWEST_LISTED)]
    )
    columns = [
        capitalised(called(found.site)),
        f"{'Excess' if found.rank_by == 'excess' else 'Long-run figure'}{per}",
        "Observed",
        "Modelled",
        "Adjusted",
        "Rank",
        f"Among the worst {min(found.worst, found.sites):,}",
    ]
    answer = [*_worst_sentences(found, per, scale), _calibration_sentence(found.calibration, found.response)]
    text = (
        "Modelled is what an average site with the same traits has, and adjusted what this one has in the "
        "long run, in all its rows together. The excess is their difference."
    )
    limits = [
        intervals_note(job.model["level"]).replace("medians", "means"),
        "Whatever the model lacks about a site counts as its own, so a high place is a reason to look.",
    ]
    sections = [Section("The worst sites", [text, table(columns, rows, found.sites)])]
    return Report(f"Screening by {called(found.site)}", answer, sections, found.findings, limits)


def _residuals_report(job: Parent) -> Report:
    found = result_of(job, Residuals, 1)
    names = [called(each.variable) if each.variable else "the model's own figure" for each in found.cure]
    places = [value_name(each.at) if each.variable else figure(each.at) for each in found.cure]
    rows = (
        [capitalised(name), f"{each.share_outside:.0%}", figure(each.largest), place]
        for each, name, place in zip(found.cure, names, places, strict=True)
    )
    at = max(range(len(names)), key=lambda at: abs(found.cure[at].largest))
    gap = found.cure[at].largest
    answer = [_calibration_sentence(found.calibration, found.response)] if found.calibration else []
    answer.append(
        f"Over the {found.rows:,} rows, the model's errors add up most along {names[at]}. In the rows up to "
        f"{places[at]}, the total of {called(found.response)} is {figure(abs(gap))} "
        f"{'above' if gap > 0 else 'below'} what it expects."
    )
    text = (
        "The rows are put in order, and what happened less what the model expects is added up along them. "
        "Even a sound model's running total strays outside its band now and then."
    )
    curves = table(["In order of", "Rows outside the band", "Largest total", "At"], rows, len(found.cure))
    sections = [Section("Where the errors add up", [text, curves])]
    return Report(f"The errors of a model of {called(found.response)}", answer, sections, found.findings)


SCREENING = regression_question(
    ScreeningSpec, Screening, plan_screening, screening_work, screening, _screening_report
)
RESIDUALS = regression_question(
    ResidualSpec, Residuals, plan_residuals, residuals_work, residuals, _residuals_report
)
