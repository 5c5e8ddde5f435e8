"""Plots of what a predictor does to the outcome: its average effects, and its fitted curve over the data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from riskfit.analyses.regression.effects.curves import (
    BAND_LEVELS,
    Curve,
    CurveOptions,
    Curves,
    curves,
    curves_work,
    plan_curves,
)
from riskfit.analyses.regression.effects.effects import Effects
from riskfit.analyses.regression.effects.predictors import compared_groups, predictors
from riskfit.analyses.regression.effects.scenario import Scenario
from riskfit.analyses.regression.fitted import (
    Abridged,
    FittedModel,
    affordable,
    few_rows,
    fitted_to,
    with_fewest_draws,
)
from riskfit.analyses.regression.groups.plots import level_positions
from riskfit.analyses.regression.outcome import ScaledLabel, outcome_name, usual_risk_by
from riskfit.analyses.regression.units import readable, scale_of
from riskfit.analyses.row_groups import group_rows
from riskfit.arrays import Ints, renumbered
from riskfit.charts import chart as c
from riskfit.charts.chart import MOST_PANELS, USUAL_PANELS
from riskfit.charts.figures import contrast_name, subgroup_name
from riskfit.charts.intervals import Span, interval_chart
from riskfit.charts.labels import called
from riskfit.charts.plot import PlotOptions
from riskfit.errors import InputError, suggestion
from riskfit.expressions.values import label
from riskfit.jobs import Input, Parent
from riskfit.model.design import Design
from riskfit.model.inputs import size_columns
from riskfit.model.levels import MISSING
from riskfit.model.rows import rows_of
from riskfit.tables.roles import positions
from riskfit.tables.timeline import as_times

_MOST_ROWS, _MOST_DOTS = 20_000, 40
_READING = (
    "The line is the median of the average outcome, and the bands hold it with 50, 80 and 95% probability."
)


def _spans(effect: Effects, is_alone: bool) -> list[Span]:
    name = contrast_name(effect.variable, effect.from_, effect.to)
    # Two contrasts can be split into the same subgroups, and each row of the plot needs its own name.
    prefix = "" if is_alone else f"{name}, "
    subgroups = [Span.of(prefix + subgroup_name(each.by), each.difference) for each in effect.data]
    return [Span.of(name, effect.difference), *subgroups]


def effects_chart(
    abridged: Abridged[Sequence[Effects]], design: Design | None = None, level: float = 0.95
) -> c.Chart:
    found = abridged.answer
    axis = c.number("centre", "Change in the outcome")
    if found:
        name, is_risk = outcome_name(found[0].outcome, design), found[0].outcome.is_risk
        axis = c.number("centre", f"Change in {name}{' (points)' if is_risk else ''}", is_risk)
    notes = [
        f"The average change over the fitted rows, with all else as it was. Medians and {level * 100:g}% "
        "intervals."
    ]
    alike = [effect for effect in found if effect.outcome == found[0].outcome]
    spans = [span for effect in alike for span in _spans(effect, len(alike) == 1)]
    return interval_chart("Effects", [*notes, *abridged.notes], spans, axis, 0, "Subgroups")


def numeric_predictors(design: Design) -> list[Input]:
    """Lists the predictors with a range to draw along.

    Those whose slope varies by group come first, and sizes and flags come last.
    """
    sloped = {name for each in design.recipes[0].groupings for term in each.terms for name in term.columns}
    ranged = [each for each in predictors(design) if not each.levels and each.minimum != each.maximum]
    sizes = size_columns(design)
    flags = {each.name for each in ranged if (each.minimum, each.maximum) == (0, 1)}
    return sorted(ranged, key=lambda each: (each.name in flags, each.name in sizes, each.name not in sloped))


def _key_name(key: Mapping[str, Any]) -> str:
    return ":".join(MISSING if value is None else label(value) for value in key.values())


def _panel_name(key: Mapping[str, Any]) -> str:
    """Names a panel by its level, and adds the column's name where the level is a bare number."""
    is_text = all(isinstance(value, str) for value in key.values())
    return _key_name(key) if is_text else f"{called(':'.join(key), 20)} {_key_name(key)}"


