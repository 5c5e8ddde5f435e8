import numpy as np
import pytest
from arviz_base import from_dict
from arviz_stats import psense

from riskfit.analyses.regression.sensitivity.power_scaling import reweigh, sensitivities


@pytest.mark.parametrize("group", ["prior", "likelihood"])
def test_sensitivities_are_arviz_s(group):
    rng = np.random.default_rng(0)
    draws = {"a": rng.normal(size=(4, 1000)), "b": rng.gamma(2, size=(4, 1000)), "c": rng.random((4, 1000))}
    density = -0.5 * (draws["a"] - 1) ** 2 - draws["b"] if group == "prior" else -3 * draws["a"] ** 2
    expected = psense(from_dict({"posterior": draws, f"log_{group}": {"total": density}}), group=group)
    weights, quality = reweigh(density.ravel())
    found = sensitivities(np.stack([each.ravel() for each in draws.values()]), weights[None])[:, 0]
    assert found == pytest.approx([float(expected[name]) for name in draws], rel=0.02, abs=5e-4)
    assert quality.reliable


@pytest.mark.parametrize(
    "density", [np.random.default_rng(0).normal(0, 400, 4000), np.r_[np.zeros(3999), np.inf]]
)
def test_weights_that_rest_on_a_few_draws_are_unreliable(density):
    assert not reweigh(density)[1].reliable


def test_a_flat_prior_has_no_influence():
    weights, quality = reweigh(np.zeros(1000))
    assert quality.reliable
    assert sensitivities(np.random.default_rng(0).normal(size=(1, 1000)), weights[None]) < 1e-4
