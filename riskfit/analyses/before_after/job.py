"""The before-and-after job."""

import numpy as np

from riskfit.analyses import Kind
from riskfit.analyses.before_after.experiment import build_experiment
from riskfit.analyses.before_after.head_start import head_start
from riskfit.analyses.before_after.impact import counterfactual, impact_result
from riskfit.analyses.before_after.panel import BeforeAfterSpec
from riskfit.analyses.before_after.report import PLOTS, impact_report
from riskfit.analyses.before_after.skew import with_unknown_skew
from riskfit.analyses.regression.result import sampling_result
from riskfit.engine.fit import check_room_for_draws, fit
from riskfit.jobs import Resolved, Result, Task
from riskfit.posterior.chunks import reporting

_SAMPLED = 0.9


def _resolve(task: Task[BeforeAfterSpec]) -> Resolved[BeforeAfterSpec]:
    experiment = build_experiment(task.table, task.spec)
    parameters = list(experiment.built.design.layout.classes())
    # Each treated site stores two more sets of draws, and they are held at once.
    width = len(parameters) + 2 * np.unique(experiment.panel.site[experiment.panel.treated]).size
    check_room_for_draws(width, task.sampler)
    return Resolved(experiment.spec, parameters, findings=experiment.findings)


def _run(task: Task[BeforeAfterSpec]) -> Result:
    experiment = build_experiment(task.table, task.spec)
    layout, observations = experiment.built.design.layout, experiment.built.observations
    sampled, convergence = fit(
        layout, observations, task.sampler, progress=lambda stage, done: task.progress(stage, _SAMPLED * done)
    )
    with reporting(task.progress, "impact", _SAMPLED, 1):
        lead, seed = head_start(experiment, sampled.draws), task.sampler.seed
        findings = (*experiment.findings, *([lead.finding] if lead else []))
        result = sampling_result(experiment.built, sampled, convergence, findings)
        if result.failure:
            return result
        # This makes several passes, so the progress bar stands still, but the job can be cancelled.
        with reporting(task.progress, "impact", _SAMPLED, _SAMPLED):
            skewed = with_unknown_skew(experiment, sampled.draws, seed)
        without = counterfactual(experiment, skewed, sampled.draws.count, seed, lead)
        return result | impact_result(experiment, without)


BEFORE_AFTER = Kind(
    name="before_after",
    spec=BeforeAfterSpec,
    resolve=_resolve,
    run=_run,
    routes=("impact", "summary", "diagnostics", "draws"),
    plots=PLOTS,
    report=impact_report,
)
KINDS = (BEFORE_AFTER,)
