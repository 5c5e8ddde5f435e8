"""The plots of each job kind. To add one, add a line to its kind."""

from collections.abc import Callable
from dataclasses import dataclass

from riskfit.analyses.before_after.impact import read_impact
from riskfit.analyses.before_after.spec import BeforeAfterSpec
from riskfit.analyses.before_after.study import build_study
from riskfit.analyses.change_points.changes import read_changes
from riskfit.analyses.change_points.model import Model, build_model
from riskfit.analyses.change_points.spec import ChangePointSpec
from riskfit.analyses.classifiers.evaluation import Evaluation
from riskfit.analyses.classifiers.learning_curve import LearningCurve
from riskfit.analyses.regression import overview
from riskfit.analyses.regression.checks.records import Checks
from riskfit.analyses.regression.overview import Noted
from riskfit.analyses.study.result import Study
from riskfit.charts.chart import Chart, prefaced
from riskfit.charts.options import PlotOptions
from riskfit.errors import InputError
from riskfit.jobs import Parent
from riskfit.model.design import Design, stored_design
from riskfit.model.families import FAMILIES
from riskfit.plots import checks, classifiers, effects, groups, parameters, scores, series
from riskfit.plots.funnel import funnel
from riskfit.plots.priors import change_point_priors, regression_priors
from riskfit.plots.ribbons import numeric_predictors, ribbons
from riskfit.plots.wording import response_name
from riskfit.posterior.stored import stored_draws

Draw = Callable[[Parent, PlotOptions], Chart]

NO_OPTIONS = PlotOptions()
PRIORS_ALONE = "This fit ignored the data, so its figures are those of the priors alone."


@dataclass(frozen=True)
class Plot:
    name: str
    about: str
    draw: Draw
    options: tuple[str, ...] = ()
    applies: Callable[[Parent], object] = lambda job: True

    def chart(self, job: Parent, options: PlotOptions = NO_OPTIONS) -> Chart:
        for name in options.model_dump(exclude_defaults=True).keys() - set(self.options):
            takes = f"It takes {', '.join(self.options)}" if self.options else "It has no options"
            raise InputError("bad_option", f"The plot '{self.name}' takes no `{name}`. {takes}.", f"/{name}")
        drawn = self.draw(job, options)
        return prefaced(drawn, PRIORS_ALONE) if job.model.get("prior_only") else drawn


def _design(job: Parent) -> Design:
    if job.model["kind"] == "before_after":
        return build_study(job.table(), BeforeAfterSpec.model_validate(job.model)).built.design
    return stored_design(job.results)


def _change_model(job: Parent) -> Model:
    return build_model(job.table(), ChangePointSpec.model_validate(job.model))


def _groups(job: Parent) -> list[str]:
    return overview.compared_groups(_design(job)) if _saw_data(job) else []


def _group(job: Parent, options: PlotOptions) -> str:
    return _groups(job)[0] if options.group is None else options.group


def _saw_data(job: Parent) -> bool:
    return not job.model["prior_only"]


def _density(job: Parent, options: PlotOptions) -> Chart:
    if job.model["kind"] == "change_point":
        return parameters.density(job, options, change_point_priors(_change_model(job)))
    return parameters.density(job, options, regression_priors(_design(job).layout, stored_draws(job.results)))


def _forest(job: Parent, options: PlotOptions) -> Chart:
    design = _design(job)
    return parameters.forest(job, options, design.layout, design.response.label)


def _of_checks(draw: Callable[[Noted[Checks], str], Chart]) -> Draw:
    return lambda job, _: draw(overview.checks(job), response_name(_design(job)))


def _of_evaluation(draw: Callable[[Evaluation, str], Chart]) -> Draw:
    return lambda job, _: draw(
        Evaluation.model_validate(job.results.document("evaluation")), job.model["target"]
    )


def _study(job: Parent) -> Study:
    return Study.model_validate(job.results.document("study"))


def _study_comparison(job: Parent, options: PlotOptions) -> Chart:
    study = _study(job)
    return scores.comparison(study.comparison, {each.job: each.label for each in study.models})


# These show why a fit did not converge, so such a fit has them too.
_OF_CHAINS = (
    Plot("trace", "Each chain's draws in order", parameters.trace, ("parameters",)),
    Plot("rank", "Whether the chains agree", parameters.rank, ("parameters",)),
)
_DENSITY = Plot("density", "Each posterior with its prior", _density, ("parameters",))
_FOREST = Plot("forest", "Coefficients with their intervals", _forest, ("parameters",))

