import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from tests.analyses.regression.checks.truths import findings, rng

ROWS = 600
X = np.random.default_rng(0).normal(size=ROWS)
LINE = {"b_Intercept": 1.0, "b_x": 0.4}
MEAN = np.exp(1 + 0.4 * X)


def test_counts_that_vary_too_much_lead_to_the_negative_binomial_with_the_same_priors():
    y = rng().negative_binomial(1, 1 / (1 + MEAN))
    found = findings("y ~ x", "poisson", {"x": X, "y": y}, LINE, priors={"b": "normal(0, 0.7)"})
    assert {code: each.next_model["family"] for code, each in found.items()} == {
        "overdispersion": "negbinomial",
        "excess_zeros": "zero_inflated_negbinomial",
    }
    assert found["overdispersion"].next_model["priors"]["b"] == "normal(0, 0.7)"


def test_exposure_is_not_mistaken_for_overdispersion():
    t = rng().lognormal(0, 1.5, ROWS) * (np.arange(ROWS) % 5 > 0)
    columns = {"x": X, "t": t, "y": rng().poisson(MEAN * t)}
    assert not findings("y ~ x + offset(log(t))", "poisson", columns, LINE)
    assert "overdispersion" in findings("y ~ x", "poisson", columns, LINE)


def test_a_rate_that_falls_with_the_rows_size_is_found_by_the_total_that_it_spoils():
    n = np.ceil(rng().lognormal(2.5, 1.2, ROWS)).astype(int)
    truth = {"b_Intercept": 0.5, "phi": 2.0}

    def found(slope):
        mean = expit(0.5 + slope * (np.log(n) - 2.5))
        y = rng().binomial(n, rng().beta(2 * mean, 2 * (1 - mean)))
        return findings("y | trials(n) ~ 1", "beta_binomial", {"y": y, "n": n}, truth)

    assert not found(0)
    assert found(-0.4)["rate_depends_on_size"].next_model["formula"] == "y | trials(n) ~ log(n)"


def test_a_measurement_that_is_often_zero_is_not_passed_as_gaussian():
    y = rng().normal(5, 1, ROWS) * (np.arange(ROWS) % 2)
    assert list(findings("y ~ 1", "gaussian", {"y": y}, {"b_Intercept": y.mean(), "sigma": y.std()})) == [
        "piled_at_zero"
    ]


def test_weights_count_as_repeated_rows():
    y, w = np.unique(rng().poisson(np.e, 10**6), return_counts=True)
    assert not findings("y | weights(w) ~ 1", "poisson", {"y": y, "w": w * 10**6}, {"b_Intercept": 1})
    w[0] *= 4
    assert "excess_zeros" in findings("y | weights(w) ~ 1", "poisson", {"y": y, "w": w}, {"b_Intercept": 1})


def test_a_trivial_misfit_in_a_huge_table_raises_no_alarm():
    y = rng().negative_binomial(30, 30 / (30 + np.e), 100_000)
    assert y.var() / y.mean() == pytest.approx(1.09, abs=0.02)
    assert not findings("y ~ 1", "poisson", {"y": y}, {"b_Intercept": 1})


def test_single_trials_cannot_be_overdispersed():
    columns = {"y": rng().binomial(1, rng().beta(0.1, 0.1, ROWS)), "n": np.ones(ROWS, dtype=int)}
    assert not findings("y | trials(n) ~ 1", "binomial", columns, {"b_Intercept": 0})


def test_extra_zeros_do_not_hide_overdispersion_of_the_rest():
    y = rng().negative_binomial(50, 0.5, ROWS) * (np.arange(ROWS) % 2)
    found = findings("y ~ 1", "zero_inflated_poisson", {"y": y}, {"b_Intercept": np.log(50), "zi": 0.5})
    assert found["overdispersion"].next_model["family"] == "zero_inflated_negbinomial"


