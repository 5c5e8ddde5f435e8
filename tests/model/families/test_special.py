import pytest
from scipy.special import betainc

from riskfit.model.families.special import beta_quantile


@pytest.mark.parametrize("share", [0.025, 0.5, 0.975])
def test_a_beta_quantile_is_right_for_a_thousand_events_in_a_billion(share):
    assert betainc(1000, 1e9, beta_quantile(1000, 1e9, share)) == pytest.approx(share, rel=1e-5)
