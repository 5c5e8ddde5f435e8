"""The explanations of a series (a constant rate, changes or a trend): their probabilities, and draws."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Literal

import numpy as np
import polars as pl
from numpy.random import Generator
from scipy.special import expit, softmax

from riskfit.analyses.change_points.lattice import Dispersions, log_sum
from riskfit.analyses.change_points.model import ChangeModel
from riskfit.analyses.change_points.segments import Steps, draw_steps, locate, segments_of, weigh_steps
from riskfit.analyses.change_points.trend import TREND_SHARES, trend_posteriors, trend_terms, weigh_trends
from riskfit.arrays import Floats, Ints
from riskfit.tables.roles import positions

Explanation = Literal["constant", "changes", "trend"]

# Below this probability, a trend is not said to be the better explanation.
CLEAR_TREND = 0.75
# The prior probability of each number of changes, as a share of that of one fewer.
_ONE_MORE_CHANGE = 1 / 3


@dataclass(frozen=True)
class Weighing:
    steps: Steps
    trends: Dispersions
    # Both are over 0, 1, 2, … changes and then the two trends.
    posterior: Floats
    reported: Floats  # the posterior within the explanation that is reported
    # Where the number of changes is fixed, each of these is weighed against that number alone, at even odds.
    trend_probability: float
    constant_probability: float

    @property
    def count_probabilities(self) -> Floats:
        """The probabilities of 0, 1, 2, … abrupt changes. A trend counts as none."""
        counts = self.posterior[:-2].copy()
        counts[0] += self.posterior[-2:].sum()
        return counts

    @property
    def changes(self) -> int:
        return int(self.reported[:-2].argmax())

    @property
    def explanation(self) -> Explanation:
        return "changes" if self.changes else "constant" if self.reported[0] else "trend"


def _reported(posterior: Floats) -> Floats:
    """Changes are reported only where some change is more likely than none."""
    reported = np.zeros_like(posterior)
    if posterior[1:-2].sum() > 0.5:
        reported[1 + posterior[1:-2].argmax()] = 1
    elif posterior[0] >= posterior[-2:].sum():
        reported[0] = 1
    else:
        reported[-2:] = posterior[-2:] / posterior[-2:].sum()
    return reported


def weigh(model: ChangeModel, tick: Callable[[], None] = lambda: None) -> Weighing:
    """Computes each explanation's probability. `tick` is called often, and may raise to stop the work."""
    trends, most = weigh_trends(model, tick), model.most_changes
    trend_mass = trends.log_evidence + np.log(TREND_SHARES)
    if model.spec.changes == "auto":
        priors, shares = model.spec.priors, _ONE_MORE_CHANGE ** np.arange(most)
        log_priors = np.log(
            [1 - priors.p_change - priors.p_trend, *(priors.p_change * shares / shares.sum())]
        )
        steps = weigh_steps(model, log_priors, tick)
        posterior = softmax(
            np.append(steps.dispersions.log_evidence + log_priors, trend_mass + np.log(priors.p_trend))
        )
        return Weighing(steps, trends, posterior, _reported(posterior), posterior[-2:].sum(), posterior[0])

    steps = weigh_steps(model, np.append(np.full(most, -np.inf), 0), tick)
    constant = weigh_steps(model, np.zeros(1), tick) if most else steps
    evidence, certain = steps.dispersions.log_evidence[most], np.eye(most + 3)[most]
    rivals = expit(np.array([log_sum(trend_mass), constant.dispersions.log_evidence[0]]) - evidence)
    return Weighing(steps, trends, certain, certain, *rivals)


@dataclass(frozen=True)
class Paths:
    """Draws of the rate over time. Every array has a row for each draw."""

    # By change: a moment from the last period of the old rate up to the first of the new; inf where unused.
    moments: Floats
    levels: Floats  # by segment, on the scale of the link
    slopes: Floats  # a trend's rise and bend, or zeros
    log_dispersion: Floats  # one column

    def __getitem__(self, draws: slice) -> "Paths":
        return Paths(*(getattr(self, field.name)[draws] for field in fields(self)))

    def eta(self, times: Floats, span: tuple[float, float]) -> Floats:
        """Returns the rate on the link scale, as times × draws. `span` is the first and last time fitted."""
        eta = np.broadcast_to(self.levels[:, 0], (len(times), len(self.levels)))
        for moment, level in zip(self.moments.T, self.levels.T[1:], strict=True):
            eta = np.where(times[:, None] > moment, level, eta)
        return eta + trend_terms(times, *span)[:, 1:] @ self.slopes.T

    def to_frame(self) -> pl.DataFrame:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return pl.DataFrame(
            {
                f"{name}.{index}": values
                for name, array in arrays.items()
                for index, values in enumerate(array.T)
            }
        )

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> "Paths":
        values, owners = frame.to_numpy(), np.array([name.split(".")[0] for name in frame.columns])
        return cls(*(values[:, owners == field.name] for field in fields(cls)))


def _moments(times: Floats, ends: Ints, rng: Generator) -> Floats:
    last_old = times[ends - 1]
    first_new = times[np.minimum(ends, len(times) - 1)]
    moments = np.minimum(rng.uniform(last_old, first_new), np.nextafter(first_new, -np.inf))
    return np.where(ends < len(times), moments, np.inf)


def draw_paths(
    model: ChangeModel, weighing: Weighing, explanations: Ints, rng: Generator, tick: Callable[[], None]
) -> tuple[Paths, Floats]:
    """Draws a path for each of `explanations`, which index `weighing.posterior`.

    Also gives the exact distribution of each reported change over the periods, as changes × periods,
    since that needs the same segment likelihoods and they are too large to keep.
    """
    count, most, times = len(explanations), model.most_changes, positions(model.series.times)
    paths = Paths(
        np.full((count, most), np.inf),
        np.zeros((count, most + 1)),
        np.zeros((count, 2)),
        np.zeros((count, 1)),
    )
    taken_at, is_trend = np.empty(count), explanations > most
    for explanation in np.unique(explanations):
        rows = explanations == explanation
        source = weighing.trends if explanation > most else weighing.steps.dispersions
        column = explanation - (most + 1) if explanation > most else explanation
        taken_at[rows], paths.log_dispersion[rows, 0] = source.draw(column, int(rows.sum()), rng)

    for value in np.unique(taken_at[is_trend]):
        for explanation, curve in enumerate(trend_posteriors(model, value), most + 1):
            if (rows := (explanations == explanation) & (taken_at == value)).any():
                drawn = curve.draw(int(rows.sum()), rng, tick)
                paths.levels[rows, 0], paths.slopes[rows, : drawn.shape[1] - 1] = drawn[:, 0], drawn[:, 1:]

    shares = weighing.steps.dispersions.shares(weighing.changes) if weighing.changes else {}
    locations = np.zeros((weighing.changes, len(times)))
    for value in sorted({*shares, *taken_at[~is_trend]}):
        tick()
        segments, sums = segments_of(model, value), weighing.steps.sums[value]
        if value in shares:
            locations += shares[value] * locate(segments, sums, weighing.changes)
        if (rows := ~is_trend & (taken_at == value)).any():
            ends, paths.levels[rows] = draw_steps(segments, sums, explanations[rows], rng)
            paths.moments[rows] = _moments(times, ends[:, :-1], rng)
    return paths, locations / locations.sum(axis=1, keepdims=True)
