"""The plots and the report of a change-point job."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from scipy.special import expit, logit

from riskfit.analyses.change_points.changes import Changes, StoredChanges, read_changes
from riskfit.analyses.change_points.model import ChangeModel, build_model
from riskfit.analyses.change_points.paths import Paths
from riskfit.analyses.change_points.series import ChangePointSpec
from riskfit.charts import chart as c
from riskfit.charts.figures import rate_name, readable_scale, spread, times, value_names
from riskfit.charts.labels import called
from riskfit.charts.parameters import RANK, TRACE, density_plot, parameters_section
from riskfit.charts.plot import Plot, PlotOptions
from riskfit.charts.priors import Marginal
from riskfit.charts.report import INTERVALS, Report, Section, Table, table
from riskfit.expressions.values import label
from riskfit.jobs import Parent
from riskfit.posterior.estimates import Estimate
from riskfit.tables.periods import are_years
from riskfit.tables.roles import positions
from riskfit.wording import chance, counted

_BAND_DRAWS = 2000
_DAYS = {"day": (1, 1), "week": (7, 7), "month": (28, 31), "quarter": (90, 92), "year": (365, 366)}
_LASTING = "Without drift or season"


def _model(job: Parent) -> ChangeModel:
    return build_model(job.table(), ChangePointSpec.model_validate(job.model))


def change_point_priors(model: ChangeModel) -> dict[str, Marginal]:
    """Converts the model's priors, which are densities of a log or a logit, to the parameters' own scales."""
    rate = Marginal(lambda x: np.exp(model.rate_prior.log_density(np.log(x))) / x, (0, np.inf))
    if model.series.has_trials:
        rate = Marginal(lambda x: np.exp(model.rate_prior.log_density(logit(x))) / (x * (1 - x)), (0, 1))
    priors = {f"rate[{number + 1}]": rate for number in range(model.most_changes + 1)}
    if dispersion := model.dispersion_prior:
        name = model.family.extras[0].name
        priors[name] = Marginal(lambda x: np.exp(dispersion.log_density(np.log(x))) / x, (0, np.inf))
    return priors


def _unit(model: ChangeModel) -> tuple[str, int, bool]:
    """Gives the rate's name, what it is multiplied by to be read, and whether it is then a percentage."""
    series, spec = model.series, model.spec
    has_size = spec.trials or spec.exposure
    scale = readable_scale(series.counts.sum() / series.sizes.sum(), series.has_trials) if has_size else 1
    return rate_name(spec.count, spec.trials, spec.exposure, scale), scale, series.has_trials and scale == 1


def _changes_chart(job: Parent, options: PlotOptions) -> c.Chart:
    model, found = _model(job), read_changes(job.results)
    series, spec, colours = model.series, model.spec, {"Observed": c.BLACK, "Fitted, with 95% band": c.BLUE}
    periods, places, paths = series.times.to_list(), positions(series.times), job.results.frame("paths")
    drawn, to_rate = Paths.from_frame(paths.head(_BAND_DRAWS)), expit if series.has_trials else np.exp
    cycles = StoredChanges.model_validate(job.results.document("changes")).cycles
    eta = drawn.course(places, cycles, places, np.random.default_rng(0))(places)
    name, scale, is_share = _unit(model)
    low, middle, high = scale * to_rate(np.quantile(eta, [0.025, 0.5, 0.975], axis=1))
    lasting = scale * to_rate(np.median(drawn.eta(places, (places[0], places[-1])), axis=1))
    x = c.along("x", spec.time, periods)
    y = c.number("y", name, is_share, zero=True)
    observed, fitted = (c.colour_of(name) for name in colours)
    data = c.columns(
        x=periods, y=scale * series.counts / series.sizes, low=low, middle=middle, high=high, lasting=lasting
    )
    dots = {"size": 24 if len(periods) <= 200 else 6, "opacity": 0.7}
    layers = [
        c.layer("circle", dots, x=x, y=y, color=observed),
        c.layer("area", {"opacity": 0.25}, x=x, y=y | {"field": "low"}, y2={"field": "high"}, color=fitted),
        c.layer("line", x=x, y=y | {"field": "middle"}, color=fitted),
    ]
    if np.mean(drawn.wander.any(axis=1) | drawn.season.any(axis=1)) > 0.5:
        colours[_LASTING] = c.VERMILLION
        layers.append(c.layer("line", x=x, y=y | {"field": "lasting"}, color=c.colour_of(_LASTING)))
    views = [data | c.view(c.legend(colours), *layers, height=240)]
    notes = [found.verdict]
    if found.data:
        chances = np.sum(
            [[each.probability for each in change.probabilities] for change in found.data], axis=0
        )
        up = c.number("y", "Probability", percent=True, ticks=3, zero=True)
        style = {"color": c.VERMILLION, "strokeWidth": min(max(0.7 * c.WIDTH / len(periods), 1), 12)}
        bars = c.layer("rule", style, x=x, y=up, y2={"datum": 0})
        views.append(c.columns(x=periods[:-1], y=chances) | c.view(bars, height=80))
        notes.append("The bars give each period's probability of being the last of an old rate.")
    if spec.changes == "auto":
        notes.append("The fitted line averages over all the explanations.")
    return c.chart("Change points", notes, c.grid(views, 1, shared=["x"]))


