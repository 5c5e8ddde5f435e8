import numpy as np
import polars as pl
import pytest
from arviz_stats.base import array_stats
from scipy import stats
from scipy.special import expit, logsumexp, softmax

from riskfit.analyses.regression.distributions import likelihood
from riskfit.analyses.regression.groups.level_likelihoods import shifted
from riskfit.analyses.regression.loo import mean_likelihoods, prepared_loo, reduce_log_likelihoods
from riskfit.draws import Draws
from riskfit.engine.pointwise import SCORED_KERNELS, count_scores
from riskfit.engine.zero_sums import run_of
from riskfit.model.families import FAMILIES
from riskfit.model.families.family import Predicted
from riskfit.model.matrices import distinct_rows
from riskfit.posterior.psis import leave_one_out
from tests.analyses.regression.invented import Fit, invent, of_family, table

TOTALS = ("elpd", "se", "p_loo", "observations", "high_k")


def totals(fit):
    return [fit.loo().document("loo")[name] for name in TOTALS]


def test_loo_agrees_with_arviz_on_a_log_likelihood_from_scipy():
    data = pl.concat([table(), table().head(20)])
    fit = of_family("negbinomial", data)
    effects = fit.draws.of([f"r_g[{label},Intercept]" for label in data["g"]])
    mean = (
        np.exp(fit["b_Intercept"] + np.outer(data["x"], fit["b_x"]) + effects) * data["t"].to_numpy()[:, None]
    )
    rows = stats.nbinom.logpmf(
        data["y"].to_numpy()[:, None], fit["shape"], fit["shape"] / (fit["shape"] + mean)
    )
    elpd, k, p_loo = array_stats.loo(rows[:, None])
    pointwise = fit.loo().frame("pointwise")
    assert (
        pytest.approx(np.stack([elpd, k, p_loo]), abs=1e-6)
        == pointwise["elpd", "pareto_k", "p_loo"].to_numpy().T
    )
    expected = [elpd.sum(), np.sqrt(80) * elpd.std(ddof=1), p_loo.sum(), 80, 0]
    assert totals(fit) == pytest.approx(expected, abs=1e-4)


def test_an_ordered_response_scores_its_levels_probability():
    fit = invent(
        "grade ~ 1",
        "cumulative",
        fixed={"b_Intercept[1]": -1, "b_Intercept[2]": 2},
        levels=["low", "mid", "high"],
    )
    chance = dict(zip(["low", "mid", "high"], np.diff([0, *expit([-1, 2]), 1]), strict=True))
    assert fit.loo().frame("pointwise")["elpd"].to_numpy() == pytest.approx(
        np.log([chance[g] for g in table()["grade"]])
    )


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_has_a_reliable_loo(name):
    loo = of_family(name).loo().document("loo")
    assert loo["reliable"]
    assert -1000 < loo["elpd"] < 0 < loo["p_loo"]


def test_a_weighted_table_gives_the_expanded_tables_figures():
    weighted = invent("y | weights(w) ~ x", "poisson")
    expanded = invent("y ~ x", "poisson", table()[np.repeat(np.arange(60), table()["w"])])
    assert totals(weighted) == pytest.approx(totals(Fit(expanded.built, weighted.draws, expanded.table)))


def test_a_row_that_stands_for_a_hundred_million_keeps_its_digits():
    # To second order, each observation adds its log-likelihood's variance to p_loo.
    data = pl.DataFrame({"y": [0, 2], "w": [10**8, 10**8]})
    log_rate = np.random.default_rng(0).normal(0, 2e8**-0.5, (4, 1000))
    loo = invent("y | weights(w) ~ 1", "poisson", data, fixed={"b_Intercept": log_rate}).loo().document("loo")
    rows = stats.poisson.logpmf([[0], [2]], np.exp(log_rate.ravel()))
    assert loo["p_loo"] == pytest.approx(1e8 * rows.var(axis=1).sum(), abs=0.02)
    assert loo["elpd"] == pytest.approx(1e8 * (rows.mean(axis=1) - rows.var(axis=1) / 2).sum(), abs=0.1)


