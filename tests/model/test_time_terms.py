"""`ar1()`, `rw1()` and `season()`, held against their textbook covariance matrices."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from scipy import linalg, stats

from riskfit.analyses.regression.distributions import distributions
from riskfit.draws import Draws
from riskfit.engine.program import prepare
from riskfit.model.design import Design
from riskfit.model.distributions import log_prior
from riskfit.model.encoding import encode
from tests.engine.oracle import our_density
from tests.model.designs import TABLE, build, names, refusal

# The column `g` counts from 1 to 11. Its fifth period has no row.
GAPPED, PERIODS, DRAWS = TABLE.filter(pl.col("g") != 5), np.arange(1, 12), 40_000


def covariance(form, periods, sd, rho):
    """Of one series at these periods."""
    lags = np.abs(np.subtract.outer(periods, periods))
    if form == "ar1":
        return sd**2 * rho**lags
    centring = np.eye(len(periods)) - np.isin(periods, PERIODS) / len(PERIODS)
    return -(sd**2) / 2 * centring @ lags @ centring.T


def plain_series(value, label):
    """Returns the term's part of each row's linear predictor, and the log density of its weights."""
    prefixes = {"u": "u,", "v": "v,"} if "by" in label else {"u": "", "v": ""}
    u = {prefix: [value[f"u_{label}[{prefix}{t}]"] for t in PERIODS] for prefix in prefixes.values()}
    free = linalg.null_space(np.ones((1, 11))) if label.startswith("rw1") else np.eye(11)
    assert all(free @ free.T @ each == pytest.approx(each) for each in u.values())
    spread = free.T @ covariance(label[:3], PERIODS, value[f"sd_{label}"], value.get(f"rho_{label}")) @ free
    density = sum(stats.multivariate_normal.logpdf(each @ free, cov=spread) for each in u.values())
    return np.array([u[prefixes[b]][g - 1] for b, g in GAPPED["b", "g"].rows()]), density


def plain_density(layout, value, terms):
    (mean,), (parts, densities) = (
        layout.predictors,
        zip(*(plain_series(value, each) for each in terms), strict=True),
    )
    by_group = {level: value[f"r_a[{level},Intercept]"] for level in "ABC"}
    eta = value["b_Intercept"] + sum(parts) + [by_group[level] for level in GAPPED["a"]]
    own = [mean.intercept, *(each for each, _ in mean.hyperparameters())]
    return (
        stats.poisson.logpmf(GAPPED["count"], np.exp(eta)).sum()
        + sum(densities)
        + stats.norm.logpdf(list(by_group.values()), scale=value["sd_a__Intercept"]).sum()
        + sum(log_prior(each.prior, np.array(value[each.name])) for each in own)
    )


@pytest.mark.parametrize("budget", [None, 1])
@pytest.mark.parametrize(
    "terms", [["ar1(g)"], ["rw1(g)"], ["ar1(g,by=b)", "rw1(g,by=b)"], ["ar1(g)", "rw1(g)", "ar1(g,by=b)"]]
)
def test_the_sampler_sees_the_plain_density(terms, budget):
    built = build(f"count ~ {' + '.join(terms)} + (1 | a)", "poisson", GAPPED)
    program = prepare(built.design.layout, built.observations, factor_budget=budget)
    size, steps, gaps = program.size, 1e-5 * np.eye(program.size), []
    for point in program.starts[0] + np.random.default_rng(5).normal(0, 0.7, (4, size)):
        points = [point, *point + steps, *point - steps]
        densities, gradients, outputs = our_density("density", program.data, points)
        draws = Draws(tuple(program.classes), program.parameters(outputs)[:, None, :])
        values = np.vstack([densities, draws.values[:, 0]])
        slopes = (values[:, 1 : size + 1] - values[:, size + 1 :]) / 2e-5
        assert gradients[0] == pytest.approx(slopes[0], rel=1e-5, abs=1e-5)
        value = dict(zip(draws.names, values[1:, 0], strict=True))
        volume = np.log(linalg.svdvals(slopes[1:])).sum()
        gaps.append(densities[0] - plain_density(built.design.layout, value, terms) - volume)
    assert np.ptp(gaps) < 1e-5


def predictor_of(form, rho):
    """Returns a function from rows to their linear predictor, under draws from the term's prior."""
    built, label = build(f"y ~ 0 + {form}(g, by=b)", table=GAPPED), f"{form}(g,by=b)"
    design, rng = Design.model_validate(built.design.model_dump(mode="json")), np.random.default_rng(1)
    u = rng.multivariate_normal(np.zeros(11), covariance(form, PERIODS, 0.5, rho), (2, DRAWS))
    draws = dict(zip(names(built, "u"), np.vstack(u.transpose(0, 2, 1)), strict=True))
    draws |= {
        f"sd_{label}": np.full(DRAWS, 0.5),
        f"rho_{label}": np.full(DRAWS, rho),
        "sigma": np.ones(DRAWS),
    }

    def read(wanted):
        return np.array([draws[name] for name in wanted])

    def eta(periods, series, *seeds, allow_new=True):
        matrices = encode(design, pl.DataFrame({"g": periods, "b": series}), allow_new)
        return distributions(design.layout, matrices, read, DRAWS, (), *seeds).at(slice(0, len(periods))).eta

    return eta