def _panel_columns(fitted: FittedModel, group: str | None) -> list[str]:
    known = {each.name: list(each.columns) for recipe in fitted.design.recipes for each in recipe.groupings}
    if group is None:
        return next((known[name] for name in compared_groups(fitted.design)), [])
    if group not in known and group not in fitted.table:
        hint = suggestion(group, [*known, *fitted.table.columns])
        raise InputError("unknown_group", f"There is no group or column '{group[:80]}'.{hint}", "/group")
    return known.get(group, [group])


def _chosen_rows(fitted: FittedModel, by: list[str], levels: Sequence[str]) -> tuple[Ints, list[str]]:
    grouping = group_rows(rows_of(fitted.table, by, {}).table[fitted.observations.rows], by)
    if len(chosen := level_positions(levels, list(map(_key_name, grouping.keys)))) > MOST_PANELS:
        raise InputError(
            "too_many_levels", f"This plot shows at most {MOST_PANELS} levels. Name fewer.", "/levels"
        )
    notes = []
    if not chosen:
        chosen = np.argsort(-np.bincount(grouping.group), kind="stable")[:USUAL_PANELS].tolist()
        if len(grouping.keys) > USUAL_PANELS:
            notes = [
                f"These {USUAL_PANELS} of {len(grouping.keys):,} have most rows; name others in `levels`."
            ]
    return fitted.observations.rows[np.isin(grouping.group, chosen)], notes


