"""The list of a regression's plots."""

from collections.abc import Callable
from dataclasses import replace

from riskfit.analyses.regression import overview
from riskfit.analyses.regression.checks import plots as checks
from riskfit.analyses.regression.checks.records import Checks
from riskfit.analyses.regression.effects.plots import effects_chart, numeric_predictors, ribbons
from riskfit.analyses.regression.effects.predictors import compared_groups, predictors
from riskfit.analyses.regression.fitted import Abridged
from riskfit.analyses.regression.groups.areas import spatial_groups
from riskfit.analyses.regression.groups.plots import funnel, league_chart, shrinkage_chart
from riskfit.analyses.regression.maps.plot import MAP
from riskfit.analyses.regression.outcome import response_name
from riskfit.analyses.regression.pooling.report import forest_chart
from riskfit.analyses.regression.pooling.studies import pooled
from riskfit.analyses.regression.screening.plots import CURE
from riskfit.analyses.regression.sensitivity.question import sensitivity_chart
from riskfit.analyses.regression.survival.report import survival_plot
from riskfit.analyses.regression.units import all_readable, scale_of
from riskfit.charts.chart import Chart
from riskfit.charts.loo import pareto_k_chart
from riskfit.charts.parameters import RANK, TRACE, design_plots
from riskfit.charts.plot import Draw, Plot, PlotOptions
from riskfit.jobs import Parent
from riskfit.model.design import Design, stored_design
from riskfit.model.families import FAMILIES


def _design(job: Parent) -> Design:
    return stored_design(job.results)


def _saw_data(job: Parent) -> bool:
    return not job.model["prior_only"]


def _has_probabilities(job: Parent) -> bool:
    return FAMILIES[job.model["family"]].support in ("binary", "successes")


def _groups(job: Parent) -> list[str]:
    return [*compared_groups(_design(job)), *spatial_groups(_design(job))] if _saw_data(job) else []


def _whole_groups(job: Parent) -> list[str]:
    """A funnel's limits are for levels whose every case is known, and a survey has only a sample."""
    return [] if job.model.get("survey") or _design(job).response.is_censored else _groups(job)


def _group(job: Parent, options: PlotOptions) -> str:
    return _groups(job)[0] if options.group is None else options.group


def _effects(job: Parent, options: PlotOptions) -> Chart:
    return effects_chart(all_readable(overview.main_effects(job), scale_of(job)), _design(job))


def _league(job: Parent, options: PlotOptions) -> Chart:
    return league_chart(overview.league(job, _group(job, options)), _design(job), options.levels)


def _shrinkage(job: Parent, options: PlotOptions) -> Chart:
    return shrinkage_chart(overview.league(job, _group(job, options)), _design(job))


def _funnel(job: Parent, options: PlotOptions) -> Chart:
    return funnel(job, _group(job, options))


def _sensitivity(job: Parent, options: PlotOptions) -> Chart:
    return sensitivity_chart(overview.prior_sensitivity(job))


def _of_checks(draw: Callable[[Abridged[Checks], str], Chart]) -> Draw:
    return lambda job, _: draw(overview.checks(job), response_name(_design(job)))


def _forest(job: Parent, options: PlotOptions) -> Chart:
    is_of_studies = _design(job).response.errors and not options.parameters
    return forest_chart(pooled(job)) if is_of_studies else _COEFFICIENTS.draw(job, options)


_COEFFICIENTS, DENSITY = design_plots(_design)
FOREST = replace(_COEFFICIENTS, about=f"{_COEFFICIENTS.about}, or a meta-analysis's studies", draw=_forest)
RIBBONS = Plot(
    "ribbons",
    "The fitted curve over the data, by group",
    ribbons,
    ("variable", "group", "levels"),
    lambda job: numeric_predictors(_design(job)),
)
PARETO_K = Plot(
    "pareto_k",
    "Rows that sway the fit",
    lambda job, _: pareto_k_chart(job.results),
    applies=lambda job: _saw_data(job) and not job.model.get("survey"),
)
PLOTS = (
    Plot(
        "effects",
        "What each predictor does to the outcome",
        _effects,
        applies=lambda job: predictors(_design(job)),
    ),
    MAP,
    RIBBONS,
    Plot(
        "survival",
        "The share without the event over time, beside Kaplan-Meier",
        survival_plot,
        ("group",),
        lambda job: _design(job).response.is_time,
    ),
    FOREST,
    Plot("league", "Each level of a group, ranked", _league, ("group", "levels"), _groups),
    Plot("shrinkage", "Each level's raw figure and the model's", _shrinkage, ("group",), _groups),
    Plot("funnel", "Each level against the limits of chance", _funnel, ("group",), _whole_groups),
    Plot("checks", "The outcome's distribution beside simulated ones", _of_checks(checks.distribution)),
    Plot("statistics", "Its mean, spread and extremes beside simulated ones", _of_checks(checks.statistics)),
    Plot(
        "calibration",
        "Predicted probabilities against what happened",
        _of_checks(checks.calibration),
        applies=_has_probabilities,
    ),
    Plot(
        "loo_pit",
        "Where outcomes fall in their predicted ranges",
        _of_checks(checks.loo_pit),
        applies=_saw_data,
    ),
    CURE,
    PARETO_K,
    Plot("sensitivity", "How much the priors matter", _sensitivity, applies=_saw_data),
    DENSITY,
    TRACE,
    RANK,
)