_PLOTS: dict[str, tuple[Plot, ...]] = {
    "regression": (
        Plot(
            "effects",
            "What each predictor does to the outcome",
            lambda job, _: effects.effects(overview.main_effects(job), _design(job)),
            applies=lambda job: overview.predictors(_design(job)),
        ),
        Plot(
            "ribbons",
            "The fitted curve over the data, by group",
            ribbons,
            ("variable", "group", "levels"),
            lambda job: numeric_predictors(_design(job)),
        ),
        _FOREST,
        Plot(
            "league",
            "Each level of a group, ranked",
            lambda job, asked: groups.league(
                overview.league(job, _group(job, asked)), _design(job), asked.levels
            ),
            ("group", "levels"),
            _groups,
        ),
        Plot(
            "shrinkage",
            "Each level's raw figure and the model's",
            lambda job, asked: groups.shrinkage(overview.league(job, _group(job, asked)), _design(job)),
            ("group",),
            _groups,
        ),
        Plot(
            "funnel",
            "Each level against the limits of chance",
            lambda job, asked: funnel(job, _group(job, asked)),
            ("group",),
            _groups,
        ),
        Plot("checks", "The outcome's distribution beside simulated ones", _of_checks(checks.distribution)),
        Plot(
            "statistics", "Its mean, spread and extremes beside simulated ones", _of_checks(checks.statistics)
        ),
        Plot(
            "calibration",
            "Predicted probabilities against what happened",
            _of_checks(checks.calibration),
            applies=lambda job: FAMILIES[job.model["family"]].support in ("binary", "successes"),
        ),
        Plot(
            "loo_pit",
            "Where outcomes fall in their predicted ranges",
            _of_checks(checks.loo_pit),
            (),
            _saw_data,
        ),
        Plot(
            "pareto_k", "Rows that sway the fit", lambda job, _: scores.pareto_k(job.results), (), _saw_data
        ),
        Plot(
            "sensitivity",
            "How much the priors matter",
            lambda job, _: scores.sensitivity(overview.prior_sensitivity(job)),
            applies=_saw_data,
        ),
        _DENSITY,
        *_OF_CHAINS,
    ),
    "change_point": (
        Plot(
            "changes",
            "The series, its fitted rate and when it changed",
            lambda job, _: series.changes(_change_model(job), job.results, read_changes(job.results)),
        ),
        _DENSITY,
        *_OF_CHAINS,
    ),
    "before_after": (
        Plot(
            "impact",
            "What the measure did at each site",
            lambda job, _: effects.impact(read_impact(job.results)),
        ),
        _FOREST,
        _DENSITY,
        *_OF_CHAINS,
    ),
    "classifier": (
        Plot("confusion", "Actual against predicted classes", _of_evaluation(classifiers.confusion)),
        Plot("roc", "Rows found against false alarms", _of_evaluation(classifiers.roc)),
        Plot("precision_recall", "Precision against recall", _of_evaluation(classifiers.precision_recall)),
        Plot(
            "calibration",
            "Predicted probabilities against what happened",
            _of_evaluation(classifiers.calibration),
        ),
        Plot("importance", "The features that predictions rest on", _of_evaluation(classifiers.importance)),
        Plot(
            "loss",
            "The network's loss by epoch",
            _of_evaluation(classifiers.loss),
            applies=lambda job: job.results.document("evaluation")["curves"]["loss"],
        ),
    ),
    "active_learning": (
        Plot(
            "learning_curve",
            "Scores by the number of labels",
            lambda job, _: classifiers.learning_curve(
                LearningCurve.model_validate(job.results.document("learning_curve"))
            ),
        ),
    ),
    "study": (
        Plot("comparison", "How the models compare", _study_comparison),
        Plot(
            "sensitivity",
            "How much the recommended model's priors matter",
            lambda job, _: scores.sensitivity(Noted(_study(job).sensitivity)),
        ),
    ),
}


def plots_of(job: Parent) -> dict[str, Plot]:
    """By name, the most telling first."""
    plots = _PLOTS[job.model["kind"]]
    if _OF_CHAINS[0] in plots and not job.results.document("diagnostics")["converged"]:
        plots = _OF_CHAINS
    return {plot.name: plot for plot in plots if plot.applies(job)}
