"""The explanations of a series (no change, changes or a trend): their probabilities, and draws.

Each is weighed against three backgrounds: the plain one, in which periods are independent, a season alone,
and a wandering level with or without a season.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.random import Generator
from scipy.special import expit, logit, softmax

from riskfit.analyses.change_points.background import (
    Sample,
    draw_background,
    weigh_backgrounds,
    weigh_step_on_trend,
)
from riskfit.analyses.change_points.lattice import Dispersions, log_sum
from riskfit.analyses.change_points.model import ChangeModel, Tick
from riskfit.analyses.change_points.paths import Paths
from riskfit.analyses.change_points.segments import Steps, draw_steps, locate, segments_of, weigh_steps
from riskfit.analyses.change_points.trend import TREND_SHARES, trend_posteriors, weigh_trends
from riskfit.arrays import Floats, Ints
from riskfit.tables.roles import positions

Explanation = Literal["constant", "wandering", "changes", "trend"]
PLAIN, SEASONAL, WANDERING = range(3)

# Below this probability, a trend is not said to be the better explanation.
CLEAR_TREND = 0.75
# The prior probability of each number of changes, as a share of that of one fewer.
_ONE_MORE_CHANGE = 1 / 3
# A random walk often looks like a trend, so a trend must be this much likelier than wandering to be reported.
_TREND_ODDS = 6


@dataclass(frozen=True)
class Weighing:
    steps: Steps
    trends: Dispersions
    samples: list[Sample]  # for each explanation, unless only the plain background is weighed
    # Both are backgrounds × explanations, which are 0, 1, 2, … changes and then the two trends.
    posterior: Floats
    reported: Floats  # the posterior within the explanation that is reported
    # Where the number of changes is fixed, each of these is weighed against that number alone, at even odds.
    trend_probability: float
    unchanged_probability: float  # of a rate that is constant or merely wanders
    # Where no change is reported but one on top of a trend is clearly likelier: the first period after it.
    step_on_trend: int | None = None

    @property
    def count_probabilities(self) -> Floats:
        """The probabilities of 0, 1, 2, … abrupt changes. A trend counts as none."""
        counts = self.posterior[:, :-2].sum(axis=0)
        counts[0] += self.posterior[:, -2:].sum()
        return np.asarray(counts)

    @property
    def changes(self) -> int:
        return int(self.reported[:, :-2].sum(axis=0).argmax())

    @property
    def explanation(self) -> Explanation:
        if self.changes or not self.reported[:, 0].any():
            return "changes" if self.changes else "trend"
        return "wandering" if self.reported[WANDERING, 0] else "constant"

    @property
    def season_probability(self) -> float:
        seasonal = self.posterior[SEASONAL].sum()
        for sample, probability in zip(self.samples, self.posterior[WANDERING], strict=False):
            if probability:
                shares = softmax(sample.having(wander=True).log_mass)
                seasonal += probability * shares @ sample.cases.season_sds.any(axis=1)
        return float(min(seasonal, 1))


def _reported(posterior: Floats) -> Floats:
    """Changes are reported only where some change is more likely than none."""
    totals, kept = posterior.sum(axis=0), np.zeros_like(posterior)
    if totals[1:-2].sum() > 0.5:
        kept[:, 1 + totals[1:-2].argmax()] = 1
    elif posterior[:WANDERING, 0].sum() + _TREND_ODDS * posterior[WANDERING, 0] < totals[-2:].sum():
        kept[:, -2:] = 1
    elif posterior[WANDERING, 0] > totals[0] / 2 or totals[0] < totals[-2:].sum():
        kept[WANDERING, 0] = 1
    else:
        kept[:WANDERING, 0] = 1
    return np.asarray(posterior * kept / np.sum(posterior * kept))


def _log_priors(model: ChangeModel) -> Floats:
    """With a fixed number of changes, no change and a trend are each given the same weight as that number."""
    most, priors = model.most_changes, model.spec.priors
    if model.spec.changes != "auto":
        return np.append(np.where(np.isin(np.arange(most + 1), [0, most]), 0, -np.inf), np.log(TREND_SHARES))
    assert priors.p_change is not None
    shares = _ONE_MORE_CHANGE ** np.arange(most)
    changes, trends = priors.p_change * shares / shares.sum(), priors.p_trend * TREND_SHARES
    return np.log([1 - priors.p_change - priors.p_trend, *changes, *trends])


def weigh(model: ChangeModel, tick: Tick = lambda: None) -> Weighing:
    """Computes each explanation's probability."""
    most, log_priors, is_fixed = model.most_changes, _log_priors(model), model.spec.changes != "auto"
    asked = np.append(np.full(most, -np.inf), 0) if is_fixed else log_priors[:-2]
    steps, trends = weigh_steps(model, asked, tick), weigh_trends(model, tick)
    log_mass = np.full((3, most + 3), -np.inf)
    log_mass[PLAIN] = np.append(steps.dispersions.log_evidence, trends.log_evidence)
    if is_fixed and most:
        log_mass[PLAIN, 0] = weigh_steps(model, np.zeros(1), tick).dispersions.log_evidence[0]
    log_mass[PLAIN] += np.log(model.p_plain)

    samples = []
    if model.p_plain < 1:
        # The number that was asked for is estimated with care, however unlikely it is.
        best = -np.inf if is_fixed else float(log_sum(log_mass[PLAIN] + log_priors))
        samples = weigh_backgrounds(model, log_priors, best, tick)
        for background in (SEASONAL, WANDERING):
            parts = (sample.having(wander=background == WANDERING) for sample in samples)
            log_mass[background] = [log_sum(part.log_mass) for part in parts]
    log_mass += log_priors

    if not is_fixed:
        posterior = softmax(log_mass)
        trend, unchanged = posterior[:, -2:].sum(), posterior[:, 0].sum()
        found = Weighing(steps, trends, samples, posterior, _reported(posterior), trend, unchanged)
        if not (samples and most) or found.explanation not in ("trend", "wandering"):
            return found
        # It is as likely beforehand as a change and a trend that are independent of each other.
        bar = float(log_sum(log_mass.ravel()) - log_priors[1] - log_priors[-2] + logit(CLEAR_TREND))
        log_evidence, cut = weigh_step_on_trend(model, bar, tick)
        return replace(found, step_on_trend=cut if log_evidence > bar else None)
    totals, posterior = log_sum(log_mass, axis=0), np.zeros_like(log_mass)
    posterior[:, most] = softmax(log_mass[:, most])
    rivals = expit(np.array([log_sum(totals[-2:]), totals[0]]) - totals[most])
    return Weighing(steps, trends, samples, posterior, posterior if most else _reported(posterior), *rivals)


