import numpy as np
import pytest
from scipy import stats

from riskfit.errors import InputError
from riskfit.posterior.contrasts import EffectThreshold, contrast, e_value
from riskfit.posterior.estimates import Estimate

Z = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)
BASELINE = np.full(Z.size, 0.3)


def test_a_clear_fall_gives_a_number_needed_to_treat():
    effects = contrast(BASELINE, 0.2 + 0.01 * Z, "risk")
    assert effects.difference.mean == pytest.approx(-0.1)
    assert effects.ratio.median == pytest.approx(2 / 3)
    assert effects.odds_ratio.median == pytest.approx((0.2 / 0.8) / (0.3 / 0.7))
    nnt = effects.nnt
    assert (nnt.direction, nnt.crosses_zero, nnt.opposite_lower) == ("benefit", False, None)
    assert (nnt.lower, nnt.median, nnt.upper) == pytest.approx((1 / 0.1196, 10, 1 / 0.0804), rel=1e-3)


def test_a_difference_that_may_be_zero_has_no_upper_number_needed():
    nnt = contrast(BASELINE, 0.31 + 0.02 * Z, "risk").nnt
    assert (nnt.direction, nnt.crosses_zero, nnt.upper) == ("harm", True, None)
    assert (nnt.lower, nnt.opposite_lower) == pytest.approx((1 / 0.0492, 1 / 0.0292), rel=1e-3)
    assert "not settled" in nnt.detail


def test_identical_draws_show_no_effect():
    effects = contrast(np.zeros(100), np.zeros(100), "risk")
    assert (effects.nnt.median, effects.ratio.median, effects.e_value.estimate) == (None, 1, 1)


@pytest.mark.parametrize(
    ("median", "lower", "upper", "expected"),
    [(3.9, 1.8, 8.7, (7.26, 3.0)), (0.8, 0.71, 0.91, (1.81, 1.43)), (1.5, 0.9, 2.5, (2.37, 1))],
)
def test_e_values_are_for_the_median_and_the_limit_nearest_one(median, lower, upper, expected):
    found = e_value(Estimate(mean=None, sd=None, median=median, lower=lower, upper=upper))
    assert (found.estimate, found.limit) == pytest.approx(expected, abs=0.005)


def test_only_risks_have_odds_and_only_positive_amounts_have_ratios():
    rates, amounts = contrast(BASELINE, 5 + Z, "rate"), contrast(BASELINE, Z, "real")
    assert (rates.odds_ratio, rates.nnt, amounts.ratio, amounts.e_value) == (None,) * 4
    assert rates.ratio.median == pytest.approx(5 / 0.3)


def test_a_threshold_is_passed_on_its_own_scale():
    threshold = EffectThreshold(direction="below", value=0.7, scale="ratio")
    effects = contrast(BASELINE, 0.2 + 0.01 * Z, "risk", threshold)
    assert effects.p_threshold == pytest.approx(stats.norm.cdf(1), abs=1e-3)


@pytest.mark.parametrize(
    ("measure", "scale", "value", "cause"),
    [
        ("rate", "odds_ratio", 1, "no odds_ratio"),
        ("risk", "ratio", -0.2, "above 0"),
        ("risk", "difference", 5, "0.05"),
    ],
)
def test_a_threshold_that_cannot_be_meant_is_refused(measure, scale, value, cause):
    with pytest.raises(InputError, match=cause):
        contrast(BASELINE, BASELINE, measure, EffectThreshold(direction="above", value=value, scale=scale))
