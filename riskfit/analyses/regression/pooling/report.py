"""The forest plot of a meta-analysis, and its part of a report."""

from collections.abc import Iterator

import numpy as np

from riskfit.analyses.regression.pooling.studies import Pooled
from riskfit.arrays import evenly_spaced
from riskfit.charts import chart as c
from riskfit.charts.figures import figure, spread
from riskfit.charts.labels import called
from riskfit.charts.report import Method, Section, table
from riskfit.posterior.estimates import Estimate
from riskfit.records import finite

_MOST_DRAWN, _ROW_HEIGHT = 80, 20
_COLOURS = {"As published": c.BLACK, "In the light of the others": c.SKY, "Pooled": c.VERMILLION}
_PUBLISHED, _SHRUNKEN, _POOLED = _COLOURS


def _ends(estimate: Estimate) -> tuple[float | None, ...]:
    return estimate.median, estimate.lower, estimate.upper


def forest_chart(found: Pooled) -> c.Chart:
    studies = [found.data[at] for at in evenly_spaced(len(found.data), min(len(found.data), _MOST_DRAWN))]
    totals = {"Pooled effect": found.pooled, **({"A new study": found.new_study} if found.new_study else {})}
    names = c.distinct_names([*(each.name for each in studies), *totals])
    lines: list[tuple[str, str, float, tuple[float | None, ...]]] = []
    for name, each in zip(names, studies, strict=False):
        own = each.published
        lines.append((name, _PUBLISHED, each.weight, (own.value, own.lower, own.upper)))
        lines += [(name, _SHRUNKEN, 0, _ends(each.shrunken))] if found.between_sd else []
    largest = max(each.weight for each in studies)
    lines += [
        (name, _POOLED, largest, _ends(each))
        for name, each in zip(names[len(studies) :], totals.values(), strict=True)
    ]
    data = [
        dict(zip(("x", "low", "high"), np.exp(np.array(ends, float)) if found.ratio else ends, strict=True))
        | {"name": name, "kind": kind, "size": 20 + 110 * weight / largest, "shift": 6 * (kind == _SHRUNKEN)}
        for name, kind, weight, ends in lines
    ]
    x = (
        c.number("x", "Ratio", type="log", nice=False, padding=8)
        if found.ratio
        else c.number("x", found.response)
    )
    shared = {
        "y": c.named("name"),
        "yOffset": c.same("shift") | {"scale": {"domain": [-10, 10]}},
        "color": c.colour_by("kind", _COLOURS),
        "tooltip": c.tips(name="Study", x="Estimate", low="From", high="To"),
    }
    body = c.view(
        c.layer("rule", {"strokeWidth": 1.5}, x=x | {"field": "low"}, x2={"field": "high"}, **shared),
        c.layer("square", {"opacity": 1}, x=x, size=c.same("size") | {"scale": None}, **shared),
        c.guide("x", 1 if found.ratio else 0),
        width=440,
        height=_ROW_HEIGHT * len(names),
    )
    notes = ["Estimates and 95% intervals. A larger square counts for more."]
    if len(studies) < len(found.data):
        notes.append(f"{len(studies)} of the {len(found.data):,} estimates are drawn.")
    return c.chart(f"The studies of {called(found.response)}", notes, c.rows(data) | body)


def pooled_sentences(found: Pooled, has_predictors: bool) -> Iterator[str]:
    ratio = f", which is a ratio of {spread(found.ratio.pooled)}" if found.ratio else ""
    where = ", at their average predictors," if has_predictors else ","
    yield (
        f"Pooled over the {len(found.data):,} estimates{where} {called(found.response)} is "
        f"{spread(found.pooled)}{ratio}."
    )
    if not found.new_study:
        yield "That takes every study to measure the same effect, and is too sure if they do not."
        return
    new = f"a ratio of {spread(found.ratio.new_study)}" if found.ratio else spread(found.new_study)
    yield (
        f"Of the variation between their results{' that the predictors leave' * has_predictors}, "
        f"{spread(found.i_squared, True)} comes from real differences between studies, and the rest from "
        f"chance. In a new study, expect {new}."
    )


def _as_ratio(estimate: Estimate) -> Estimate:
    median, lower, upper = np.exp(np.array(_ends(estimate), float))
    return Estimate(mean=None, sd=None, median=median, lower=lower, upper=upper)


@np.errstate(over="ignore")
def pooled_sections(found: Pooled) -> list[Section]:
    """The table is on the plot's scale, so logarithms are given as ratios."""
    rows = (
        [
            each.name,
            figure(finite(np.exp(each.published.value)) if found.ratio else each.published.value),
            spread(_as_ratio(each.shrunken) if found.ratio else each.shrunken),
            figure(each.weight, 2, True),
        ]
        for each in found.data
    )
    columns = ["Study", "Published ratio" if found.ratio else _PUBLISHED, _SHRUNKEN, "Weight"]
    studies = Section("The studies", [forest_chart(found), table(columns, rows, len(found.data))])
    sd, share = spread(found.between_sd), spread(found.i_squared, True)
    text = (
        f"The true values of {called(found.response)} have an SD of {sd} between studies, and I² is {share}."
    )
    return [studies, Method("How much the studies differ", [text])] if found.between_sd else [studies]