@pytest.mark.parametrize("name", ["beta_binomial", "zero_inflated_binomial", "poisson", "hurdle_negbinomial"])
def test_rows_with_no_trials_or_exposure_add_nothing(name):
    empty = table().head(5).with_columns(n=pl.col("n") * 0, y=pl.col("y") * 0, t=0.0)
    padded = of_family(name, pl.concat([empty, table()]))
    assert totals(padded) == pytest.approx(totals(of_family(name)))
    assert padded.loo().frame("pointwise").row(0) == (1, 0, 0, None, False, 0)


def test_pointwise_rows_keep_their_numbers_in_the_dataset():
    data = table(6).with_columns(x=pl.Series([1.0, None, 2, None, 3, 5]))
    assert invent("y ~ x", "poisson", data, missing="drop").loo().frame("pointwise")["row"].to_list() == [
        1,
        3,
        5,
        6,
    ]


def test_many_high_ks_make_it_unreliable_and_say_so():
    loo = invent(
        "y ~ 1", "poisson", fixed={"b_Intercept": np.random.default_rng(0).normal(1, 1, (4, 1000))}
    ).loo()
    document = loo.document("loo")
    assert document["high_k"] == (loo.frame("pointwise")["pareto_k"] > 0.7).sum() > 1
    assert (document["reliable"], document["findings"][0]["code"]) == (False, "high_pareto_k")


def test_rows_merge_only_where_every_column_is_equal():
    rng = np.random.default_rng(0)
    choices = {
        "y": [0, 1],
        "n": [1, 2],
        "x": [-1.0, 0, 1],
        "z": [-1.0, 0, 1],
        "t": [1, 2],
        "s": [0, 1],
        "u": [1, 2],
        "g": ["a", "b"],
    }
    data = pl.DataFrame({name: rng.choice(values, 2000) for name, values in choices.items()})
    formula = "y | trials(n) ~ x + z + offset(t) + (1 + s | g)"
    seen = invent(formula, "beta_binomial", data, parameter_formulas={"phi": "~ u"}).built.observations
    first, position = distinct_rows(seen.matrices, seen.response)
    assert len(first) == data.n_unique()
    assert data[first[position]].equals(data)


def test_a_fold_with_no_rows_has_no_figures():
    fit = of_family("binomial")
    layout, observations = fit.built.design.layout, fit.built.observations
    assert mean_likelihoods(layout, observations, np.arange(0), fit.draws, 1).shape == (2, 0)


def assert_kernel_agrees(fit):
    """On 75 draws, which do not fill the kernel's batches, with the effects in single precision."""
    layout, observations = fit.built.design.layout, fit.built.observations
    values = fit.draws.values[:, :3, :25]
    draws = Draws(fit.draws.names, values[:-3].copy(), values[-3:].astype(np.float32))
    rows = np.arange(len(observations.rows))[::-1]
    expected = likelihood(layout, observations, rows, draws.of, 75).at(slice(0, len(rows)))
    found = reduce_log_likelihoods(lambda below: below.T.astype(float), layout, observations, rows, draws)
    assert found[0] == pytest.approx(expected[:, 0], abs=1e-5)
    assert pytest.approx((expected - expected.max(axis=1, keepdims=True))[:, 1:], abs=1e-5) == found[1:].T
    log_means, uncertainty = mean_likelihoods(layout, observations, rows, draws, 1)
    assert log_means == pytest.approx(logsumexp(expected, axis=1, b=1 / 75), abs=1e-5)
    assert uncertainty == pytest.approx((softmax(expected, axis=1) ** 2).sum(axis=1), rel=1e-4)
    scored = prepared_loo(layout, observations, draws)(1)["elpd", "p_loo"].to_numpy()[rows]
    assert scored == pytest.approx(leave_one_out(expected)[:2].T, abs=1e-5)


