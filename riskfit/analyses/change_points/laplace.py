"""Laplace's approximation for a series with a wandering level or a season, for many cases at once.

A case fixes the dispersion, the sizes of the wander and of the season, and where the changes are. The rates,
the trend, the season's shape and the wandering level are integrated out.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from scipy.special import gammainccinv, logit, ndtr, softmax

from riskfit.analyses.change_points.model import ChangeModel, predicted
from riskfit.analyses.change_points.priors import Prior
from riskfit.analyses.change_points.seasons import season_columns
from riskfit.analyses.change_points.trend import trend_terms
from riskfit.analyses.serial import NoisyWander
from riskfit.arrays import Floats, Ints
from riskfit.tables.roles import positions

_STEP = 0.005
_NEWTON_STEPS = 10
# A Newton step this short, on the link scale, lands about a tenth as far from the mode.
_SETTLED = 0.25
_LARGEST_SD = 5
# Roughly the variance of a change's size beforehand. It only guides where changes are tried.
_JUMP_VARIANCE = 6


def _size(normal: Floats, prior: Prior, chance: float) -> Floats:
    """Turns a standard normal into an SD that is zero unless it falls in the top `chance` of its range."""
    above = ndtr(-normal)
    share = np.divide(above, chance, out=np.ones_like(above), where=above < chance)
    return np.asarray(np.minimum(np.exp(prior.a - prior.b * logit(share)), _LARGEST_SD))


@dataclass(frozen=True)
class Cases:
    """Each array has a row for each case."""

    log_dispersion: Floats
    wander_sd: Floats
    memory: Floats
    season_sds: Floats  # by cycle
    cuts: Ints  # the first period of each new rate
    slopes: int = 0  # 1 for a straight trend and 2 for a bent one

    @classmethod
    def at(cls, model: ChangeModel, normals: Floats) -> "Cases":
        """Makes cases with no changes. Standard normal `normals` give cases that follow the prior."""
        times, log_dispersion = positions(model.series.times), np.zeros(len(normals))
        if prior := model.dispersion_prior:
            log_dispersion = np.log(prior.b / np.maximum(gammainccinv(prior.a, ndtr(normals[:, 0])), 1e-40))
        period = np.median(np.diff(times))
        return cls(
            log_dispersion,
            # With no season to weigh, a level that does not wander is the plain model, which is exact.
            _size(normals[:, 1], model.wander_prior, model.p_wander if model.cycles else 1),
            period * (2 * (times[-1] - times[0]) / period) ** ndtr(normals[:, 2]),
            _size(normals[:, 3:], model.season_prior, model.spec.priors.p_season),
            np.empty((len(normals), 0), np.int64),
        )

    def __len__(self) -> int:
        return len(self.cuts)

    def __getitem__(self, rows: Ints | slice) -> "Cases":
        arrays = (self.log_dispersion, self.wander_sd, self.memory, self.season_sds)
        log_dispersion, wander_sd, memory, season_sds = (array[rows] for array in arrays)
        return Cases(log_dispersion, wander_sd, memory, season_sds, self.cuts[rows], self.slopes)

    def with_cut(self, cut: Ints) -> "Cases":
        return replace(self, cuts=np.sort(np.column_stack([self.cuts, cut]), axis=1))


def _gaussian_like(
    log_density: Callable[[Floats], Floats], at: Floats, least: float
) -> tuple[Floats, Floats]:
    """Returns the centres and precisions of the Gaussians with the same slope and bend at these points."""
    below, here, above = log_density(np.stack([at - _STEP, at, at + _STEP]))
    precision = np.maximum((2 * here - below - above) / _STEP**2, least)
    return at + (above - below) / (2 * _STEP * precision), precision


def _inverse_root(matrices: Floats) -> Floats:
    """Returns triangular square roots of the inverses."""
    try:
        return np.linalg.inv(np.linalg.cholesky(matrices)).mT
    except np.linalg.LinAlgError:
        # Rounding spoils a matrix only far from the data, in a case that will get no weight.
        matrices = np.nan_to_num(matrices, posinf=0, neginf=0)
        values = np.linalg.eigvalsh(matrices)
        lift = np.where(values[:, 0] > 1e-12 * values[:, -1], 0, 1 + 2 * np.abs(values).max(axis=1))
        return np.linalg.inv(np.linalg.cholesky(matrices + lift[:, None, None] * np.eye(values.shape[1]))).mT


class Fit:
    """One Newton step for each case, from the rate `eta` on the link scale, which is cases × periods.

    The coefficients are the segments' levels, then the trend's, then the season's in units of its SD.
    """

    def __init__(self, model: ChangeModel, cases: Cases, eta: Floats, start: Floats | None) -> None:
        self.model, self.cases, times = model, cases, positions(model.series.times)
        self.segments = cases.cuts.shape[1] + 1
        self.season_scales = np.repeat(
            cases.season_sds, [2 * each.harmonics for each in model.cycles], axis=1
        )
        segment = (np.arange(len(times)) >= cases.cuts.T[:, :, None]).sum(axis=0)
        trend = trend_terms(times, times[0], times[-1]).T[1 : 1 + cases.slopes, None]
        self._working, weights = _gaussian_like(self._log_likelihood, eta, 1e-6)
        columns = np.concatenate(
            [
                segment == np.arange(self.segments)[:, None, None],
                np.broadcast_to(trend, (cases.slopes, *eta.shape)),
                season_columns(model.cycles, times)[:, None] * self.season_scales.T[:, :, None],
                self._working[None],
            ]
        )
        self._columns = columns[:-1].swapaxes(0, 1)
        if start is None:
            start, inside = np.zeros(self._columns.shape[:2]), self._columns[:, : self.segments]
            start[:, : self.segments] = np.matvec(inside, eta) / inside.sum(axis=2)
        centres, precisions = _gaussian_like(self._log_prior, start, 0.05)

        self._wander = NoisyWander(times, cases.wander_sd, cases.memory, weights)
        self._scores = (self._wander.noise(columns) * weights).swapaxes(0, 1)
        products = self._columns @ self._scores.mT
        information = products[:, :, :-1] + precisions[:, :, None] * np.eye(start.shape[1])
        self._root = _inverse_root(information)
        self._log_volume = np.log(np.sqrt(2 * np.pi) * self._root.diagonal(axis1=1, axis2=2)).sum(axis=1)
        pull = products[:, :, -1] + precisions * centres
        self.coefficients = np.matvec(self._root, np.vecmat(pull, self._root))
        self._score = self._scores[:, -1] - np.vecmat(self.coefficients, self._scores[:, :-1])
        self.eta = self._working - self._score / weights

    def _log_likelihood(self, eta: Floats) -> Floats:
        series, family = self.model.series, self.model.family
        return family.log_density(
            series.counts, predicted(family, eta, series.sizes, self.cases.log_dispersion[:, None])
        )

    def _log_prior(self, coefficients: Floats) -> Floats:
        levels, slopes, waves = np.split(coefficients, [self.segments, self.segments + self.cases.slopes], -1)
        parts = self.model.rate_prior.log_density(levels), self.model.trend_prior.log_density(slopes)
        return np.concatenate([*parts, -(waves**2 + np.log(2 * np.pi)) / 2], axis=-1)

    def log_evidence(self) -> Floats:
        level = self.eta - np.vecmat(self.coefficients, self._columns)
        roughness = np.where(self.cases.wander_sd > 0, np.maximum(np.vecdot(level, self._score), 0), 0)
        peak = self._log_likelihood(self.eta).sum(axis=1) + self._log_prior(self.coefficients).sum(axis=1)
        evidence = peak + self._log_volume - (roughness + self._wander.log_determinant) / 2
        return np.where(np.isfinite(evidence), evidence, -np.inf)

    def further_cuts(self) -> Floats:
        """Returns cases × periods: the chance with which to try each as the first of a further rate."""
        known = self._root.mT @ self._scores[:, :-1].cumsum(axis=2)
        information = np.maximum(self._wander.step_information() - (known**2).sum(axis=1), 0)
        information += 1 / _JUMP_VARIANCE
        gains = np.nan_to_num(
            np.roll(self._score.cumsum(axis=1) ** 2 / information - np.log(information), 1, 1)
        )
        np.put_along_axis(gains, np.pad(self.cases.cuts, ((0, 0), (1, 0))), -np.inf, axis=1)
        # The gains are only a quadratic guess, so some tries are spread more widely.
        flattened = gains / np.maximum(gains.max(axis=1, keepdims=True) / 6, 3)
        return np.asarray(0.85 * softmax(gains / 2, axis=1) + 0.15 * softmax(flattened, axis=1))

    def draw(self, rng: Generator) -> tuple[Floats, Floats]:
        """Draws the coefficients and the wandering level once for each case."""
        coefficients = self.coefficients + np.matvec(self._root, rng.standard_normal(self.coefficients.shape))
        rest = self._working - np.vecmat(coefficients, self._columns)
        return coefficients, self._wander.draw_levels(rest, rng)


def _first_guess(model: ChangeModel) -> Floats:
    """Returns each period's own rate on the link scale, steadied by about one event at the overall rate."""
    series, rate = model.series, model.series.overall_rate
    added = 1 / min(rate, 1 - rate) if series.has_trials else 1 / rate
    guess = (series.counts + added * rate) / (series.sizes + added)
    return np.asarray(logit(guess) if series.has_trials else np.log(guess))


@np.errstate(all="ignore")
def fit_cases(model: ChangeModel, cases: Cases, near: Floats | None = None) -> Fit:
    """Fits each case at its mode. `near` is the `eta` of a similar fit."""
    guess = _first_guess(model)
    eta = np.tile(guess, (len(cases), 1)) if near is None else np.where(np.isfinite(near), near, guess)
    moving, start = np.arange(len(cases)), None
    for _ in range(_NEWTON_STEPS):
        step = Fit(model, cases[moving], eta[moving], None if start is None else start[moving])
        move = np.nan_to_num(step.eta - eta[moving])
        eta[moving] += move.clip(-1.5, 1.5)
        start = step.coefficients if start is None else start
        start[moving] = np.nan_to_num(step.coefficients).clip(-150, 150)
        moving = moving[np.abs(move).max(axis=1) > _SETTLED]
        if not moving.size:
            break
    return Fit(model, cases, eta, start)
