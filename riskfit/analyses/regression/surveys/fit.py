"""Fits a regression to a survey: a weighted fit, its correction, and its score on left-out clusters."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from riskfit.analyses.regression.free_scale import coefficients_of, shared_names
from riskfit.analyses.regression.result import Fit
from riskfit.analyses.regression.surveys.correction import correct
from riskfit.analyses.regression.surveys.influence import Influence
from riskfit.analyses.regression.weighing import Weighing, clusters_digest, survey_result
from riskfit.arrays import Floats
from riskfit.draws import Draws
from riskfit.engine.fit import fit
from riskfit.errors import InputError
from riskfit.findings import Finding
from riskfit.jobs import Progress, Sampler
from riskfit.model.build import Built
from riskfit.model.layout import Layout
from riskfit.model.survey import Clusters, Survey, clusters_of, sampling_weights
from riskfit.posterior.convergence import Convergence
from riskfit.wording import listed

_DRAWS_A_PARAMETER, _FEWEST_TRIAL_DRAWS = 8, 200
_MOST_TRIALS, _NEAR_ENOUGH = 3, 2.0
_MOST_ABOVE_TYPICAL = 20
_VERY_FEW_CLUSTERS, _FEWEST_CHECKED = 4, 30
# A fall in a row's log density beyond this is too far for a first-order estimate.
_FAR_FALL = 1.0


def check_survey(layout: Layout, sampler: Sampler) -> None:
    """The correction stretches the draws, and rests on their covariance."""
    own = [*coefficients_of(layout), *(each for each, _ in layout.limited())]
    if rigid := [
        each.name for each in own if each.prior.is_horseshoe or each.prior.distribution == "uniform"
    ]:
        detail = (
            f"The draws of {listed(rigid)} could not be widened for the survey's design and still keep to a "
            "uniform or horseshoe prior. Use a normal or student_t prior."
        )
        raise InputError("bad_prior", detail, "/priors")
    count = len(shared_names(layout))
    if (needed := _DRAWS_A_PARAMETER * count) > sampler.chains * sampler.draws:
        detail = f"Correcting {count:,} parameters for the survey's design takes at least {needed:,} draws."
        raise InputError("too_few_draws", f"{detail} Raise `sampler.draws`, or use fewer terms.", "/survey")


def _variances(influence: Influence, covariance: Floats) -> Floats:
    return np.einsum("pq,qr,pr->p", influence.root, covariance, influence.root, optimize=True).clip(1e-300)


def _design_effects(influence: Influence) -> Floats:
    """Returns each shared parameter's sampling variance over the one that the weighted likelihood assumes."""
    by_clusters = _variances(influence, influence.deviations.T @ influence.deviations)
    by_rows = _variances(influence, influence.by_rows)
    return np.asarray(np.maximum(by_clusters, by_rows) / _variances(influence, influence.assumed))


def _rescaling(influence: Influence) -> float:
    """Returns the factor by which to multiply the weights, whose own scale says nothing of the evidence.

    An SD is told by how much more its effects vary than chance, so the fit must have that chance right.
    With no SD, it suffices that the prior should outweigh the data nowhere more than it truly does.
    """
    if levels := influence.of_levels():
        return 1 / max(levels, key=lambda each: each.assumed.size).design_effect
    classes = influence.layout.classes()
    if (is_smooth := np.array([classes[name] == "s" for name in influence.names])).any():
        return float(1 / np.median(_design_effects(influence)[is_smooth]))
    factors = _variances(influence, influence.assumed) / _variances(influence, influence.by_rows)
    return float(min(factors.max(), _MOST_ABOVE_TYPICAL * np.median(factors)))


