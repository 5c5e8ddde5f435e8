"""Draws of the rate over time, which a job stores for its plots and predictions."""

from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np
import polars as pl
from numpy.random import Generator

from riskfit.analyses.change_points.seasons import Cycle, season_columns
from riskfit.analyses.change_points.trend import trend_terms
from riskfit.analyses.serial import carry_on
from riskfit.arrays import Floats

# Past this many new times, the wandering level is drawn at some and interpolated at the rest.
_MOST_NEW_TIMES = 2000


@dataclass(frozen=True)
class Paths:
    """Every array has a row for each draw. The last three have no columns where they play no part."""

    # By change: a moment from the last period of the old rate up to the first of the new; inf where unused.
    moments: Floats
    levels: Floats  # by segment, on the scale of the link
    slopes: Floats  # a trend's rise and bend, or zeros
    log_dispersion: Floats  # one column
    season: Floats  # the weights of the cycles' columns
    wander: Floats  # by period, averaging zero
    wander_law: Floats  # its SD, its memory and the level to which it returns

    def __getitem__(self, draws: slice) -> "Paths":
        return Paths(*(getattr(self, field.name)[draws] for field in fields(self)))

    def eta(self, times: Floats, span: tuple[float, float]) -> Floats:
        """Returns the steps and the trend on the link scale, as times × draws.

        `span` is the first and last time fitted.
        """
        eta = np.broadcast_to(self.levels[:, 0], (len(times), len(self.levels)))
        for moment, level in zip(self.moments.T, self.levels.T[1:], strict=True):
            eta = np.where(times[:, None] > moment, level, eta)
        return eta + trend_terms(times, *span)[:, 1:] @ self.slopes.T

    def course(
        self, fitted: Floats, cycles: tuple[Cycle, ...], wanted: Floats, rng: Generator
    ) -> Callable[[Floats], Floats]:
        """Returns a function like `eta` for any of the `wanted` times, with the season and the wander."""
        knots, wander = fitted, self.wander.T
        if wander.size and (new := np.setdiff1d(wanted, fitted)).size:
            new = new[np.linspace(0, new.size - 1, min(new.size, _MOST_NEW_TIMES)).round().astype(np.int64)]
            sd, memory, centre = self.wander_law.T
            drawn = centre + carry_on(fitted, wander - centre, new, sd, memory, rng)
            knots, order = np.unique(np.append(fitted, new), return_index=True)
            wander = np.vstack([wander, drawn])[order]

        def at(times: Floats) -> Floats:
            eta = self.eta(times, (fitted[0], fitted[-1])) + season_columns(cycles, times).T @ self.season.T
            if not wander.size:
                return np.asarray(eta)
            place = np.interp(times, knots, np.arange(len(knots)))
            below, above = np.floor(place).astype(np.int64), np.ceil(place).astype(np.int64)
            return np.asarray(
                eta + wander[below] + (place - below)[:, None] * (wander[above] - wander[below])
            )

        return at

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
