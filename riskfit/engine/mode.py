"""A normal approximation near the posterior's mode, by penalised Newton steps.

The whitening is exact whatever comes out of here, so it is quick and rough: correlations are taken as zero.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, diags_array, tril

from riskfit.arrays import Floats
from riskfit.engine.bundle import DISPERSION, MU
from riskfit.engine.curvature import Linear, derivatives, dispersion_share, log_density
from riskfit.engine.elimination import can_factor, elimination_order, solver
from riskfit.engine.latent import Latent
from riskfit.engine.mode_prior import ModePrior, log_prior_on_link
from riskfit.engine.start import starting_point, starting_sds

_MOST_STEPS = 80
_MOST_SD_UPDATES = 25
_PROBES = 6
_SD_MOVES = np.linspace(-1, 1, 101)
# Keeps the information positive definite after rounding.
_RIDGE = 1e-12
# The search takes every Student term to have these degrees of freedom, and chains start from them.
STARTING_DF = 3


@dataclass(frozen=True)
class Mode:
    """Vectors and matrices are over the latent vector and then the constants."""

    point: Floats
    sds: Floats
    weights: Floats  # on the precision of each level of the Student terms
    information: csr_array  # the likelihood's curvature
    prior_precision: csr_array  # of the coefficients and constants
    prior_gradient: Floats
    effect_precision: csr_array  # at `sds`
    dispersion_share: float
    factors: bool  # whether the precision matrix is sparse enough to factorise

    @cached_property
    def precision(self) -> csr_array:
        return self.information + self.prior_precision + self.effect_precision


def dispersion_position(linear: Linear, latent: Latent) -> int | None:
    channel = linear.cells.channels.get(DISPERSION)
    return channel.intercept if channel and latent.size <= channel.intercept < latent.end else None


def variance_slope(linear: Linear) -> float:
    """Returns how fast the log of the variance due to the dispersion grows with the dispersion's link."""
    return 2.0 if linear.cells.family.support == "real" else -1.0


def _effect_precision(latent: Latent, sds: Floats, weights: Floats) -> csr_array:
    diagonal, structured, remaining = np.zeros(latent.end), [], iter(sds)
    for block in latent.blocks:
        scales = [next(remaining) ** -2 for _ in block.sds]
        if block.precision:
            structured.append(scales[0] * block.starting_precision(latent.end))
        else:
            diagonal[block.positions] = np.outer(block.level_weights(weights), scales).ravel()
    return sum(structured, diags_array(diagonal, format="csr"))


def _level_weights(latent: Latent, sds: Floats, point: Floats) -> Floats:
    """Reweighted least squares: a level that is far out is held less tightly."""
    spread = np.ones(latent.weights)
    squares = point**2 * _effect_precision(latent, sds, spread).diagonal()
    for block in latent.blocks:
        if block.first_weight is not None:
            by_level = squares[block.positions].reshape(-1, block.size).sum(axis=1)
            spread[block.first_weight :][: block.levels] += by_level / STARTING_DF
    return 1 / spread


def _information(linear: Linear, curvatures: Floats) -> csr_array:
    total = 0
    for row, left in linear.matrices.items():
        parts = [diags_array(curvatures[row, c]) @ right for c, right in linear.matrices.items()]
        total = total + left.T @ sum(parts[1:], parts[0])
    information = csr_array(total)
    return information + diags_array(_RIDGE * information.diagonal())


