import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit, logit

from riskfit.analyses.regression.groups import average_level
from riskfit.analyses.regression.groups.comparison import adjusted_rates
from riskfit.errors import InputError
from tests.analyses.regression.asking import ask, column, of_group
from tests.analyses.regression.invented import invent, of_family, table

DATA = table()
LEVELS = ["7", "8", "north", "south"]


def effects(fit, coefficient="Intercept", group="g", levels=LEVELS):
    """levels × draws."""
    return np.stack([fit[f"r_{group}[{level},{coefficient}]"] for level in levels])


def assert_describes(estimate, draws):
    """The average over the levels is by quadrature, which is good to about a part in a thousand."""
    expected = [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.5, 0.025, 0.975])]
    assert list(estimate.model_dump().values()) == pytest.approx(expected, rel=2e-3, abs=2e-3)


@pytest.mark.parametrize("rank_by", ["ratio", "excess"])
def test_each_level_is_held_against_an_average_one_with_its_rows(rank_by):
    fit = invent("y | trials(n) + weights(w) ~ x + (1 | g) + (1 | f)", "binomial")
    x, trials = column(DATA, "x"), column(DATA, "n") * column(DATA, "w")
    eta = fit["b_Intercept"] + x * fit["b_x"] + of_group(fit, DATA, "f")
    own = of_group(fit, DATA)
    found = ask("groups", fit, group="g", rank_by=rank_by)
    members = np.array([DATA["g"] == each.level for each in found.data], dtype=float)
    predicted = members @ (trials * expit(eta + own))
    expected = members @ (trials * expit(eta + effects(fit)[:, None])).mean(axis=0)
    events, sizes = members @ (DATA["y"] * DATA["w"]).to_numpy(), members @ trials[:, 0]
    ranks = stats.rankdata(-predicted / expected if rank_by == "ratio" else expected - predicted, axis=0)
    for at, level in enumerate(found.data):
        assert (level.rows, level.raw) == (15, pytest.approx(events[at] / sizes[at]))
        assert_describes(level.predicted, predicted[at] / sizes[at])
        assert_describes(level.expected, expected[at] / sizes[at])
        assert_describes(level.standardised_ratio, predicted[at] / expected[at])
        log_odds_ratio = logit(predicted[at] / sizes[at]) - logit(expected[at] / sizes[at])
        assert_describes(level.estimate, expit(logit(events.sum() / sizes.sum()) + log_odds_ratio))
        assert_describes(level.excess, predicted[at] - expected[at])
        assert_describes(level.rank, ranks[at])
        assert level.p_above_average == pytest.approx(np.mean(predicted[at] > expected[at]), abs=0.005)


def test_varying_slopes_enter_the_average_level_and_the_icc():
    fit = invent("y | trials(n) + weights(w) ~ x + (1 + x | g) + (1 | f)", "binomial")
    x, trials = column(DATA, "x"), column(DATA, "n") * column(DATA, "w")
    eta = fit["b_Intercept"] + x * fit["b_x"] + of_group(fit, DATA, "f")
    risks = expit(eta + effects(fit)[:, None] + x * effects(fit, "x")[:, None]).mean(axis=(0, 2))
    found, rows = ask("groups", fit, group="g"), (DATA["g"] == "7").to_numpy()
    assert found.data[0].expected.mean == pytest.approx(
        np.average(risks[rows], weights=trials[rows, 0]), 0.003
    )
    first, slope = fit["sd_g__Intercept"], fit["sd_g__x"]
    by_row = first**2 + 2 * x * fit["cor_g__Intercept__x"] * first * slope + (x * slope) ** 2
    between = np.average(by_row, axis=0, weights=trials[:, 0])
    assert_describes(found.icc, between / (between + fit["sd_f__Intercept"] ** 2 + np.pi**2 / 3))
    assert ("varying slopes" in found.icc_detail, "share alone" in found.icc_detail) == (True, True)


def test_a_count_is_per_unit_of_exposure():
    fit = of_family("poisson")
    level, rows = ask("groups", fit, group="g").data[0], DATA.filter(g="7")
    assert level.raw == pytest.approx(rows["y"].sum() / rows["t"].sum())
    own, average = np.exp(fit["r_g[7,Intercept]"]), np.exp(effects(fit)).mean(axis=0)
    assert_describes(level.standardised_ratio, own / average)
    at_zero = (column(rows, "t") * np.exp(fit["b_Intercept"] + column(rows, "x") * fit["b_x"])).sum(axis=0)
    assert_describes(level.excess, at_zero * (own - average))