_CHANGES = Plot("changes", "The series, its fitted rate and when it changed", _changes_chart)
_DENSITY = density_plot(lambda job: change_point_priors(_model(job)))
PLOTS = (_CHANGES, _DENSITY, TRACE, RANK)


def _period(periods: pl.Series) -> str:
    step = np.diff(positions(periods)).min(initial=np.inf)
    if periods.dtype == pl.Date:
        return next((name for name, (least, most) in _DAYS.items() if least <= step <= most), "period")
    return (
        "year"
        if periods.dtype.is_numeric() and step == 1 and are_years(periods[0], periods[-1])
        else "period"
    )


def _change_sentences(found: Changes, model: ChangeModel) -> Iterator[str]:
    rate, scale, is_share = _unit(model)
    rate += "" if model.spec.trials or model.spec.exposure else f" per {_period(model.series.times)}"
    periods = list(map(label, model.series.times))
    names = dict(zip(periods, value_names(*periods), strict=True))

    def when(time: object) -> str:
        return names.get(label(time), label(time))

    def level(estimate: Estimate) -> str:
        return spread(times(estimate, scale), is_share)

    for each in found.data:
        doubt = f" (or some time from {when(each.lower)} to {when(each.upper)})"
        yield (
            f"After {when(each.mode)}{doubt if each.lower != each.upper else ''}, {rate} went from "
            f"{level(each.before)} to {level(each.after)}: {spread(each.ratio)} times as much."
        )
    if trend := found.trend:
        yield (
            f"From {when(periods[0])} to {when(periods[-1])}, {rate} went from {level(trend.before)} to "
            f"{level(trend.after)}: {spread(trend.ratio)} times as much."
        )
    if found.rate:
        taken = "Averaged over its ups and downs" if found.explanation == "wandering" else "Taken as constant"
        yield f"{taken}, the rate of {rate} is {level(found.rate)}."


def _explanations(found: Changes) -> Table:
    wandering = found.wandering_probability
    constant = found.counts[0].probability - found.trend_probability - (wandering or 0)
    rows = [["A constant rate", chance(max(constant, 0))]]
    if wandering is not None:
        rows.append(["A level that merely wanders", chance(wandering)])
    rows.append(["A steady trend", chance(found.trend_probability)])
    rows += [
        [counted(each.changes, "abrupt change"), chance(each.probability)]
        for each in found.counts
        if each.changes
    ]
    return table(["Explanation", "Probability"], rows, len(rows))


def changes_report(job: Parent) -> Report:
    found, model = read_changes(job.results), job.model
    explanations = [_explanations(found)] if model["changes"] == "auto" else []
    return Report(
        f"Changes in {called(model['count'])}",
        [found.verdict, *_change_sentences(found, _model(job))],
        [
            Section("The series", [_CHANGES.chart(job), *explanations]),
            parameters_section(job),
        ],
        found.findings,
        [
            INTERVALS,
            "A change's date does not say what caused it. A change in how events are recorded looks the "
            "same.",
        ],
    )
