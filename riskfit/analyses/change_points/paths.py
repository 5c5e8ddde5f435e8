"""Independent draws of the rate's whole course."""

from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np
import polars as pl
from numpy.random import Generator

from riskfit.analyses.change_points.model import Model
from riskfit.analyses.change_points.segments import segments_of
from riskfit.analyses.change_points.steps import draw_steps, locate
from riskfit.analyses.change_points.trend import curves, trend_terms
from riskfit.analyses.change_points.weighing import Weighing
from riskfit.arrays import Floats, Ints
from riskfit.tables.roles import positions


@dataclass(frozen=True)
class Paths:
    """Every array has a row for each draw."""

    # By change: a moment from the last period of the old rate up to the first of the new; inf where unused.
    moments: Floats
    levels: Floats  # by segment, on the scale of the link
    slopes: Floats  # a trend's rise and bend, or zeros
    log_dispersion: Floats  # one column

    def __getitem__(self, draws: slice) -> "Paths":
        return Paths(*(getattr(self, field.name)[draws] for field in fields(self)))

    def eta(self, times: Floats, span: tuple[float, float]) -> Floats:
        """times × draws: the rate on the scale of the link. `span` is the first and last time fitted."""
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
    model: Model, weighing: Weighing, explanations: Ints, rng: Generator, tick: Callable[[], None]
) -> tuple[Paths, Floats]:
    """A path for each of `explanations`, which index `weighing.posterior`.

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
        column = explanation - (most + 1) * (explanation > most)
        taken_at[rows], paths.log_dispersion[rows, 0] = source.draw(column, int(rows.sum()), rng)

    for value in np.unique(taken_at[is_trend]):
        for explanation, curve in enumerate(curves(model, value), most + 1):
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
