"""The kernels that tabulate each level's likelihood, against the families' densities and a closed form."""

import numpy as np
import pytest
from scipy import special

from riskfit.analyses.regression.groups.level_likelihoods import LevelRows, level_likelihoods
from riskfit.engine.pointwise import SCORED_KERNELS
from riskfit.model.families import FAMILIES
from riskfit.model.families.family import Predicted

COUNTS = [
    (name, link) for name, each in FAMILIES.items() if each.kernel in SCORED_KERNELS for link in each.links
]


@pytest.mark.parametrize(("name", "link"), COUNTS)
@np.errstate(all="ignore")
def test_a_levels_counts_have_the_sum_of_their_rows_densities_far_into_the_tails(name, link):
    rng, family, height = np.random.default_rng(0), FAMILIES[name], 75
    trials = rng.integers(0, 9, (height, 1)) if family.support == "successes" else np.ones((height, 1))
    extras = {each.name: rng.normal(size=(height, 1)) for each in family.extras}
    predicted = Predicted(link, rng.normal(size=(height, 1)), extras, trials.astype(float))
    y, member = family.sample(rng, predicted)[:, 0], rng.integers(0, 6, height)
    if family.support == "count":
        predicted.eta[0], y[0] = -np.inf, 0  # no exposure
    rows = LevelRows(family, predicted, "mu", y, rng.uniform(0.5, 3, height), member, 7)
    shifts = np.array([0, -60, -8, 0.5, 8, 60]) + rng.normal(size=(7, 6))
    expected = np.column_stack([rows.totals(rows.weights * each) for each in rows.by_row(shifts[member]).T])
    found = rows.log_likelihoods(shifts)
    assert found - found[:, :1] == pytest.approx(expected - expected[:, :1], rel=1e-8)


def test_the_tables_of_poisson_counts_are_those_of_a_gamma_in_the_rate():
    y = np.arange(41.0) ** 2
    predicted = Predicted("log", np.zeros((41, 1)), trials=np.ones((41, 1)))
    rows = LevelRows(FAMILIES["poisson"], predicted, "mu", y[::-1] + 1, np.ones(41), np.arange(41)[::-1], 41)
    found, counts = level_likelihoods(rows, np.zeros(41)), y + 1
    top, points = counts * found.peak - np.exp(found.peak), np.log(counts) + 1.5 / np.sqrt(counts)
    assert found.at(points) == pytest.approx(counts * points - np.exp(points) - top, abs=0.01)
    assert found.log_area == pytest.approx(special.gammaln(counts) - top, abs=0.01)
