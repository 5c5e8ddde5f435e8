"""The comparisons that a report makes by default: which values of a predictor, and in which subgroups."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, pairwise, product

import numpy as np
import polars as pl
from scipy.special import ndtri

from riskfit.analyses.regression.effects.derived import derivations
from riskfit.analyses.regression.effects.effects import Effect, EffectPlan, split_effects
from riskfit.analyses.regression.effects.predictors import bands, moderators, variables_reading
from riskfit.analyses.regression.fitted import FittedModel
from riskfit.analyses.row_groups import RowGroups
from riskfit.arrays import Floats, Ints
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import Call, Chain, quoted_name, walk
from riskfit.jobs import Input
from riskfit.model.design import Design, Variable
from riskfit.model.levels import Levels, Value, positions
from riskfit.model.rows import rows_of
from riskfit.model.terms.kinds import variable_values
from riskfit.posterior.estimates import Estimate

_BENDS = ("^", "*", "abs(", "sin(", "cos(", "else(")
_CYCLES = ("quarter", "month", "day", "weekday", "day_of_year", "hour", "sin", "cos")
# In standard deviations of a seasonal term, tried in turn. The last is about three days of a yearly wave.
_SEASON_TOLERANCES = (1e-6, 0.02, 0.07)
_STARTS_TRIED = 20
_MOST_SPLITS, _MOST_SUBGROUPS = 3, 24
# Two effects differ materially if one is less than this share of the other, or has the opposite sign.
_MATERIAL_SHARE = 2 / 3


def _is_seasonal(variable: Variable) -> bool:
    parts = list(walk(parse(variable.expression)))
    functions = {part.function for part in parts if isinstance(part, Call)}
    wraps = any(isinstance(part, Chain) and "%%" in part.operators for part in parts)
    return (
        len(variable.columns) == 1
        and "year" not in functions
        and (wraps or not functions.isdisjoint(_CYCLES))
    )


def seasons_beside_trend(design: Design, column: str) -> list[Variable]:
    """Returns the column's cyclic terms, such as `month(date)`, if it also enters as a trend."""
    readers = variables_reading(design, column)
    seasons = list(filter(_is_seasonal, readers))
    return seasons if len(seasons) < len(readers) else []


def contrasts_of(fitted: FittedModel, column: Input) -> list[tuple[Value, Value]]:
    """Sets other levels against the reference, or a number's higher quantiles against its lower.

    The most telling contrasts come first, so that a caller who has room for only some can take those.
    """
    seasons = seasons_beside_trend(fitted.design, column.name)
    readers = [each for each in variables_reading(fitted.design, column.name) if each not in seasons]
    values = fitted.values_of(column.name)
    weights = fitted.observations.weights
    if values.has_nulls():
        values, weights = values.drop_nulls(), weights[values.is_not_null().to_numpy()]
    if not len(values):
        return []
    levels = next((each.levels for each in readers if each.expression == quoted_name(column.name)), None)
    # Months written as text can enter as a trend.
    is_time = all(not each.levels and "date(" in each.expression for each in readers)
    if levels or (column.levels and not is_time):
        levels = levels or Levels(type=column.type, labels=tuple(column.levels or ()))
        return _of_levels(levels, values, weights, _departures(fitted, readers, levels))
    if column.type == "text" and column.minimum is None and not is_time:
        return []

    distinct = values.unique().sort()
    written = distinct.cast(pl.String) if column.type == "date" else distinct
    if len(readers) == 1 and readers[0].levels and _is_seasonal(readers[0]):
        # With no trend, the first value in each season stands for it.
        [season] = _values(fitted.design, readers, distinct)
        first, *others = written.gather(np.unique(season, return_index=True)[1])
        return [(first, each) for each in others]
    running = np.cumsum(np.bincount(values.rank("dense").to_numpy() - 1, weights))
    shares = np.array([0.1, 0.5, 0.9] if _can_bend(fitted, column.name, readers) else [0.25, 0.75])
    cut_points = np.unique(np.searchsorted(running, shares * running[-1]))
    # A threshold or a hinge can lie beyond all the cut points, where it would seem to have no effect.
    own = [each for each in readers if each.columns == (column.name,)]
    if len(cut_points) == 1 or not all(
        np.ptp(each, axis=0).any() for each in _values(fitted.design, own, distinct[cut_points])
    ):
        cut_points = np.unique([0, *cut_points[1:-1], len(distinct) - 1])
    if seasons:
        cut_points = _in_one_season(fitted.design, seasons, distinct, cut_points)
    return list(pairwise(written.gather(cut_points)))


def _can_bend(fitted: FittedModel, column: str, readers: list[Variable]) -> bool:
    """Tells whether the effect may have a peak or a step, which the quartiles alone could miss."""
    has_curve = any(each.sources == (column,) for each in derivations(fitted))
    return (
        has_curve
        or len(readers) > 1
        or any(each.polynomial or each.spline or each.levels for each in readers)
        or any(mark in each.expression for each in readers for mark in _BENDS)
    )


def _values(design: Design, variables: list[Variable], values: pl.Series) -> Iterator[Floats | Ints]:
    """Yields values × columns for each variable. They all read one column, which takes these values."""
    for each in variables:
        rows = rows_of(pl.DataFrame({each.columns[0]: values}), each.columns, design.types)
        yield variable_values(each, rows).reshape(len(values), -1)


