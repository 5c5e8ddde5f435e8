"""The series as a regression with terms over time, and the same regression as a filter reads it.

A level wanders, on top of a steady trend and a season. Shocks to it linger and fade. Related series share all
of that, and each also has its own level and its own lasting departures from the rest.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from riskfit.analyses.regression.distributions import Distributions, distributions
from riskfit.analyses.time_series.counts import Counts
from riskfit.analyses.time_series.filtering import TURBULENCE, TURBULENT_SHARE, Part, StateSpace
from riskfit.analyses.time_series.trends import drift_from_controls, steep_trend
from riskfit.arrays import Bools, Floats, Ints
from riskfit.draws import DrawReader
from riskfit.errors import InputError
from riskfit.expressions.tree import quoted_name
from riskfit.model.build import Built, build_design
from riskfit.model.design import Design
from riskfit.model.encoding import encode
from riskfit.model.families import FAMILIES
from riskfit.model.spec import RegressionSpec
from riskfit.tables.keys import table_of
from riskfit.wording import quoted

_OWN_COLUMNS = ("time", "series", "events", "size", "trend", "drift", "intervention")
_MOST_COEFFICIENTS = 60
# On the scale of the link and for one year: the SD of the trend, and the usual size of the level's wandering.
_TREND, _WANDER = 0.04, 0.035
# The SD of the treated series' own trend beside their controls', unless they were clearly leaving them.
_DRIFT = 0.02
# The scales of the priors on the other SDs. That of a series' own wandering is for one year too.
_SHOCK, _SEASON, _SERIES, _OWN_WANDER = 0.15, 0.15, 1, 0.05
_SHOCKS_SD = "sd_ar1(time)"
_LINGERING, _DISPERSION = "normal(0.8, 0.2)", "lognormal(4.5, 2.5)"
# The filter's level starts this loosely about the first counts.
_FIRST_LEVEL = 2.0
# A trend that is clearly beyond this many of its prior's SDs gets a prior as wide as itself.
_STEEP = 3


@dataclass(frozen=True)
class Cells:
    """Some periods of some series, with what a prediction needs to know of each."""

    periods: Ints
    series: Ints
    sizes: Floats
    predictors: pl.DataFrame


def cells_of(counts: Counts, chosen: Bools) -> Cells:
    periods, series = np.nonzero(chosen)
    predictors = table_of((each.name, each.gather(counts.rows[chosen])) for each in counts.predictors)
    return Cells(periods, series, counts.sizes[chosen], predictors)


def _per_year(counts: Counts) -> float:
    """Numbered periods are taken for months, unless their cycle says otherwise. This only scales priors."""
    return counts.clock.per_year or counts.spec.cycle or 12


def _column_names(counts: Counts) -> Iterator[str]:
    taken = {*_OWN_COLUMNS, *counts.spec.predictors}
    for name in counts.spec.predictors:
        if name in _OWN_COLUMNS:
            while name in taken:
                name += "_"
        yield name


def _table(counts: Counts, cells: Cells) -> pl.DataFrame:
    line, sizes = counts.clock.timeline, cells.sizes
    times = line.times(cells.periods)
    if line.unit == "month" and counts.spec.size is None:
        # February has fewer accidents for having fewer days.
        sizes = (
            (line.times(cells.periods + 1) - times).dt.total_days().to_numpy() * _per_year(counts) / 365.25
        )
    own = {
        "time": times,
        "series": pl.Series(counts.labels).gather(cells.series),
        "size": pl.Series(sizes),
        "trend": pl.Series(cells.periods / _per_year(counts)),
        "drift": pl.Series(cells.periods / _per_year(counts) * counts.treated[cells.series]),
        "intervention": pl.Series(counts.under_rule(cells.periods, cells.series).astype(float)),
    }
    return table_of([*own.items(), *zip(_column_names(counts), cells.predictors, strict=True)])


def _seasons(counts: Counts) -> Iterator[str]:
    line = counts.clock.timeline
    if line.per_year and line.per_year >= 2:
        yield "time"
    if line.period == "day":
        yield 'time, period="week"'
    # Numbers such as 2019.25 are years, and so have a year's season.
    yearly = round(counts.clock.per_year or 0) if line.unit == "own" else 0
    if (cycle := counts.spec.cycle or yearly) > 1:
        yield f"time, period={cycle * line.step:.15g}"


def _regression(counts: Counts, has_rule: bool) -> RegressionSpec:
    step = _per_year(counts) ** -0.5
    scales = {"ar1(time)": _SHOCK}
    scales |= {f"season({each})": _SEASON for each in _seasons(counts)}
    trend = steep_trend(counts, _per_year(counts), _STEEP * _TREND, any(_seasons(counts))) or _TREND
    terms, priors = ["trend", "rw1(time)"], {"b_trend": f"normal(0, {trend:.3g})", "rho": _LINGERING}
    if not counts.treated.all():
        terms.append("drift")
        drift = max(2 * drift_from_controls(counts, _per_year(counts)), _DRIFT)
        priors["b_drift"] = f"normal(0, {drift:.3g})"
    # A short record cannot rule out slow wandering, so this prior keeps its SD away from zero.
    priors["sd_rw1(time)"] = f"lognormal({np.log(_WANDER * step):.3g}, 0.5)"
    priors["shape" if counts.spec.trials is None else "phi"] = _DISPERSION
    if len(counts.names) > 1:
        scales["rw1(time, by=series)"] = _OWN_WANDER * step
        terms.append("(1 | series)")
        priors["sd_series"] = f"student_t(3, 0, {_SERIES})"
    if has_rule:
        terms.append("intervention")
        priors["b_intervention"] = "normal(0, 0.5)"
    for term, scale in scales.items():
        priors["sd_" + term.replace(" ", "").replace('"', "")] = f"student_t(3, 0, {scale:.3g})"
    side = " + ".join([*terms, *map(quoted_name, _column_names(counts)), *scales])
    if counts.spec.trials is not None:
        return RegressionSpec(
            formula=f"events | trials(size) ~ {side}", family="beta_binomial", priors=priors
        )
    return RegressionSpec(formula=f"events ~ {side} + offset(log(size))", family="negbinomial", priors=priors)


def build_model(counts: Counts, used: Bools) -> Built:
    """Builds the regression of the chosen counts. It has a step for the intervention if any is under that."""
    cells = cells_of(counts, used)
    for at, values in enumerate(cells.predictors):
        if values.n_unique() == 1:
            when = "" if (used == counts.seen).all() else " without the intervention"
            detail = (
                f"{quoted(values.name)} never varies{when}, so its effect cannot be learnt. Leave it out."
            )
            raise InputError("constant_predictor", detail, f"/predictors/{at}")
    if (
        sum(each.n_unique() if each.dtype == pl.String else 1 for each in cells.predictors)
        > _MOST_COEFFICIENTS
    ):
        detail = f"The predictors and their categories come to more than {_MOST_COEFFICIENTS}. Use fewer."
        raise InputError("too_many_terms", detail, "/predictors")
    table = _table(counts, cells).hstack([pl.Series("events", counts.events[used])])
    try:
        return build_design(table, _regression(counts, bool(table["intervention"].sum())))
    except InputError as error:
        raise InputError(
            error.code, error.detail, "/predictors" if counts.spec.predictors else "/time"
        ) from None


def predictive(
    counts: Counts, design: Design, cells: Cells, read: DrawReader, draws: int, seed: int
) -> Distributions:
    """Gives the cells' distributions. Periods past the fit's last share one path in each draw."""
    matrices = encode(design, _table(counts, cells))
    turbulence = np.where(np.arange(draws) % round(1 / TURBULENT_SHARE), 1, TURBULENCE)

    def read_turbulent(names: Sequence[str]) -> Floats:
        # The fitted periods have their shocks already, so the SD reaches only the periods to come.
        values = read(names)
        if _SHOCKS_SD in names:
            return np.where(np.equal(names, _SHOCKS_SD)[:, None], values * turbulence, values)
        return values

    return distributions(design.layout, matrices, read_turbulent, draws, new_period_seed=seed)


def check_cells(counts: Counts, design: Design, cells: Cells) -> None:
    """Refuses cells that the design cannot predict, such as those with a category that it never saw."""
    encode(design, _table(counts, cells))


def state_space(counts: Counts, built: Built) -> StateSpace:
    """Reads the terms and priors off the regression of all the counts, so that the two cannot differ."""
    layout, matrices, seen = built.design.layout, built.observations.matrices, counts.seen
    predictor, columns, family = layout.predictors[0], matrices.predictors[0], FAMILIES[layout.family]

    def gridded(values: Floats) -> Floats:
        grid = np.zeros((*seen.shape, *values.shape[1:]))
        grid[seen] = values
        return grid

    ones, population = np.ones((*seen.shape, 1)), columns.population.toarray()
    scales = np.array([each.prior.arguments[-1] for each in predictor.coefficients])
    parts = [Part(ones, _FIRST_LEVEL), Part(gridded((population - population[0]) * scales), 1.0)]
    parts += [Part(ones, term.sds[0].prior, is_own=True) for term in predictor.groups]
    for term, pooled in zip(predictor.penalised, columns.penalised, strict=True):
        rho = term.precision.rho.prior if term.precision and term.precision.rho else None
        is_own = "by=" in term.sd.name
        parts.append(Part(gridded(pooled.values), term.sd.prior, is_own, rho, walks=term.form == "rw1"))

    events, trials, offset = counts.events, gridded(matrices.trials), gridded(columns.offset)
    first = seen & (seen.any(axis=1).cumsum() == 1)[:, None]
    rest = (trials - events)[first].sum() + 0.5 if family.has_trials else np.exp(offset[first]).sum()
    level = np.log((events[first].sum() + 0.5) / rest)
    return StateSpace(
        family, layout.constants[0].prior, tuple(parts), events, trials, offset + level, seen, seen
    )
