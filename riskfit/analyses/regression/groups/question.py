"""The question of a group's league table, and its part of a report."""

from typing import Literal

import numpy as np
from pydantic import Field

from riskfit.analyses.questions import QuestionSpec, citing_parent, result_of
from riskfit.analyses.regression.fitted import Abridged, regression_question
from riskfit.analyses.regression.groups.league import groups, groups_work, plan_groups
from riskfit.analyses.regression.groups.plots import league_chart, outliers_of
from riskfit.analyses.regression.groups.table import (
    ENDS_LISTED,
    LONGEST_LISTED,
    GroupOptions,
    Groups,
    sorted_levels,
)
from riskfit.analyses.regression.outcome import outcome_name, size_name
from riskfit.analyses.regression.units import as_in_fit
from riskfit.charts.figures import figure, fixed, spread
from riskfit.charts.labels import called
from riskfit.charts.report import (
    Method,
    Report,
    Section,
    Table,
    intervals_note,
    priors_alone,
    weak_level_warning,
)
from riskfit.jobs import Parent
from riskfit.model.design import Design
from riskfit.wording import capitalised, listed, quoted

_ADJUSTED = "Adjusted allows for chance and for the mix of cases, as in the plot."
_SMOOTHED = (
    "Smoothed allows for chance, as on the map. The order, the ratio and the rank compare each area with an "
    "average one that has the same traits. In that average, small areas count as much as large ones, so it "
    "need not be the overall figure."
)


class GroupSpec(QuestionSpec, GroupOptions):
    kind: Literal["groups"] = Field("groups", description="A large request for a league table.")


def league_sentence(found: Groups, design: Design | None = None) -> str:
    """Says who stands out, and then gives the two ends of the table."""
    ranked, is_risk = sorted_levels(found.levels, "estimate", "estimate"), found.outcome.is_risk
    if len(ranked) < 2:
        return standing_out_sentence(found)
    lowest, highest = (
        f"{spread(each.estimate, is_risk)} for {quoted(each.level)}" for each in (ranked[0], ranked[-1])
    )
    name = outcome_name(found.outcome, design)
    return f"{standing_out_sentence(found)} Like for like, the {name} runs from {lowest} to {highest}."


def standing_out_sentence(found: Groups) -> str:
    """Names every level that stands out."""
    tested, group = found.levels.frame["p_outlier"].count(), called(found.group)
    if not tested:
        return f"No {group} was tested for standing out from the rest."
    judged = " that can be judged" if tested < len(found.data) else ""
    opening = f"Among the {tested:,} compared by {group}{judged},"
    sides = [
        f"{len(names):,} {'stands' if len(names) == 1 else 'stand'} out as {side} "
        f"({listed(names, most=len(names))})"
        for side, names in outliers_of(found).items()
    ]
    if not sides:
        return (
            f"{opening} none stands out by more than chance and the usual differences between them explain."
        )
    return f"{opening} {' and '.join(sides)}, beyond chance and the usual differences between them."


def league_section(
    abridged: Abridged[Groups], design: Design | None = None, level: float = 0.95, is_mapped: bool = False
) -> Section:
    """Beside a map it gives the map's figure, since an adjusted one would be a second rate for one area."""
    found = abridged.answer
    ranked = sorted_levels(found.levels, "-estimate" if found.rank_by == "ratio" else "rank", "rank")
    is_risk, is_long = found.outcome.is_risk, len(ranked) > LONGEST_LISTED
    is_shown = np.full(len(ranked), not is_long) | ranked.frame["outlier"].is_not_null().to_numpy()
    is_shown[:ENDS_LISTED] = is_shown[-ENDS_LISTED:] = True
    shown = ranked[np.flatnonzero(is_shown)]
    rows = [
        [
            each.level,
            spread(each.predicted if is_mapped else each.estimate, is_risk),
            each.outlier or "",
            figure(each.raw, percent=is_risk),
            figure(each.size, 1 if each.size.is_integer() else 3),
            spread(each.standardised_ratio),
            f"{fixed(each.rank.lower, 0)} to {fixed(each.rank.upper, 0)}" if each.rank else "",
        ]
        for each in shown
    ]
    columns = [
        capitalised(called(found.group)),
        "Smoothed" if is_mapped else "Adjusted",
        "Stands out",
        "Raw",
        f"Size ({size_name(found.outcome, design)})",
        "Ratio to average",
        "Rank",
    ]
    text = f"The table gives the {outcome_name(found.outcome, design).removesuffix(',')}"
    ends = f", for the {ENDS_LISTED} highest, the {ENDS_LISTED} lowest and any others that stand out."
    text += ends if is_long else "."
    text += f" Raw is the data's own figure. {_SMOOTHED if is_mapped else _ADJUSTED}"
    charts = [] if is_mapped else [league_chart(abridged, design, level=level)]
    return Section(
        f"Differences by {called(found.group)}", [*charts, text, Table(columns, rows, 1, len(ranked))]
    )


def correlation_section(found: Groups) -> list[Section]:
    text = f"The intraclass correlation is {spread(found.icc)}. {found.icc_detail}"
    return [Method(f"How much {called(found.group)} explains", [text])] if found.icc else []


def _report(job: Parent, fit: Parent | None = None) -> Report:
    found = result_of(job, Groups)
    found, design = as_in_fit(found, fit, found.overall)
    section = league_section(Abridged(found), design, job.model["level"])
    answer = [
        league_sentence(found, design),
        *weak_level_warning(job.model["level"]),
        *priors_alone(found.findings),
    ]
    return Report(
        section.heading,
        answer,
        [section, *correlation_section(found)],
        found.findings,
        [intervals_note(job.model["level"])],
    )


GROUPS = citing_parent(regression_question(GroupSpec, Groups, plan_groups, groups_work, groups, _report))
