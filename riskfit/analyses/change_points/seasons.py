"""The cycles that a series may follow, and their columns."""

import numpy as np
import polars as pl

from riskfit.arrays import Floats
from riskfit.errors import InputError
from riskfit.records import Record
from riskfit.tables.roles import positions
from riskfit.tables.timeline import DAYS_A_YEAR

_WEEK = 7.0
# Enough to give each month its own level.
_MOST_HARMONICS = 6


class Cycle(Record):
    length: float  # in days for dates, and otherwise in the time's own unit
    harmonics: int

    def columns(self, times: Floats) -> Floats:
        """Returns waves × times. Faster waves are smaller, so that a smooth cycle is the likelier."""
        order = np.arange(1, self.harmonics + 1)[:, None]
        angles = 2 * np.pi * order * (times % self.length / self.length)
        return np.vstack([np.sin(angles) / order, np.cos(angles) / order])


def season_columns(cycles: tuple[Cycle, ...], times: Floats) -> Floats:
    return np.vstack([np.empty((0, len(times))), *(cycle.columns(times) for cycle in cycles)])


def _natural_lengths(times: pl.Series) -> tuple[float, ...]:
    if times.dtype == pl.Date:
        return DAYS_A_YEAR, _WEEK
    # Such numbers are years with fractions, as in 2019.25.
    return (1.0,) if times[0] >= 1800 and times[-1] <= 2200 else ()


def cycles_of(times: pl.Series, season: bool | float) -> tuple[Cycle, ...]:
    """Finds the cycles that hold two periods or more, and that the series outlasts."""
    if season is False:
        return ()
    places = positions(times)
    period, span = np.median(np.diff(places)), places[-1] - places[0]
    return tuple(
        Cycle(length=length, harmonics=min(round(length / period) // 2, _MOST_HARMONICS))
        for length in (_natural_lengths(times) if season is True else (season,))
        if 1.9 * period <= length <= span
    )


def refuse_season(times: pl.Series) -> InputError:
    detail = (
        f"'{times.name}' shows no such season: a cycle must hold at least two periods, and the series must "
        "outlast it. For numbered periods give the cycle's length, such as 12, or else leave `season` out."
    )
    return InputError("invalid_model", detail, "/season")
