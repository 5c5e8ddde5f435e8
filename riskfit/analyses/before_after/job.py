"""The before-and-after job."""

import numpy as np

from riskfit.analyses import Kind
from riskfit.analyses.before_after.counterfactual import counterfactual
from riskfit.analyses.before_after.impact import impact_result
from riskfit.analyses.before_after.report import PLOTS, impact_report
from riskfit.analyses.before_after.skew import with_unknown_skew
from riskfit.analyses.before_after.spec import BeforeAfterSpec
from riskfit.analyses.before_after.study import build_study
from riskfit.analyses.regression.result import MOST_VALUES, sampling_result
from riskfit.engine.fit import fit
from riskfit.errors import InputError
from riskfit.jobs import Resolved, Result, Task
from riskfit.posterior.chunks import reporting

_SAMPLED = 0.9


def _resolve(task: Task[BeforeAfterSpec]) -> Resolved[BeforeAfterSpec]:
    study = build_study(task.table, task.spec)
    parameters = list(study.built.design.layout.classes())
    # Each treated site stores two more sets of draws, and they are held at once.
    width = len(parameters) + 2 * np.unique(study.panel.site[study.panel.treated]).size
    if width * task.sampler.chains * task.sampler.draws > MOST_VALUES:
        detail = f"This many sites leave room for at most {MOST_VALUES // width:,} draws over all chains."
        raise InputError("too_many_draws", f"{detail} Ask for fewer.")
    return Resolved(study.spec, parameters, findings=study.findings)


def _run(task: Task[BeforeAfterSpec]) -> Result:
    study = build_study(task.table, task.spec)
    layout, observations = study.built.design.layout, study.built.observations
    sampled, convergence = fit(
        layout, observations, task.sampler, progress=lambda stage, done: task.progress(stage, _SAMPLED * done)
    )
    with reporting(task.progress, "impact", _SAMPLED, 1):
        result, seed = sampling_result(study.built, sampled, convergence, study.findings), task.sampler.seed
        if result.failure:
            return result
        # This makes several passes, so the progress bar stands still, but the job can be cancelled.
        with reporting(task.progress, "impact", _SAMPLED, _SAMPLED):
            skewed = with_unknown_skew(study, sampled.draws, seed)
        return result | impact_result(study, counterfactual(study, skewed, seed))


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
