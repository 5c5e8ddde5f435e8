"""The regression job, which fits a formula, a family and priors, and the list of its questions."""

from dataclasses import replace
from functools import partial

import polars as pl

from riskfit.analyses import Kind, PredictionMethod
from riskfit.analyses.predictions import PredictionOptions, Predictions
from riskfit.analyses.predictions_report import predictions_report
from riskfit.analyses.regression.checks.question import CHECKS
from riskfit.analyses.regression.cross_validation.job import CROSS_VALIDATION
from riskfit.analyses.regression.effects.question import CURVES, EFFECTS
from riskfit.analyses.regression.effects.unobserved import require_observed
from riskfit.analyses.regression.exported import regression_outcomes
from riskfit.analyses.regression.groups.question import GROUPS
from riskfit.analyses.regression.imputation.columns import gappy_columns, imputation_findings
from riskfit.analyses.regression.imputation.fit import check_imputation, fit_imputed
from riskfit.analyses.regression.plots import PLOTS
from riskfit.analyses.regression.predictions.predict import observation_count, predict, prepare
from riskfit.analyses.regression.report import regression_report
from riskfit.analyses.regression.result import Fit, regression_result
from riskfit.analyses.regression.screening.question import RESIDUALS, SCREENING
from riskfit.analyses.regression.sensitivity.question import SENSITIVITY
from riskfit.analyses.regression.surveys.fit import check_survey, fit_survey
from riskfit.analyses.regression.units import prediction_subject
from riskfit.engine.fit import check_room_for_draws, fit
from riskfit.jobs import Parent, Resolved, Result, Task
from riskfit.model.build import Built, build_design
from riskfit.model.layout import POOLED_CLASSES
from riskfit.model.spec import RegressionSpec
from riskfit.timing import Stopwatch


def _resolve(task: Task[RegressionSpec]) -> Resolved[RegressionSpec]:
    built = build_design(
        task.table, task.spec, neighbours=task.neighbours, seeks_separation=task.is_validation
    )
    classes = built.design.layout.classes()
    check_room_for_draws(len(classes), task.sampler, sum(each in POOLED_CLASSES for each in classes.values()))
    response = built.design.response
    routes = ["survival"] * response.is_time + ["pooled"] * bool(response.errors)
    if task.spec.survey:
        check_survey(built.design.layout, task.sampler)
    if columns := gappy_columns(built, task.table):
        check_imputation(built, columns, task.sampler)
    findings = [*built.findings, *imputation_findings(built.design, columns)]
    return Resolved(built.design.spec, list(classes), built.design.inputs, findings, routes)


def _fit(built: Built, task: Task[RegressionSpec]) -> Fit:
    def progress(stage: str, fraction: float) -> None:
        task.progress(stage, 0.9 * fraction)

    spec = task.spec
    if columns := gappy_columns(built, task.table):
        built = replace(built, findings=(*built.findings, *imputation_findings(built.design, columns)))
        return fit_imputed(built, task.table, columns, task.sampler, progress)
    if spec.survey and not spec.prior_only:
        return fit_survey(built, task.table, spec.survey, task.sampler, progress)
    return Fit(built, *fit(built.design.layout, built.observations, task.sampler, spec.prior_only, progress))


def _run(task: Task[RegressionSpec]) -> Result:
    stopwatch = Stopwatch()
    with stopwatch.stage("design_s"):
        built = build_design(task.table, task.spec, neighbours=task.neighbours)
    result = regression_result(_fit(built, task), task.table, task.sampler.seed, task.progress, task.keep)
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
        *("screening", "residuals"),
    ),
    plots=PLOTS,
    report=regression_report,
    outcomes=regression_outcomes,
    prediction=PredictionMethod(
        Predictions,
        predict,
        partial(predictions_report, subject_of=prediction_subject),
        check=prepare,
        guard=require_observed,
        size=_prediction_size,
        is_batchable=True,
    ),
)
KINDS = (REGRESSION, CHECKS, SENSITIVITY, EFFECTS, CURVES, GROUPS, SCREENING, RESIDUALS, CROSS_VALIDATION)
