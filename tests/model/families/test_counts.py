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
