"""A group's league table, as a sentence and as a section of a report."""

from riskfit.answers.group_records import Groups, Level
from riskfit.answers.overview import Noted
from riskfit.design.design import Design
from riskfit.design.wording import listed
from riskfit.plots import groups
from riskfit.plots.chart import Chart, short
from riskfit.plots.wording import outcome_name, size_name
from riskfit.reports.figures import figure, fixed, spread
from riskfit.reports.parts import Section, Table, table

_ENDS_LISTED = 10


def _ranked(found: Groups) -> list[Level]:
    return sorted(
        (each for each in found.data if each.rank), key=lambda each: (each.rank and each.rank.mean) or 0
    )


def league_sentence(found: Groups) -> str:
    ranked = _ranked(found)
    above = [each.level for each in ranked if each.excess and (each.excess.lower or 0) > 0]
    below = [each.level for each in reversed(ranked) if each.excess and (each.excess.upper or 0) < 0]
    judged = " that have a rate" * (len(ranked) < len(found.data))
    opening = f"Of the {len(ranked):,} levels of {short(found.group)}{judged},"
    if not above and not below:
        return (
            f"{opening} none clearly differs from a typical one with the same rows. That does not show that "
            "they are alike."
        )
    sides = [
        f"{len(names):,} {'is' if len(names) == 1 else 'are'} clearly {side} ({listed(names, most=3)})"
        for side, names in (("higher", above), ("lower", below))
        if names
    ]
    return f"{opening} {' and '.join(sides)} than a typical one with the same rows."


def league_section(noted: Noted[Groups], design: Design | None = None, level: float = 0.95) -> Section:
    found, ranked = noted.answer, _ranked(noted.answer)
    is_risk, is_long = found.outcome.is_risk, len(ranked) > 3 * _ENDS_LISTED
    shown = [*ranked[:_ENDS_LISTED], *ranked[-_ENDS_LISTED:]] if is_long else ranked
    rows = (
        [
            each.level,
            figure(each.size, 1 if each.size.is_integer() else 3),
            figure(each.raw, percent=is_risk),
            spread(each.estimate, is_risk),
            spread(each.standardised_ratio),
            f"{fixed(each.rank.lower, 0)} to {fixed(each.rank.upper, 0)}" if each.rank else "",
        ]
        for each in shown
    )
    columns = [
        found.group,
        f"Size ({size_name(found.outcome, design)})",
        "Raw",
        "Adjusted",
        "Ratio to typical",
        "Rank",
    ]
    text = f"The table gives the {outcome_name(found.outcome, design)}"
    text += f" of the {_ENDS_LISTED} highest and the {_ENDS_LISTED} lowest." if is_long else "."
    icc = [f"The intraclass correlation is {spread(found.icc)}. {found.icc_detail}"] if found.icc else []
    parts: list[str | Table | Chart] = [
        groups.league(noted, design, level=level),
        text,
        table(columns, rows, len(ranked)),
        *icc,
    ]
    return Section(f"Differences by {short(found.group)}", [*parts, groups.shrinkage(noted, design)])
