"""Named estimates with their intervals: a row for each where they are few, and a caterpillar where many."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from riskfit.arrays import evenly_spaced
from riskfit.charts import chart as c
from riskfit.posterior.estimates import Estimate
from riskfit.wording import listed

MOST_NAMED = 60
MOST_DRAWN = 1500
_ROW_HEIGHT = 18
_SIDES = {"Clearly above": c.VERMILLION, "Not clearly different": c.GREY, "Clearly below": c.BLUE}


@dataclass(frozen=True)
class Span:
    name: str
    centre: float | None
    lower: float | None
    upper: float | None

    @classmethod
    def of(cls, name: str, estimate: Estimate) -> "Span":
        return cls(name, estimate.median, estimate.lower, estimate.upper)

    def side(self, reference: float) -> str:
        above, neither, below = _SIDES
        if self.lower is not None and self.lower > reference:
            return above
        return below if self.upper is not None and self.upper < reference else neither


def highest_first(spans: Sequence[Span]) -> list[Span]:
    return sorted((span for span in spans if span.centre is not None), key=lambda span: -(span.centre or 0))


def _ends(spans: Sequence[Span]) -> str:
    highest, lowest = ([c.short(span.name, 24) for span in end] for end in (spans[:3], spans[:-4:-1]))
    return f"The highest are {listed(highest)}, and the lowest {listed(lowest)}."


def interval_panel(title: str, spans: Sequence[Span], axis_title: str | None, *guides: c.Part) -> c.Part:
    """Draws a few intervals as a panel. Each row has its colour, by which to follow it across panels."""
    names = c.distinct_names([span.name for span in spans], 44)
    data = [
        vars(span) | {"name": name, "colour": colour}
        for span, (name, colour) in zip(spans, c.cycled(names).items(), strict=True)
    ]
    x = c.number("centre", axis_title, ticks=4, padding=8)
    shared = {
        "y": c.named("name") | {"scale": {"domain": names}},
        "color": {"field": "colour", "type": "nominal", "scale": None},
        "tooltip": c.tips(name="Name", centre="Estimate", lower="From", upper="To"),
    }
    return c.rows(data) | c.panel(
        title,
        c.layer("rule", {"strokeWidth": 2}, x=x | {"field": "lower"}, x2={"field": "upper"}, **shared),
        c.layer("circle", {"size": 55, "opacity": 1}, x=x, **shared),
        *guides,
        width=230,
        height=_ROW_HEIGHT * len(spans),
    )


def interval_chart(
    title: str,
    notes: Sequence[str],
    spans: Sequence[Span],
    axis: c.Part,
    reference: float | None = None,
    noun: str = "Parameters",
) -> c.Chart:
    """Draws intervals along `axis`, whose field is `centre`, coloured by their side of `reference`."""
    is_named, places = len(spans) <= MOST_NAMED, np.arange(len(spans))
    if is_named:
        value, size, place = "x", 55, {"y": c.named("name")}
    else:
        spans = highest_first(spans)
        notes = [*notes, _ends(spans)]
        places = evenly_spaced(len(spans), min(len(spans), MOST_DRAWN))
        if len(places) < len(spans):
            notes.append(f"{len(places):,} of the {len(spans):,} are drawn, evenly spaced in rank.")
        order = c.number("place", f"{noun}, ranked from the highest", nice=False, padding=6)
        value, size, place = "y", 9, {"x": order}
    drawn = [spans[at] for at in places.tolist()]
    data = [
        vars(span) | {"name": name, "place": at + 1, "side": span.side(reference or 0)}
        for at, span, name in zip(
            places.tolist(), drawn, c.distinct_names([each.name for each in drawn], 56), strict=True
        )
    ]
    colour = {"value": c.BLUE} if reference is None else c.colour_by("side", _SIDES)
    shared = place | {
        "color": colour,
        "tooltip": c.tips(name="Name", centre="Estimate", lower="From", upper="To"),
    }
    ends = {value: axis | {"field": "lower"}, f"{value}2": {"field": "upper"}}
    layers = [
        c.layer(
            "rule",
            {"strokeWidth": 2} if is_named else {"strokeWidth": 0.8, "opacity": 0.55},
            **ends,
            **shared,
        ),
        c.layer("circle", {"size": size, "opacity": 1}, **{value: axis}, **shared),
        *([] if reference is None else [c.guide(value, reference)]),
    ]
    shape = {"width": 420, "height": _ROW_HEIGHT * max(len(spans), 2)} if is_named else {"width": 640}
    return c.chart(title, notes, c.rows(data) | c.view(*layers, **shape))