def _departures(fitted: FittedModel, readers: list[Variable], levels: Levels) -> Floats | None:
    """Returns how far each level's coefficient is from zero, less its doubt, where the levels have any."""
    known = fitted.design.layout.classes()
    names = {
        at: name
        for at, level in enumerate(levels.names)
        for each in readers
        if (name := f"b_{each.label}[{level}]") in known
    }
    if len(names) < max(len(levels.names) - 1, 1):
        return None
    draws, found = fitted.read(list(names.values())), np.zeros(len(levels.names))
    found[list(names)] = np.abs(draws.mean(axis=1)) - draws.std(axis=1)
    return found


def _of_levels(
    levels: Levels, values: pl.Series, weights: Floats, departures: Floats | None
) -> list[tuple[Value, Value]]:
    """Takes first the levels that depart most, or else the commonest, but a number's highest before any."""
    if (sizes := departures) is None:
        sizes = np.bincount(positions(levels, values)[0], weights, len(levels.labels)).astype(float)
    named = [at for at, name in enumerate(levels.labels) if name is not None]
    if levels.type in ("integer", "number"):
        sizes[named[-1]] = np.inf
    reference, *others = named
    return [(levels.names[reference], levels.names[at]) for at in sorted(others, key=lambda at: -sizes[at])]


def _in_one_season(design: Design, seasons: list[Variable], distinct: pl.Series, cut_points: Ints) -> Ints:
    """Moves the cut points to the nearest fitted values at which every seasonal term is the same.

    It returns none where no season comes twice, since the trend cannot then be told from the cycle.
    """
    terms = list(_values(design, seasons, distinct))
    # Levels are whole positions, so a difference in any of them is far past every tolerance.
    units = [
        1 if each.levels else term.std(axis=0) + 1e-300 for each, term in zip(seasons, terms, strict=True)
    ]
    scaled = np.hstack([term / unit for term, unit in zip(terms, units, strict=True)])
    for tolerance, start in product(
        _SEASON_TOLERANCES, np.linspace(cut_points[0], 0, _STARTS_TRIED).astype(int)
    ):
        alike = np.flatnonzero((np.abs(scaled - scaled[start]) <= tolerance).all(axis=1))
        nearest = np.unique(alike[np.abs(alike - cut_points[:, None]).argmin(axis=1)])
        if len(nearest) > 1 and np.ptp(nearest) >= np.ptp(cut_points) / 2:
            return nearest
    return cut_points[:0]


def splits(plan: EffectPlan) -> list[EffectPlan]:
    """Returns the plan split by the other columns of each interaction, with a number cut into thirds."""
    asked = plan.scenario
    design, chosen = asked.fitted.design, asked.subgroups
    products = [each.sources for each in asked.followers if len(each.sources) > 1]
    candidates = (
        tuple(name for name in names if name not in asked.moved)
        for names in (*moderators(design, asked.variable.name), *products)
    )
    found: list[EffectPlan] = []
    known = asked.fitted.known(chosen.rows).table
    for names in filter(None, dict.fromkeys(candidates)):
        most_ranges = 3 if len(names) == 1 else 2
        parts = [bands(design, known.get_column(name), chosen.weights, most_ranges) for name in names]
        cells, group = np.unique(
            np.column_stack([each.member for each in parts]), axis=0, return_inverse=True
        )
        if 1 < len(cells) <= _MOST_SUBGROUPS and len(found) < _MOST_SPLITS:
            keys = [
                {name: part.names[at] for name, part, at in zip(names, parts, cell, strict=True)}
                for cell in cells
            ]
            found.append(split_effects(plan, replace(chosen, grouping=RowGroups(keys, group.ravel()))))
    return found


@np.errstate(all="ignore")
def _gap(one: Estimate | None, other: Estimate | None, is_ratio: bool) -> tuple[float, bool] | None:
    """Returns how many SDs apart two effects are, taken as independent, and whether that is material."""
    if one is None or other is None:
        return None
    centres, sds = np.array([[one.median, other.median], [one.sd, other.sd]], dtype=float)
    if is_ratio:
        centres, sds = np.log(centres), sds / centres
    gap, sd = np.ptp(centres), np.hypot(*sds)
    if not sd > 0:
        return None
    return float(gap / sd), bool(gap > (1 - _MATERIAL_SHARE) * np.abs(centres).max())


def disagreement(subgroups: Sequence[Effect]) -> float:
    """Returns the clearest material gap between two subgroups' effects in SDs, or zero if there is none.

    A gap must be clear as a difference and as a ratio, since one of those figures fits all where it is not.
    """
    ordered = sorted(subgroups, key=lambda each: each.difference.median or 0)
    half, count = _MOST_SUBGROUPS // 2, len(subgroups)
    needed, largest = -ndtri(0.05 / max(count * (count - 1), 2)), 0.0
    for one, other in combinations(ordered if count <= 2 * half else ordered[:half] + ordered[-half:], 2):
        both = _gap(one.difference, other.difference, False), _gap(one.ratio, other.ratio, True)
        gaps = list(filter(None, both))
        if (
            gaps
            and any(is_material for _, is_material in gaps)
            and (sds := min(sds for sds, _ in gaps)) > needed
        ):
            largest = max(largest, sds)
    return largest
