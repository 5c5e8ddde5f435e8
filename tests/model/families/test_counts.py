import numpy as np
import pytest
from scipy import stats

from riskfit.model.families import FAMILIES
from riskfit.model.families.family import Predicted


@pytest.mark.parametrize("shape", [0.3, 4.0, 1e9])
def test_many_small_negative_binomial_counts_each_follow_their_own_distribution(shape):
    means, draws = np.array([0, 0.01, 1, 9])[:, None], 200_000
    with np.errstate(divide="ignore"):
        eta = np.log(means).repeat(draws, axis=1)
    predicted = Predicted("log", eta, {"shape": np.full(draws, np.log(shape))})
    counts = FAMILIES["negbinomial"].sample(np.random.default_rng(1), predicted)
    values = np.arange(300)
    shares = np.stack([np.searchsorted(row, values, "right") for row in np.sort(counts)]) / draws
    assert shares == pytest.approx(stats.nbinom.cdf(values, shape, shape / (shape + means)), abs=0.004)
    assert counts.mean(axis=1) == pytest.approx(means[:, 0], rel=0.015, abs=0.001)


def assert_follow(counts, masses):
    """Holds each row against its own `masses`, by Kolmogorov's bound for a chance of 1e-4."""
    values = np.arange(masses.shape[1])
    shares = np.stack([np.searchsorted(row, values, "right") for row in np.sort(counts)]) / counts.shape[1]
    assert shares == pytest.approx(masses.cumsum(axis=1), abs=2.3 / np.sqrt(counts.shape[1]))


def test_poisson_counts_follow_their_distributions_whether_small_or_large():
    means = np.array([1e-9, 0.3, 7, 59.9, 60.1, 900])[:, None]
    predicted = Predicted("log", np.log(means).repeat(30_001, axis=1))
    counts = FAMILIES["poisson"].sample(np.random.default_rng(1), predicted)
    assert_follow(counts, stats.poisson.pmf(np.arange(1200), means))


@pytest.mark.parametrize("phi", [None, 0.02, 1.0, 40.0, 1e7])
def test_events_out_of_trials_follow_their_distributions_whether_few_or_many(phi):
    trials = np.repeat([0.0, 1, 6, 110, 399, 700], 3)[:, None]
    risk = np.resize([0.003, 0.5, 0.9], (18, 1))
    extras = {"phi": np.log([phi])} if phi else {}
    predicted = Predicted("logit", np.log(risk / (1 - risk)).repeat(20_001, axis=1), extras, trials)
    counts = FAMILIES["beta_binomial" if phi else "binomial"].sample(np.random.default_rng(1), predicted)
    exact = stats.betabinom(trials, phi * risk, phi * (1 - risk)) if phi else stats.binom(trials, risk)
    assert_follow(counts, exact.pmf(np.arange(701)))
    assert (counts <= trials).all()
