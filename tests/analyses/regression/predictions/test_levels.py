"""Outcomes of a few levels, which are summarised exactly, against a long simulation of the same."""

import numpy as np
import pytest
from scipy.special import expit

from riskfit.analyses.predictions import PredictionOptions, prediction_figures
from riskfit.analyses.regression.predictions.levels import exact_figures
from tests.analyses.regression.invented import of_family


@pytest.mark.parametrize("interval", ["eti", "hdi"])
def test_exact_figures_are_those_of_very_many_draws(interval):
    scores, threshold = [5.0, 0.0, 1.0, 12.0], {"direction": "above", "value": 1}
    options = PredictionOptions(level=0.8, interval=interval, quantiles=[0, 0.33, 1], threshold=threshold)
    chances = np.array(
        [[0.15, 0.05, 0.25, 0.55], [0.04, 0.93, 0.03, 0], [0, 0, 1, 0], [0.84, 0.02, 0.01, 0.13]]
    )
    level = np.stack([np.repeat(np.arange(4), np.rint(row * 100_000).astype(int)) for row in chances])
    layers = np.stack([np.array(scores)[level], *(level == each for each in range(4))])
    assert exact_figures(chances, scores, options) == pytest.approx(
        prediction_figures(layers, options), abs=1e-4
    )


def test_a_yes_or_no_has_its_average_probability_whatever_the_seed():
    fit, rows = of_family("bernoulli"), [{"x": 0.5, "g": "north"}]
    chance = expit(fit["b_Intercept"] + 0.5 * fit["b_x"] + fit["r_g[north,Intercept]"]).mean()
    [found] = fit.predict(rows, type="outcome", threshold={"direction": "below", "value": 1})
    assert (found.mean, found.sd**2, found.p_threshold) == pytest.approx(
        (chance, chance * (1 - chance), 1 - chance)
    )
    assert (found.lower, found.median, found.upper) == (0, round(chance), 1)
    assert fit.predict(rows, type="outcome", seed=1) == fit.predict(rows, type="outcome", seed=2)
