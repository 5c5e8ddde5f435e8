"""Whether a fit gives back the data's own average, overall and by each predictor.

A Poisson or a binomial always does so for its own terms. A family with more parameters fits the whole
distribution, and where that is not quite right, the mean can come out wrong while every other check passes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from riskfit.analyses.regression.checks import next_family
from riskfit.analyses.regression.checks.predictors import Covariate
from riskfit.analyses.regression.checks.remedies import CheckedModel, finding
from riskfit.analyses.regression.checks.scores import ERROR, FittedColumns, RowScores
from riskfit.analyses.regression.checks.structure import FALSE_ALARMS
from riskfit.arrays import Floats, Ints
from riskfit.codes import FindingCode
from riskfit.findings import Finding
from riskfit.model.families import FAMILIES
from riskfit.wording import listed

_SUSPICION = 0.05
# The smallest gaps that matter, as shares of the data's figure: for a finding, and for a study to try on.
_LEAST_GAP, _LEAST_SUSPECTED_GAP = 0.05, 0.03
# Outcomes that go below zero are measured against this many of their SDs.
_SDS = 2
_MOST_VARIANCE_RATIO = 1.5


@dataclass(frozen=True)
class _Gap:
    chance: float
    share: float  # by which the model is above the data, where it is most clearly off
    predictor: Covariate | None


def _gap(fitted: FittedColumns, bins: Ints, predictor: Covariate | None, tries: int) -> _Gap:
    scores = fitted.scores
    errors, variances, totals, counts = (
        np.bincount(bins, each)
        for each in (scores.observed[ERROR], scores.information[ERROR, ERROR], scores.outcome, None)
    )
    if scores.outcome.min() < 0:
        totals = counts * _SDS * scores.outcome.std()
    worst = np.argmax(errors**2 / np.where(variances > 0, variances, np.inf))
    share = -errors[worst] / max(totals[worst], abs(errors[worst]), 1e-300)
    if abs(share) < _LEAST_SUSPECTED_GAP:
        return _Gap(1, share, predictor)
    test = fitted.test((ERROR,), (bins == np.arange(bins.max() + 1)[:, None]).astype(float).T)
    return _Gap(test.p * tries, share, predictor)


def _finding(model: CheckedModel, gap: _Gap, predictors: Sequence[Covariate]) -> Finding:
    by = f"{abs(gap.share):.0%} {'above' if gap.share > 0 else 'below'} the data's"
    code: FindingCode
    if gap.predictor:
        code, suspects = "means_are_off", [gap.predictor]
        detail = (
            f"For some values of {listed([gap.predictor.label])}, the model's average is {by}, so its "
            "effects and predictions there are off."
        )
    else:
        code, suspects = "total_is_off", [each for each in predictors if each.is_size]
        detail = f"The model's total over these rows is {by}, so its overall rates and predictions are off."
    freed = [(each, each.may_be_codes and len(each.distinct) <= 5) for each in suspects]
    if remedy := next_family.for_the_means(model, freed):
        return finding(code, detail, remedy)
    advice = (
        "Read its effects as those on a typical row. For the data's own figures, use the dataset's `/rates`."
    )
    return Finding(code=code, severity="warning", detail=detail, advice=advice)


def mean_findings(
    model: CheckedModel, predictors: Sequence[Covariate], sizes: Floats, fitted: FittedColumns
) -> tuple[list[Finding], list[Finding]]:
    """Returns the findings and the suspicions, which hold at most one fault between them."""
    gaps = [_gap(fitted, np.zeros(len(sizes), dtype=np.int64), None, 2)]
    gaps += [_gap(fitted, each.bins(sizes), each, 2 * len(predictors)) for each in predictors]
    tiers = [(FALSE_ALARMS, _LEAST_GAP)]
    # Without further parameters, only a bend can put the means off, and that has its own check.
    if FAMILIES[model.design.layout.family].extras:
        tiers.append((_SUSPICION, _LEAST_SUSPECTED_GAP))
    findings: tuple[list[Finding], list[Finding]] = [], []
    for tier, (chance, least) in enumerate(tiers):
        if found := [each for each in gaps if each.chance <= chance and abs(each.share) >= least]:
            findings[tier].append(
                _finding(
                    model, min(found, key=lambda each: (each.predictor is not None, each.chance)), predictors
                )
            )
            break
    return findings


def _lognormal_keeps_means(ratios: Floats, bins: Ints) -> bool:
    counts, logs = np.bincount(bins), np.log(ratios)
    mean, square, ratio = (np.bincount(bins, each) / counts for each in (logs, logs**2, ratios))
    variance = np.clip(square - mean**2, 0, 50)
    noise = np.sqrt(np.maximum(np.expm1(variance) - variance - variance**2 / 2, 0) / counts)
    return bool((np.abs(mean + variance / 2 - np.log(ratio)) <= _LEAST_GAP + 2 * noise).all())


def _gamma_keeps_variances(ratios: Floats, bins: Ints) -> bool:
    """A gamma's shape is fitted to the logarithms (Minka 2002), so a few huge values hardly widen it."""
    counts = np.bincount(bins)
    mean, square, log = (np.bincount(bins, each) / counts for each in (ratios, ratios**2, np.log(ratios)))
    gap = np.maximum(np.log(mean) - log, 1e-12)
    shape = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
    return bool(((square / mean**2 - 1) * shape <= _MOST_VARIANCE_RATIO).all())


def skewed_families(predictors: Sequence[Covariate], scores: RowScores) -> tuple[str, ...]:
    """Names the families for positive amounts that would keep the data's means and their uncertainty."""
    means = scores.outcome - scores.observed[ERROR]
    if min(scores.outcome.min(), means.min()) <= 0:
        return ("gamma",)
    ratios, ones = scores.outcome / means, np.ones(len(means))
    splits = [np.zeros(len(means), dtype=np.int64), *(each.bins(ones) for each in predictors)]
    suits = {
        "gamma": any(_gamma_keeps_variances(ratios, bins) for bins in splits),
        "lognormal": all(_lognormal_keeps_means(ratios, bins) for bins in splits),
    }
    return tuple(name for name, does in suits.items() if does)
