"""The imputed values that a job stores, which draws go with which, and how much doubt they add."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from riskfit.arrays import Floats, Ints
from riskfit.draws import DrawReader, thinning
from riskfit.jobs import Result, Stored

OWED_TO_GAPS = "The share of the interval's width that is owed to imputed values. Null if there are none."


def by_imputation(draws: Floats, imputation: Ints) -> tuple[Floats, Floats]:
    """From quantities × draws to the means and variances within each imputation."""
    shares = np.eye(imputation.max() + 1)[imputation] / np.maximum(np.bincount(imputation), 1)
    means = np.einsum("qd,dm->qm", draws, shares)
    return means, np.einsum("qd,dm->qm", (draws - means[:, imputation]) ** 2, shares)


@np.errstate(all="ignore")
def owed_to_gaps(draws: Floats, imputation: Ints) -> Floats:
    """Returns the share by which each quantity's interval would narrow if the imputed values were known."""
    within = (
        by_imputation(draws, imputation)[1]
        @ np.bincount(imputation)
        / (len(imputation) - imputation.max() - 1)
    )
    return np.asarray((1 - np.sqrt(within / draws.var(axis=1, ddof=1))).clip(0))


@dataclass(frozen=True)
class Imputations:
    rows: Ints  # the positions of those with gaps, in order
    values: Mapping[str, pl.Series]  # by column: each imputation's rows in turn, with null for a known value
    of_draw: Ints

    @property
    def count(self) -> int:
        return int(self.of_draw.max()) + 1

    def of_draws(self, count: int) -> Ints:
        """Returns the imputation of each of so many draws, spread evenly."""
        return self.of_draw[thinning(len(self.of_draw), count)]

    def own_draws(self, read: DrawReader, imputation: int = 0) -> tuple[DrawReader, int]:
        """Narrows a reader of all the draws to one imputation's, and counts those."""
        kept = np.flatnonzero(self.of_draw == imputation)
        return (lambda names: read(names)[:, kept]), len(kept)

    def _cells(self, positions: Ints, imputation: Ints | int) -> dict[str, pl.Series]:
        at = np.minimum(np.searchsorted(self.rows, positions), len(self.rows) - 1)
        places = pl.Series(np.where(self.rows[at] == positions, imputation * len(self.rows) + at, -1))
        return {name: each.gather(places.replace(-1, None)) for name, each in self.values.items()}

    def completed(
        self, table: pl.DataFrame, positions: Ints | None = None, imputation: Ints | int = 0
    ) -> pl.DataFrame:
        """Writes imputed values in. `positions` gives the rows' places in the dataset, if only some."""
        cells = self._cells(np.arange(table.height) if positions is None else positions, imputation)
        return table.with_columns(
            own.fill_null(table.get_column(name).alias("").cast(own.dtype)).alias(name)
            for name, own in cells.items()
        )

    def blanked(self, table: pl.DataFrame, positions: Ints) -> pl.DataFrame:
        """Takes the imputed values out again."""
        cells = self._cells(positions, 0).items()
        return table.with_columns(
            table.get_column(name).alias("").set(own.is_not_null(), None).alias(name) for name, own in cells
        )

    def result(self) -> Result:
        values = pl.DataFrame({f"column{at}": each for at, each in enumerate(self.values.values())})
        frames = {
            "imputed": values.with_columns(row=pl.Series(np.tile(self.rows, self.count))),
            "imputation": pl.DataFrame({"imputation": self.of_draw}),
        }
        return Result({"imputed_columns": list(self.values)}, frames)


def stored_imputations(stored: Stored) -> Imputations | None:
    """Returns None for a job that imputed nothing."""

    def read() -> tuple[Imputations | None, float]:
        try:
            names = stored.document("imputed_columns")
        except KeyError:
            return None, 0
        frame, of_draw = stored.frame("imputed"), stored.frame("imputation")["imputation"].to_numpy()
        values = {name: frame[f"column{at}"].alias("") for at, name in enumerate(names)}
        rows = frame["row"].to_numpy()[: frame.height // (of_draw.max() + 1)]
        return Imputations(rows, values, of_draw), frame.estimated_size()

    return stored.remember("imputations", read)


def completed(stored: Stored, table: pl.DataFrame) -> pl.DataFrame:
    """Returns the job's dataset with the first imputation's values in its gaps, if it imputed any."""
    imputations = stored_imputations(stored)
    return imputations.completed(table) if imputations else table