def test_counts_with_their_zeros_left_out_lead_to_a_hurdle():
    y = rng().poisson(2, ROWS)
    found = findings("y ~ 1", "poisson", {"y": y[y > 0]}, {"b_Intercept": np.log(y[y > 0].mean())})
    assert found["too_few_zeros"].next_model["family"] == "hurdle_poisson"


def test_a_pile_at_the_upper_bound_leads_to_one_inflation_of_the_same_outcome():
    y = np.where(np.arange(ROWS) % 6, rng().binomial(20, 0.4, ROWS), 20)
    columns = {"y": y, "n": np.full(ROWS, 20)}
    found = findings("y | trials(n) ~ 1", "beta_binomial", columns, {"b_Intercept": 0, "phi": 3})
    model = found["excess_at_upper_bound"].next_model
    assert (model["formula"], model["family"]) == ("y | trials(n) ~ 1", "one_inflated_beta_binomial")


@pytest.mark.parametrize(
    ("noise", "code", "change"),
    [
        (rng().standard_t(3, ROWS), "heavy_tails", {"family": "student"}),
        (rng().exponential(size=ROWS) - 1, "skewness", {"family": "gamma"}),
        (
            rng().normal(size=ROWS) * np.exp(0.3 * X),
            "unequal_spread",
            {"parameter_formulas": {"sigma": "~ x"}},
        ),
    ],
)
def test_each_fault_of_measurements_has_its_own_cure(noise, code, change):
    values = {"b_Intercept": 50, "b_x": 1, "sigma": noise.std()}
    found = findings("y ~ x", "gaussian", {"x": X, "y": 50 + X + noise}, values)
    assert list(found) == [code]
    assert change.items() <= found[code].next_model.items()


def test_a_bend_is_traced_to_its_predictor_whose_prior_is_restated_per_sd():
    z = np.random.default_rng(3).normal(0, 100, ROWS)
    columns = {"x": X, "odd name": z, "y": rng().binomial(1, expit(1 - (z / 100) ** 2))}
    values = {"b_Intercept": 0.1, "b_x": 0, "b_odd name": 0}
    found = findings("y ~ x + `odd name`", "bernoulli", columns, values, priors={"b": "normal(0, 0.01)"})
    model = found["nonlinearity"].next_model
    assert model["formula"] == "y ~ x + s(`odd name`)"
    assert model["priors"]["b_s(odd name)"] == f"normal(0, {0.01 * z.std():.3g})"


def test_an_interaction_is_found_though_neither_predictor_matters_alone():
    a, b = np.arange(ROWS) % 2, np.arange(ROWS) // 2 % 2
    columns = {"a": a, "b": b, "y": rng().binomial(1, np.where(a == b, 0.7, 0.3))}
    found = findings("y ~ a + b", "bernoulli", columns, {"b_Intercept": 0, "b_a": 0.01, "b_b": 0.02})
    assert {code: each.next_model["formula"] for code, each in found.items()} == {
        "interaction": "y ~ a + b + a:b"
    }


def test_codes_fitted_as_a_line_become_categories():
    code = 1 + np.arange(ROWS) % 4
    columns = {"code": code, "y": rng().poisson(np.array([0, 2, 5, 5, 2])[code])}
    found = findings("y ~ code", "poisson", columns, {"b_Intercept": np.log(3.5), "b_code": 0})
    assert found["nonlinearity"].next_model["formula"] == "y ~ factor(code)"


def test_a_predictor_that_works_through_the_zeros_is_put_there():
    y = rng().poisson(MEAN) * (np.random.default_rng(1).random(ROWS) > expit(X))
    found = findings("y ~ x", "zero_inflated_poisson", {"x": X, "y": y}, LINE | {"zi": 0.5})
    assert found["uneven_zeros"].next_model["parameter_formulas"] == {"zi": "~ x"}


