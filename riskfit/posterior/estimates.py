"""Draws of a quantity, reduced to a centre and an interval."""

from typing import Literal

import numpy as np
from pydantic import Field

from riskfit.arrays import Floats, Singles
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


def sorted_quantile(ordered: Floats, probability: float) -> Floats:
    """`np.quantile` along a last axis that is already sorted."""
    position = probability * (ordered.shape[-1] - 1)
    below, above = ordered[..., int(np.floor(position))], ordered[..., int(np.ceil(position))]
    with np.errstate(invalid="ignore"):
        return np.where(below == above, below, below + (position % 1) * (above - below))


def _narrowest(ordered: Floats, level: float) -> tuple[Floats, Floats]:
    count = ordered.shape[1]
    span = int(level * count)
    start = np.argmin(ordered[:, span:] - ordered[:, : count - span], axis=1)
    rows = np.arange(len(ordered))
    return ordered[rows, start], ordered[rows, start + span]


def estimate_figures(draws: Floats | Singles, interval: Interval) -> Floats:
    """Reduces quantities × draws to quantities × the fields of an Estimate."""
    # Single precision sorts twice as fast.
    ordered = np.array(draws, dtype=np.float32 if draws.dtype == np.float32 else float, order="C")
    ordered.sort(axis=1)
    ordered = ordered.astype(float, copy=False)
    tail = (1 - interval.level) / 2
    with np.errstate(over="ignore", invalid="ignore"):
        if interval.interval == "hdi":
            lower, upper = _narrowest(ordered, interval.level)
        else:
            lower, upper = sorted_quantile(ordered, tail), sorted_quantile(ordered, 1 - tail)
        figures = np.column_stack([ordered.mean(axis=1), lower, sorted_quantile(ordered, 0.5), lower, upper])
        ordered -= figures[:, :1]
        figures[:, 1] = np.sqrt(np.einsum("qd,qd->q", ordered, ordered) / (ordered.shape[1] - 1))
    return figures


def estimate_columns(figures: Floats) -> dict[str, Floats]:
    return dict(zip(Estimate.model_fields, figures.T, strict=True))


def estimates(draws: Floats, interval: Interval = DEFAULT_INTERVAL) -> list[Estimate]:
    """One Estimate for each row of a quantities × draws array."""
    figures = estimate_figures(draws, interval)
    plain = figures.astype(object)
    plain[~np.isfinite(figures)] = None
    return [Estimate(**dict(zip(Estimate.model_fields, row, strict=True))) for row in plain]


def estimate(draws: Floats, interval: Interval = DEFAULT_INTERVAL) -> Estimate:
    return estimates(draws.reshape(1, -1), interval)[0]
