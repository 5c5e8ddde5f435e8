"""A level that wanders, seen through noise: the algebra of its covariance, and its course at other times.

The level is an AR(1) process in continuous time, so gaps need no special care. Its `memory` is the time over
which its correlation falls to 1/e, and with a long one it is a random walk. Its precision is tridiagonal, so
all the work is linear in the number of periods.
"""

import numpy as np
from numpy.random import Generator
from scipy.linalg.lapack import dpttrf, dpttrs

from riskfit.arrays import Floats


def _factor(diagonal: Floats, beside: Floats) -> tuple[Floats, Floats]:
    """Factors many tridiagonal matrices as one, since each row of `beside` ends in a zero."""
    pivots, multipliers, _ = dpttrf(diagonal.ravel(), beside.ravel()[:-1])
    return pivots.reshape(diagonal.shape), np.append(multipliers, 0).reshape(diagonal.shape)


class NoisyWander:
    """Several covariances over the same times, each that of a wandering level plus independent noise.

    `sd` and `memory` have a value for each case, and `weights`, the noise's precisions, are cases × periods.
    """

    def __init__(self, times: Floats, sd: Floats, memory: Floats, weights: Floats) -> None:
        decay = np.maximum(np.diff(times) / memory[:, None], 1e-7)
        carried = 1 / np.expm1(2 * np.minimum(decay, 100))
        self._own, self._beside = np.ones(weights.shape), np.zeros(weights.shape)
        self._own[:, 1:] += carried
        self._own[:, :-1] += carried
        self._beside[:, :-1] = -np.sqrt(carried * (1 + carried))
        self._sd, self.weights = sd[:, None], weights
        self._diagonal = self._own + self._sd**2 * weights
        self._pivots, self._multipliers = _factor(self._diagonal, self._beside)
        # Of the covariance, over that of the noise alone.
        self.log_determinant = np.log(self._pivots).sum(axis=1) - np.log1p(carried).sum(axis=1)

    def _solve(self, columns: Floats) -> Floats:
        flat = columns.reshape(-1, self._pivots.size).T
        solved, _ = dpttrs(self._pivots.ravel(), self._multipliers.ravel()[:-1], flat, overwrite_b=True)
        return np.asarray(solved.T.reshape(columns.shape))

    def noise(self, values: Floats) -> Floats:
        """Returns the part of … × cases × periods that is expected to be noise and not the level.

        Times the weights, this is the inverse of the covariance applied to the values.
        """
        product = self._own * values
        product[..., 1:] += self._beside[:, :-1] * values[..., :-1]
        product[..., :-1] += self._beside[:, :-1] * values[..., 1:]
        return self._solve(product)

    def step_information(self) -> Floats:
        """Returns, for each period, the information on a shift of it and of all the periods before it."""
        solved = self._solve(self.weights.copy())
        forward = self._pivots * (solved + self._multipliers * np.roll(solved, -1, axis=1))
        backward = _factor(self._diagonal[:, ::-1], np.roll(self._beside[:, ::-1], -1, axis=1))[0][:, ::-1]
        inverse_diagonal = 1 / (self._pivots + backward - self._diagonal)
        whole = forward**2 / self._pivots
        absorbed = whole.cumsum(axis=1) - whole + forward**2 * inverse_diagonal
        return np.asarray(self.weights.cumsum(axis=1) - self._sd**2 * absorbed)

    def draw_levels(self, values: Floats, rng: Generator) -> Floats:
        """Draws the level behind each of … × cases × periods."""
        shocks = rng.standard_normal(values.shape) * np.sqrt(self._pivots)
        shocks[..., 1:] += self._multipliers[:, :-1] * shocks[..., :-1]
        return np.where(self._sd > 0, values - self.noise(values) + self._sd * self._solve(shocks), 0)


def carry_on(
    known: Floats, levels: Floats, wanted: Floats, sd: Floats, memory: Floats, rng: Generator
) -> Floats:
    """Draws the level at the `wanted` times, jointly, given `levels` at the `known` ones.

    Levels are times × draws about a mean of zero. Both sets of times are sorted, and they share none.
    """
    drawn, following = np.empty((len(wanted), len(sd))), np.searchsorted(known, wanted)
    for at, (time, after) in enumerate(zip(wanted, following, strict=True)):
        last, previous = (known[after - 1], levels[after - 1]) if after else (-np.inf, levels[0])
        if at and wanted[at - 1] > last:
            last, previous = wanted[at - 1], drawn[at - 1]
        ahead, coming = (known[after], levels[after]) if after < len(known) else (np.inf, levels[-1])
        back, on = (np.exp(-np.maximum(gap / memory, 1e-9)) for gap in (time - last, ahead - time))
        shared = 1 - (back * on) ** 2
        mean = (back * (1 - on**2) * previous + on * (1 - back**2) * coming) / shared
        drawn[at] = mean + sd * np.sqrt((1 - back**2) * (1 - on**2) / shared) * rng.standard_normal(len(sd))
    return drawn
