"""All that a regression job stores, from its design and its draws."""

from typing import Any

import numpy as np
import polars as pl

from riskfit.analyses.regression.checks.misfit import misfit_findings, prior_findings
from riskfit.analyses.regression.checks.remedies import Model
from riskfit.draws import Draws
from riskfit.engine.cores import cores
from riskfit.engine.fit import Sampled
from riskfit.findings import Finding
from riskfit.jobs import Progress, Result
from riskfit.model.build import Built
from riskfit.model.families import FAMILIES
from riskfit.posterior.chunks import reporting
from riskfit.posterior.convergence import Convergence
from riskfit.posterior.diagnostics import diagnose, failure
from riskfit.posterior.fingerprint import fingerprint
from riskfit.posterior.loo import Loo, loo_result, pointwise_loo
from riskfit.posterior.summary import summarise
from riskfit.timing import Stopwatch

# The share of the job that is done when sampling ends, when LOO does, and when the checks do.
_SAMPLED, _LEFT_OUT, _CHECKED = 0.9, 0.97, 0.98

_PRIOR_ONLY = Finding(
    code="prior_only",
    severity="info",
    detail="These draws come from the priors alone. The response was ignored.",
    advice="Use them to judge the priors, and fit again without `prior_only` to learn from the data.",
)


def regression_result(
    built: Built,
    table: pl.DataFrame,
    sampled: Sampled,
    convergence: Convergence,
    seed: int,
    progress: Progress,
) -> Result:
    """Takes cores of its own, so call it holding none."""
    design, observations, draws = built.design, built.observations, sampled.draws
    divergences = int(sampled.sample_stats["diverging"].sum())
    convergence = convergence.with_constants_stuck()
    loo, stopwatch = Result({}), Stopwatch()
    model, suspicions = Model(design, table, observations), list[Finding]()
    # These show in the diagnostics, the summary and every answer.
    findings = [*built.findings, *([_PRIOR_ONLY] if design.spec.prior_only else [])]

    with cores(waiting=lambda: progress("loo", _SAMPLED)) as threads:
        if convergence.is_usable(divergences / draws.count) and not design.spec.prior_only:
            with stopwatch.stage("loo_s"), reporting(progress, "loo", _SAMPLED, _LEFT_OUT):
                pointwise = pointwise_loo(design.layout, observations, draws, threads)
                loo = loo_result(pointwise, fingerprint(FAMILIES[design.layout.family], observations))
            with stopwatch.stage("checks_s"), reporting(progress, "checks", _LEFT_OUT, _CHECKED):
                faults, suspicions = misfit_findings(model, draws, seed)
            # A doubtful score does no harm to the estimates.
            of_score = Loo.model_validate(loo.document("loo")).findings
            findings += [*faults, *(each.model_copy(update={"severity": "info"}) for each in of_score)]
        elif design.spec.prior_only:
            findings += prior_findings(model, draws, seed)

        with stopwatch.stage("summary_s"), reporting(progress, "summary", _CHECKED, 1):
            diagnostics = diagnose(draws, convergence, findings, divergences, sampled.retries)
            classes, rows = design.layout.classes(), len(observations.rows)
            summary = summarise(draws, classes, convergence, rows, diagnostics.findings, threads)

    records = {"design": design, "summary": summary, "diagnostics": diagnostics}
    documents: dict[str, Any] = {name: record.model_dump(mode="json") for name, record in records.items()}
    documents["suspicions"] = [each.model_dump(mode="json") for each in suspicions]
    statistics = Draws(tuple(sampled.sample_stats), np.stack([*sampled.sample_stats.values()], dtype=float))
    frames = {"draws": draws.to_frame(), "sample_stats": statistics.to_frame()}
    timings = {**sampled.timings, **stopwatch.seconds}
    return Result({**documents, **loo.documents}, {**frames, **loo.frames}, timings, failure(diagnostics))
