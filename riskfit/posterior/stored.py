"""What every question needs from a finished job."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import polars as pl

from riskfit.arrays import Floats
from riskfit.draws import DrawReader, thinning
from riskfit.findings import Finding
from riskfit.jobs import Stored, Value

Rows = TypeVar("Rows", pl.DataFrame, pl.Series)


def stored_draws(stored: Stored, is_once: bool = False) -> DrawReader:
    """Returns a reader of a job's draws that loads only the columns asked for. `is_once` spares the cache."""

    def read(names: Sequence[str]) -> Floats:
        values, places = np.empty((0, 0)), {name: at for at, name in enumerate(names)}
        assert len(places) == len(names)
        for column in stored.columns("draws", names, is_once):
            if not len(values):
                values = np.empty((len(names), len(column)))
            values[places[column.name]] = column.to_numpy()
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

    def _kept(self, name: str, rows: Rows) -> Rows:
        is_by_draw = name in ("draws", "imputation") and len(rows)
        return rows[thinning(len(rows), self.count)] if is_by_draw else rows

    def frame(self, name: str, columns: Sequence[str] | None = None) -> pl.DataFrame:
        return self._kept(name, self.whole.frame(name, columns))

    def columns(self, name: str, columns: Sequence[str], is_once: bool = False) -> Iterable[pl.Series]:
        return (self._kept(name, each) for each in self.whole.columns(name, columns, is_once))

    def remember(self, name: str, build: Callable[[], tuple[Value, float]]) -> Value:
        return self.whole.remember(name, build) if name == "design" else build()[0]


def with_fewer_draws(stored: Stored, count: int) -> Stored:
    return _Thinned(stored, count) if count < draw_count(stored) else stored


def fit_findings(stored: Stored) -> list[Finding]:
    return [Finding.model_validate(finding) for finding in stored.document("diagnostics")["findings"]]
