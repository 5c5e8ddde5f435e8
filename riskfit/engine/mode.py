"""A normal approximation near the posterior's mode, by penalised Newton steps.

The whitening is exact whatever comes out of here, so it is quick and rough: correlations are taken as zero.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import lsmr

from riskfit.arrays import Floats, Ints
from riskfit.engine.bounds import PINNED, bounds_on_link, coefficient_bounds, inside
from riskfit.engine.bundle import DISPERSION, MIXING, MU
from riskfit.engine.cells import Cells
from riskfit.engine.curvature import Linear, Stacked, derivatives, dispersion_shares, log_density
from riskfit.engine.elimination import can_factor, elimination_order, solver
from riskfit.engine.latent import Block, Latent
from riskfit.engine.sparse import diagonal_matrix, from_entries
from riskfit.model.distributions import log_prior
from riskfit.model.families.family import Family
from riskfit.model.families.links import LINKS
from riskfit.model.families.special import softplus
from riskfit.model.layout import Parameter, Prior

_STEP = 1e-3
_WIDE_GRID = np.arange(-40, 40, 0.25)
_MOST_STEPS = 80
_MOST_SD_UPDATES = 25
_PROBES = 6
# A last step's squared length in posterior SDs, for each root of the number of parameters.
_NEAR_ENOUGH = 0.1
_SD_MOVES = np.linspace(-1, 1, 101)
# The search takes every Student term to have these degrees of freedom, and chains start from them.
STARTING_DF = 3


def log_prior_on_link(parameter: Parameter, link: str, free: Floats) -> Floats:
    jacobian = free - 2 * softplus(free) if link == "logit" else free
    if parameter.prior.is_bounded:
        # The search may pass a bound by a hair, which the program's own map then mends.
        return jacobian - 0.5 * ((free - np.clip(free, *bounds_on_link(parameter, link))) / _STEP) ** 2
    return log_prior(parameter.prior, LINKS[link].inverse(free)) + jacobian


@dataclass(frozen=True)
class ModePrior:
    """Of the coefficients and constants. The effects' prior changes with their SDs, and is kept apart."""

    # Each row gives a quantity that has a prior: the coefficients, the thresholds' gaps, then the constants.
    quantities: Stacked
    student_t: Floats  # degrees of freedom, centres and scales × coefficients
    constants: tuple[tuple[Parameter, str], ...]  # with their links
    bounds: Floats  # coefficients × 2

    def terms(self, point: Floats) -> tuple[float, Floats, Floats]:
        """The log density, and its slope and curvature in each quantity."""
        nu, centre, scale = self.student_t
        values = self.quantities.matrix @ point
        last = len(values) - len(self.constants)
        coefficients, gaps, constants = values[: len(nu)], values[len(nu) : last], values[last:]
        distance = coefficients - centre
        weight = (nu + 1) / (nu * scale**2 + distance**2)
        around = np.array([-_STEP, 0, _STEP])
        pairs = zip(self.constants, constants, strict=True)
        near = [log_prior_on_link(parameter, link, free + around) for (parameter, link), free in pairs]
        below, here, above = np.reshape(near, (-1, 3)).T
        # The log of each gap is a barrier that keeps the thresholds apart.
        value = np.log(gaps).sum() + here.sum() - 0.5 * (nu + 1) @ np.log1p((distance / scale) ** 2 / nu)
        # So is the log of the room on each side of a uniform.
        lower, upper = self.bounds.T
        has_room = np.isfinite(lower) & (lower < upper)
        room = np.where(has_room, [coefficients - lower, upper - coefficients], np.inf)
        value += np.log(room[:, has_room]).sum()
        slopes = [1 / room[0] - 1 / room[1] - weight * distance, 1 / gaps, (above - below) / (2 * _STEP)]
        curvatures = [
            weight + (room**-2).sum(axis=0),
            1 / gaps**2,
            np.maximum((2 * here - above - below) / _STEP**2, 0.1),
        ]
        return float(value), np.concatenate(slopes), np.concatenate(curvatures)


