"""Faults in a model's family: the data's spread, zeros, skew and tails, against those of simulated data.

A check fails only where the data are both beyond nearly all replicates and far enough off to matter.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import smirnov

from riskfit.analyses.regression.checks import next_family, patterns
from riskfit.analyses.regression.checks.remedies import CheckedModel, Remedy, finding
from riskfit.analyses.regression.checks.replication import Replicated, batch_of, compare, real_outcomes
from riskfit.analyses.regression.checks.statistics import pit_distances, shape_statistics
from riskfit.analyses.regression.sample import Sample, few_of, sample_of
from riskfit.draws import Draws
from riskfit.findings import Finding
from riskfit.model.families import FAMILIES

# A few replicates clear most fits. Only a suspect gets more.
_FEWEST_FIRST, _MOST_FIRST, _FIRST_CELLS, _FIRST_TAIL = 8, 32, 40_000, 0.125
# In a table of this many rows the statistics are near normal, so this many SDs are beyond any replicate.
_MANY_ROWS, _CLEAR_SDS, _CLEARING_DRAWS = 150, 8.0, 16
_FEWEST_DRAWS, _MOST_DRAWS, _CELLS = 100, 800, 400_000
# The share of replicates that may be as extreme as the data, on one side.
TAIL = 0.005
_PIT_OBSERVATIONS, _PIT_DRAWS, _PIT_TAIL = 2000, 5, 0.001

# The smallest misfits that matter.
_OVERDISPERSED, _GRAVELY_OVERDISPERSED, _UNDERDISPERSED = 1.2, 4.0, 0.7  # ratios of variances
_ODDS_RATIO, _SHARE = 1.15, 0.025
_SKEWNESS, _KURTOSIS = 0.3, 1.0
_SHIFT = 0.15  # on the link's scale, or in SDs of a measurement
_PILE, _PIT_DISTANCE = 0.1, 0.05
_SDS_OF_SKEWNESS = 5


def _typical(figures: Replicated) -> tuple[float, float]:
    """The medians. numpy's own takes ten times as long on so few."""
    both = np.sort([figures.observed, figures.replicated], axis=1)
    observed, replicated = (both[:, (both.shape[1] - 1) // 2] + both[:, both.shape[1] // 2]).tolist()
    return observed / 2, replicated / 2


def is_shifted(mean_squares: Replicated, tail: float) -> bool:
    observed, replicated = _typical(mean_squares)
    return bool(mean_squares.as_high <= tail) and observed - replicated >= _SHIFT**2


def _exceeds(share: float, other: float) -> bool:
    return share * (1 - other) >= _ODDS_RATIO * other * (1 - share) and share - other >= _SHARE * (1 - other)


@dataclass(frozen=True)
class _Evidence:
    model: CheckedModel
    figures: Mapping[str, Replicated]
    tail: float
    sds: float = 0  # of the replicates, by which the data must also stand apart
    is_final: bool = True  # or else it only raises a suspicion, which needs no remedy

    def remedy(self, propose: Callable[..., Remedy | None], *arguments: bool) -> Remedy | None:
        return propose(self.model, *arguments) if self.is_final else None

    def _is_apart(self, name: str) -> bool:
        gaps = self.figures[name].observed - self.figures[name].replicated
        return not self.sds or bool(
            np.isfinite(gaps).all() and abs(gaps.mean()) >= self.sds * gaps.std(ddof=1)
        )

    def is_high(self, name: str) -> bool:
        return name in self.figures and bool(self.figures[name].as_high <= self.tail) and self._is_apart(name)

    def is_low(self, name: str) -> bool:
        return name in self.figures and bool(self.figures[name].as_low <= self.tail) and self._is_apart(name)


def _of_dispersion(evidence: _Evidence) -> Iterator[Finding]:
    observed, replicated = _typical(evidence.figures["dispersion"])
    ratio, family = observed / replicated if replicated else 1, evidence.model.design.spec.family
    if evidence.is_high("dispersion") and ratio >= _OVERDISPERSED:
        is_survey = evidence.model.design.spec.survey is not None
        harm = (
            "model allows. The survey's intervals allow for that, but predictions of single outcomes do not."
            if is_survey
            else f"{family} model allows. Its intervals are too narrow, and chance differences can look like "
            "real effects."
        )
        yield finding(
            "overdispersion",
            f"The outcomes scatter about the fit with {ratio:,.1f} times the variance that this {harm}",
            evidence.remedy(next_family.more_spread),
            severity="critical" if ratio >= _GRAVELY_OVERDISPERSED and not is_survey else "warning",
        )
    if evidence.is_low("dispersion") and ratio <= _UNDERDISPERSED:
        yield finding(
            "underdispersion",
            f"The outcomes scatter about the fit with only {ratio:.0%} of the variance that this {family} "
            "model expects, so its intervals are too wide and can hide a real effect.",
            remedy := evidence.remedy(next_family.less_spread),
            severity="warning" if remedy else "info",
        )


def _of_extremes(evidence: _Evidence, is_over: bool) -> Iterator[Finding]:
    observed, replicated = _typical(evidence.figures["zeros"])
    detail = f"{observed:.1%} of the outcomes are zero, where the model expects {replicated:.1%}."
    first = "Cure the overdispersion first: that often accounts for the zeros too." if is_over else ""
    if evidence.is_high("zeros") and _exceeds(observed, replicated):
        remedy = evidence.remedy(next_family.more_zeros, is_over) or evidence.remedy(next_family.more_spread)
        yield finding("excess_zeros", detail, remedy, first)
    if evidence.is_low("zeros") and _exceeds(replicated, observed):
        note = "Check whether rows with no events were left out."
        remedy = evidence.remedy(next_family.fewer_zeros, is_over)
        yield finding("too_few_zeros", detail, remedy, note, "warning" if remedy else "info")
    if evidence.is_high("at_upper_bound"):
        observed, replicated = _typical(evidence.figures["at_upper_bound"])
        detail = f"In {observed:.1%} of the rows every trial is an event; the model expects {replicated:.1%}."
        if _exceeds(observed, replicated):
            yield finding(
                "excess_at_upper_bound", detail, evidence.remedy(next_family.more_at_bound, is_over)
            )


def _of_measurements(evidence: _Evidence) -> Iterator[Finding]:
    """Checks a continuous outcome's faults in order, since each can pass for the later ones."""
    model, family = evidence.model, evidence.model.design.spec.family
    y, weights = model.observations.response, model.observations.weights
    if y.min() == 0 and (share := np.average(y == 0, weights=weights)) >= _PILE:
        yield Finding(
            code="piled_at_zero",
            severity="warning",
            detail=f"{share:.0%} of the outcomes are zero and none is below it, which a {family} model "
            "cannot produce. Its predictions of single outcomes are wrong, and can be negative.",
            advice="Fit two models: a bernoulli of whether it is above zero, and a gamma of the rows where "
            "it is. For counts, use a count's family.",
        )
    observed, replicated = _typical(evidence.figures["skewness"])
    is_skewed = evidence.is_high("skewness") or evidence.is_low("skewness")
    # Heavy tails on both sides make skewness vary far more than the replicates' does.
    chance = _SDS_OF_SKEWNESS * evidence.figures["skewness"].replicated.std() * evidence.is_high("kurtosis")
    if is_skewed and abs(observed - replicated) >= max(_SKEWNESS, chance):
        yield finding(
            "skewness",
            f"The outcomes stray further {'above' if observed > replicated else 'below'} the fit than this "
            f"{family} model expects, and less far on the other side. Its predictions misjudge the "
            f"extremes{'' if model.design.spec.survey else ', and its intervals may be too narrow'}.",
            evidence.remedy(next_family.other_skew, observed > replicated),
        )
    observed, replicated = _typical(evidence.figures["kurtosis"])
    if evidence.is_high("kurtosis") and observed - replicated >= _KURTOSIS:
        detail = f"Some outcomes lie further from the fit than this {family} model allows, and may sway it."
        note = "Check the extreme rows for errors too. A student gives the effects on a typical row."
        yield finding("heavy_tails", detail, evidence.remedy(next_family.heavier_tails), note)


def _findings(evidence: _Evidence) -> list[Finding]:
    if "skewness" in evidence.figures:
        return list(_of_measurements(evidence))[:1]
    if "dispersion" in evidence.figures:
        of_spread = list(_of_dispersion(evidence))
        is_over = any(each.code == "overdispersion" for each in of_spread)
        if found := [*of_spread, *_of_extremes(evidence, is_over)]:
            return found
    if evidence.is_high("calibration") and is_shifted(evidence.figures["calibration"], evidence.tail):
        detail = (
            "Events do not happen as often as the model's probabilities say: they are too high for some "
            "levels of risk and too low for others."
        )
        return [finding("miscalibration", detail, evidence.remedy(next_family.other_link))]
    return []


def pit_findings(model: CheckedModel, sample: Sample, draws: Draws, seed: int) -> Iterator[Finding]:
    """Looks for any other misfit. Under each draw of a sound fit the PITs are uniform (Johnson 2007)."""
    if len(sample) > _PIT_OBSERVATIONS:
        sample = sample_of(model.observations, _PIT_OBSERVATIONS, seed)
    batch = batch_of(sample.distributions(model.design.layout, few_of(draws, _PIT_DRAWS), _PIT_DRAWS))
    distances = pit_distances(batch, real_outcomes(np.random.default_rng([seed, 1]), sample, batch), seed)
    distance = min(float(np.median(np.nan_to_num(distances, nan=1))), 1)
    if distance >= _PIT_DISTANCE and 2 * smirnov(len(sample), distance) <= _PIT_TAIL:
        detail = (
            "The outcomes are not spread over their predicted ranges as they should be: the share below some "
            f"predicted percentile is out by {100 * distance:.0f} points."
        )
        yield finding("poor_predictive_fit", detail, next_family.looser(model))


def shape_findings(
    model: CheckedModel, sample: Sample, draws: Draws, seed: int, has_faults: bool
) -> list[Finding]:
    """Checks the family's shape. If the model `has_faults` already, miscalibration is put down to those."""
    layout, family = model.design.layout, FAMILIES[model.design.layout.family]
    statistics = shape_statistics(family, sample.matrices.trials)
    if family.support in ("binary", "successes") and not has_faults:
        statistics["calibration"] = patterns.shifts_by_rate

    def simulated(count: int) -> dict[str, Replicated]:
        count = min(count, draws.count)
        return compare(layout, sample, few_of(draws, count), count, statistics, seed)

    def codes(figures: Mapping[str, Replicated], tail: float, sds: float = 0) -> list[str]:
        return [each.code for each in _findings(_Evidence(model, figures, tail, sds, is_final=False))]

    if not statistics:
        return []
    figures = simulated(first := int(np.clip(_FIRST_CELLS // len(sample), _FEWEST_FIRST, _MOST_FIRST)))
    if not codes(figures, _FIRST_TAIL):
        return []
    if len(sample) >= _MANY_ROWS:
        figures = figures if first >= _CLEARING_DRAWS else simulated(_CLEARING_DRAWS)
        if codes(figures, TAIL, _CLEAR_SDS) == codes(figures, _FIRST_TAIL):
            return _findings(_Evidence(model, figures, TAIL, _CLEAR_SDS))
    count = int(np.clip(_CELLS // len(sample), _FEWEST_DRAWS, _MOST_DRAWS))
    return _findings(_Evidence(model, simulated(count), TAIL))
