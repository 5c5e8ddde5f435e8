"""Intervals for rates that allow for overdispersion.

Each interval is the exact Clopper–Pearson or Garwood interval of the counts divided by a design effect, after
Korn and Graubard (1998). docs/methods/time.md gives the method, and docs/methods/accuracy.md its coverage.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from riskfit.arrays import Floats, Ints
from riskfit.model.families.special import beta_quantile

# What the other groups' scatter counts for beside a group's own, in degrees of freedom.
_BORROWED_DEGREES = 8


@dataclass(frozen=True)
class Counts:
    """Rows in groups. Every denominator is positive, and every group has a row."""

    events: Floats
    denominators: Floats
    groups: Ints
    binomial: bool

    def total(self, values: Floats) -> Floats:
        return np.bincount(self.groups, values).astype(float)

    def evened(self) -> "Counts":
        """Gives each row its group's harmonic mean denominator, and keeps the row's own rate.

        The pooled rate is then the mean of the rows' rates, and has that mean's variance, whether the rows
        vary by chance alone or as a beta-binomial or negative binomial does.
        """
        sizes = (np.bincount(self.groups) / self.total(1 / self.denominators))[self.groups]
        return replace(self, events=self.events / self.denominators * sizes, denominators=sizes)


@dataclass(frozen=True)
class Dispersion:
    """For each group, how many times the binomial or Poisson variance its total has."""

    effect: Floats
    degrees: Floats  # of freedom behind it: infinite where it is not estimated
    typical: Floats  # the effect that all groups together suggest, which the group's own luck hardly sways


def dispersion(counts: Counts) -> Dispersion | None:
    """Estimates each group's overdispersion, or returns None if too few groups have several rows."""
    y, n, group, total = counts.events, counts.denominators, counts.groups, counts.total
    events, size = total(y), total(n)
    if counts.binomial and n.max() == 1:
        return Dispersion(np.ones(len(size)), np.full(len(size), np.inf), np.ones(len(size)))
    rate, share = events / size, n / size[group]
    unit = rate * (1 - rate) if counts.binomial else rate  # the variance of one unit of the denominator
    concentration = total(share**2)
    telling = (unit > 0) & (concentration < 1 - 1e-9)
    if not telling.any():
        return None
    used = telling[group]
    # Each residual is scaled up for the pull of its own row on the rate.
    squares = np.divide(
        (y - rate[group] * n) ** 2, (unit * size)[group] * (1 - share), np.zeros(len(y)), where=used
    )
    own, own_degrees = total(squares), np.where(telling, 1 / concentration - 1, 0)
    # Beta-binomial and negative binomial rows have the effect 1 + excess × reach.
    reach = total(share * (n - 1)) if counts.binomial else concentration * (events + 1)
    weights = own_degrees / (1 + reach)
    excess = max(np.sum(weights * (own - 1)) / max(np.sum(weights * reach), 1e-12), 0)
    typical = 1 + (min(excess, 1) if counts.binomial else excess) * reach
    borrowed = np.minimum(own_degrees.sum() - own_degrees, _BORROWED_DEGREES)
    degrees = np.maximum(own_degrees + borrowed, 1e-9)
    effect = (own_degrees * own + borrowed * typical) / degrees
    return Dispersion(np.maximum(effect, 1), np.maximum(degrees, 1), typical)


def limits(
    events: Floats, size: Floats, spread: Dispersion, binomial: bool, level: float
) -> tuple[Floats, Floats]:
    tail = (1 - level) / 2
    widening = (special.stdtrit(spread.degrees, tail) / special.ndtri(tail)) ** 2
    effect = spread.effect * widening
    y, n = events / effect, size / effect
    if binomial:
        lower, upper = beta_quantile(y, n - y + 1, tail), beta_quantile(y + 1, n - y, 1 - tail)
        return np.where(events > 0, lower, 0), np.where(events < size, upper, 1)
    return np.where(events > 0, special.gammaincinv(y, tail), 0) / n, special.gammaincinv(y + 1, 1 - tail) / n