def _as_student_t(prior: Prior) -> tuple[float, float, float]:
    """The degrees of freedom, centre and scale of a Student t close to a coefficient's prior."""
    if prior.is_horseshoe:  # whose block holds it
        return 1, 0, 1 / PINNED
    if prior.is_bounded:
        return 1e8, sum(prior.bounds) / 2, PINNED if prior.is_constant else 1 / PINNED
    *_, centre, scale = prior.arguments
    if prior.distribution == "logistic":
        return 7, centre, 1.55 * scale
    freedoms = {"normal": 1e8, "cauchy": 1, "double_exponential": 4}
    return freedoms.get(prior.distribution, prior.arguments[0]), centre, scale


def mode_prior(latent: Latent, family: Family, to_means: Floats) -> ModePrior:
    count, gaps, constants = len(latent.coefficients), max(latent.thresholds - 1, 0), len(latent.constants)
    own = np.eye(count, count + constants)
    rises = own[1 : gaps + 1] - own[:gaps]
    own[: len(to_means), :count] += to_means
    few = np.vstack([own, rises, np.eye(constants, count + constants, count)])
    rows, columns = few.nonzero()
    positions = np.r_[:count, latent.size : latent.end][columns]
    links = {extra.name: extra.link for extra in family.extras}
    return ModePrior(
        Stacked(from_entries(few[rows, columns], rows, positions, (len(few), latent.end))),
        np.reshape([_as_student_t(coefficient.prior) for coefficient in latent.coefficients], (-1, 3)).T,
        tuple((constant, links[constant.name]) for constant in latent.constants),
        coefficient_bounds(latent.coefficients),
    )


def _spread(cells: Cells) -> float:
    centre = np.average(cells.y, weights=cells.weight)
    within = cells.n if cells.family.fitting.sufficient == "moments" else 0
    return float(np.sqrt(np.average((cells.y - centre) ** 2 + within, weights=cells.weight))) or 1.0


def _flat_predictors(cells: Cells) -> dict[int, Floats]:
    """Estimates what each channel's linear predictor would be if it had no columns."""
    family, offset, total = cells.family, cells.channels[MU].offset, cells.weight @ cells.y
    if family.has_trials:
        level = LINKS[cells.link].forward((total + 0.5) / (cells.weight @ cells.n + 1)) - offset.mean()
    elif cells.link == "log":
        amount = cells.weight @ np.abs(cells.y) + 0.5 * family.is_discrete
        level = np.log(max(amount, 1e-300) / (cells.weight @ np.exp(offset - offset.max()))) - offset.max()
    else:
        level = np.average(cells.y - offset, weights=cells.weight)
    dispersion, mixing = (np.log(_spread(cells)), 2.0) if family.support == "real" else (0.5, -1.0)
    ones = np.ones(len(offset))
    return {MU: level + offset, DISPERSION: dispersion * ones, MIXING: mixing * ones}


def starting_point(linear: Linear, latent: Latent, prior: ModePrior) -> Floats:
    cells, point, count = linear.cells, np.zeros(latent.end), len(latent.coefficients)
    if cells.family.ordinal:
        rows = np.bincount(cells.y.astype(np.int64), cells.weight, latent.thresholds + 1).astype(float) + 0.5
        point[: latent.thresholds] = LINKS[cells.link].forward(cells.family.ordinal.threshold_shares(rows))
        point[: latent.thresholds] += cells.channels[MU].offset.mean() if len(cells.y) else 0
    if cells.family.has_baseline:
        offset = cells.channels[MU].offset
        point[: latent.thresholds] = np.linspace(-4, 0, latent.thresholds) - (
            offset.mean() if len(offset) else 0
        )
    if not len(cells.y):
        point[latent.thresholds : count] = prior.student_t[1, latent.thresholds :]
        for position, (constant, link) in enumerate(prior.constants, latent.size):
            point[position] = _WIDE_GRID[np.nanargmax(log_prior_on_link(constant, link, _WIDE_GRID))]
    elif not latent.thresholds:
        flat = _flat_predictors(cells)
        for number, channel in cells.channels.items():
            wanted = flat[number] - channel.offset
            if channel.intercept != latent.end:
                point[channel.intercept] = wanted.mean()
            elif count:
                point[:count] += lsmr(linear.matrices[number][:, :count], wanted)[0]
    if np.isfinite(prior.bounds).any():
        margins = 0.1 / np.sqrt(_mean_squares(linear, latent)[:count] + PINNED**2)
        # The slopes go first, since they move the intercepts' values at the means.
        for part in (slice(latent.intercepts, count), slice(latent.intercepts)):
            lever = (prior.quantities.matrix @ point)[part] - point[part]
            point[part] = inside(point[part] + lever, prior.bounds[part], margins[part]) - lever
    for position, (constant, link) in enumerate(prior.constants, latent.size):
        point[position] = inside(point[position], bounds_on_link(constant, link), 0)
    return point