@pytest.mark.parametrize("name", ["binomial", "beta_binomial"])
@pytest.mark.parametrize(("intercept", "phi"), [(0, 1e-3), (-3, 1), (-30, 1e4), (4, 1e12)])
def test_rows_are_scored_alike_whether_or_not_their_likelihoods_underflow(name, intercept, phi):
    trials = np.repeat([1, 2, 7, 180, 400, 401, 5000], 4)
    data = pl.DataFrame({"n": trials, "y": (trials * np.resize([0, 0.1, 0.5, 1], 28)).astype(int)})
    noise = np.random.default_rng(0).normal(0, 0.02, (2, 4, 1000))
    fixed = {"b_Intercept": intercept + noise[0]}
    if name == "beta_binomial":
        fixed["phi"] = phi * np.exp(noise[1])
    fit = invent("y | trials(n) ~ 1", name, data, fixed=fixed)
    rows = fit.built.design.layout, fit.built.observations, np.arange(28)
    logs = likelihood(*rows, fit.draws.of, 4000).at(slice(0, 28))
    assert fit.loo().frame("pointwise")["elpd"].to_numpy() == pytest.approx(leave_one_out(logs)[0], abs=1e-7)
    assert mean_likelihoods(*rows, fit.draws, 1)[0] == pytest.approx(logsumexp(logs, 1, 1 / 4000), abs=1e-7)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_compiled_log_likelihood_is_the_familys(name):
    assert_kernel_agrees(of_family(name))


@pytest.mark.parametrize(
    ("formula", "family", "spec"),
    [
        (
            "y ~ x + (1 + x | g)",
            "zero_inflated_negbinomial",
            {"parameter_formulas": {"shape": "~ f", "zi": "~ x"}},
        ),
        ("y | trials(n) ~ s(x) + (1 | g)", "beta_binomial", {"parameter_formulas": {"phi": "~ x"}}),
        ("amount ~ f + rw1(n) + (1 | g)", "student", {}),
        ("y ~ rw1(n, by=f) + ar1(w)", "negbinomial", {}),
        ("grade ~ f + cs(x) + (1 | g)", "sratio", {"levels": ["low", "mid", "high"], "link": "cloglog"}),
    ],
)
def test_the_compiled_log_likelihood_reads_every_sort_of_term(formula, family, spec):
    fit = invent(formula, family, **spec)
    for term in fit.built.design.layout.predictors[0].penalised:
        if run := run_of(term):
            weights = fit.draws.values[fit.draws.names.index(term.weights[0]) :][: len(term.weights)]
            by_run = weights.reshape(-1, run, 4, 1000)
            by_run -= by_run.mean(axis=1, keepdims=True)
    assert_kernel_agrees(fit)


@pytest.mark.parametrize(
    ("name", "link"),
    [
        (name, link)
        for name, family in FAMILIES.items()
        for link in family.links
        if family.kernel in SCORED_KERNELS and not family.ordinal
    ],
)
def test_the_compiled_scores_are_the_slopes_of_the_familys_density(name, link):
    family, rng = FAMILIES[name], np.random.default_rng(0)
    trials = rng.integers(1, 9 if family.support == "successes" else 2, (30, 1)).astype(float)
    extras = {extra.name: rng.normal(0, 2, 7) for extra in family.extras}
    predicted = Predicted(link, rng.normal(size=(30, 7)), extras, trials)
    y = family.sample(rng, predicted)
    for parameter, slope in zip(["mu", *extras], count_scores(family, y, predicted), strict=True):
        above, below = (family.log_density(y, shifted(predicted, parameter, step)) for step in (1e-5, -1e-5))
        assert slope == pytest.approx((above - below) / 2e-5, abs=1e-6)
