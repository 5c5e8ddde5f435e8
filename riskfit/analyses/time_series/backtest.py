"""How often forecasts made at earlier points of the caller's own series would have held."""

import numpy as np
import polars as pl
from pydantic import Field

from riskfit.analyses.time_series.counts import Counts
from riskfit.analyses.time_series.filtering import StateSpace, in_order
from riskfit.arrays import Floats
from riskfit.findings import Finding
from riskfit.jobs import Progress, Result, Stored
from riskfit.records import Record
from riskfit.wording import counted

_DRAWS = 399
_FARTHEST = 24
# Series × origins.
_STARTS, _MOST_ORIGINS, _FEWEST_ORIGINS = 300, 60, 6
_COLUMNS = ("period", "series", "ahead", "rank_from", "rank_to", "error", "naive_error")


class Backtest(Record):
    forecasts: int = Field(description="How many counts were forecast, each from earlier periods alone.")
    horizon: int = Field(description="The most periods ahead that any was.")
    level: float = Field(description="The probability that their intervals should hold.")
    coverage: float = Field(description="The share that their intervals held, with ties shared out.")
    mean_absolute_error: float = Field(description="Of the forecasts' medians.")
    naive_error: float = Field(
        description="The same for repeating the last count, or that of a season before."
    )
    verdict: str = Field(description="How good the forecasts were, in plain words.")


def ranks(draws: Floats, observed: Floats) -> tuple[Floats, Floats]:
    """Returns the range of each count's rank among its draws, as shares. Ties make the range wide."""
    places = draws.shape[-1] + 1
    below, at_most = (
        (compare(draws, observed[..., None])).sum(axis=-1) for compare in (np.less, np.less_equal)
    )
    return below / places, (at_most + 1) / places


def share_held(rank_from: Floats, rank_to: Floats, level: float) -> Floats:
    """Returns the chance that a randomised PIT lies within the central interval."""
    tail = (1 - level) / 2
    return (np.minimum(rank_to, 1 - tail) - np.maximum(rank_from, tail)).clip(0) / (rank_to - rank_from)


@np.errstate(all="ignore")
def backtest(counts: Counts, space: StateSpace, seed: int, progress: Progress) -> Result:
    """Forecasts from origins that are spread over all but the first third of the series."""
    (periods, width), known = counts.seen.shape, np.flatnonzero(counts.seen.any(axis=1))
    possible = known[max(counts.fewest_periods, len(known) // 3) :]
    wanted = min(int(np.clip(_STARTS // width, _FEWEST_ORIGINS, _MOST_ORIGINS)), len(possible))
    origins = set(possible[np.linspace(0, len(possible) - 1, wanted).astype(int)])
    cycle = (
        7 if counts.clock.noun == "day" else max(round(counts.spec.cycle or counts.clock.per_year or 1), 1)
    )
    pieces = [np.empty((0, len(_COLUMNS)))]
    for own, block in space.blocks():
        random = np.random.default_rng((seed, int(own[0])))
        for bank in in_order(block, random):
            progress("backtest", (origin := bank.period) / periods)
            for period in range(origin, min(origin + _FARTHEST, periods)) if origin in origins else ():
                draws, observed = bank.forecast(period - origin).sample(random, _DRAWS), block.counts[period]
                same_season = period - cycle * ((period - origin) // cycle + 1)
                repeated = same_season if same_season >= 0 else origin - 1
                naive = np.where(block.used[repeated], block.counts[repeated], np.nan)
                errors = np.abs([np.median(draws, axis=1), naive] - observed)
                place = np.broadcast_arrays(period, own, period - origin + 1)
                pieces.append(np.column_stack([*place, *ranks(draws, observed), *errors])[block.used[period]])
    return Result({}, {"backtest": pl.DataFrame(np.concatenate(pieces), list(_COLUMNS), orient="row")})


def read_backtest(
    counts: Counts, stored: Stored, horizon: int, level: float
) -> tuple[Backtest | None, list[Finding]]:
    rows = stored.frame("backtest").filter(pl.col("ahead") <= horizon)
    if not (compared := rows.drop_nans()).height:
        detail = "The series is too short for these forecasts to be tried on its own past."
        return None, [Finding(code="no_backtest", severity="info", detail=detail, advice="Add earlier data.")]
    held = float(share_held(rows["rank_from"].to_numpy(), rows["rank_to"].to_numpy(), level).mean())
    farthest = int(rows["ahead"].to_numpy().max())
    verdict = (
        f"Tried on the past of this series, up to {counted(farthest, counts.clock.noun)} "
        f"ahead, {level * 100:g}% intervals held {held:.0%} of {rows.height:,} forecast counts."
    )
    found = Backtest(
        forecasts=rows.height,
        horizon=farthest,
        level=level,
        coverage=held,
        mean_absolute_error=compared["error"].to_numpy().mean(),
        naive_error=compared["naive_error"].to_numpy().mean(),
        verdict=verdict,
    )
    # Forecasts that overlap miss together, so they are worth fewer independent ones.
    independent = rows.select("period", "series").n_unique() / np.sqrt(farthest)
    if held >= level - max(0.04, 2 * np.sqrt(level * (1 - level) / independent)):
        return found, []
    advice = (
        "The series has had changes that its past did not foretell, so take the intervals to be too narrow. "
        "If the way of recording changed, fit only the periods since."
    )
    return found, [Finding(code="backtest_missed", severity="warning", detail=verdict, advice=advice)]