def _mean_squares(linear: Linear, latent: Latent) -> Floats:
    """Returns each column's mean square, in units of its linear predictor."""
    cells = linear.cells
    squares = np.zeros(latent.end)
    for number, matrix in linear.squares.items():
        has_units = number == MU and cells.link == "identity" and len(cells.y)
        squares += (
            matrix @ np.ones(len(cells.y)) / (_spread(cells) if has_units else 1) ** 2 / max(len(cells.y), 1)
        )
    return squares


def starting_sds(linear: Linear, latent: Latent) -> Floats:
    """Picks SDs that make each term about half a unit of the linear predictor, if their priors allow."""
    if not latent.blocks:
        return np.empty(0)
    squares, sds = _mean_squares(linear, latent), []
    for block in latent.blocks:
        own = squares[block.positions] * block.units**2
        for sd, square in zip(block.sds, own.reshape(-1, block.size).sum(axis=0), strict=True):
            near_data = -np.abs(_WIDE_GRID - np.log(0.5 / np.sqrt(square))) * 3 if square else 0
            sds.append(np.exp(_WIDE_GRID[np.nanargmax(log_prior_on_link(sd, "log", _WIDE_GRID) + near_data)]))
    return np.array(sds)


@dataclass(frozen=True)
class Mode:
    """Vectors and matrices are over the latent vector and then the constants."""

    latent: Latent
    point: Floats
    sds: Floats  # of every block: a field and its rough effects each have their own here
    weights: Floats  # on the precision of each level of the Student terms
    information: csr_array  # the likelihood's curvature
    prior_precision: csr_array  # of the coefficients and constants
    prior_gradient: Floats
    effect_precision: csr_array  # at `sds`
    dispersion_share: float
    own_shares: Floats  # the same, in the cells of each position
    factors: bool  # whether the precision matrix is sparse enough to factorise
    last_step: float  # Newton's, squared and in posterior SDs, or infinite where there was no density

    @cached_property
    def precision(self) -> csr_array:
        return self.information + self.prior_precision + self.effect_precision

    def sds_of(self, block: Block) -> Floats:
        first = sum(each.size for each in self.latent.blocks[: self.latent.blocks.index(block)])
        return self.sds[first : first + block.size]

    def solver(self, order: Ints) -> Callable[[Floats], Floats]:
        return solver(self.precision, order, self.factors, self.latent.sums)


def dispersion_position(linear: Linear, latent: Latent) -> int | None:
    channel = linear.cells.channels.get(DISPERSION)
    return channel.intercept if channel and latent.size <= channel.intercept < latent.end else None


def variance_slope(linear: Linear) -> float:
    """Returns how fast the log of the variance due to the dispersion grows with the dispersion's link."""
    return linear.cells.family.fitting.variance_slope


def _effect_precision(latent: Latent, sds: Floats, weights: Floats) -> csr_array:
    diagonal, structured, remaining = np.zeros(latent.end), [], iter(sds)
    for block in latent.blocks:
        scales = [next(remaining) ** -2 for _ in block.sds]
        if block.precision:
            structured.append(scales[0] * block.starting_precision(latent.end))
        else:
            diagonal[block.positions] = np.outer(block.level_weights(weights), scales).ravel()
    return sum(structured, diagonal_matrix(diagonal))


