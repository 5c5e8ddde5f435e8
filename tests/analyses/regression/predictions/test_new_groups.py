import numpy as np
import polars as pl
import pytest
from scipy import stats

from riskfit.analyses.regression.distributions import distributions
from riskfit.errors import InputError
from riskfit.model.encoding import encode
from tests.analyses.regression.invented import invent

SDS = {"sd_g__Intercept": 2, "sd_g__x": 0.5, "sd_g__t": 1}
CORRELATIONS = {"cor_g__Intercept__x": -0.7, "cor_g__Intercept__t": 0.4, "cor_g__x__t": 0}
FIT = invent("y ~ 0 + (1 + x + t | g)", "poisson", fixed=SDS | CORRELATIONS)


def effects(labels, fit=FIT, **options):
    """groups × (intercept, two slopes) × draws."""
    rows = pl.DataFrame(
        {"g": np.repeat(labels, 3), "x": [0, 1, 0] * len(labels), "t": [0, 0, 1] * len(labels)}
    )
    design = fit.built.design
    fitted = distributions(
        design.layout, encode(design, rows, True), fit.draws.of, fit.draws.count, **options
    )
    eta = np.concatenate([fitted.at(chunk).eta for chunk in fitted.chunks()]).reshape(len(labels), 3, -1)
    eta[:, 1:] -= eta[:, :1]
    return eta


def test_each_new_group_has_its_own_draw_with_the_fitted_covariance():
    both = effects(["east", "west"], new_group_seed=1).reshape(6, -1)
    within = np.array([[1, -0.7, 0.4], [-0.7, 1, 0], [0.4, 0, 1]])
    assert np.corrcoef(both) == pytest.approx(np.kron(np.eye(2), within), abs=0.05)
    assert both.std(axis=1) == pytest.approx([2, 0.5, 1] * 2, rel=0.05)


def test_a_new_groups_draw_depends_on_its_label_and_the_seed_alone():
    alone = effects(["east"], new_group_seed=1)[0]
    crowd = effects(["north", *(f"a{number}" for number in range(9)), "east", "z", "east"], new_group_seed=1)
    assert np.array_equal(crowd[10], alone)
    assert np.array_equal(crowd[12], alone)
    assert np.array_equal(crowd[0, 0], FIT["r_g[north,Intercept]"])
    assert not np.allclose(effects(["east"], new_group_seed=2)[0], alone)


def test_two_terms_draw_one_label_independently():
    fit = invent("y ~ 0 + (1 | g) + (1 | f)", "poisson", fixed={"sd_g__Intercept": 1, "sd_f__Intercept": 1})
    [both] = fit.predict([{"g": "new", "f": "new"}], type="linear", new_groups="sample")
    assert both.sd == pytest.approx(np.sqrt(2), rel=0.05)


def test_a_heavy_tailed_term_draws_new_groups_from_its_t():
    fixed = {"sd_g__Intercept": 2, "df_g": 1.5}
    fit = invent("y ~ 0 + (1 | gr(g, dist='student'))", "poisson", fixed=fixed)
    assert stats.kstest(effects(["east"], fit, new_group_seed=1)[0, 0], stats.t(1.5, 0, 2).cdf).pvalue > 0.001


def test_a_correlation_of_one_can_be_sampled():
    fit = invent("y ~ 0 + (1 + x | g)", "poisson", fixed={"cor_g__Intercept__x": 1})
    intercept, slope, _ = effects(["east"], fit, new_group_seed=1)[0]
    assert intercept / fit["sd_g__Intercept"] == pytest.approx(slope / fit["sd_g__x"], abs=1e-6)


def test_typical_groups_and_chosen_terms_have_no_effect():
    assert not effects(["east"]).any()
    assert not effects(["north", "east"], without=["g"], new_group_seed=1).any()
    assert FIT.means([{"g": "east", "x": 1, "t": 1}], new_groups="typical") == [1]


def test_a_new_group_is_refused_by_default():
    with pytest.raises(InputError, match="'east'"):
        FIT.predict([{"g": "east", "x": 1, "t": 1}])
