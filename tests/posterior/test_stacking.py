import numpy as np
import pytest
from scipy.optimize import minimize

from riskfit.posterior.comparison import stacking_weights


@pytest.mark.parametrize("seed", range(40))
def test_no_other_mixture_predicts_better(seed):
    rng = np.random.default_rng(seed)
    models, rows, scale = rng.integers(2, 12), rng.integers(3, 400), 10 ** rng.uniform(-2, 3)
    elpd = scale * (rng.normal(size=(models, rows)) + rng.normal(size=(models, 1)))
    frequencies = rng.integers(1, 5, rows).astype(float)
    weights = stacking_weights(elpd, frequencies)
    density = np.exp(elpd - elpd.max(axis=0))
    # The score is concave, so its largest slope bounds what any other mixture could gain.
    assert np.average(density / (weights @ density), axis=1, weights=frequencies).max() < 1 + 1e-6
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)


def test_weights_follow_the_data_near_minus_800_a_row():
    elpd = np.random.default_rng(0).normal(size=(2, 300)) + np.array([[0.3], [0]])
    first = minimize(lambda w: -np.log(np.r_[w, 1 - w] @ np.exp(elpd)).sum(), 0.5, bounds=[(0, 1)]).x[0]
    assert 0.6 < first < 0.95
    assert stacking_weights(elpd - 800, np.ones(300)) == pytest.approx([first, 1 - first], abs=1e-4)


def test_identical_models_share_their_weight():
    elpd = np.random.default_rng(0).normal(size=50)
    weights = stacking_weights(np.stack([elpd, elpd, elpd - 1]), np.ones(50))
    assert weights == pytest.approx([0.5, 0.5, 0], abs=1e-3)
