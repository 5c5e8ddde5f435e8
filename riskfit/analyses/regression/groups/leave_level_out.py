"""The chance of a total as extreme as each level's, under a fit to a chosen set of the other levels.

Reweighting the draws cannot give this: without a level that stands far out, the SD between levels lies where
no draw went. So that SD is integrated over a grid, and at each of its nodes expectation propagation (Minka
2001) finds what the other levels predict of each. Every integral is taken in logarithms, so none has a floor.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import sparse
from scipy.interpolate import CubicSpline
from scipy.special import log_ndtr

from riskfit.analyses.regression.distributions import in_threads
from riskfit.analyses.regression.groups.level_likelihoods import LevelLikelihoods
from riskfit.analyses.regression.groups.level_regression import LevelRegression
from riskfit.arrays import Bools, Floats, Ints, log_sum_exp
from riskfit.model.distributions import log_prior
from riskfit.posterior.chunks import chunks

_POINTS, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_LOG_WEIGHTS = (np.log(_WEIGHTS) + _POINTS**2 / 2)[:, None, None]
_POWERS = np.stack([_POINTS, _POINTS**2])
_SPACING, _MOST_NODES, _DENSE, _NORMALS = 0.35, 40, 2000, 32
# A node of the SD whose log posterior lies this far below the best carries no weight.
_NEGLIGIBLE = 12.0
_CELLS_AT_ONCE = 2**18
_SOFT_EDGE = 0.01
_DENSE_SHARES = (np.arange(_DENSE) + 0.01) / _DENSE


@dataclass(frozen=True)
class LevelPrediction:
    """What the reference levels predict of each level's effect. Arrays are nodes of the SD × levels."""

    is_reference: Bools
    mean: Floats
    variance: Floats
    # The effect's posterior once the level's own rows are added, and the log of its normalising constant.
    posterior_mean: Floats
    posterior_sd: Floats
    log_density: Floats
    log_evidence: Floats  # of all the reference levels, for each node
    # Each level's likelihood as a normal in what it shares with others: its precision, and that × its mean.
    sites: tuple[Floats, Floats]


def _log_normal(x: Floats, mean: Floats, variance: Floats) -> Floats:
    return -0.5 * ((x - mean) ** 2 / variance + np.log(2 * np.pi * variance))


@cache
def _splines(count: int) -> tuple[CubicSpline, Floats]:
    """Each node's weight at any share of the way to the last one, and those weights at the dense shares."""
    nodes = (np.arange(count) + 0.5) / (count - 0.5)
    # Everything is an even function of the SD.
    spline = CubicSpline(
        np.concatenate([-nodes[::-1], nodes]), np.vstack([np.eye(count)[::-1], np.eye(count)])
    )
    return spline, spline(_DENSE_SHARES)