@np.errstate(all="ignore")
def _dots(asked: Scenario, scale: int) -> list[list[dict[str, Any]]]:
    """Returns each panel's observed rates, pooling the rows at one value or in one stretch."""
    seen, rows = asked.fitted.observations, asked.fitted.known(asked.subgroups.rows)
    at, x = np.searchsorted(seen.rows, rows.positions), rows.table.get_column(asked.variable.name)
    x = as_times(x.name, x) if x.dtype == pl.String else x
    events = (seen.weights * asked.outcome.observed(seen.response))[at]
    sizes, places = (seen.weights * asked.outcome.sizes(seen.matrices))[at], positions(x)
    is_known = ~np.isnan(places + events + sizes)
    # A single yes or no says too little to draw.
    most = _MOST_DOTS // 4 if asked.outcome.family.support in ("binary", "ordered") else _MOST_DOTS

    def pooled(own: Ints) -> list[dict[str, Any]]:
        distinct = np.unique(places[own])
        stretch = renumbered(distinct.searchsorted(places[own]) * most // max(len(distinct), 1))[1]
        size = np.bincount(stretch, sizes[own])
        centres, ys = (np.bincount(stretch, each[own]) / size for each in (places * sizes, scale * events))
        xs = centres.round().astype("datetime64[D]") if x.dtype == pl.Date else centres
        return [
            dict(zip(("x", "y", "size"), dot, strict=True)) for dot in zip(xs.tolist(), ys, size, strict=True)
        ]

    grouping = asked.subgroups.grouping
    return [pooled(np.flatnonzero(is_known & (grouping.group == at))) for at in range(len(grouping.keys))]


def _layers(curve: Curve, dots: Sequence[Mapping[str, Any]], x: c.Part, y: c.Part) -> list[c.Part]:
    values = [point.value for point in curve.points]
    layers = [
        c.columns(
            x=values,
            y=[point.bands[at].lower for point in curve.points],
            top=[point.bands[at].upper for point in curve.points],
        )
        | c.layer("area", {"color": c.BLUE, "opacity": 0.16, "clip": True}, x=x, y=y, y2={"field": "top"})
        for at in range(len(BAND_LEVELS))
    ]
    line = c.layer("line", {"color": c.BLUE}, x=x, y=y)
    layers.append(c.columns(x=values, y=[point.median for point in curve.points]) | line)
    if dots:
        size = {"field": "size", "type": "quantitative", "legend": None, "scale": {"range": [8, 70]}}
        layers.append(
            c.rows(dots) | c.layer("circle", {"color": c.BLACK, "opacity": 0.55}, x=x, y=y, size=size)
        )
    return layers


def curves_chart(
    found: Curves,
    dots: Sequence[Sequence[Mapping[str, Any]]] = (),
    notes: Sequence[str] = (),
    design: Design | None = None,
) -> c.Chart:
    name, shown = outcome_name(found.outcome, design), found.data[:MOST_PANELS]
    title, values = (
        f"The {name.removesuffix(',')}, by {called(found.variable)}",
        [point.value for point in shown[0].points],
    )
    if len(shown) < len(found.data):
        notes = [*notes, f"These are the first {len(shown)} of {len(found.data):,} curves."]
    if shown[0].observed_range is None or not all(map(c.is_on_a_line, values)):
        spans = [
            Span.of(" ".join([_key_name(curve.by), label(point.value)]).strip(), point)
            for curve in shown
            for point in curve.points
        ]
        axis = c.number("centre", name, found.outcome.is_risk)
        return interval_chart(title, ["Medians and 95% intervals.", *notes], spans, axis, noun="Values")
    ticks = 7 if len(shown) == 1 else 4
    x, y = c.along("x", found.variable, values, ticks), c.number("y", name, found.outcome.is_risk, ticks)
    points = [point for curve in shown for point in curve.points]
    heights = [*(point.median for point in points), *(dot["y"] for panel in dots for dot in panel)]
    notes = [*notes, *c.capped(y, heights, [point.upper for point in points])]
    if len(shown) == 1 and not shown[0].by:
        return c.chart(title, [_READING, *notes], c.view(*_layers(shown[0], dots[0] if dots else (), x, y)))
    y["title"] = c.wrapped(y["title"])
    panels = [
        c.panel(_panel_name(curve.by), *_layers(curve, dots[at] if dots else (), x, y), height=125)
        for at, curve in enumerate(shown)
    ]
    return c.chart(title, [_READING, *notes], c.grid(panels, shared=("x", "y")))


def ribbons(job: Parent, options: PlotOptions, is_overview: bool = False) -> c.Chart:
    """`is_overview` draws one curve for all the groups, from as few draws as a picture needs."""
    whole = fitted_to(job.results, job.table())
    names = [each.name for each in numeric_predictors(whole.design)]
    if (variable := options.variable or names[0]) not in names:
        detail = f"'{variable[:80]}' is not a predictor of numbers or dates.{suggestion(variable, names)}"
        raise InputError("unknown_variable", detail, "/variable")
    by = [] if is_overview else _panel_columns(whole, options.group)
    chosen, notes = _chosen_rows(whole, by, options.levels)
    rows = few_rows(len(chosen), job.sampler.seed, _MOST_ROWS)
    part = fitted_to(job.results, whole.table, chosen[rows.answer])
    fitted = with_fewest_draws(part) if is_overview else Abridged(part)
    plan = plan_curves(
        fitted.answer, CurveOptions(variable=variable, by=by, risk_by=usual_risk_by(whole.design))
    )
    if not is_overview:
        fitted = affordable(part, curves_work(plan))
        plan = replace(plan, scenario=replace(plan.scenario, fitted=fitted.answer))
    found = readable(curves(plan), scale_of(job))
    scale = found.outcome.scale if isinstance(found.outcome, ScaledLabel) else 1
    notes = [
        "The data are not drawn, since some are censored."
        if (is_censored := whole.design.response.is_censored)
        else "Dots are the data, unadjusted, and larger where they pool more.",
        *notes,
        *rows.notes,
        *fitted.notes,
        *(each.detail for each in plan.scenario.notices),
    ]
    return curves_chart(found, () if is_censored else _dots(plan.scenario, scale), notes, whole.design)