def _level_weights(latent: Latent, sds: Floats, point: Floats) -> Floats:
    """Reweighted least squares: a level that is far out is held less tightly."""
    spread = np.ones(latent.weights)
    if not latent.weights:
        return spread
    squares = point**2 * _effect_precision(latent, sds, spread).diagonal()
    for block in latent.blocks:
        if block.first_weight is not None:
            by_level = squares[block.positions].reshape(-1, block.size).sum(axis=1)
            spread[block.first_weight :][: block.levels] += by_level / STARTING_DF
    return 1 / spread


def _newton_sds(field: Block, sds: Floats, slopes: Floats, parts: Floats, left_over: Floats) -> Floats:
    """Moves the SDs of a field and its rough effects together, since Schall's update would crawl.

    `slopes` are the evidence's in their logs, and the curvature is the average information (Gilmour et al.
    1995).
    """
    assert field.precision
    assert field.precision.rho
    moves = np.stack(np.meshgrid(*[_SD_MOVES * np.abs(_SD_MOVES) / 2] * 2)).reshape(2, -1)
    curvature = 2 * parts.T @ left_over + 2 * np.eye(2)
    smooth, rough = np.log(sds)[:, None] + moves
    # The priors are on the total SD, and on the field's share of the variance.
    merit = log_prior_on_link(field.sds[0], "log", np.logaddexp(2 * smooth, 2 * rough) / 2)
    merit += log_prior_on_link(field.precision.rho, "logit", 2 * (smooth - rough))
    merit += slopes @ moves - 0.5 * np.sum(moves * (curvature @ moves), axis=0)
    return sds * np.exp(moves[:, np.nanargmax(merit)])


def _probes(latent: Latent) -> list[Floats]:
    """For each SD, its levels × the few directions in which the trace is taken."""
    rng = np.random.default_rng(0)
    return [
        np.eye(block.levels)
        if block.levels <= _PROBES
        else rng.choice([-1, 1], (block.levels, _PROBES)) / np.sqrt(_PROBES)
        for block in latent.blocks
        for _ in block.sds
    ]


def _updated_sds(
    latent: Latent,
    directions: list[Floats],
    sds: Floats,
    weights: Floats,
    point: Floats,
    information: csr_array,
    solve: Callable[[Floats], Floats],
) -> tuple[Floats, float]:
    """Schall's (1991) update with the priors added, and the degrees of freedom by Hutchinson's trace."""
    freedom = 0.0
    updated: list[float] = []
    slopes = []
    for number, block in enumerate(latent.blocks):
        for positions, parameter in zip(block.positions.reshape(-1, block.size).T, block.sds, strict=True):
            probes = np.zeros((latent.end, min(block.levels, _PROBES)))
            probes[positions] = directions[len(updated)]
            used = float(np.clip(np.sum(probes * solve(information @ probes)), 0, block.levels))
            log_sd = np.log(sds[len(updated)]) + _SD_MOVES
            if block.precision:
                squares = point @ block.starting_precision(latent.end) @ point
            else:
                squares = np.sum(block.level_weights(weights) * point[positions] ** 2)
            evidence = -0.5 * squares * np.exp(-2 * log_sd) - used * log_sd
            slopes.append(squares / sds[len(updated)] ** 2 - used)
            best = log_sd[np.nanargmax(evidence + log_prior_on_link(parameter, "log", log_sd))]
            # With under two degrees of freedom the update overshoots.
            updated.append(np.exp(best if used > 2 else 0.7 * log_sd.mean() + 0.3 * best))
            freedom += used
        if block.is_rough:
            field, parts = latent.blocks[number - 1], np.zeros((latent.end, 2))
            parts[field.positions, 0], parts[block.positions, 1] = (
                point[field.positions],
                point[block.positions],
            )
            left_over = information @ (parts - solve(information @ parts))
            pair = slice(len(updated) - 2, len(updated))
            updated[pair] = _newton_sds(field, sds[pair], np.array(slopes[pair]), parts, left_over)
    return np.array(updated), freedom


