"""The map of a fit, and its part of a report."""

from dataclasses import replace
from functools import partial

import numpy as np
import shapely

from riskfit.analyses.regression.fitted import Abridged, cached, fitted_to
from riskfit.analyses.regression.maps.outlines import (
    GIVE_BOUNDARIES,
    cell_boxes,
    eastward_first,
    named_shapes,
    place_names,
    stretch_of,
)
from riskfit.analyses.regression.maps.rates import AreaRates, area_rates, group_of_areas
from riskfit.analyses.regression.outcome import outcome_name
from riskfit.analyses.regression.units import scale_of, scaled_label
from riskfit.charts import chart as c
from riskfit.charts.figures import ends, figure, spread
from riskfit.charts.maps import Shading, cell_panels, outline_panels, probability_colours, rate_colours
from riskfit.charts.plot import NO_OPTIONS, Plot, PlotOptions, attempted
from riskfit.charts.report import Section
from riskfit.errors import InputError
from riskfit.jobs import Parent
from riskfit.model.areas import areas_of, match_neighbours
from riskfit.model.design import Design, stored_design
from riskfit.model.neighbours import Neighbours
from riskfit.tables.boundaries import flattened, is_boundaries
from riskfit.wording import counted, listed

_LIKELY, _LEADING, _MOST_WITH_FIGURES = 0.95, 3, 40


def has_map(job: Parent) -> bool:
    if (areas := areas_of(stored_design(job.results))) and areas.grid:
        return True
    return (boundaries := job.neighbours()) is not None and is_boundaries(boundaries)


def _areas(job: Parent, design: Design) -> Neighbours:
    if areas := areas_of(design):
        return areas
    boundaries = job.neighbours()
    assert boundaries is not None
    groups = [each.name for recipe in design.recipes for each in recipe.groupings]
    try:
        return match_neighbours(boundaries, job.table(), groups, design.response.columns)
    except InputError as error:
        raise InputError(error.code, error.detail, "/boundaries") from None


def mapped_group(job: Parent) -> str | None:
    """Names the group whose levels are the map's areas, if there is one."""
    design = stored_design(job.results)
    return group_of_areas(design, _areas(job, design))


def _rates(job: Parent, areas: Neighbours, options: PlotOptions) -> Abridged[AreaRates]:
    def work_out() -> Abridged[AreaRates]:
        return area_rates(fitted_to(job.results, job.table()), areas, options.threshold, options.adjusted)

    # A model with no areas of its own takes them from the caller's boundaries, which vary.
    is_standard = options == NO_OPTIONS and areas_of(stored_design(job.results))
    found = cached(job, "map", work_out) if is_standard else work_out()
    rates, scale = found.answer, scale_of(job)
    names = "raw", "smoothed", "lower", "upper", "threshold", "overall"
    figures = {name: scale * getattr(rates, name) for name in names}
    return replace(found, answer=replace(rates, outcome=scaled_label(rates.outcome, scale), **figures))


def _draw(job: Parent, options: PlotOptions, shows_raw: bool = True) -> c.Chart:
    design = stored_design(job.results)
    areas = _areas(job, design)
    shapes = None if areas.grid else named_shapes(job.neighbours(), areas.columns[0], areas.areas)
    is_drawn = np.ones(len(areas.areas), bool) if shapes is None else ~shapely.is_missing(shapes)
    found = _rates(job, areas, options)
    rates, unit = found.answer, "cell" if areas.grid else "area"
    what, is_risk = outcome_name(rates.outcome, design), rates.outcome.is_risk
    limit = figure(rates.threshold, percent=is_risk)
    colours = rate_colours(rates.smoothed[is_drawn], what, is_risk)
    kind = " and adjusted" if options.adjusted else ""
    shadings = [
        Shading("Raw, adjusted" if options.adjusted else "Raw", rates.raw[is_drawn], colours),
        Shading(f"Smoothed{kind}", rates.smoothed[is_drawn], colours),
        Shading(
            f"Probability of being above {limit}", rates.p_above[is_drawn], probability_colours("probability")
        ),
    ][not shows_raw :]
    names = [name for name, is_kept in zip(areas.areas, is_drawn, strict=True) if is_kept]
    if areas.grid:
        boxes, titles = cell_boxes(areas, areas.grid), [areas.columns[at] for at in eastward_first(areas)]
        body = cell_panels(names, boxes, titles, stretch_of(areas, boxes), shadings)
    else:
        assert shapes is not None
        body = outline_panels(names, flattened(shapes[is_drawn]), shadings)
    notes = [
        f"A raw figure is mostly chance where there is little data. The smoothed one is the model's median "
        f"for the {unit}{', with what the predictors explain taken out' if options.adjusted else ''}.",
        f"Over all the data it is {figure(rates.overall, percent=is_risk)}.",
        "The most extreme figures share the colours at the ends.",
    ]
    if np.isnan((rates.raw if shows_raw else rates.smoothed)[is_drawn]).any():
        is_borrowed = shows_raw and (np.isnan(rates.raw) & ~np.isnan(rates.smoothed)).any()
        notes.append(
            f"Grey {unit}s have no data{', and are smoothed from their neighbours' * int(is_borrowed)}."
        )
    if absent := int((~is_drawn).sum()):
        notes.append(f"The boundaries lack {counted(absent, 'area')}.")
    return c.chart(f"Where the {what} is high", [*notes, *found.notes], body)


MAP = Plot(
    "map",
    "Each area's raw and smoothed figure, and the chance that it is high",
    _draw,
    ("threshold", "adjusted", "boundaries"),
    has_map,
    otherwise=f"A map needs a grid or boundaries. {GIVE_BOUNDARIES}",
)


def map_sentences(job: Parent) -> tuple[str, list[str]]:
    """Gives the finding, and the rest of the high areas, whose list is long and so ends the answer."""
    design = stored_design(job.results)
    rates = _rates(job, areas := _areas(job, design), NO_OPTIONS).answer
    units, is_risk = "cells" if areas.grid else "areas", rates.outcome.is_risk
    high = np.flatnonzero(rates.p_above >= _LIKELY)
    text = (
        f"In {f'{len(high):,}' if len(high) else 'none'} of the {len(areas.areas):,} {units}, the "
        f"{outcome_name(rates.outcome, design)} is at least {_LIKELY:.0%} likely to be above the overall "
        f"{figure(rates.overall, percent=is_risk)}."
    )
    names, order = place_names(areas), high[np.argsort(-rates.smoothed[high])].tolist()
    leading = [f"{c.short(names[at])} at {spread(rates.estimate(at), is_risk)}" for at in order[:_LEADING]]
    if leading:
        text += f" It is highest in {listed(leading, quote=False)}."
    has_figures = len(order) <= _MOST_WITH_FIGURES
    others = [
        c.short(names[at]) + (f" ({ends(rates.estimate(at), is_risk)[0]})" if has_figures else "")
        for at in order[_LEADING:]
    ]
    rest = listed(others, len(others), quote=False)
    return text, [f"The other {units} where it is high, from the highest, are {rest}."] if rest else []


def map_section(job: Parent) -> Section:
    # With the raw figures too, it would be taller than a printed page has room for.
    return Section("On the map", attempted(replace(MAP, draw=partial(_draw, shows_raw=False)), job))
