import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats
from scipy.special import logsumexp

from riskfit.posterior.psis import HIGH_K, leave_one_out, smoothed_log_weights


def log_likelihoods(draws):
    """Rows from harmless to hopeless, the last with repeated draws."""
    rng = np.random.default_rng(draws)
    rows = (
        -0.5
        * (np.linspace(0, 6, 30)[:, None] - rng.normal(size=(30, draws)) * np.linspace(0.01, 2, 30)[:, None])
        ** 2
    )
    rows[-1, 1::2] = rows[-1, ::2]
    return rows


@pytest.mark.parametrize("draws", [200, 1000, 4000, 20_002])
@pytest.mark.parametrize("shift", [0, -800])
def test_elpd_p_loo_and_k_agree_with_arviz(draws, shift):
    rows = log_likelihoods(draws) + shift
    elpd, k, p_loo = array_stats.loo(rows[:, None, :])
    assert k.min() < 0.2 < 2 < k.max()
    assert leave_one_out(rows) == pytest.approx(np.stack([elpd, p_loo, k]), abs=1e-8)


def test_smoothed_weights_agree_with_arviz():
    rows = log_likelihoods(1000)[:-1]
    theirs, their_k = array_stats.psislw(rows)
    ours, k = smoothed_log_weights(-rows)
    assert ours == pytest.approx(theirs, abs=1e-8)
    assert k == pytest.approx(their_k)


def test_a_normal_mean_gives_its_exact_leave_one_out_density():
    rng = np.random.default_rng(1)
    y = rng.normal(size=20)
    mean = rng.normal(y.mean(), 1 / np.sqrt(20), 20_000)
    exact = stats.norm.logpdf(y, (y.sum() - y) / 19, np.sqrt(1 + 1 / 19))
    assert leave_one_out(stats.norm.logpdf(y[:, None], mean))[0] == pytest.approx(exact, abs=0.02)


def test_a_constant_or_nearly_constant_row_is_harmless():
    rows = np.array([[0.0], [-3.0], [-1.0]]) + np.array([[0], [0], [1e-16]]) * np.arange(4000)
    elpd, p_loo, k = leave_one_out(rows)
    assert elpd == pytest.approx([0, -3, -1])
    assert p_loo == pytest.approx([0, 0, 0])
    assert np.isnan(k).all()


def test_a_row_ruled_by_a_few_draws_has_a_finite_elpd_and_a_high_k():
    row = -1e5 * np.random.default_rng(0).exponential(size=(1, 4000))
    elpd, _, k = leave_one_out(row)
    assert elpd[0] == pytest.approx(row.min() + np.log(4000))
    assert k[0] > HIGH_K


@pytest.mark.parametrize("draws", [4, 9, 33, 4000])
def test_the_score_is_that_of_the_smoothed_weights_however_many_draws_tie(draws):
    rng = np.random.default_rng(draws)
    rows = np.stack([-rng.integers(0, most, draws) * 3 / most for most in (2, 3, 10, 30, 100, 10**6)])
    rows = np.vstack([rows, 400 * rows, np.sort(rows)])
    log_weights, k = smoothed_log_weights(-rows)
    elpd, p_loo, our_k = leave_one_out(rows)
    assert elpd == pytest.approx(logsumexp(log_weights + rows, axis=1), abs=1e-9)
    assert elpd + p_loo == pytest.approx(logsumexp(rows, axis=1) - np.log(draws), abs=1e-9)
    assert our_k == pytest.approx(k, nan_ok=True)


@pytest.mark.parametrize("value", [-np.inf, np.inf, np.nan])
def test_a_row_with_a_value_that_is_not_finite_has_no_score_and_a_high_k(value):
    rows = log_likelihoods(200)[:2]
    rows[0, 77] = value
    figures = leave_one_out(rows)
    assert figures[:, 0] == pytest.approx([np.nan, np.nan, np.inf], nan_ok=True)
    assert np.isfinite(figures[:, 1]).all()
