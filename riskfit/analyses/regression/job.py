"""The regression job, which fits a formula, a family and priors, and the list of its questions."""

import polars as pl

from riskfit.analyses import Kind, PredictionMethod
from riskfit.analyses.predictions import PredictionOptions, Predictions
from riskfit.analyses.regression.checks.question import CHECKS
from riskfit.analyses.regression.cross_validation.job import CROSS_VALIDATION
from riskfit.analyses.regression.effects.question import CURVES, EFFECTS
from riskfit.analyses.regression.effects.unobserved import require_observed
from riskfit.analyses.regression.exported import regression_outcomes
from riskfit.analyses.regression.groups.question import GROUPS
from riskfit.analyses.regression.plots import PLOTS
from riskfit.analyses.regression.predictions.predict import observation_count, predict, prepare
from riskfit.analyses.regression.predictions.report import predictions_report
from riskfit.analyses.regression.report import regression_report
from riskfit.analyses.regression.result import check_room_for_draws, regression_result
from riskfit.analyses.regression.sensitivity.question import SENSITIVITY
from riskfit.engine.fit import fit
from riskfit.jobs import Parent, Resolved, Result, Task
from riskfit.model.build import build_design
from riskfit.model.layout import POOLED_CLASSES
from riskfit.model.spec import RegressionSpec
from riskfit.timing import Stopwatch


def _resolve(task: Task[RegressionSpec]) -> Resolved[RegressionSpec]:
    built = build_design(task.table, task.spec, neighbours=task.neighbours)
    classes = built.design.layout.classes()
    check_room_for_draws(len(classes), task.sampler, sum(each in POOLED_CLASSES for each in classes.values()))
    response = built.design.response
    routes = ["survival"] * response.is_time + ["pooled"] * bool(response.errors)
    return Resolved(built.design.spec, list(classes), built.design.inputs, built.findings, routes)


def _run(task: Task[RegressionSpec]) -> Result:
    stopwatch = Stopwatch()
    with stopwatch.stage("design_s"):
        built = build_design(task.table, task.spec, neighbours=task.neighbours)
    sampled, convergence = fit(
        built.design.layout,
        built.observations,
        task.sampler,
        task.spec.prior_only,
        lambda stage, fraction: task.progress(stage, 0.9 * fraction),
    )
    result = regression_result(built, task.table, sampled, convergence, task.sampler.seed, task.progress)
    return Result({}, timings=stopwatch.seconds) | result


def _prediction_size(job: Parent, table: pl.DataFrame, options: PredictionOptions) -> int:
    return observation_count(job.results, table, options) * (1 + len(job.model.get("levels") or ()))


REGRESSION = Kind(
    name="regression",
    spec=RegressionSpec,
    resolve=_resolve,
    run=_run,
    routes=(
        *("summary", "diagnostics", "draws", "loo", "checks", "sensitivity"),
        *("predictions", "hypotheses", "effects", "curves", "groups", "cross-validations"),
    ),
    plots=PLOTS,
    report=regression_report,
    outcomes=regression_outcomes,
    prediction=PredictionMethod(
        Predictions,
        predict,
        predictions_report,
        check=prepare,
        guard=require_observed,
        size=_prediction_size,
        is_batchable=True,
    ),
)
KINDS = (REGRESSION, CHECKS, SENSITIVITY, EFFECTS, CURVES, GROUPS, CROSS_VALIDATION)
