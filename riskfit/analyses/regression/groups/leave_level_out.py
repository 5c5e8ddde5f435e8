"""The chance of a total as extreme as each level's, under a fit to a chosen set of the other levels.

Reweighting the draws cannot give this: without a level that stands far out, the SD between levels lies where
no draw went. So that SD is integrated over a grid, and at each of its nodes expectation propagation (Minka
2001) finds what the other levels predict of each. Every integral is taken in logarithms, so none has a floor.
Those of each level are in `stan/propagation.cpp`.
"""

from dataclasses import dataclass, fields
from functools import cache, cached_property

import numpy as np
from scipy import sparse
from scipy.interpolate import CubicSpline

from riskfit.analyses.regression.distributions import in_threads
from riskfit.analyses.regression.groups.level_likelihoods import LevelLikelihoods
from riskfit.analyses.regression.groups.level_regression import LevelRegression
from riskfit.arrays import Bools, Floats, Ints, log_sum_exp
from riskfit.compiled import call_kernel, struct
from riskfit.model.distributions import log_prior
from riskfit.posterior.chunks import chunks

_POINTS, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_RULE = np.stack([_POINTS, np.log(_WEIGHTS) + _POINTS**2 / 2])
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
    log_evidence: Floats  # of all the reference levels, for each node
    mean: Floats
    variance: Floats
    # The effect's posterior once the level's own rows are added, and the log of its normalising constant.
    posterior_mean: Floats
    posterior_sd: Floats
    log_density: Floats
    # Each level's site, which is its likelihood as a normal in what it shares with others.
    precision: Floats
    pull: Floats  # the precision × the mean

    @cached_property
    def struct(self) -> Ints:
        return struct([getattr(self, each.name) for each in fields(self)])


@cache
def _splines(count: int) -> tuple[CubicSpline, Floats]:
    """Each node's weight at any share of the way to the last one, and those weights at the dense shares."""
    nodes = (np.arange(count) + 0.5) / (count - 0.5)
    # Everything is an even function of the SD.
    spline = CubicSpline(
        np.concatenate([-nodes[::-1], nodes]), np.vstack([np.eye(count)[::-1], np.eye(count)])
    )
    return spline, np.ascontiguousarray(spline(_DENSE_SHARES))


