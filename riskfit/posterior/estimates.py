"""Draws of a quantity, reduced to a centre and an interval."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from riskfit.arrays import Floats, Singles
from riskfit.compiled import call_kernel, struct
from riskfit.records import Record, Request


class Estimate(Record):
    """A figure is null where it is undefined or too large to hold."""

    mean: float | None = Field(description="The posterior mean.")
    sd: float | None = Field(description="The posterior standard deviation.")
    median: float | None = Field(description="The posterior median.")
    lower: float | None = Field(description="The interval's lower limit. By default it is a 95% interval.")
    upper: float | None = Field(description="The interval's upper limit.")


class Interval(Request):
    level: float = Field(0.95, gt=0, lt=1, description="The probability that the interval holds.")
    interval: Literal["eti", "hdi"] = Field("eti", description="Equal-tailed, or highest-density.")


DEFAULT_INTERVAL = Interval()


def moments_and_quantiles(draws: Floats | Singles, probabilities: Sequence[float]) -> Floats:
    """Reduces quantities × draws to quantities × (the mean, the SD and each quantile)."""
    is_single = draws.dtype == np.float32
    values = np.ascontiguousarray(draws, np.float32 if is_single else float)
    positions = np.multiply(probabilities, values.shape[1] - 1)
    sides = np.array([np.floor(positions), np.ceil(positions)], np.int64)
    places = np.sort(sides, axis=None)
    assert 0 <= places[0] <= places[-1] < values.shape[1]
    found, is_left = np.empty((len(values), 2 + len(places))), np.empty(len(values), bool)
    members = struct([*values.shape, len(places), places, found, is_left])
    call_kernel("figures", members, values, int(is_single))
    (left := values[is_left]).sort()
    found[is_left, 2:] = left[:, places]
    below, above = (found[:, 2 + places.searchsorted(each)] for each in sides)
    with np.errstate(invalid="ignore", over="ignore"):
        quantiles = np.where(below == above, below, below + (positions % 1) * (above - below))
    return np.hstack([found[:, :2], quantiles])


def _narrowest(ordered: Floats, level: float) -> tuple[Floats, Floats]:
    count = ordered.shape[1]
    span = int(level * count)
    start = np.argmin(ordered[:, span:] - ordered[:, : count - span], axis=1)
    rows = np.arange(len(ordered))
    return ordered[rows, start], ordered[rows, start + span]


def estimate_figures(draws: Floats | Singles, interval: Interval, quantiles: Sequence[float] = ()) -> Floats:
    """Reduces quantities × draws to quantities × the fields of an Estimate, and then any `quantiles`."""
    tail = (1 - interval.level) / 2
    figures = moments_and_quantiles(draws, [0.5, tail, 1 - tail, *quantiles])
    if interval.interval == "hdi":
        with np.errstate(over="ignore", invalid="ignore"):
            figures[:, 3], figures[:, 4] = _narrowest(np.sort(draws).astype(float), interval.level)
    return figures


def estimate_columns(figures: Floats) -> dict[str, Floats]:
    return dict(zip(Estimate.model_fields, figures.T, strict=True))


def estimates(draws: Floats, interval: Interval = DEFAULT_INTERVAL) -> list[Estimate]:
    """One Estimate for each row of a quantities × draws array."""
    return as_estimates(estimate_figures(draws, interval))


def as_estimates(figures: Floats) -> list[Estimate]:
    plain = figures.astype(object)
    plain[~np.isfinite(figures)] = None
    return [Estimate(**dict(zip(Estimate.model_fields, row, strict=True))) for row in plain]


def estimate(draws: Floats, interval: Interval = DEFAULT_INTERVAL) -> Estimate:
    return estimates(draws.reshape(1, -1), interval)[0]
