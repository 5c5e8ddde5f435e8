"""Whether a safety measure worked."""

import numpy as np

from riskfit.analyses.before_after.counterfactual import counterfactual
from riskfit.analyses.before_after.impact import impact_result
from riskfit.analyses.before_after.skew import with_unknown_skew
from riskfit.analyses.before_after.spec import BeforeAfterSpec
from riskfit.analyses.before_after.study import build_study
from riskfit.draws import Draws
from riskfit.engine.fit import fit
from riskfit.errors import InputError
from riskfit.jobs import Kind, Resolved, Result, Task
from riskfit.kinds.regression import MOST_VALUES
from riskfit.posterior.chunks import reporting
from riskfit.posterior.diagnostics import diagnose, failure
from riskfit.posterior.summary import summarise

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
    draws, stats = sampled.draws, sampled.sample_stats
    with reporting(task.progress, "impact", _SAMPLED, 1):
        diagnostics = diagnose(
            draws, convergence, study.findings, int(stats["diverging"].sum()), sampled.retries
        )
        summary = summarise(
            draws, layout.classes(), convergence, len(observations.rows), diagnostics.findings
        )
        impact = Result({})
        if diagnostics.converged:
            seed = task.sampler.seed
            # This makes several passes, so it holds the bar still, yet can be cancelled.
            with reporting(task.progress, "impact", _SAMPLED, _SAMPLED):
                skewed = with_unknown_skew(study, draws, seed)
            impact = impact_result(study, counterfactual(study, skewed, seed))
    documents = {
        "summary": summary.model_dump(mode="json"),
        "diagnostics": diagnostics.model_dump(mode="json"),
    }
    statistics = Draws(tuple(stats), np.stack([*stats.values()], dtype=float))
    frames = {"draws": draws.to_frame(), "sample_stats": statistics.to_frame()}
    return Result(
        {**documents, **impact.documents}, {**frames, **impact.frames}, sampled.timings, failure(diagnostics)
    )


KIND = Kind(
    name="before_after",
    spec=BeforeAfterSpec,
    resolve=_resolve,
    run=_run,
    links=("impact", "summary", "diagnostics", "draws", "plots", "report"),
)
