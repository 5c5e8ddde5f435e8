"""The explanations again, against a background of a wandering level, a season or both.

Segments are then no longer independent, so there is no exact sum over the placings of the changes. The
background's few parameters and the placings are integrated by adaptive importance sampling instead.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from scipy.special import softmax

from riskfit.analyses.change_points.laplace import Cases, fit_cases
from riskfit.analyses.change_points.lattice import choose, log_sum
from riskfit.analyses.change_points.model import ChangeModel, Tick
from riskfit.arrays import Floats, Ints, effective_count
from riskfit.model.families.special import log_choose
from riskfit.posterior.chunks import chunks

_MOST_ROUNDS = 10
# The effective number of cases from which a proposal is learnt.
_GUIDING_CASES = 16
# An explanation this far below the best so far, in logs, needs no precise figure.
_HOPELESS = 6
# Cases × periods in a round. A long series gets fewer cases, since each costs more.
_ROUND = 12_000
# Cases × periods × columns that are fitted at once, which keeps the arrays in the processor's cache.
_BATCH = 60_000


@dataclass(frozen=True)
class Sample:
    """Weighted cases of one explanation. Their masses add up to its evidence."""

    cases: Cases
    log_mass: Floats

    def having(self, *, wander: bool) -> "Sample":
        return replace(self, log_mass=np.where((self.cases.wander_sd > 0) == wander, self.log_mass, -np.inf))


def _batches(model: ChangeModel, count: int) -> list[slice]:
    columns = 6 + sum(2 * cycle.harmonics for cycle in model.cycles)
    return chunks(count, model.series.periods * columns, _BATCH)


def _with_changes(model: ChangeModel, cases: Cases, most: int, rng: Generator) -> tuple[Floats, Ints]:
    """Adds changes one by one. Returns estimates of the evidence for 1, 2, … of them, and their places.

    A placing can be reached in any order. So that it counts once, each step is weighted by the chance that it
    had of adding any of the placing's missing changes, and not only the one that it did add.
    """
    fit, cuts, tried = fit_cases(model, cases), np.empty((len(cases), most), np.int64), []
    evidence, reach, rows = np.empty(cuts.shape), np.zeros(cuts.shape), np.arange(len(cases))
    for change in range(most):
        tried.append(fit.further_cuts())
        cut = cuts[:, change] = choose(np.log(tried[-1]), rng)
        fit = fit_cases(model, fit.cases.with_cut(cut), fit.eta)
        reach[:, : change + 1] += np.transpose([chances[rows, cut] for chances in tried])
        evidence[:, change] = fit.log_evidence() - np.log(reach[:, : change + 1]).sum(axis=1)
    return evidence - log_choose(np.array(model.series.periods - 1.0), np.arange(1.0, most + 1)), cuts


def _proposal(normals: Floats, log_weights: Floats) -> tuple[Floats, Floats]:
    """Returns the mean and root of a Gaussian about the best cases, of which it heeds at least a few."""
    enough = min(_GUIDING_CASES, np.isfinite(log_weights).sum() / 2)
    while effective_count(log_weights) < enough:
        log_weights = log_weights * 0.7
    weights = softmax(log_weights)
    mean = weights @ normals
    spread = (normals - mean).T * weights @ (normals - mean)
    return mean, np.linalg.cholesky(1.3 * spread + np.diag(0.1 * np.diag(spread) + 1e-6))


def _log_gaussian(points: Floats, mean: Floats, root: Floats) -> Floats:
    whitened = np.linalg.solve(root, (points - mean).T)
    return np.asarray(-(whitened**2).sum(axis=0) / 2 - np.log(np.diag(root)).sum())


def _integrate(
    model: ChangeModel,
    estimate: Callable[[Cases, Generator], tuple[Floats, Ints]],
    log_priors: Floats,
    best: float,
    tick: Tick,
) -> tuple[Cases, Floats]:
    """Returns cases, with their cuts in the order of adding, and their log masses by explanation.

    Each round proposes cases about the best of the earlier ones, and all are weighted against the mixture of
    the proposals.
    """
    # A fixed seed, so that the same series always gets the same probabilities.
    rng, dimensions = np.random.default_rng(0), 3 + len(model.cycles)
    size = int(np.clip(_ROUND // model.series.periods, 64, 256))
    proposals, normals, found = [(np.zeros(dimensions), np.eye(dimensions))], np.empty((0, dimensions)), []
    for _ in range(_MOST_ROUNDS):
        mean, root = proposals[-1]
        fresh = mean + rng.standard_normal((size, dimensions)) @ root.T
        cases = Cases.at(model, fresh)
        fresh = fresh[(cases.wander_sd > 0) | cases.season_sds.any(axis=1)]
        for batch in _batches(model, len(fresh)):
            tick()
            found.append(estimate(Cases.at(model, fresh[batch]), rng))
        normals = np.vstack([normals, fresh])
        proposed = log_sum(np.array([_log_gaussian(normals, *each) for each in proposals]), axis=0)
        share = _log_gaussian(normals, *proposals[0]) - proposed - np.log(size)
        share += 0 if model.cycles else np.log(model.p_wander)
        log_mass = np.vstack([evidence for evidence, _ in found]) + share[:, None]
        log_mass[np.isnan(log_mass)] = -np.inf
        log_weights = log_sum(log_mass + log_priors)
        if not np.isfinite(log_weights).any():
            break
        is_hopeless = log_sum(log_weights) < best - _HOPELESS
        if effective_count(log_weights) >= (_GUIDING_CASES / 2 if is_hopeless else 0.75 * size):
            break
        proposals.append(_proposal(normals, log_weights))
    return replace(Cases.at(model, normals), cuts=np.vstack([cuts for _, cuts in found])), log_mass


@np.errstate(all="ignore")
def weigh_backgrounds(model: ChangeModel, log_priors: Floats, best: float, tick: Tick) -> list[Sample]:
    """Returns a sample for each of 0, 1, 2, … changes and for the two trends.

    Their masses include the prior of the background, but not `log_priors`, which are those of the
    explanations. `best` is the joint log probability of the data and the plain explanations.
    """
    most = model.most_changes

    def unchanged(slopes: int, log_prior: float) -> Sample:
        def estimate(cases: Cases, rng: Generator) -> tuple[Floats, Ints]:
            return fit_cases(model, replace(cases, slopes=slopes)).log_evidence()[:, None], cases.cuts

        cases, log_mass = _integrate(model, estimate, np.array([log_prior]), best, tick)
        return Sample(replace(cases, slopes=slopes), log_mass[:, 0])

    samples = [unchanged(0, log_priors[0])]
    best = max(best, float(log_sum(samples[0].log_mass) + log_priors[0]))
    if most:
        cases, log_mass = _integrate(
            model, lambda cases, rng: _with_changes(model, cases, most, rng), log_priors[1:-2], best, tick
        )
        best = max(best, float(log_sum((log_mass + log_priors[1:-2]).ravel())))
        samples += [
            Sample(replace(cases, cuts=np.sort(cases.cuts[:, :changes], axis=1)), mass)
            for changes, mass in enumerate(log_mass.T, 1)
        ]
    return [*samples, unchanged(1, log_priors[-2]), unchanged(2, log_priors[-1])]


@np.errstate(all="ignore")
def weigh_step_on_trend(model: ChangeModel, best: float, tick: Tick) -> tuple[float, int]:
    """Returns the log evidence for one change on a straight trend, and the first period after it."""
    cases, log_mass = _integrate(
        model,
        lambda cases, rng: _with_changes(model, replace(cases, slopes=1), 1, rng),
        np.zeros(1),
        best,
        tick,
    )
    return float(log_sum(log_mass[:, 0])), int(
        np.bincount(cases.cuts[:, 0], softmax(log_mass[:, 0])).argmax()
    )


def _moved(model: ChangeModel, cases: Cases, rng: Generator) -> Cases:
    """Offers one change of each case a new place, by Metropolis's rule, so that copies of a case differ."""
    fit, rows = fit_cases(model, cases), np.arange(len(cases))
    is_moved = np.arange(cases.cuts.shape[1]) == rng.integers(cases.cuts.shape[1], size=(len(cases), 1))
    without = replace(cases, cuts=cases.cuts[~is_moved].reshape(len(cases), -1))
    chances = fit_cases(model, without, fit.eta).further_cuts()
    cut = choose(np.log(chances), rng)
    offered = fit_cases(model, without.with_cut(cut), fit.eta)
    odds = offered.log_evidence() - fit.log_evidence()
    odds += np.log(chances[rows, cases.cuts[is_moved]] / chances[rows, cut])
    is_taken = -rng.standard_exponential(len(rows)) < odds
    return replace(cases, cuts=np.where(is_taken[:, None], offered.cases.cuts, cases.cuts))


@dataclass(frozen=True)
class Drawn:
    """Some draws of one explanation. Every array has a row for each."""

    cases: Cases
    coefficients: Floats  # the segments' levels, and then the trend's
    season: Floats
    wander: Floats  # by period


def draw_background(
    model: ChangeModel, sample: Sample, count: int, rng: Generator, tick: Tick
) -> Iterator[Drawn]:
    """Yields at least `count` draws in all. For a long series, several draws share each case."""
    repeats = -(-count // int(np.clip(4 * _ROUND // model.series.periods, 200, 2000)))
    distinct = -(-count // repeats)
    evenly = (rng.random() + rng.permutation(distinct)) / distinct
    chosen = sample.cases[np.searchsorted(softmax(sample.log_mass).cumsum()[:-1], evenly, side="right")]
    for batch in _batches(model, distinct):
        tick()
        with np.errstate(all="ignore"):
            cases = _moved(model, chosen[batch], rng) if chosen.cuts.size else chosen[batch]
        fit = fit_cases(model, cases)
        for _ in range(repeats):
            coefficients, wander = fit.draw(rng)
            own, waves = np.split(coefficients, [fit.segments + cases.slopes], axis=1)
            yield Drawn(cases, own, waves * fit.season_scales, wander)