@pytest.mark.parametrize("family", ["poisson", "hurdle_poisson", "bernoulli", "lognormal"])
@pytest.mark.parametrize("far", [0, 7])
def test_the_average_level_holds_for_widely_spread_effects_and_for_one_far_out(family, far):
    data = table(120).with_columns(g=pl.int_range(120).cast(str))
    values = [far, *np.random.default_rng(1).normal(0, 0.2 if far else 1.3, 119)]
    fixed = {f"r_g[{at},Intercept]": value for at, value in enumerate(values)}
    response = {"bernoulli": "yes", "lognormal": "amount"}.get(family, "y")
    found = ask("groups", invent(f"{response} ~ (1 | g)", family, data, fixed), data, group="g").data
    assert found[0].expected.mean == pytest.approx(np.mean([each.predicted.mean for each in found]), 0.003)


@pytest.mark.parametrize("levels", [2, 3, 50])
@pytest.mark.parametrize("cells", [1, 10**6])
def test_the_average_level_is_the_mean_of_all_for_a_lone_slope_read_in_any_parts(levels, cells, monkeypatch):
    monkeypatch.setattr(average_level, "_CELLS_AT_ONCE", cells)
    data = table(100).with_columns(g=(pl.int_range(100) % levels).cast(str), x=pl.lit(-1.5))
    found = ask("groups", invent("yes ~ (0 + x | g)", "bernoulli", data), data, group="g").data
    assert found[0].expected.mean == pytest.approx(np.mean([each.predicted.mean for each in found]), 0.001)


def test_effects_on_the_zeros_are_averaged_too():
    fit = invent("y ~ (1 | g)", "zero_inflated_poisson", parameter_formulas={"zi": "~ (1 | g)"})
    kept = expit(-fit["b_zi_Intercept"] - effects(fit, group="g__zi")).mean(axis=0)
    counts = np.exp(fit["b_Intercept"] + effects(fit)).mean(axis=0)
    assert_describes(ask("groups", fit, group="g").data[0].expected, kept * counts)


def test_a_groups_own_mean_is_part_of_its_effect_and_not_of_what_is_expected():
    fit = invent("y ~ x + group_mean(x, g) + (1 | g) + (1 | f)", "poisson")
    between = fit[next(name for name in fit.draws.names if "group_mean" in name)]
    rows, level = DATA.filter(g="7"), ask("groups", fit, group="g").data[0]
    shared = np.exp(fit["b_Intercept"] + column(rows, "x") * fit["b_x"] + of_group(fit, rows, "f")).mean(
        axis=0
    )
    assert_describes(level.predicted, shared * np.exp(between * rows["x"].mean() + effects(fit)[0]))
    assert_describes(level.expected, shared * np.exp(between * DATA["x"].mean() + effects(fit)).mean(axis=0))


def test_the_icc_of_heavy_tailed_effects_is_from_the_fitted_levels():
    fit = invent('yes ~ (1 | gr(g, dist="student"))', "bernoulli", fixed={"df_g": 1.5})
    between = effects(fit).var(axis=0, ddof=1)
    assert_describes(ask("groups", fit, group="g").icc, between / (between + np.pi**2 / 3))


def test_ties_share_a_rank_and_a_level_with_no_trials_has_none():
    data = DATA.with_columns(pl.when(pl.col("g") == "8").then(0).otherwise(pl.col("n", "y")).name.keep())
    fixed = {"r_g[7,Intercept]": 0, "r_g[north,Intercept]": 0, "r_g[south,Intercept]": 1}
    found = ask("groups", invent("y | trials(n) ~ (1 | g)", "binomial", data, fixed), data, group="g")
    assert [each.rank and each.rank.median for each in found.data] == [2.5, None, 2.5, 1]
    assert (found.data[1].rows, found.data[1].raw, found.data[1].p_above_average) == (15, None, None)


def test_a_measurement_that_can_be_negative_is_ranked_by_its_mean_excess():
    fit = invent("x ~ 1 + (1 | g)", "gaussian")
    found = ask("groups", fit, group="g")
    assert (found.rank_by, found.data[0].standardised_ratio) == ("excess", None)
    excess = effects(fit)[0] - effects(fit).mean(axis=0)
    assert_describes(found.data[0].excess, excess)
    assert_describes(found.data[0].estimate, DATA["x"].mean() + excess)
    with pytest.raises(InputError, match="no ratio"):
        ask("groups", fit, group="g", rank_by="ratio")


def test_a_nested_group_keeps_its_parents_effect():
    fit = invent("y ~ 1 + (1 | f/g)", "poisson")
    levels = ask("groups", fit, group="f:g").data
    level, average = (
        levels[0],
        np.exp(effects(fit, group="f:g", levels=[each.level for each in levels])).mean(axis=0),
    )
    assert level.level == "a:7"
    assert_describes(level.expected, np.exp(fit["b_Intercept"] + fit["r_f[a,Intercept]"]) * average)
    with pytest.raises(InputError, match="Did you mean 'f:g'"):
        ask("groups", fit, group="f/g")


