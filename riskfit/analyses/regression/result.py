"""All that a regression job stores, from its design and its draws."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from riskfit.analyses.regression.checks.misfit import misfit_findings, prior_findings
from riskfit.analyses.regression.checks.remedies import CheckedModel
from riskfit.analyses.regression.loo import fingerprint, pointwise_loo
from riskfit.draws import Draws
from riskfit.engine.cores import cores
from riskfit.engine.fit import Sampled
from riskfit.engine.program import MANY_EFFECTS
from riskfit.errors import InputError
from riskfit.findings import Finding
from riskfit.jobs import Progress, Result, Sampler
from riskfit.model.build import Built
from riskfit.posterior.chunks import reporting
from riskfit.posterior.convergence import Convergence
from riskfit.posterior.diagnostics import diagnose, failure
from riskfit.posterior.loo import Loo, loo_result
from riskfit.posterior.summary import summarise
from riskfit.timing import Stopwatch

_MOST_BYTES = 2_200_000_000
# The share of the job that is done when sampling ends, when LOO does, and when the checks do.
_SAMPLED, _LEFT_OUT, _CHECKED = 0.9, 0.97, 0.98

_PRIOR_ONLY = Finding(
    code="prior_only",
    severity="info",
    detail="These draws come from the priors alone. The response was ignored.",
    advice="Use them to judge the priors, and fit again without `prior_only` to learn from the data.",
)


def check_room_for_draws(width: int, sampler: Sampler, effects: int = 0) -> None:
    """`width` is the number of values that the job stores for each draw, of which `effects` are pooled."""
    most = _MOST_BYTES // (8 * width - 4 * effects * (effects >= MANY_EFFECTS))
    if (draws := sampler.chains * sampler.draws) > most:
        raise InputError(
            "too_many_draws",
            f"{draws:,} draws of {width:,} parameters are more than the {_MOST_BYTES / 1e9} GB "
            f"that a job may store. Ask for at most {most:,} draws in all.",
        )


def sampling_result(
    built: Built, sampled: Sampled, convergence: Convergence, findings: Sequence[Finding], threads: int = 1
) -> Result:
    """Returns what every fit by the engine stores: its draws, their summary and their diagnostics."""
    draws, stats = sampled.draws, sampled.sample_stats
    diagnostics = diagnose(draws, convergence, findings, int(stats["diverging"].sum()), sampled.retries)
    classes, rows = built.design.layout.classes(), len(built.observations.rows)
    summary = summarise(draws, classes, convergence, rows, diagnostics.findings, threads)
    documents = {
        "summary": summary,
        "diagnostics": diagnostics.model_dump(mode="json"),
    }
    statistics = Draws(tuple(stats), np.stack([*stats.values()], dtype=float))
    frames = {"draws": draws.to_frame(), "sample_stats": statistics.to_frame()}
    return Result(documents, frames, sampled.timings, failure(diagnostics))


def regression_result(
    built: Built,
    table: pl.DataFrame,
    sampled: Sampled,
    convergence: Convergence,
    seed: int,
    progress: Progress,
) -> Result:
    """Scores, checks and summarises a fit. It takes cores of its own, so the caller must hold none."""
    design, observations, draws = built.design, built.observations, sampled.draws
    divergences = int(sampled.sample_stats["diverging"].sum())
    convergence = convergence.with_constants_stuck()
    loo, stopwatch = Result({}), Stopwatch()
    model, suspicions = CheckedModel(design, table, observations), list[Finding]()
    # These show in the diagnostics, the summary and every answer.
    findings = [*built.findings, *([_PRIOR_ONLY] if design.spec.prior_only else [])]

    with cores() as threads:
        if convergence.is_usable(divergences / draws.count) and not design.spec.prior_only:
            with stopwatch.stage("loo_s"), reporting(progress, "loo", _SAMPLED, _LEFT_OUT):
                pointwise = pointwise_loo(design.layout, observations, draws, threads)
                loo = loo_result(pointwise, fingerprint(design, observations))
            with stopwatch.stage("checks_s"), reporting(progress, "checks", _LEFT_OUT, _CHECKED):
                faults, suspicions = misfit_findings(model, draws, seed)
            # A doubtful score does no harm to the estimates.
            of_score = Loo.model_validate(loo.document("loo")).findings
            findings += [*faults, *(each.model_copy(update={"severity": "info"}) for each in of_score)]
        elif design.spec.prior_only:
            findings += prior_findings(model, draws, seed)

        with stopwatch.stage("summary_s"), reporting(progress, "summary", _CHECKED, 1):
            result = sampling_result(built, sampled, convergence, findings, threads)

    documents = {
        "design": design.model_dump(mode="json"),
        "suspicions": [each.model_dump(mode="json") for each in suspicions],
    }
    return result | loo | Result(documents, timings=stopwatch.seconds)
