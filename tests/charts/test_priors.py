import numpy as np
import pytest
from scipy import stats
from scipy.integrate import quad

from riskfit.analyses.change_points.model import build_model
from riskfit.analyses.change_points.report import change_point_priors
from riskfit.analyses.change_points.series import ChangePointSpec
from riskfit.charts.priors import layout_priors
from riskfit.examples import EXAMPLES
from riskfit.model.build import build_design
from riskfit.model.distributions import log_prior
from riskfit.model.spec import RegressionSpec

CRASHES = EXAMPLES["crashes"].table().head(80)


def layout_of(formula, family, **priors):
    return build_design(CRASHES, RegressionSpec(formula=formula, family=family, priors=priors)).design.layout


@pytest.mark.parametrize(
    "prior",
    [
        *("normal(1, 2)", "student_t(3, 1, 2)", "cauchy(1, 2)", "logistic(1, 2)"),
        *("exponential(3)", "gamma(2, 3)", "inv_gamma(2, 3)", "lognormal(1, 0.5)"),
    ],
)
@pytest.mark.parametrize(
    ("family", "name"), [("negbinomial", "shape"), ("student", "nu"), ("hurdle_poisson", "hu")]
)
def test_the_drawn_prior_is_the_samplers_with_an_area_of_one(prior, family, name):
    layout = layout_of("crashes ~ 1", family, **{name: prior})
    drawn, (own,) = (
        layout_priors(layout, None)[name],
        [each for each in layout.constants if each.name == name],
    )
    x = drawn.limits[0] + np.array([0.2, 0.5, 0.9])
    assert np.ptp(np.log(drawn.density(x)) - log_prior(own.prior, x)) < 1e-9
    assert quad(drawn.density, *drawn.limits)[0] == pytest.approx(1, abs=1e-6)


def test_a_correlations_prior_is_that_of_matrices_drawn_from_lkj():
    layout = layout_of("crashes ~ (1 + treated + scale(year) | site)", "poisson", cor="lkj(2)")
    drawn = layout_priors(layout, None)[layout.predictors[0].groups[0].correlations[0]]
    # A Wishart matrix of 2 eta + size - 1 degrees of freedom has LKJ correlations.
    w = stats.wishart(6, np.eye(3)).rvs(40_000, random_state=1)
    share = np.mean(np.abs(w[:, 0, 1] / np.sqrt(w[:, 0, 0] * w[:, 1, 1])) < 0.4)
    assert quad(drawn.density, -0.4, 0.4)[0] == pytest.approx(share, abs=0.01)


def test_an_intercept_is_moved_to_where_its_prior_is():
    drawn = layout_priors(layout_of("crashes ~ year", "poisson"), lambda names: np.array([[2.0]]))
    assert drawn["b_Intercept"].shift() == pytest.approx([2 * CRASHES["year"].mean()])


@pytest.mark.parametrize("family", ["poisson", "negbinomial", "binomial", "beta_binomial"])
def test_a_change_points_priors_have_an_area_of_one(family):
    table = EXAMPLES["air"].table().drop("maker").group_by("year").sum()
    trials = "aboard" if family in ("binomial", "beta_binomial") else None
    model = build_model(table, ChangePointSpec(time="year", count="deaths", trials=trials, family=family))
    for drawn in change_point_priors(model).values():
        x = np.geomspace(1e-9, min(drawn.limits[1], 1e12) - 1e-9, 200_000)
        assert np.trapezoid(drawn.density(x), x) == pytest.approx(1, abs=0.002)
