"""The rival to abrupt changes: a rate that moves smoothly, along a line or a parabola on the link scale."""

from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from numpy.random import Generator
from scipy.special import logit

from riskfit.analyses.change_points.lattice import Dispersions, integrate, log_sum
from riskfit.analyses.change_points.model import ChangeModel, Tick
from riskfit.arrays import Floats
from riskfit.tables.roles import positions

# The prior shares of the straight and the bent trend. Without the bend, a rate that rises by a fixed amount
# each year would pass for a staircase once the counts are large.
TREND_SHARES = np.array([2 / 3, 1 / 3])

_STEP = 0.02
_STENCIL = _STEP * np.arange(-2, 3)
_DERIVATIVES = np.array([[1, -8, 0, 8, -1], [-1, 16, -30, 16, -1]]).T / (12 * np.array([_STEP, _STEP**2]))
_PROPOSAL_DF = 5


def trend_terms(times: Floats, first: float, last: float) -> Floats:
    """Returns times × (level, rise, bend). Outside the observed span the curve follows its tangent."""
    x = (times - first) / (last - first) - 0.5
    inside = np.clip(x, -0.5, 0.5)
    return np.column_stack([np.ones_like(x), x, 2 * inside * (2 * x - inside) - 1 / 6])


@cache
def _hermite_rule(dimensions: int) -> tuple[Floats, Floats]:
    """Returns dimensions × nodes and log weights, to integrate a function near a standard Gaussian."""
    nodes, weights = hermegauss(9 if dimensions == 2 else 5)
    picks = np.array(list(product(range(len(nodes)), repeat=dimensions))).T
    return nodes[picks], (np.log(weights) + nodes**2 / 2)[picks].sum(axis=0)


@dataclass(frozen=True)
class TrendPosterior:
    """The posterior of a trend's coefficients at one dispersion."""

    model: ChangeModel
    terms: Floats
    log_dispersion: float

    def _log_prior(self, coefficients: Floats) -> Floats:
        level = self.model.rate_prior.log_density(coefficients[:1])
        return np.vstack([level, self.model.trend_prior.log_density(coefficients[1:])])

    def log_density(self, coefficients: Floats) -> Floats:
        """Returns the unnormalised log posterior at each column of coefficients × points."""
        likelihood = self.model.log_likelihood(self.terms @ coefficients, self.log_dispersion)
        return likelihood.sum(axis=0) + self._log_prior(coefficients).sum(axis=0)

    def _newton_step(self, at: Floats) -> tuple[Floats, Floats]:
        eta = (self.terms @ at)[:, None] + _STENCIL
        slope, bend = (self.model.log_likelihood(eta, self.log_dispersion) @ _DERIVATIVES).T
        prior_slope, prior_bend = (self._log_prior(at[:, None] + _STENCIL) @ _DERIVATIVES).T
        values, vectors = np.linalg.eigh((self.terms.T * bend) @ self.terms + np.diag(prior_bend))
        root = vectors / np.sqrt(np.maximum(np.abs(values), 0.01))
        return root.T @ (self.terms.T @ slope + prior_slope), root

    def peak(self) -> tuple[Floats, Floats]:
        """Returns the mode, and a square root of the covariance of the Gaussian that fits there."""
        series = self.model.series
        mode = np.zeros(self.terms.shape[1])
        mode[0] = logit(series.overall_rate) if series.has_trials else np.log(series.overall_rate)
        for _ in range(100):
            whitened, root = self._newton_step(mode)
            if whitened @ whitened < 1e-3:
                break
            step = root @ whitened
            tried = mode[:, None] + np.outer(step / max(1, np.abs(step).max() / 4), [0, 1, 0.5, 0.1, 0.01])
            best = np.nanargmax(self.log_density(tried))
            if best == 0:
                break
            mode = tried[:, best]
        return mode, root

    def log_evidence(self) -> float:
        """Integrates the posterior by Gauss-Hermite quadrature about its mode."""
        mode, root = self.peak()
        nodes, log_weights = _hermite_rule(len(mode))
        return (
            log_sum(self.log_density(mode[:, None] + root @ nodes) + log_weights) + np.linalg.slogdet(root)[1]
        )

    def draw(self, count: int, rng: Generator, tick: Tick) -> Floats:
        """Returns draws × coefficients, by rejection from a Student t, which has heavier tails."""
        mode, root = self.peak()
        proposals, margins, ceiling = [], np.empty(0), -np.inf
        while (margins > ceiling).sum() < count:
            tick()
            z = rng.standard_normal((len(mode), 128)) / np.sqrt(
                rng.chisquare(_PROPOSAL_DF, 128) / _PROPOSAL_DF
            )
            proposals.append(mode[:, None] + root @ z)
            log_proposal = -(_PROPOSAL_DF + len(mode)) / 2 * np.log1p((z**2).sum(axis=0) / _PROPOSAL_DF)
            log_ratio = self.log_density(proposals[-1]) - log_proposal
            # Earlier proposals are judged afresh whenever the highest ratio rises.
            ceiling = max(ceiling, np.nanmax(log_ratio))
            margins = np.append(margins, log_ratio + rng.standard_exponential(128))
        return np.hstack(proposals).T[margins > ceiling][:count]


def trend_posteriors(model: ChangeModel, log_dispersion: float) -> list[TrendPosterior]:
    """Returns the posteriors of the linear trend and of the quadratic one."""
    times = positions(model.series.times)
    terms = trend_terms(times, times[0], times[-1])
    return [TrendPosterior(model, terms[:, :size], log_dispersion) for size in (2, 3)]


def weigh_trends(model: ChangeModel, tick: Tick) -> Dispersions:
    def log_likelihood(log_dispersion: float) -> Floats:
        tick()
        return np.array([curve.log_evidence() for curve in trend_posteriors(model, log_dispersion)])

    return integrate(model, log_likelihood, np.log(TREND_SHARES))