def _moments(times: Floats, ends: Ints, rng: Generator) -> Floats:
    last_old = times[ends - 1]
    first_new = times[np.minimum(ends, len(times) - 1)]
    moments = np.minimum(rng.uniform(last_old, first_new), np.nextafter(first_new, -np.inf))
    return np.where(ends < len(times), moments, np.inf)


def _draw_plain(
    model: ChangeModel, weighing: Weighing, picks: Ints, paths: Paths, rng: Generator, tick: Tick
) -> Floats:
    """Fills in the paths that have the plain background.

    Also gives the exact distribution of each reported change over the periods, as changes × periods,
    since that needs the same segment likelihoods and they are too large to keep.
    """
    most, times = model.most_changes, positions(model.series.times)
    taken_at, is_step = np.empty(len(picks)), picks <= most
    is_trend = ~is_step & (picks < most + 3)
    for explanation in np.unique(picks[is_step | is_trend]):
        rows = picks == explanation
        source = weighing.trends if explanation > most else weighing.steps.dispersions
        column = explanation - (most + 1) if explanation > most else explanation
        taken_at[rows], paths.log_dispersion[rows, 0] = source.draw(column, int(rows.sum()), rng)

    for value in np.unique(taken_at[is_trend]):
        for explanation, curve in enumerate(trend_posteriors(model, value), most + 1):
            if (rows := (picks == explanation) & (taken_at == value)).any():
                drawn = curve.draw(int(rows.sum()), rng, tick)
                paths.levels[rows, 0], paths.slopes[rows, : drawn.shape[1] - 1] = drawn[:, 0], drawn[:, 1:]

    is_located = weighing.changes and weighing.reported[PLAIN].sum() > 1e-6
    shares = weighing.steps.dispersions.shares(weighing.changes) if is_located else {}
    locations = np.zeros((weighing.changes, len(times)))
    for value in sorted({*shares, *taken_at[is_step]}):
        tick()
        segments, sums = segments_of(model, value), weighing.steps.sums[value]
        if value in shares:
            locations += shares[value] * locate(segments, sums, weighing.changes)
        if (rows := is_step & (taken_at == value)).any():
            ends, paths.levels[rows] = draw_steps(segments, sums, picks[rows], rng)
            paths.moments[rows] = _moments(times, ends[:, :-1], rng)
    return locations


