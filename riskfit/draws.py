"""Posterior draws by parameter name, and the frame that they are stored as."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from riskfit.arrays import Floats, Ints, Singles

INDEX_COLUMNS = ("chain", "draw")


def thinning(available: int, count: int) -> Ints:
    """The positions of `count` draws, spread evenly over the chains."""
    return np.arange(count) * available // count


@dataclass(frozen=True)
class Draws:
    names: tuple[str, ...]
    values: Floats  # parameters × chains × draws
    # Likewise for the last of the names, where there are so many that they are held in single precision.
    singles: Singles = field(default_factory=lambda: np.empty((0, 0, 0), dtype=np.float32))

    @classmethod
    def empty(cls, names: Sequence[str], chains: int, draws: int, singles: int = 0) -> "Draws":
        doubles = np.empty((len(names) - singles, chains, draws))
        return cls(tuple(names), doubles, np.empty((singles, chains, draws), dtype=np.float32))

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    @property
    def count(self) -> int:
        return self.values.shape[1] * self.values.shape[2]

    @property
    def parts(self) -> list[Floats | Singles]:
        """All the parameters, in their order."""
        return [self.values, self.singles] if len(self.singles) else [self.values]

    def view(self, name: str) -> Floats | Singles:
        """One parameter's draws as they are held, the chains end to end."""
        at = self._positions[name]
        return (self.values[at] if at < len(self.values) else self.singles[at - len(self.values)]).ravel()

    def of(self, names: Sequence[str]) -> Floats:
        """names × draws, the chains end to end."""
        if len(self.singles):
            return np.array([self.view(name) for name in names], dtype=float).reshape(-1, self.count)
        return self.values[[self._positions[name] for name in names]].reshape(len(names), self.count)

    def put(self, chain: int, first: int, values: Floats) -> None:
        """Writes parameters × draws into one chain, from its draw `first`."""
        for part, own in zip(self.parts, np.split(values, [len(self.values)]), strict=False):
            part[:, chain, first : first + own.shape[1]] = own

    def means(self) -> "Draws":
        """Returns one draw, which holds each parameter's mean."""
        means = [part.mean(axis=(1, 2), keepdims=True).astype(float) for part in self.parts]
        return Draws(self.names, np.concatenate(means))

    def to_frame(self) -> pl.DataFrame:
        """A row for each draw: `chain` and `draw`, counted from 1, then a column for each parameter."""
        indices = np.indices(self.values.shape[1:], dtype=np.int32).reshape(2, -1) + 1
        # A slice of a series takes a third of the time of a new one, and copies nothing either.
        wholes, count = [pl.Series(part.ravel()) for part in (indices, *self.parts)], self.count
        columns = (whole.slice(start, count) for whole in wholes for start in range(0, len(whole), count))
        names = (*INDEX_COLUMNS, *self.names)
        return pl.DataFrame([column.alias(name) for name, column in zip(names, columns, strict=True)])

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> "Draws":
        parameters = frame.drop(INDEX_COLUMNS)
        values = parameters.to_numpy(order="fortran").T
        return cls(tuple(parameters.columns), values.reshape(parameters.width, frame["chain"].n_unique(), -1))


# From parameter names to names × draws. `Draws.of` is one.
DrawReader = Callable[[Sequence[str]], Floats]