class LeaveLevelOut:
    """Predicts each level from the others.

    Its methods may overflow on the way to a right answer, so call them in `np.errstate(all="ignore")`.
    """

    def __init__(self, regression: LevelRegression, likelihoods: LevelLikelihoods) -> None:
        self.regression, self.likelihoods = regression, likelihoods
        self.levels = np.arange(len(regression.parent))
        self.softness = 10 + len(self.levels)  # the log evidence varies on about this scale
        self.columns = np.ascontiguousarray(regression.columns.T)
        # Levels × parents, and each level's. Most groups have one, which needs only a sum and broadcasting.
        self.parents: Floats | sparse.csr_array = np.ones((len(self.levels), 1))
        self.parent: Ints | slice = slice(None)
        if regression.parent.any():
            self.parent = regression.parent
            self.parents = sparse.csr_array((np.ones(len(self.levels)), (self.levels, self.parent)))
        # The nodes are evenly spaced in asinh(SD / scale): linear near zero, and geometric beyond.
        used = likelihoods.is_informative
        widths = np.sqrt(likelihoods.width**2 + regression.noise)[used]
        self.scale = float(widths.min())
        reach = np.ptp(likelihoods.centre[used]) + np.median(widths) + regression.sd
        end = np.arcsinh(4 * reach / self.scale)
        count = int(np.clip(end / _SPACING, 10, _MOST_NODES))
        self.nodes = (np.arange(count) + 0.5) * end / count
        self.spread = np.outer(self.scale * np.sinh(self.nodes), regression.loading) ** 2 + regression.noise
        self.dense = _DENSE_SHARES * self.nodes[-1]
        self.dense_prior = self._log_prior(self.dense)
        self.struct = struct([likelihoods.struct, _RULE, count, self.spread])

    def _basis(self, points: Floats) -> Floats:
        return np.ascontiguousarray(_splines(len(self.nodes))[0](points / self.nodes[-1]))

    def _first_sites(self) -> tuple[Floats, Floats]:
        fit = self.regression
        damping = self.likelihoods.is_informative / (1 + fit.information * self.spread)
        return fit.information * damping, (fit.score + fit.information * fit.effects) * damping

    def _shared(self, precision: Floats, pull: Floats) -> tuple[Floats, Floats, Floats]:
        """Returns the posterior mean and variance of what each level shares, and the log normaliser."""
        mean, variance, log_normaliser = np.empty(pull.shape), np.empty(pull.shape), np.empty(len(pull))
        for at in chunks(len(pull), self.columns.size + 1, _CELLS_AT_ONCE):
            mean[at], variance[at], log_normaliser[at] = self._shared_at(precision[at], pull[at])
        return mean, variance, log_normaliser

    def _shared_at(self, precision: Floats, pull: Floats) -> tuple[Floats, Floats, Floats]:
        """The axes are nodes, coefficients, and levels or parents. numpy likes the longest last."""
        fit, x = self.regression, self.columns
        weighted = precision[:, None] * x
        parent_precision = precision @ self.parents + 1 / fit.parent_variance
        parent_mean = pull @ self.parents / parent_precision
        sums = weighted.reshape(-1, len(self.levels)) @ self.parents
        sums = sums.reshape(len(pull), len(x), self.parents.shape[1])
        averages = sums / parent_precision[:, None]
        matrix = fit.precision + weighted @ x.T - sums @ averages.transpose(0, 2, 1)
        gradient = fit.gradient + pull @ x.T - np.einsum("kpg,kg->kp", sums, parent_mean)
        covariance, centred = np.linalg.inv(matrix), x - averages[:, :, self.parent]
        change = np.einsum("kpq,kq->kp", covariance, gradient)
        mean = np.einsum("kpj,kp->kj", centred, change) + parent_mean[:, self.parent]
        variance = np.einsum("kpj,kpj->kj", covariance @ centred, centred)
        variance += 1 / parent_precision[:, self.parent]
        parents = (parent_mean**2 * parent_precision - np.log(parent_precision)).sum(axis=1)
        fitted = (change * gradient).sum(axis=1) - np.linalg.slogdet(matrix).logabsdet
        return mean, variance, (parents + fitted) / 2

    def _chunks(self, count: int) -> list[slice]:
        return chunks(count, 4 * len(_POINTS) * len(self.nodes))

    def predict(self, is_reference: Bools, previous: LevelPrediction | None = None) -> LevelPrediction:
        """Makes one pass of expectation propagation. Given a `previous` one, it goes on from there."""
        sites = (previous.precision, previous.pull) if previous else self._first_sites()
        precision, pull = (each * is_reference for each in sites)
        mean, variance, log_evidence = self._shared(precision, pull)
        centre, sd, log_density = np.empty((3, *mean.shape))
        found = LevelPrediction(
            is_reference, log_evidence, mean, variance, centre, sd, log_density, precision, pull
        )
        structs = self.struct, found.struct, previous.struct if previous else 0

        def update(at: slice) -> Floats:
            """Writes the levels' figures over what they were made from, and returns their log evidence."""
            added = np.zeros(len(self.nodes))
            call_kernel("update_sites", *structs, at.start, at.stop, added)
            return added

        log_evidence += sum(in_threads(update, self._chunks(len(self.levels))))
        return found

    def has_settled(self, previous: LevelPrediction, latest: LevelPrediction) -> bool:
        matters = latest.log_evidence >= latest.log_evidence.max() - _NEGLIGIBLE
        noise = latest.variance[matters] + self.likelihoods.width**2
        return bool(((latest.mean[matters] - previous.mean[matters]) ** 2 / noise < 0.02**2).all())

    def _sd_posterior(self, found: LevelPrediction, basis: Floats, log_priors: Floats) -> Floats:
        """Adds the log evidence, interpolated between the nodes, to the log prior at some points."""
        grid, posterior = struct([len(basis), self.softness, basis, log_priors]), np.empty(len(basis))
        call_kernel("sd_posterior", self.struct, found.struct, grid, posterior)
        return posterior

    def _fine_grid(self, found: LevelPrediction) -> tuple[Floats, Floats]:
        """Returns the basis at points that are dense where the SD is likely, and their log prior masses."""
        dense, basis = self.dense, _splines(len(self.nodes))[1]
        posterior = self._sd_posterior(found, basis, self.dense_prior)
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
        log_weights = self._sd_posterior(found, basis, log_masses)
        shares = np.exp(log_weights - log_sum_exp(log_weights)).cumsum()
        basis = basis[np.searchsorted(shares, (np.arange(_NORMALS) + 0.5) / _NORMALS)]
        return (basis @ found.mean - self.regression.effects).T, np.exp(basis @ np.log(found.variance) / 2).T

    def tails(self, found: LevelPrediction, levels: Ints) -> tuple[Floats, Bools]:
        """Returns the logarithm of each level's two-sided probability, and whether the level is high."""
        basis, log_masses = self._fine_grid(found)
        grid, (log_p, sides) = (
            struct([len(basis), self.softness, basis, log_masses]),
            np.empty((2, len(levels))),
        )
        structs, chosen = (self.struct, found.struct, grid), np.ascontiguousarray(levels, np.int64)

        def fill(at: slice) -> None:
            call_kernel("level_tails", *structs, at.stop - at.start, chosen[at], log_p[at], sides[at])

        list(in_threads(fill, self._chunks(len(levels))))
        return log_p, sides > 0