class _Place:
    """A point, with all that the search needs there and that no SD changes."""

    def __init__(self, linear: Linear, prior: ModePrior, point: Floats) -> None:
        self._linear, self._prior, self.point, self.etas = linear, prior, point, linear.at(point)
        of_prior, slopes, self.prior_curvatures = prior.terms(point)
        self.prior_gradient = prior.quantities.transposed @ slopes
        self.log_density = of_prior + linear.cells.weight @ log_density(linear.cells, self.etas)

    def _merit(self, penalty: csr_array, tilt: Floats) -> float:
        return float(self.log_density + self.point @ (tilt - 0.5 * (penalty @ self.point)))

    def along(self, step: Floats, penalty: csr_array, tilt: Floats) -> "_Place":
        """Halves the step until it does no harm, or else stays."""
        least = self._merit(penalty, tilt)
        tries = (_Place(self._linear, self._prior, self.point + step / 2**halved) for halved in range(30))
        return next((each for each in tries if each._merit(penalty, tilt) >= least), self)


def find_mode(
    linear: Linear, latent: Latent, prior: ModePrior, tick: Callable[[], None], near: Mode | None = None
) -> Mode:
    """From `near`, the mode of nearly the same rows, it takes one step and keeps the SDs."""
    cells, dispersion = linear.cells, dispersion_position(linear, latent)
    here = _Place(linear, prior, near.point if near else starting_point(linear, latent, prior))
    sds = near.sds if near else starting_sds(linear, latent)
    rest = np.r_[: latent.unshrunk, latent.size : latent.end]
    freedom, factors, order, probes = 0.0, False, None, _probes(latent) if len(sds) else []
    share, own_shares = 0.5, np.full(latent.end, 0.5)
    for iteration in range(1 if near else _MOST_STEPS):
        tick()
        slopes, curvatures = derivatives(cells, here.etas)
        weights = _level_weights(latent, sds, here.point)
        information, penalty = linear.information(curvatures), _effect_precision(latent, sds, weights)
        # At the joint mode the effects explain too much, so the dispersion is tilted back, as in REML.
        tilt = np.zeros(latent.end)
        if dispersion is not None:
            share, own_shares = dispersion_shares(linear, here.etas, curvatures[MU, MU])
            tilt[dispersion] = 0.5 * freedom * share * variance_slope(linear)
        gradient = here.prior_gradient - penalty @ here.point + tilt + linear.gradient(slopes)

        # A constant's curvature vanishes far from its mode. This keeps its step to about 1.5.
        damped = here.prior_curvatures.copy()
        damped[len(damped) - len(latent.constants) :] += np.abs(gradient[latent.size :]) / 1.5
        precision = information + prior.quantities.products(damped) + penalty
        if order is None:
            order = elimination_order(precision, latent.blocks, rest)
            factors = can_factor(precision, latent.blocks, rest)
        solve = solver(precision, order, factors, latent.sums)
        step = solve(gradient[:, None])[:, 0]

        moves = [
            matrix @ step for c, matrix in linear.matrices.items() if c != MU or cells.link != "identity"
        ]
        longest = max(np.abs(move).max(initial=5) for move in moves)
        before, here = here, here.along(step * 5 / longest, penalty, tilt)
        is_settled = gradient @ step < _NEAR_ENOUGH * np.sqrt(latent.end) or here is before

        updated = sds
        if len(sds) and iteration < _MOST_SD_UPDATES and not near:
            updated, freedom = _updated_sds(latent, probes, sds, weights, here.point, information, solve)
        if (np.abs(np.log(updated / sds)) <= 0.05).all():
            if is_settled:
                break
        else:
            sds = updated
    return Mode(
        latent,
        here.point,
        sds,
        weights,
        information,
        prior.quantities.products(before.prior_curvatures),
        here.prior_gradient,
        penalty,
        share,
        own_shares,
        factors,
        float(gradient @ step) if np.isfinite(before.log_density) else np.inf,
    )
