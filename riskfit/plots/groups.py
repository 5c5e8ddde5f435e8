"""Plots of a group's levels: the league table, and shrinkage."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from riskfit.analyses.regression.groups.pages import sorted_levels
from riskfit.analyses.regression.groups.records import Groups, Verdict
from riskfit.analyses.regression.overview import Noted
from riskfit.arrays import Ints
from riskfit.charts import chart as c
from riskfit.charts.intervals import MOST_DRAWN, Span, interval_chart
from riskfit.errors import InputError, suggestion
from riskfit.model.design import Design
from riskfit.plots.wording import outcome_name, size_name
from riskfit.wording import listed

SIDES: dict[Verdict | None, str] = {
    "high": "Stands out as high",
    None: "Within the rest",
    "low": "Stands out as low",
}
COLOURS = dict(zip(SIDES.values(), (c.VERMILLION, c.GREY, c.BLUE), strict=True))


@dataclass(frozen=True)
class _LevelSpan(Span):
    verdict: Verdict | None

    def side(self, reference: float) -> str:
        return SIDES[self.verdict]


def standing_out(levels: Iterable[tuple[str, Verdict | None, float | None]]) -> dict[Verdict, list[str]]:
    """From each level's name, verdict and `p_outlier`, returns all that stand out, the furthest first."""
    ordered = sorted((each for each in levels if each[1]), key=lambda each: each[2] or 0)
    sides: tuple[Verdict, ...] = ("high", "low")
    names = {side: [name for name, verdict, _ in ordered if verdict == side] for side in sides}
    return {side: found for side, found in names.items() if found}


def outliers_of(table: Groups) -> dict[Verdict, list[str]]:
    return standing_out((each.level, each.outlier, each.p_outlier) for each in table.data)


def outlier_notes(found: dict[Verdict, list[str]]) -> list[str]:
    """An image has no tooltips, so its notes name every level that stands out."""
    return [
        f"{SIDES[side]}: {listed((c.short(name, 24) for name in names), most=len(names))}."
        for side, names in found.items()
    ]


def level_positions(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    positions = {name: at for at, name in enumerate(names)}
    for name in wanted:
        if name not in positions:
            detail = f"There is no level '{name[:80]}'.{suggestion(name, names[:2000])}"
            raise InputError("unknown_level", detail, "/levels")
    return [positions[name] for name in dict.fromkeys(wanted)]


def evenly(verdicts: Sequence[Verdict | None], order: str = "size") -> tuple[Ints, list[str]]:
    """Chooses the levels to draw: those that stand out, and as many of the others as there is room for."""
    count, is_outlier = len(verdicts), np.array([each is not None for each in verdicts], dtype=bool)
    if count <= MOST_DRAWN:
        return np.arange(count), []
    others = np.flatnonzero(~is_outlier)
    room = max(MOST_DRAWN - count + len(others), 0)
    chosen = np.union1d(np.flatnonzero(is_outlier), others[np.linspace(0, len(others) - 1, room).astype(int)])
    note = f"{len(chosen):,} of the {count:,} levels are drawn: any that stand out, and others evenly spaced"
    return chosen, [f"{note} in {order}."]


def league(
    noted: Noted[Groups], design: Design | None = None, levels: Sequence[str] = (), level: float = 0.95
) -> c.Chart:
    table = noted.answer
    data = [
        table.data[at] for at in level_positions(levels, [each.level for each in table.data])
    ] or table.data
    ranked = [each for each in sorted_levels(data, "-estimate") if each.estimate]
    chosen, left_out = evenly([each.outlier for each in ranked], "rank")
    spans = [
        _LevelSpan(each.level, each.estimate.median, each.estimate.lower, each.estimate.upper, each.outlier)
        for each in (ranked[at] for at in chosen)
        if each.estimate and each.estimate.median is not None
    ]
    notes = [
        f"Medians and {level * 100:g}% intervals, adjusted for the model's other terms and shrunken towards "
        "the rest.",
        "The dashed line is the overall figure.",
        *outlier_notes(outliers_of(table)),
        *left_out,
        *noted.notes,
    ]
    axis = c.number("centre", outcome_name(table.outcome, design), table.outcome.is_risk)
    chart = interval_chart(f"Each {table.group}", notes, spans, axis, table.overall, c.short(table.group))
    # The colours are the verdicts, and not the side of the line on which an interval lies.
    for layer in chart["layer"]:
        if "color" in layer["encoding"]:
            layer["encoding"]["color"] = c.colour_by("side", COLOURS)
    return chart


def shrinkage(noted: Noted[Groups], design: Design | None = None) -> c.Chart:
    table, colours = noted.answer, {"Raw": c.ORANGE, "Model's estimate": c.BLUE}
    levels = sorted((each for each in table.data if each.predicted), key=lambda each: each.size)
    chosen, left_out = evenly([each.outlier for each in levels])
    data = [
        {"name": each.level, "size": each.size, "raw": each.raw, "fitted": each.predicted.median}
        for each in (levels[at] for at in chosen)
        if each.predicted
    ]
    size = 50 if len(data) <= 100 else 16
    x = c.number(
        "size", f"Size of each {c.short(table.group, 24)}: {size_name(table.outcome, design)}", type="log"
    )
    y = c.number("raw", outcome_name(table.outcome, design), table.outcome.is_risk)
    x["scale"] |= {"nice": False, "padding": 12}
    tips = c.tips(name="Level", size="Size", raw="Raw", fitted="Estimate")
    if levels[-1].size < 2 * levels[0].size:
        # Levels of one size would all fall on one line.
        data = [
            each | {"size": at + 1} for at, each in enumerate(sorted(data, key=lambda each: each["raw"] or 0))
        ]
        x, tips = (
            c.along("size", f"{c.short(table.group, 12)}, in order of the raw figure", [1]),
            [tips[0], *tips[2:]],
        )
    shared = {"x": x, "tooltip": tips}
    body = c.view(
        c.legend(colours),
        c.layer(
            "rule", {"color": c.GREY, "opacity": 0.5, "strokeWidth": 0.8}, x=x, y=y, y2={"field": "fitted"}
        ),
        c.layer("point", {"size": size, "strokeWidth": 1.2}, y=y, color=c.colour_of("Raw"), **shared),
        c.layer(
            "circle",
            {"size": size, "opacity": 0.9},
            y=y | {"field": "fitted"},
            color=c.colour_of("Model's estimate"),
            **shared,
        ),
        c.guide("y", table.overall),
    )
    notes = ["A small level's raw figure is mostly chance, so the model moves it furthest.", *left_out]
    return c.chart(f"Shrinkage by {table.group}", [*notes, *noted.notes], c.rows(data) | body)
