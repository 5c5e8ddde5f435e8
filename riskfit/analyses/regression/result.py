"""All that a regression job stores, from its design and its draws."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from riskfit.analyses.regression.checks.misfit import misfit_findings, prior_findings
from riskfit.analyses.regression.checks.remedies import CheckedModel
from riskfit.analyses.regression.distributions import likelihood
from riskfit.arrays import Floats
from riskfit.draws import Draws
from riskfit.engine.cores import cores
from riskfit.engine.fit import Sampled
from riskfit.findings import Finding
from riskfit.jobs import Progress, Result
from riskfit.model.build import Built
from riskfit.model.design import Design
from riskfit.model.families import FAMILIES
from riskfit.model.layout import Layout
from riskfit.model.matrices import Observations, distinct_rows, informative
from riskfit.posterior.chunks import map_pieces, reporting
from riskfit.posterior.convergence import Convergence
from riskfit.posterior.diagnostics import diagnose, failure
from riskfit.posterior.loo import Fingerprint, Loo, digest, loo_result
from riskfit.posterior.psis import HIGH_K, leave_one_out
from riskfit.posterior.summary import summarise
from riskfit.timing import Stopwatch

# Parameters × chains × draws: 1.6 GB of doubles.
MOST_VALUES = 210_000_000
# The share of the job that is done when sampling ends, when LOO does, and when the checks do.
_SAMPLED, _LEFT_OUT, _CHECKED = 0.9, 0.97, 0.98

_PRIOR_ONLY = Finding(
    code="prior_only",
    severity="info",
    detail="These draws come from the priors alone. The response was ignored.",
    advice="Use them to judge the priors, and fit again without `prior_only` to learn from the data.",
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
        "summary": summary.model_dump(mode="json"),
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


def pointwise_loo(layout: Layout, observations: Observations, draws: Draws, threads: int = 1) -> pl.DataFrame:
    first, position = distinct_rows(observations.matrices, observations.response)
    pointwise = likelihood(layout, observations, first, draws.of, draws.count)

    @np.errstate(all="ignore")
    def of_chunk(rows: slice) -> Floats:
        return leave_one_out(pointwise.at(rows))

    figures = np.concatenate(list(map_pieces(of_chunk, pointwise.fitted.chunks(), threads)), axis=1)
    counted = informative(observations)
    elpd, p_loo, k = np.where(counted, figures[:, position], np.array([[0], [0], [np.nan]]))
    return pl.DataFrame(
        {
            "row": observations.rows + 1,
            "elpd": elpd,
            "p_loo": p_loo,
            "pareto_k": np.where(np.isfinite(k), k, np.nan),
            "high_k": k > HIGH_K,
            "weight": (observations.weights * counted).astype(np.int64),
        },
        nan_to_null=True,
    )


def fingerprint(design: Design, observations: Observations) -> Fingerprint:
    family = FAMILIES[design.layout.family]
    return Fingerprint(
        rows=digest(observations.rows),
        response=digest(observations.response),
        weights=digest(observations.weights),
        measure="mass" if family.is_discrete else "density",
        trials=digest(observations.matrices.trials) if family.has_trials else None,
        sees_future=any(each.series for each in design.variables.values()),
    )