def _updated_sds(
    latent: Latent,
    sds: Floats,
    weights: Floats,
    point: Floats,
    information: csr_array,
    solve: Callable[[Floats], Floats],
) -> tuple[Floats, float]:
    """Schall's (1991) update with the priors added, and the degrees of freedom by Hutchinson's trace."""
    rng, freedom = np.random.default_rng(0), 0.0
    updated: list[float] = []
    for block in latent.blocks:
        for positions, parameter in zip(block.positions.reshape(-1, block.size).T, block.sds, strict=True):
            probes = np.zeros((latent.end, min(block.levels, _PROBES)))
            if block.levels <= _PROBES:
                probes[positions] = np.eye(block.levels)
            else:
                probes[positions] = rng.choice([-1, 1], (block.levels, _PROBES)) / np.sqrt(_PROBES)
            used = float(np.clip(np.sum(probes * solve(information @ probes)), 0, block.levels))
            log_sd = np.log(sds[len(updated)]) + _SD_MOVES
            if block.precision:
                squares = point @ block.starting_precision(latent.end) @ point
            else:
                squares = np.sum(block.level_weights(weights) * point[positions] ** 2)
            evidence = -0.5 * squares * np.exp(-2 * log_sd) - used * log_sd
            best = log_sd[np.nanargmax(evidence + log_prior_on_link(parameter, "log", log_sd))]
            # With under two degrees of freedom the update overshoots.
            updated.append(np.exp(best if used > 2 else 0.7 * log_sd.mean() + 0.3 * best))
            freedom += used
    return np.array(updated), freedom


def _line_search(objective: Callable[[Floats], float], point: Floats, step: Floats) -> Floats:
    current = objective(point)
    for halvings in range(30):
        if objective(moved := point + step / 2**halvings) >= current:
            return moved
    return point


def find_mode(linear: Linear, latent: Latent, prior: ModePrior, tick: Callable[[], None]) -> Mode:
    cells, dispersion = linear.cells, dispersion_position(linear, latent)
    point, sds = starting_point(linear, latent, prior), starting_sds(linear, latent)
    rest = np.r_[: len(latent.coefficients), latent.size : latent.end]
    order = elimination_order(latent.blocks, rest)
    freedom, share, factors = 0.0, 0.5, None
    for iteration in range(_MOST_STEPS):
        tick()
        etas = linear.at(point)
        slopes, curvatures = derivatives(cells, etas)
        weights = _level_weights(latent, sds, point)
        information, penalty = _information(linear, curvatures), _effect_precision(latent, sds, weights)
        prior_gradient, prior_precision = prior.derivatives(point)
        # At the joint mode the effects explain too much, so the dispersion is tilted back, as in REML.
        tilt = np.zeros(latent.end)
        if dispersion is not None:
            share = dispersion_share(cells, etas, curvatures[MU, MU])
            tilt[dispersion] = 0.5 * freedom * share * variance_slope(linear)
        gradient = prior_gradient - penalty @ point + tilt
        gradient += sum(slopes[channel] @ matrix for channel, matrix in linear.matrices.items())

        # A constant's curvature vanishes far from its mode. This keeps its step to about 1.5.
        damping = np.where(np.arange(latent.end) >= latent.size, np.abs(gradient) / 1.5, 0)
        precision = information + prior_precision + (penalty + diags_array(damping))
        factors = can_factor(precision, latent.blocks, rest) if factors is None else factors
        solve = solver(precision, order, factors)
        step = solve(gradient[:, None])[:, 0]

        def objective(at: Floats, penalty: csr_array = penalty, tilt: Floats = tilt) -> float:
            likelihood = cells.weight @ log_density(cells, linear.at(at))
            shrinkage = 0.5 * penalty.diagonal() @ at**2 + at @ (tril(penalty, -1) @ at)
            return float(likelihood + prior.terms(at)[0] - shrinkage + tilt @ at)

        moves = [
            matrix @ step for c, matrix in linear.matrices.items() if c != MU or cells.link != "identity"
        ]
        longest = max(np.abs(move).max(initial=5) for move in moves)
        previous, point = point, _line_search(objective, point, step * 5 / longest)
        is_settled = gradient @ step < 0.05 or point is previous

        updated = sds
        if iteration < _MOST_SD_UPDATES:
            updated, freedom = _updated_sds(latent, sds, weights, point, information, solve)
        if np.allclose(np.log(updated), np.log(sds), rtol=0, atol=0.05):
            if is_settled:
                break
        else:
            sds = updated
    return Mode(
        point,
        sds,
        weights,
        information,
        prior_precision,
        prior.derivatives(point)[0],
        penalty,
        share,
        bool(factors),
    )