@pytest.mark.parametrize(("form", "rho"), [("ar1", 0.85), ("ar1", -0.7), ("rw1", 0)])
def test_new_periods_and_series_have_the_joint_distribution_of_the_process(form, rho):
    eta, periods = predictor_of(form, rho), np.r_[-6:20, 37]
    expected = covariance(form, periods, 0.5, rho)
    found = np.cov(np.vstack([eta(periods, series, 7) for series in ("u", "new")]))
    sds = np.tile(np.sqrt(np.diag(expected)), 2)
    assert np.abs((found - linalg.block_diag(expected, expected)) / np.outer(sds, sds)).max() < 0.03
    assert (eta([18], "u", 7) == eta([3, 18, 14], "u", 7)[1]).all()


def test_a_new_series_is_a_new_group_but_a_new_period_is_always_drawn():
    eta = predictor_of("ar1", 0.8)
    last, ahead = eta([11, 13], "u")
    assert ahead == pytest.approx(0.8**2 * last)
    assert eta([13], "u", None, 7, allow_new=False).std() == pytest.approx(0.5, rel=0.02)
    assert not eta([3, 13], "new", None, 7).any()
    with pytest.raises(Exception, match="'b' is 'new' in row 1, a group that training never saw"):
        eta([3], "new", allow_new=False)


def series_of(times):
    return pl.DataFrame({"t": times, "y": np.random.default_rng(0).normal(size=len(times))})


MONTHS = series_of([f"{1981 + k // 12}-{k % 12 + 1:02}" for k in range(36)])
DAYS = series_of([date(2021, 1, 1) + timedelta(k) for k in range(730)])


def test_parameters_are_named_and_reached_by_their_keys():
    priors = {"sd": "normal(0, 2)", "rho_ar1(t)": "normal(0, 0.1)"}
    built = build(
        "y ~ ar1(t) + season(t)", table=MONTHS, priors=priors, parameter_formulas={"sigma": "~ rw1(t)"}
    )
    assert names(built, "sd") == ["sd_ar1(t)", "sd_season(t)", "sd_sigma_rw1(t)"]
    assert {"u_ar1(t)[1981-01]", "u_season(t)[cos6]", "u_sigma_rw1(t)[1983-12]"} < set(names(built, "u"))
    found = [each.prior.arguments for each, _ in built.design.layout.predictors[0].hyperparameters()]
    assert found == [(0, 2), (0, 0.1), (0, 2)]


@pytest.mark.parametrize(
    ("term", "table", "length", "width"),
    [
        ("season(t)", MONTHS, 12, 11),
        ("season(t)", MONTHS[1::3], 4, 3),
        ("season(t, period=6)", MONTHS, 6, 5),
        ("season(t)", DAYS, 365, 20),
        ('season(t, period="week")', DAYS, 7, 6),
        ("season(t, period=1)", series_of(2000 + np.arange(12) / 4), 4, 3),
    ],
)
def test_a_season_repeats_averages_zero_and_is_as_large_as_its_sd(term, table, length, width):
    basis = build(f"y ~ {term}", table=table).observations.matrices.predictors[0].penalised[0].values
    assert basis[length:] == pytest.approx(basis[:-length])
    assert np.linalg.matrix_rank(basis) == basis.shape[1] == width
    assert basis[:length].mean(axis=0) == pytest.approx(0, abs=1e-9)
    assert (basis**2).sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize(
    ("term", "code"),
    [
        ("ar1(x)", "irregular_times"),
        ("rw1(a)", "wrong_type"),
        ("ar1(died)", "too_few_values"),
        ("ar1(g | a)", "wrong_arguments"),
        ("ar1(g, a)", "wrong_arguments"),
        ("ar1(g, by=nothing)", "unknown_column"),
        ("a:ar1(g)", "bad_term"),
        ("(rw1(g) | a)", "bad_term"),
        ("season(year)", "bad_term"),
        ("season(year, period=1)", "too_few_values"),
        ('season(day, period="moon")', "wrong_arguments"),
    ],
)
def test_a_term_that_makes_no_sense_is_refused(term, code):
    assert refusal(f"y ~ {term}").code == code
