"""The cycles that a series may follow, and their columns."""

import numpy as np
import polars as pl

from riskfit.arrays import Floats
from riskfit.errors import InputError
from riskfit.model.terms.season import waves
from riskfit.records import Record
from riskfit.tables.periods import holds_years
from riskfit.tables.roles import positions
from riskfit.tables.timeline import DAYS_A_YEAR

_WEEK = 7.0
# Enough to give each month its own level.
_MOST_HARMONICS = 6


class Cycle(Record):
    length: float  # in days for dates, and otherwise in the time's own unit
    harmonics: int

    def columns(self, times: Floats) -> Floats:
        """Returns waves × times, with the sines first."""
        columns = waves(times % self.length / self.length, 2 * self.harmonics).T
        return np.vstack([columns[1::2], columns[::2]])


def season_columns(cycles: tuple[Cycle, ...], times: Floats) -> Floats:
    return np.vstack([np.empty((0, len(times))), *(cycle.columns(times) for cycle in cycles)])


def _natural_lengths(times: pl.Series) -> tuple[float, ...]:
    if times.dtype == pl.Date:
        return DAYS_A_YEAR, _WEEK
    # Such numbers are years with fractions, as in 2019.25.
    return (1.0,) if holds_years(times) else ()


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