def test_an_ordered_response_is_ranked_by_its_event():
    found = ask("groups", of_family("cumulative"), group="g", event=["mid", "high"])
    assert found.data[0].raw == pytest.approx((DATA.filter(g="7")["grade"] != "low").mean())


def test_an_adjusted_risk_stays_under_one_however_large_the_ratio():
    found = [
        ask("groups", invent("yes ~ 1 + (1 | g)", "bernoulli", fixed=fixed), group="g")
        for fixed in ({"b_Intercept": -6, "r_g[7,Intercept]": effect} for effect in (4, 8))
    ]
    high, higher = (each.data[0] for each in found)
    assert high.standardised_ratio.median * found[0].overall > 1
    assert high.estimate.median < higher.estimate.median
    assert higher.estimate.upper < 1


@pytest.mark.parametrize("intercept", [-2.5, 0, 2.2])
def test_an_adjusted_risk_is_near_what_the_level_would_have_with_everyones_rows(intercept):
    rng = np.random.default_rng(0)
    mixes, effects = rng.normal(0, 0.7, (100, 1)), rng.normal(0, 0.5, 100)
    risks = expit(intercept + (mixes + effects)[:, :, None] + np.linspace(-1.5, 1.5, 9)).mean(axis=2)
    own = risks.diagonal()
    found = adjusted_rates(own, risks.mean(axis=1), own.mean(), "risk")
    assert found == pytest.approx(risks.mean(axis=0), abs=0.03)


def test_adjusted_figures_apply_the_ratio_of_rates_or_odds_and_take_equal_extremes_for_average():
    own, average = np.array([0.02, 0.9, 0, 1]), np.array([0.05, 0.3, 0, 1])
    risks = expit(logit(0.2) + logit(own[:2]) - logit(average[:2]))
    assert adjusted_rates(own, average, 0.2, "risk") == pytest.approx([*risks, 0.2, 0.2])
    assert adjusted_rates(own, average, 0.2, "rate") == pytest.approx([0.08, 0.6, 0.2, 0.2])


PAIRS = (2, 400_000)


def counts(rng, effects, shape=None):
    means = np.exp(effects) / np.exp(effects).mean() * DATA["y"].mean()
    return rng.poisson(means * (rng.gamma(shape, 1 / shape, PAIRS) if shape else 1), PAIRS)


@pytest.mark.parametrize(
    ("model", "link", "scale", "simulate"),
    [
        (("yes", "bernoulli"), "logit", "logit", lambda rng, u: u + rng.logistic(size=PAIRS)),
        (("yes", "bernoulli"), "probit", "probit", lambda rng, u: u + rng.normal(size=PAIRS)),
        (("yes", "bernoulli"), "cloglog", "cloglog", lambda rng, u: u + rng.gumbel(size=PAIRS)),
        (("amount", "gaussian"), None, "response", lambda rng, u: rng.normal(u, 1.3, PAIRS)),
        (("amount", "student"), None, "response", lambda rng, u: u + 1.3 * rng.standard_t(8, PAIRS)),
        (("amount", "lognormal"), None, "log", lambda rng, u: rng.normal(u, 1.3, PAIRS)),
        (("amount", "gamma"), None, "log", lambda rng, u: np.log(rng.gamma(3, np.exp(u) / 3, PAIRS))),
        (("y", "poisson"), None, "count", counts),
        (("y", "negbinomial"), None, "count", lambda rng, u: counts(rng, u, 3)),
    ],
)
def test_the_icc_is_the_correlation_of_two_rows_of_one_group(model, link, scale, simulate):
    fit = invent(f"{model[0]} ~ 1 + (1 | g)", model[1], fixed={"sd_g__Intercept": 0.6}, link=link)
    found, rng = ask("groups", fit, group="g"), np.random.default_rng(1)
    simulated = np.corrcoef(simulate(rng, rng.normal(0, 0.6, PAIRS[1])))[0, 1]
    assert (found.icc.median, found.icc_scale) == (pytest.approx(simulated, abs=0.005), scale)


@pytest.mark.parametrize(
    ("formula", "family", "spec", "reason"),
    [
        ("y ~ 1 + (1 | g)", "hurdle_poisson", {}, "two processes"),
        ("y ~ 1", "zero_inflated_poisson", {"parameter_formulas": {"zi": "~ (1 | g)"}}, "not in the formula"),
        ("amount ~ 1 + (1 | g)", "gaussian", {"link": "log"}, "log scale"),
        ("amount ~ 1 + (1 | g)", "gaussian", {"parameter_formulas": {"sigma": "~ x"}}, "sigma has a formula"),
    ],
)
def test_a_model_with_no_icc_says_why(formula, family, spec, reason):
    found = ask("groups", invent(formula, family, **spec), group="g")
    assert (found.icc, found.icc_scale, reason in found.icc_detail) == (None, None, True)
    assert found.data[0].excess.sd > 0
