import numpy as np
import pytest
from scipy.stats import norm

from riskfit.analyses.regression.cross_validation.refits import bridge


def tempered_normal(y, noise, asked):
    """Exact draws for a standard normal mean, and an observation y that counts with some weight."""
    random = np.random.default_rng(0)

    def tempered(weight):
        asked.append(weight)
        precision = 1 + weight / noise**2
        return norm.logpdf(y, random.normal(weight * y / noise**2 / precision, precision**-0.5, 2000), noise)

    return tempered


@pytest.mark.parametrize(("y", "noise", "most_fits"), [(1, 1, 2), (6, 1, 2), (20, 0.5, 12), (3, 0.01, 6)])
def test_the_density_is_right_however_far_out_the_observation_is(y, noise, most_fits):
    asked = []
    found = bridge(None, None, tempered_normal(y, noise, asked))
    error = found.log_density - norm.logpdf(y, 0, np.hypot(1, noise))
    assert abs(error) < 3.5 * found.variance**0.5 < 1
    assert len(asked) <= most_fits


def test_posteriors_that_do_not_overlap_give_nothing_without_one_between_them():
    tempered = tempered_normal(20, 0.5, [])
    assert bridge(tempered(0), tempered(1), lambda weight: None) is None
