"""The observations and draws that a check looks at."""

from dataclasses import dataclass, field

import numpy as np

from riskfit.analyses.regression.distributions import Distributions, distributions
from riskfit.arrays import Floats, Ints
from riskfit.draws import DrawReader, Draws, thinning
from riskfit.model.censoring.bounds import Bounds
from riskfit.model.layout import Layout
from riskfit.model.matrices import Matrices, Observations, informative, select_rows
from riskfit.posterior.chunks import chunks

_NAMES_AT_ONCE = 1024


@dataclass(frozen=True)
class Sample:
    """One row for each observation, in random order: a row of weight three is here three times."""

    matrices: Matrices
    response: Floats
    rows: Ints  # each one's position in the table
    bounds: Bounds | None = None  # where any is censored, and so has a response of NaN
    _laid_out: list[tuple[Layout, Distributions]] = field(default_factory=list, init=False, compare=False)

    def __len__(self) -> int:
        return len(self.response)

    def distributions(self, layout: Layout, read: DrawReader, draws: int) -> Distributions:
        """Each check takes its own number of draws, and they share the rows' columns."""
        if not (self._laid_out and self._laid_out[0][0] is layout):
            self._laid_out[:] = [(layout, distributions(layout, self.matrices, read, draws))]
        return self._laid_out[0][1].under(layout, read, draws)


def frequencies(observations: Observations) -> Floats:
    return observations.weights * informative(observations)


def sample_of(observations: Observations, most: int, seed: int) -> Sample:
    """Takes all the observations or, if there are more than `most`, a systematic sample of that many."""
    rng, ends = np.random.default_rng(seed), np.cumsum(frequencies(observations))
    count = int(min(ends[-1], most))
    edges = np.floor(np.arange(count + 1) * (ends[-1] / count))
    units = np.minimum(edges[:-1] + np.floor(rng.random(count) * np.diff(edges)), np.nextafter(ends[-1], 0))
    chosen = rng.permutation(np.searchsorted(ends, units, side="right"))
    return Sample(
        select_rows(observations.matrices, chosen),
        observations.response[chosen],
        observations.rows[chosen],
        observations.bounds and observations.bounds[chosen],
    )


def thinned(read: DrawReader, count: int) -> DrawReader:
    """Reads `count` draws, spread evenly over the chains."""

    def spread(draws: Floats) -> Floats:
        return draws.take(thinning(draws.shape[1], count), axis=1)

    return lambda names: np.concatenate(
        [spread(read(names[part])) for part in chunks(len(names), 1, _NAMES_AT_ONCE)]
    )


def few_of(draws: Draws, count: int) -> DrawReader:
    """Does as `thinned` for draws that are at hand, without copying those that it leaves out."""
    chosen = thinning(draws.count, count)
    kept = [part.reshape(len(part), -1).take(chosen, axis=1) for part in draws.parts]
    return Draws(draws.names, np.concatenate(kept, dtype=float)[:, None]).of
