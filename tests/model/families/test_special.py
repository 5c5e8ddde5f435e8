import numpy as np
import pytest
from scipy.special import betainc, gammaln

from riskfit.model.families.special import beta_quantile, log_factorial, log_rising_ratio


@pytest.mark.parametrize("share", [0.025, 0.5, 0.975])
def test_a_beta_quantile_is_right_for_a_thousand_events_in_a_billion(share):
    assert betainc(1000, 1e9, beta_quantile(1000, 1e9, share)) == pytest.approx(share, rel=1e-5)


@pytest.mark.parametrize("shape", [(1,), (1, 1), (20,), (200, 1)])
def test_tables_of_small_counts_give_what_the_gamma_function_does(shape):
    rng = np.random.default_rng(1)
    n, log_a = rng.poisson(3, (200, 20)).astype(float), rng.normal(size=shape)
    a = np.exp(log_a)
    assert log_factorial(n) == pytest.approx(gammaln(n + 1))
    assert log_factorial(n + 0.5) == pytest.approx(gammaln(n + 1.5))
    assert log_rising_ratio(log_a, n) == pytest.approx(gammaln(a + n) - gammaln(a) - n * log_a, abs=1e-10)