class LeaveLevelOut:
    """Predicts each level from the others.

    Its methods may overflow on the way to a right answer, so call them in `np.errstate(all="ignore")`.
    """

    def __init__(self, regression: LevelRegression, likelihoods: LevelLikelihoods) -> None:
        self.regression, self.likelihoods = regression, likelihoods
        self.levels = np.arange(len(regression.parent))
        self.softness = 10.0 + len(self.levels)  # the log evidence varies on about this scale
        self.parents = sparse.csc_array(
            (np.ones(len(self.levels)), regression.parent, np.arange(len(self.levels) + 1))
        )
        # The nodes are evenly spaced in asinh(SD / scale): linear near zero, and geometric beyond.
        curves, used = likelihoods.log_likelihood, likelihoods.is_informative
        widths = np.sqrt(curves.width**2 + regression.noise)[used]
        self.scale = float(widths.min())
        end = np.arcsinh(4 * (np.ptp(curves.centre[used]) + np.median(widths) + regression.sd) / self.scale)
        count = int(np.clip(end / _SPACING, 10, _MOST_NODES))
        self.nodes = (np.arange(count) + 0.5) * end / count
        self.spread = np.outer(self.scale * np.sinh(self.nodes), regression.loading) ** 2 + regression.noise
        self.dense = _DENSE_SHARES * self.nodes[-1]
        self.dense_prior = self._log_prior(self.dense)

    def _basis(self, points: Floats) -> Floats:
        return np.asarray(_splines(len(self.nodes))[0](points / self.nodes[-1]))

    def _first_sites(self) -> tuple[Floats, Floats]:
        fit = self.regression
        damping = self.likelihoods.is_informative / (1 + fit.information * self.spread)
        return fit.information * damping, (fit.score + fit.information * fit.effects) * damping

    def _shared(self, precision: Floats, pull: Floats) -> tuple[Floats, Floats, Floats]:
        """Returns the posterior mean and variance of what each level shares, and the log normaliser."""
        parts = chunks(len(precision), self.regression.columns.size + 1, _CELLS_AT_ONCE)
        found = (self._shared_at(precision[nodes], pull[nodes]) for nodes in parts)
        mean, variance, log_normaliser = map(np.concatenate, zip(*found, strict=True))
        return mean, variance, log_normaliser

    def _shared_at(self, precision: Floats, pull: Floats) -> tuple[Floats, Floats, Floats]:
        fit, x = self.regression, self.regression.columns
        weighted = precision[:, :, None] * x
        parent_precision = (self.parents @ precision.T).T + 1 / fit.parent_variance
        parent_mean = (self.parents @ pull.T).T / parent_precision
        sums = self.parents @ weighted.transpose(1, 0, 2).reshape(len(x), -1)
        sums = np.ascontiguousarray(sums.reshape(len(sums), len(pull), x.shape[1]).transpose(1, 0, 2))
        averages = sums / parent_precision[:, :, None]
        matrix = fit.precision + x.T @ weighted - sums.transpose(0, 2, 1) @ averages
        gradient = fit.gradient + pull @ x - np.einsum("kgp,kg->kp", sums, parent_mean)
        covariance, centred = np.linalg.inv(matrix), x - averages[:, fit.parent]
        change = np.einsum("kpq,kq->kp", covariance, gradient)
        mean = np.einsum("kjp,kp->kj", centred, change) + parent_mean[:, fit.parent]
        variance = (
            np.einsum("kjp,kjp->kj", centred @ covariance, centred) + 1 / parent_precision[:, fit.parent]
        )
        parents = (parent_mean**2 * parent_precision - np.log(parent_precision)).sum(axis=1)
        fitted = (change * gradient).sum(axis=1) - np.linalg.slogdet(matrix).logabsdet
        return mean, variance, (parents + fitted) / 2

    def _posterior(self, levels: Ints, mean: Floats, variance: Floats, start: Floats) -> Floats:
        """Returns the log normaliser, mean and SD of likelihood × normal, by adaptive quadrature."""
        curves, peak = self.likelihoods.log_likelihood, self.likelihoods.peak[levels]
        width = curves.width[levels]
        low, high = np.minimum(mean, peak - width), np.maximum(mean, peak + width)
        mode, sd = start.clip(low, high), (1 / variance + width**-2) ** -0.5
        for _ in range(8):
            slope, curvature = curves.slopes(mode, sd, levels)
            sd = (1 / variance + np.maximum(curvature, 0)) ** -0.5
            moved = (mode + (slope - (mode - mean) / variance) * sd**2).clip(low, high)
            is_settled, mode = (np.abs(moved - mode) < 0.7 * sd).all(), moved
            if is_settled:
                break
        points = mode + sd * _POINTS[:, None, None]
        terms = curves.at(points, levels) + _log_normal(points, mean, variance) + _LOG_WEIGHTS
        log_total = log_sum_exp(terms)
        first, second = np.einsum("mp,pkj->mkj", _POWERS, np.exp(terms - log_total))
        spread = np.sqrt(np.maximum(second - first**2, 0.1))
        return np.stack([log_total + np.log(sd), mode + sd * first, sd * spread])

    def _by_chunks(self, work: Callable[[slice], Floats], count: int) -> Floats:
        pieces = chunks(count, 4 * len(_POINTS) * len(self.nodes))
        return np.concatenate(list(in_threads(work, pieces)), axis=-1)

    def predict(self, is_reference: Bools, previous: LevelPrediction | None = None) -> LevelPrediction:
        """Makes one pass of expectation propagation. Given a `previous` one, it goes on from there."""
        precision, pull = (
            each * is_reference for each in (previous.sites if previous else self._first_sites())
        )
        means, variances, log_normaliser = self._shared(precision, pull)
        curves = self.likelihoods.log_likelihood
        centres, sds, log_densities = np.empty_like(means), np.empty_like(means), np.empty_like(means)

        def update(at: slice) -> Floats:
            """Writes the levels' figures over what they were made from, and returns their log evidence."""
            mean, shared, own = means[:, at], variances[:, at], pull[:, at]
            kept = np.maximum(1 - precision[:, at] * shared, 1e-12)
            log_sites = (mean**2 / shared - (mean - shared * own) ** 2 / (shared * kept) + np.log(kept)) / 2
            mean, shared = (mean - shared * own) / kept, shared / kept
            variance = shared + self.spread[:, at]
            if previous:
                moved = (mean - previous.mean[:, at]) * previous.posterior_sd[:, at] ** 2 / variance
                start = previous.posterior_mean[:, at] + moved
            else:
                start = mean + (curves.centre[at] - mean) * variance / (variance + curves.width[at] ** 2)
            log_density, centre, sd = self._posterior(self.levels[at], mean, variance, start)
            slope, curvature = (centre - mean) / variance, np.maximum(1 - sd**2 / variance, 0) / variance
            scale = 1 / np.maximum(1 - curvature * shared, 1e-12)
            means[:, at], variances[:, at], centres[:, at], sds[:, at] = mean, variance, centre, sd
            precision[:, at], pull[:, at] = curvature * scale, (slope + curvature * mean) * scale
            log_densities[:, at] = log_density
            return ((log_density - log_sites) * is_reference[at]).sum(axis=1, keepdims=True)

        log_evidence = log_normaliser + self._by_chunks(update, len(self.levels)).sum(axis=1)
        return LevelPrediction(
            is_reference, means, variances, centres, sds, log_densities, log_evidence, (precision, pull)
        )

    def has_settled(self, previous: LevelPrediction, latest: LevelPrediction) -> bool:
        matters = latest.log_evidence >= latest.log_evidence.max() - _NEGLIGIBLE
        noise = latest.variance[matters] + self.likelihoods.log_likelihood.width**2
        return bool(((latest.mean[matters] - previous.mean[matters]) ** 2 / noise < 0.02**2).all())

    def _refined(self, values: Floats, basis: Floats, softness: float) -> Floats:
        """Interpolates over the SD. Depths are compressed, so that a cliff causes no ripples."""
        top = values.max(axis=0)
        return top - softness * np.expm1(basis @ np.log1p((top - values) / softness))

    def _log_tails(self, found: LevelPrediction, levels: Ints, is_high: Bools) -> Floats:
        """Returns nodes × levels. The quadrature follows whichever of the two densities is the narrower."""
        own = self.likelihoods
        mean, variance, sd = (each[:, levels] for each in (found.mean, found.variance, found.posterior_sd))
        points = found.posterior_mean[:, levels] + sd * _POINTS[:, None, None]
        tails = np.where(is_high, own.log_high.at(points, levels), own.log_low.at(points, levels))
        beyond = log_ndtr(np.where(is_high, 1, -1) * (mean - points) / np.sqrt(variance))
        terms = np.where(
            2 * sd**2 < variance,
            own.log_likelihood.at(points, levels) - own.log_area[levels] + beyond,
            tails + _log_normal(points, mean, variance),
        )
        log_tail, log_density = log_sum_exp(terms + _LOG_WEIGHTS) + np.log(sd), found.log_density[:, levels]
        ties = np.where(is_high, own.ties_high[levels], own.ties_low[levels])
        corrected = log_tail + np.log1p(
            np.maximum(ties * np.exp(np.minimum(log_density - log_tail, 50)), -0.6)
        )
        return np.where(own.is_at_edge[levels], log_density - np.log(2), corrected)

    def _fine_grid(self, found: LevelPrediction) -> tuple[Floats, Floats]:
        """Returns the basis at points that are dense where the SD is likely, and their log prior masses."""
        dense, basis = self.dense, _splines(len(self.nodes))[1]
        posterior = self._refined(found.log_evidence, basis, self.softness) + self.dense_prior
        likely = np.flatnonzero(posterior >= posterior.max() - _NEGLIGIBLE)
        ends = dense[max(likely[0] - 1, 0)], dense[min(likely[-1] + 1, _DENSE - 1)]
        points = np.union1d(dense[:: _DENSE // 50], np.linspace(*ends, 30))
        sds = self.scale * np.sinh(points)
        padded = np.concatenate([sds[:1], sds, sds[-1:]])
        return self._basis(points), self._log_prior(points) + np.log(padded[2:] - padded[:-2])

    def _log_prior(self, points: Floats) -> Floats:
        prior, sds = self.regression.prior, self.regression.prior_ratio * self.scale * np.sinh(points)
        if prior.is_bounded:
            # Its edges are softened, so that the grid has points within a constant or a narrow uniform.
            return -0.5 * (np.log(sds / np.clip(sds, *prior.bounds)) / _SOFT_EDGE) ** 2
        return log_prior(prior, sds)

    def shifts(self, found: LevelPrediction) -> tuple[Floats, Floats]:
        """Returns the means and SDs of equally likely normals: levels × normals.

        Together they are the prediction of each level's effect, less its effect in the fit.
        """
        basis, log_masses = self._fine_grid(found)
        log_weights = self._refined(found.log_evidence, basis, self.softness) + log_masses
        shares = np.exp(log_weights - log_sum_exp(log_weights)).cumsum()
        basis = basis[np.searchsorted(shares, (np.arange(_NORMALS) + 0.5) / _NORMALS)]
        return (basis @ found.mean - self.regression.effects).T, np.exp(basis @ np.log(found.variance) / 2).T

    def tails(self, found: LevelPrediction, levels: Ints) -> tuple[Floats, Bools]:
        """Returns the logarithm of each level's two-sided probability, and whether the level is high."""
        basis, log_masses = self._fine_grid(found)

        def of_chunk(at: slice) -> Floats:
            chosen = levels[at]
            without = found.log_evidence[:, None] - found.log_density[:, chosen] * found.is_reference[chosen]
            log_weights = self._refined(without, basis, self.softness) + log_masses[:, None]
            log_weights -= log_sum_exp(log_weights)
            pulls = (found.posterior_mean[:, chosen] - found.mean[:, chosen]) / found.variance[:, chosen]
            is_high = (np.exp(without - without.max(axis=0)) * pulls).sum(axis=0) > 0
            log_tails = self._refined(self._log_tails(found, chosen, is_high), basis, 3.0)
            return np.stack([np.minimum(log_sum_exp(log_weights + log_tails) + np.log(2), 0), is_high])

        log_p, is_high = self._by_chunks(of_chunk, len(levels))
        return log_p, is_high > 0