def test_counts_that_vary_too_little_lead_to_the_com_poisson():
    found = findings("y ~ 1", "poisson", {"y": rng().binomial(40, 0.75, ROWS)}, {"b_Intercept": np.log(30)})
    assert found["underdispersion"].next_model["family"] == "com_poisson"


def test_rows_that_share_a_column_which_the_model_lacks_get_a_group():
    depot = np.arange(ROWS) % 20
    y = rng().poisson(3 * np.exp(0.4 * np.random.default_rng(1).normal(size=20))[depot])
    means = np.log([y[depot % 2 == each].mean() for each in (0, 1)])
    columns = {"x": depot % 2, "depot": depot, "y": y}
    found = findings("y ~ x", "poisson", columns, {"b_Intercept": means[0], "b_x": means[1] - means[0]})
    assert found["group_differences"].next_model["formula"] == "y ~ x + (1 | depot)"


def test_a_shape_that_no_other_check_sees_is_caught_by_the_pit():
    y = rng().choice([-1, 1], 400) + rng().normal(0, 0.1, 400)
    assert list(findings("y ~ 1", "gaussian", {"y": y}, {"b_Intercept": 0, "sigma": 1})) == [
        "poor_predictive_fit"
    ]


def test_many_codes_become_categories_and_as_many_ages_a_curve():
    code = 1 + np.arange(ROWS) % 40

    def cure(log_rates):
        y = rng().poisson(np.exp(log_rates)[code - 1])
        found = findings("y ~ k", "poisson", {"k": code, "y": y}, {"b_Intercept": np.log(y.mean()), "b_k": 0})
        return found["nonlinearity"].next_model["formula"]

    assert cure(np.random.default_rng(1).normal(1, 0.5, 40)) == "y ~ factor(k)"
    assert cure(np.linspace(-1, 1, 40) ** 2 + 1) == "y ~ s(k)"


def test_an_effect_that_reverses_in_mid_range_is_an_interaction_with_a_curve():
    z = np.arange(ROWS) % 2
    y = rng().normal((2 * z - 1) * (X**2 - 1))
    values = {"b_Intercept": 0, "b_x": 0, "b_z": 0, "sigma": y.std()}
    model = findings("y ~ x + z", "gaussian", {"x": X, "z": z, "y": y}, values)["interaction"].next_model
    assert model["formula"].replace(" ", "") == "y~poly(x,4)+z+poly(x,4):z"


def test_a_gamma_gives_way_to_a_lognormal_only_where_that_keeps_the_mean():
    def cure(y):
        values = {"b_Intercept": np.log(y.mean()), "shape": stats.gamma.fit(y, floc=0)[0]}
        return findings("y ~ 1", "gamma", {"y": y}, values)["skewness"].next_model

    assert cure(rng().lognormal(0, 1, ROWS))["family"] == "lognormal"
    assert cure(rng().gamma(4, size=ROWS) * np.where(np.arange(ROWS) % 25, 1, 30))["family"] == "gaussian"


def test_a_code_for_unknown_exposure_is_found_and_hides_no_fault_of_the_family():
    hours = np.where(np.arange(ROWS) % 10, 20 + np.arange(ROWS) % 50, 9999)
    model = (
        "y ~ offset(log(h))",
        "poisson",
        {"h": hours, "y": rng().poisson(4, ROWS)},
        {"b_Intercept": -5.5},
    )
    assert {"missing_code", "overdispersion"} <= set(findings(*model))
    assert "missing_code" not in findings(*model, real_values=["h"])


def test_a_few_unknown_ids_do_not_hide_a_missing_group():
    depot = np.arange(ROWS) % 20
    y = rng().poisson(3 * np.exp(0.4 * np.random.default_rng(1).normal(size=20))[depot])
    columns = {"x": depot % 2, "depot": [None, *depot[1:].tolist()], "y": y}
    found = findings("y ~ x", "poisson", columns, {"b_Intercept": np.log(y.mean()), "b_x": 0})
    assert found["group_differences"].next_model["missing"] == "level"
