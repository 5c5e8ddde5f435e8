"""The question of a group's league table, and its part of a report."""

from typing import Literal

import numpy as np
from pydantic import Field

from riskfit.analyses.questions import QuestionSpec, result_of
from riskfit.analyses.regression.fitted import Abridged, regression_question
from riskfit.analyses.regression.groups.league import groups, groups_work, plan_groups
from riskfit.analyses.regression.groups.plots import league_chart, outliers_of, shrinkage_chart
from riskfit.analyses.regression.groups.table import GroupOptions, Groups, sorted_levels
from riskfit.analyses.regression.outcome import outcome_name, size_name
from riskfit.charts.chart import Chart, short
from riskfit.charts.figures import figure, fixed, spread
from riskfit.charts.report import (
    Report,
    Section,
    Table,
    intervals_note,
    priors_alone,
    weak_level_warning,
)
from riskfit.jobs import Parent
from riskfit.model.design import Design
from riskfit.wording import listed

_ENDS_LISTED = 10


class GroupSpec(QuestionSpec, GroupOptions):
    kind: Literal["groups"] = Field("groups", description="A large request for a league table.")


def league_sentence(found: Groups) -> str:
    """Names every level that stands out."""
    tested, group = found.levels.frame["p_outlier"].count(), short(found.group)
    if not tested:
        return f"The levels of {group} were not tested for any that stand out from the rest."
    judged = " that can be judged" if tested < len(found.data) else ""
    opening = f"Of the {tested:,} levels of {group}{judged},"
    sides = [
        f"{len(names):,} {'stands' if len(names) == 1 else 'stand'} out as {side} "
        f"({listed(names, most=len(names))})"
        for side, names in outliers_of(found).items()
    ]
    if not sides:
        return (
            f"{opening} none stands out by more than chance and the usual differences between them explain. "
            "That does not show that they are alike."
        )
    return f"{opening} {' and '.join(sides)}, beyond chance and the usual differences between them."


def league_section(abridged: Abridged[Groups], design: Design | None = None, level: float = 0.95) -> Section:
    found, ranked = abridged.answer, sorted_levels(abridged.answer.levels, "rank", "rank")
    is_risk, is_long = found.outcome.is_risk, len(ranked) > 3 * _ENDS_LISTED
    is_shown = np.full(len(ranked), not is_long) | ranked.frame["outlier"].is_not_null().to_numpy()
    is_shown[:_ENDS_LISTED] = is_shown[-_ENDS_LISTED:] = True
    shown = ranked[np.flatnonzero(is_shown)]
    rows = [
        [
            each.level,
            figure(each.size, 1 if each.size.is_integer() else 3),
            figure(each.raw, percent=is_risk),
            spread(each.estimate, is_risk),
            spread(each.standardised_ratio),
            f"{fixed(each.rank.lower, 0)} to {fixed(each.rank.upper, 0)}" if each.rank else "",
            each.outlier or "",
        ]
        for each in shown
    ]
    columns = [
        found.group,
        f"Size ({size_name(found.outcome, design)})",
        "Raw",
        "Adjusted",
        "Ratio to average",
        "Rank",
        "Stands out",
    ]
    text = f"The table gives the {outcome_name(found.outcome, design)}"
    ends = f" of the {_ENDS_LISTED} highest, the {_ENDS_LISTED} lowest and any others that stand out."
    text += ends if is_long else "."
    icc = [f"The intraclass correlation is {spread(found.icc)}. {found.icc_detail}"] if found.icc else []
    parts: list[str | Table | Chart] = [
        league_chart(abridged, design, level=level),
        text,
        Table(columns, rows, 1, len(ranked)),
        *icc,
    ]
    return Section(f"Differences by {short(found.group)}", [*parts, shrinkage_chart(abridged, design)])


def _report(job: Parent) -> Report:
    found = result_of(job, Groups)
    section = league_section(Abridged(found), level=job.model["level"])
    answer = [league_sentence(found), *weak_level_warning(job.model["level"]), *priors_alone(found.findings)]
    return Report(section.heading, answer, [section], found.findings, [intervals_note(job.model["level"])])


GROUPS = regression_question(GroupSpec, Groups, plan_groups, groups_work, groups, _report)
