import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats

from riskfit.posterior import psis
from riskfit.posterior.psis import HIGH_K, smoothed_log_weights


def leave_one_out(rows, precision=float):
    largest = rows.max(axis=1)
    figures = psis.leave_one_out((rows - largest[:, None]).astype(precision))
    figures[0] += largest
    return figures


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


@pytest.mark.parametrize("draws", [200, 1000, 4000])
@pytest.mark.parametrize("shift", [0, -800])
def test_elpd_p_loo_and_k_agree_with_arviz(draws, shift):
    rows = log_likelihoods(draws) + shift
    elpd, k, p_loo = array_stats.loo(rows[:, None, :])
    assert k.min() < 0.2 < 2 < k.max()
    assert leave_one_out(rows) == pytest.approx(np.stack([elpd, p_loo, k]), abs=1e-8)
    assert leave_one_out(rows, np.float32) == pytest.approx(np.stack([elpd, p_loo, k]), abs=2e-5)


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
