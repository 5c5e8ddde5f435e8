"""What every question needs from a finished job."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from riskfit.arrays import Floats
from riskfit.draws import DrawReader, thinning
from riskfit.findings import Finding
from riskfit.jobs import Stored, Value

_NAMES_AT_ONCE = 1024


def stored_draws(stored: Stored) -> DrawReader:
    """Returns a reader of a job's draws that loads only the columns asked for."""

    def read(names: Sequence[str]) -> Floats:
        values = np.empty((0, 0))
        # A part at a time, so that the store's columns and their copy are never both whole in memory.
        for start in range(0, len(names), _NAMES_AT_ONCE):
            frame = stored.frame("draws", names[start : start + _NAMES_AT_ONCE])
            if not start:
                values = np.empty((len(names), frame.height))
            # A frame's own `to_numpy` wakes polars' threads, which takes longer than copying a few columns.
            for at, column in enumerate(frame.get_columns(), start):
                values[at] = column.to_numpy()
        return values

    return read


def draw_count(stored: Stored) -> int:
    return int(stored.document("diagnostics")["draws"])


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
        if name not in ("draws", "imputation") or not frame.width:
            return frame
        return frame[thinning(frame.height, self.count)]

    def remember(self, name: str, build: Callable[[], tuple[Value, float]]) -> Value:
        return self.whole.remember(name, build) if name == "design" else build()[0]


def with_fewer_draws(stored: Stored, count: int) -> Stored:
    return _Thinned(stored, count) if count < draw_count(stored) else stored


def fit_findings(stored: Stored) -> list[Finding]:
    return [Finding.model_validate(finding) for finding in stored.document("diagnostics")["findings"]]
