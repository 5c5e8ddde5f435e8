"""Posterior draws by parameter name, and the frame that they are stored as."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from riskfit.arrays import Floats, Ints

INDEX_COLUMNS = ("chain", "draw")


def thinning(available: int, count: int) -> Ints:
    """The positions of `count` draws, spread evenly over the chains."""
    return np.arange(count) * available // count


@dataclass(frozen=True)
class Draws:
    names: tuple[str, ...]
    values: Floats  # parameters × chains × draws

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    @property
    def count(self) -> int:
        return self.values.shape[1] * self.values.shape[2]

    def of(self, names: Sequence[str]) -> Floats:
        """names × draws, the chains end to end."""
        return self.values[[self._positions[name] for name in names]].reshape(len(names), self.count)

    def to_frame(self) -> pl.DataFrame:
        """A row for each draw: `chain` and `draw`, counted from 1, then a column for each parameter."""
        indices = np.indices(self.values.shape[1:], dtype=np.int32).reshape(2, -1) + 1
        columns = [*indices, *self.values.reshape(len(self.names), self.count)]
        return pl.DataFrame(dict(zip((*INDEX_COLUMNS, *self.names), columns, strict=True)))

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> "Draws":
        parameters = frame.drop(INDEX_COLUMNS)
        values = parameters.to_numpy(order="fortran").T
        return cls(tuple(parameters.columns), values.reshape(parameters.width, frame["chain"].n_unique(), -1))


# From parameter names to names × draws. `Draws.of` is one.
DrawReader = Callable[[Sequence[str]], Floats]
