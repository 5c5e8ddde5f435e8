"""Keeps the cost of plots and reports bounded, by working from fewer draws or rows and saying so."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np
import polars as pl

from riskfit.analyses.regression.fitted import Fitted
from riskfit.draws import thinning
from riskfit.jobs import Parent, Stored
from riskfit.posterior.stored import draw_count

MOST_ROWS = 50_000
FEWEST_DRAWS = 400
# In summed cells, about three seconds.
MOST_WORK = 400_000_000
_BYTES_PER_CHARACTER = 8

Answer = TypeVar("Answer")
Shown = TypeVar("Shown", covariant=True)


@dataclass(frozen=True)
class Noted(Generic[Shown]):
    """An answer, with sentences that say what was left out of it."""

    answer: Shown
    notes: Sequence[str] = ()
    omission: str | None = None  # a note that must also go with any summary in words


@dataclass(frozen=True)
class _Thinned:
    """A job's results as if it had kept only `count` draws, spread evenly."""

    whole: Stored
    count: int

    def document(self, name: str) -> Any:
        document = self.whole.document(name)
        return document | {"draws": self.count} if name == "diagnostics" else document

    def frame(self, name: str, columns: Sequence[str] | None = None) -> pl.DataFrame:
        frame = self.whole.frame(name, columns)
        if name != "draws" or not frame.width:
            return frame
        return frame[thinning(frame.height, self.count)]

    def remember(self, name: str, build: Callable[[], tuple[Answer, float]]) -> Answer:
        return self.whole.remember(name, build) if name == "design" else build()[0]


def thinned(stored: Stored, share: float, fewest: int = FEWEST_DRAWS) -> Noted[Stored]:
    """Keeps this share of the draws, but never fewer than `fewest`."""
    available = draw_count(stored)
    if (count := max(int(available * share), fewest)) >= available:
        return Noted(stored)
    return Noted(_Thinned(stored, count), [f"From {count:,} of the {available:,} draws."])


def affordable(fitted: Fitted, work: int) -> Noted[Fitted]:
    """Returns the fit with fewer draws, if `work` is too much to do for all of them."""
    fewer = thinned(fitted.stored, MOST_WORK / max(work, 1))
    return Noted(replace(fitted, stored=fewer.answer, draws=draw_count(fewer.answer)), fewer.notes)


def few_rows(table: pl.DataFrame, seed: int, most: int = MOST_ROWS) -> Noted[pl.DataFrame]:
    """Takes a random sample of the rows, if there are more than `most`."""
    if table.height <= most:
        return Noted(table)
    chosen = np.sort(np.random.default_rng(seed).choice(table.height, most, replace=False))
    return Noted(table[chosen], [f"From {most:,} of the {table.height:,} rows, taken at random."])


def cached(job: Parent, name: str, work_out: Callable[[], Noted[Answer]]) -> Noted[Answer]:
    """Works the answer out once for each job, where the job's store has a cache."""

    def build() -> tuple[Noted[Answer], int]:
        noted = work_out()
        return noted, _BYTES_PER_CHARACTER * len(repr(noted))

    return job.results.remember(f"overview of {name}", build)
