"""A regression: a formula, a family and priors, fitted by the engine."""

from dataclasses import replace

from riskfit.analyses.regression.predictions.predict import Predictions, predict
from riskfit.analyses.regression.result import regression_result
from riskfit.engine.fit import fit
from riskfit.errors import InputError
from riskfit.jobs import Kind, Resolved, Result, Task
from riskfit.model.build import build_design
from riskfit.model.spec import RegressionSpec
from riskfit.timing import Stopwatch

# Parameters × chains × draws: 1.6 GB of doubles.
MOST_VALUES = 210_000_000


def resolve(task: Task[RegressionSpec]) -> Resolved[RegressionSpec]:
    built = build_design(task.table, task.spec)
    parameters, draws = list(built.design.layout.classes()), task.sampler.chains * task.sampler.draws
    if len(parameters) * draws > MOST_VALUES:
        raise InputError(
            "too_many_draws",
            f"{draws:,} draws of {len(parameters):,} parameters are more than the {MOST_VALUES:,} values "
            f"that a job may store. Ask for at most {MOST_VALUES // len(parameters):,} draws in all.",
        )
    return Resolved(built.design.spec, parameters, built.design.inputs, built.findings)


def run(task: Task[RegressionSpec]) -> Result:
    stopwatch = Stopwatch()
    with stopwatch.stage("design_s"):
        built = build_design(task.table, task.spec)
    sampled, convergence = fit(
        built.design.layout,
        built.observations,
        task.sampler,
        task.spec.prior_only,
        lambda stage, fraction: task.progress(stage, 0.9 * fraction),
    )
    result = regression_result(built, task.table, sampled, convergence, task.sampler.seed, task.progress)
    return replace(result, timings={**stopwatch.seconds, **result.timings})


KIND = Kind(
    name="regression",
    spec=RegressionSpec,
    resolve=resolve,
    run=run,
    links=(
        *("summary", "diagnostics", "draws", "loo", "checks", "sensitivity"),
        *("predictions", "hypotheses", "effects", "curves", "groups", "cross-validations"),
        *("plots", "report"),
    ),
    predict=predict,
    prediction=Predictions,
)