def _draw_with_background(
    model: ChangeModel, weighing: Weighing, picks: Ints, paths: Paths, rng: Generator, tick: Tick
) -> Floats:
    """Fills in the paths that wander or have a season, and counts where each reported change falls."""
    times = positions(model.series.times)
    backgrounds, explanations = np.divmod(picks, model.most_changes + 3)
    locations, untraced = np.zeros((weighing.changes, len(times))), len(picks) - len(paths.wander)
    for pick in np.unique(picks[backgrounds != PLAIN]):
        waiting = rng.permutation(np.flatnonzero(picks == pick))
        sample = weighing.samples[explanations[waiting[0]]].having(
            wander=backgrounds[waiting[0]] == WANDERING
        )
        segments = sample.cases.cuts.shape[1] + 1
        for drawn in draw_background(model, sample, len(waiting), rng, tick):
            rows, waiting = np.split(waiting, [len(drawn.cases)])
            used = slice(len(rows))
            cases, wander, coefficients = drawn.cases[used], drawn.wander[used], drawn.coefficients[used]
            # The data fix only the sum of the levels and the wander's average, so the levels take both.
            average = wander.mean(axis=1, keepdims=True)
            paths.levels[rows, :segments] = coefficients[:, :segments] + average
            paths.slopes[rows, : cases.slopes] = coefficients[:, segments:]
            paths.moments[rows, : segments - 1] = _moments(times, cases.cuts, rng)
            paths.log_dispersion[rows, 0], paths.season[rows] = cases.log_dispersion, drawn.season[used]
            if paths.wander.size:
                paths.wander_law[rows] = np.column_stack([cases.wander_sd, cases.memory, -average])
                paths.wander[rows[rows >= untraced] - untraced] = (wander - average)[rows >= untraced]
            if segments == weighing.changes + 1:
                np.add.at(locations, (np.arange(weighing.changes), cases.cuts - 1), 1)
    return locations


def draw_paths(
    model: ChangeModel, weighing: Weighing, picks: Ints, traced: int, rng: Generator, tick: Tick
) -> tuple[Paths, Floats]:
    """Draws a path for each of `picks`, which index the flattened `weighing.posterior`.

    The wandering level is large, so `wander` holds it for the last `traced` paths alone. The second result
    is the distribution of each reported change over the periods, as changes × periods.
    """
    count, most = len(picks), model.most_changes
    wanders = bool((picks[-traced:] >= WANDERING * (most + 3)).any())
    paths = Paths(
        np.full((count, most), np.inf),
        np.zeros((count, most + 1)),
        np.zeros((count, 2)),
        np.zeros((count, 1)),
        np.zeros((count, sum(2 * cycle.harmonics for cycle in model.cycles))),
        np.zeros((traced, model.series.periods * wanders)),
        np.tile([0.0, 1.0, 0.0] if wanders else [], (count, 1)),
    )
    parts = (draw(model, weighing, picks, paths, rng, tick) for draw in (_draw_plain, _draw_with_background))
    shares = weighing.reported[PLAIN].sum(), weighing.reported[PLAIN + 1 :].sum()
    locations = np.sum(
        [
            share * part / np.maximum(part.sum(axis=1, keepdims=True), 1e-300)
            for share, part in zip(shares, parts, strict=True)
        ],
        axis=0,
    )
    return paths, locations / locations.sum(axis=1, keepdims=True)