def _calibrated(built: Built, clusters: Clusters, seed: int, progress: Progress) -> Floats:
    """Scales the weights by short trial fits."""
    layout, seen = built.design.layout, built.observations
    weights = seen.weights / seen.weights.mean()
    draws = max(_FEWEST_TRIAL_DRAWS, _DRAWS_A_PARAMETER * len(shared_names(layout)) // 2)
    has_sds = any(each.pooled for each in layout.predictors)
    for _ in range(_MOST_TRIALS if has_sds or np.ptp(weights) else 0):
        trial, sampler = replace(seen, weights=weights), Sampler(seed=seed, chains=2, draws=draws)
        sampled, mixing = fit(
            layout,
            trial,
            sampler,
            progress=lambda *_: progress("weighing", 0),
            is_enough=Convergence.is_roughly_mixed,
        )
        if mixing.min_ess == 0:
            break
        factor = _rescaling(Influence(layout, trial, clusters, sampled.draws))
        weights = weights * factor
        if 1 / _NEAR_ENOUGH < factor < _NEAR_ENOUGH:
            break
    return weights


def _thin_findings(thin: dict[str, float], unit: str) -> Iterator[Finding]:
    if names := [name for name, count in thin.items() if count < _VERY_FEW_CLUSTERS]:
        yield Finding(
            code="few_clusters",
            severity="warning",
            detail=f"In effect, fewer than {_VERY_FEW_CLUSTERS} {unit} bear on {listed(names)}, so it is "
            f"hard to tell an effect from what else sets those {unit} apart. The intervals are widened.",
            advice="Treat those figures as rough. Merge rare levels, and leave out terms that name clusters.",
        )


def _pointwise(influence: Influence) -> pl.DataFrame:
    """The weights average one, so that every model of these rows is scored on one scale."""
    seen, (density, fall) = influence.observations, influence.left_out()
    columns = {
        "row": seen.rows + 1,
        "elpd": density - fall,
        "p_loo": fall,
        "pareto_k": pl.Series([None] * len(fall), dtype=pl.Float64),
        "high_k": fall > _FAR_FALL,
        "weight": influence.weights / seen.weights.mean(),
        "cluster": influence.clusters.of_row[seen.rows] + 1,
    }
    return pl.DataFrame(columns, nan_to_null=True)


def fit_survey(
    built: Built, table: pl.DataFrame, survey: Survey, sampler: Sampler, progress: Progress
) -> Fit:
    design, seen = built.design, built.observations
    clusters, weights = clusters_of(table, survey), sampling_weights(table, survey)
    weighted = replace(seen, weights=_calibrated(built, clusters, sampler.seed, progress))
    sampled, convergence = fit(design.layout, weighted, sampler, progress=progress)
    if not convergence.with_constants_stuck().is_usable():
        return Fit(built, sampled, convergence)
    progress("correcting", 1)
    influence, before = Influence(design.layout, weighted, clusters, sampled.draws), _sds(sampled.draws)
    pointwise, scale = _pointwise(influence), weighted.weights.mean() / seen.weights.mean()
    # The checks take rows to be independent, so they look at only as many as the survey is worth.
    worth = weighted.weights.sum() / np.median(_design_effects(influence))
    # Any more, and many a heavy row would be taken twice.
    worth = min(
        worth,
        seen.weights.sum() / np.quantile(seen.weights, 0.9, method="inverted_cdf", weights=seen.weights),
    )
    fewest = min(_FEWEST_CHECKED, len(seen.rows))
    correction = correct(influence, sampler.seed)
    unit = "clusters" if survey.clusters else "rows"
    weighing = Weighing(scale=scale, worth=max(worth, fewest), clusters=clusters_digest(clusters, weights))
    findings = (*built.findings, *_thin_findings(correction.thin, unit))
    return Fit(
        replace(built, findings=findings),
        sampled,
        replace(convergence, mcse_mean=convergence.mcse_mean * _sds(sampled.draws) / before),
        pointwise=pointwise,
        extra=survey_result(weighing, correction.shocks),
    )


def _sds(draws: Draws) -> Floats:
    return np.array([draws.view(name).std() for name in draws.names], dtype=float).clip(1e-300)
