import numpy as np
import polars as pl
import psutil
import pytest
from scipy import stats

from harness.simulation import predictors, spec_for, with_response
from riskfit.compiled import sampler_program
from riskfit.engine import chains
from riskfit.engine.fit import check_room_for_draws, fit
from riskfit.engine.program import prepare
from riskfit.errors import InputError
from riskfit.jobs import Sampler
from riskfit.model.build import build_design
from riskfit.model.families import FAMILIES
from riskfit.model.spec import RegressionSpec


def fitted(table, spec, seed=1, **options):
    built = build_design(table, spec)
    sampled, convergence = fit(
        built.design.layout, built.observations, Sampler(seed=seed), spec.prior_only, **options
    )
    assert convergence.meets_targets(sampled.sample_stats["diverging"].sum())
    return sampled


def draws(sampled, name):
    return sampled.draws.of([name])[0]


def assert_follows(values, distribution):
    assert stats.kstest(values[::4], distribution.cdf).pvalue > 1e-4


def grouped(family, rows=200, seed=2):
    rng = np.random.default_rng(seed)
    table = predictors(rng, rows, groups=10)
    return with_response(
        rng, table, family, 0.3 + 0.5 * table["x"].to_numpy() + rng.normal(0, 0.5, 10)[table["g"]]
    )


def test_a_proportion_under_a_flat_prior_is_a_beta():
    spec = RegressionSpec(
        formula="y | trials(n) ~ 1", family="binomial", priors={"Intercept": "logistic(0, 1)"}
    )
    sampled = fitted(pl.DataFrame({"y": [2, 0, 1], "n": [20, 0, 9]}), spec)
    assert_follows(stats.logistic.cdf(draws(sampled, "b_Intercept")), stats.beta(4, 27))


def test_a_rate_under_a_wide_prior_is_a_gamma():
    spec = RegressionSpec(
        formula="y ~ offset(log(t))", family="poisson", priors={"Intercept": "normal(0, 1000)"}
    )
    sampled = fitted(pl.DataFrame({"y": [3, 0, 5, 0], "t": [1e6, 0, 2.5e6, 5e5]}), spec)
    assert_follows(np.exp(draws(sampled, "b_Intercept")), stats.gamma(8, scale=1 / 4e6))


def test_a_hurdle_is_the_beta_of_its_zeros():
    table = grouped("hurdle_poisson")
    zeros = (table["y"] == 0).sum()
    sampled = fitted(table, spec_for("hurdle_poisson", "x"))
    assert_follows(draws(sampled, "hu"), stats.beta(1 + zeros, 1 + len(table) - zeros))


def test_a_response_near_a_billion_and_a_predictor_in_the_millions_keep_their_precision():
    rng = np.random.default_rng(1)
    x = 7e6 + rng.normal(size=60)
    y = 1e9 + 2 * (x - 7e6) + rng.normal(size=60)
    # With flat priors on the coefficients and on log sigma, the slope is Student t about least squares.
    priors = {"Intercept": "normal(1e9, 1000)", "b": "normal(0, 1000)", "sigma": "lognormal(0, 100)"}
    sampled = fitted(pl.DataFrame({"x": x, "y": y}), spec_for("gaussian", "x", priors=priors))
    line = stats.linregress(x - 7e6, y - 1e9)
    assert_follows(draws(sampled, "b_x"), stats.t(58, line.slope, line.stderr))
    at_seven_million = draws(sampled, "b_Intercept") + 7e6 * draws(sampled, "b_x") - 1e9
    assert_follows(at_seven_million, stats.t(58, line.intercept, line.intercept_stderr))


def test_a_timestamps_slope_by_group_keeps_its_precision():
    # Over a quarter of an hour the interaction's column is the factor's, to seven digits.
    rng = np.random.default_rng(1)
    seconds, second, y = 300 * rng.normal(size=2000), rng.integers(0, 2, 2000), rng.normal(size=2000)
    table = pl.DataFrame({"y": y, "t": 1.7e9 + seconds, "f": np.array(["a", "b"])[second]})
    priors = {"Intercept": "normal(0, 1e12)", "b": "normal(0, 1e12)"}
    sampled = fitted(table, spec_for("gaussian", "f * t", priors=priors))
    a, b = (stats.linregress(seconds[second == level], y[second == level]) for level in (0, 1))
    assert_follows(
        draws(sampled, sampled.draws.names[3]), stats.norm(b.slope - a.slope, np.hypot(a.stderr, b.stderr))
    )


@pytest.mark.parametrize(
    ("terms", "priors", "name", "exact"),
    [
        ("x", {"b": "student_t(1.5, 0, 1)"}, "b_x", stats.t(1.5)),
        ("(1 | g)", {"sd": "cauchy(0, 1)"}, "sd_g__Intercept", stats.halfcauchy()),
        ("(1 | g)", {"sd": "lognormal(0, 2)"}, "sd_g__Intercept", stats.lognorm(2)),
    ],
)
def test_a_long_tail_is_not_cut_short(terms, priors, name, exact):
    table = grouped("poisson").with_columns(pl.col("g") % 3)
    spec = spec_for("poisson", terms, priors=priors | {"Intercept": "normal(0, 1)"}, prior_only=True)
    built = build_design(table, spec)
    fits = [fit(built.design.layout, built.observations, Sampler(seed=seed), True)[0] for seed in range(20)]
    assert np.mean([draws(each, name) > exact.ppf(0.995) for each in fits]) > 0.001


def test_prior_only_gives_the_priors_whatever_the_response():
    priors = {
        "Intercept": "normal(3, 0.5)",
        "b": "student_t(6, 1, 2)",
        "sd": "exponential(2)",
        "cor": "lkj(3)",
    }
    table = grouped("poisson")
    sampled = fitted(table, spec_for("poisson", "z + (1 + x + z | g)", priors=priors, prior_only=True))
    assert_follows(
        draws(sampled, "b_Intercept") + table["z"].mean() * draws(sampled, "b_z"), stats.norm(3, 0.5)
    )
    assert_follows(draws(sampled, "b_z"), stats.t(6, 1, 2))
    assert_follows(draws(sampled, "sd_g__x"), stats.expon(scale=0.5))
    assert_follows(draws(sampled, "cor_g__x__z"), stats.beta(3.5, 3.5, -1, 2))
    assert_follows(draws(sampled, "r_g[4,x]") / draws(sampled, "sd_g__x"), stats.norm())


def test_a_tight_prior_on_the_intercept_holds_with_the_predictors_at_their_means():
    table = grouped("poisson").with_columns(year=2000 + 5 * pl.col("x"))
    sampled = fitted(table, spec_for("poisson", "year + (1 | g)", priors={"Intercept": "normal(1, 0.001)"}))
    at_means = draws(sampled, "b_Intercept") + table["year"].mean() * draws(sampled, "b_year")
    assert_follows(at_means, stats.norm(1, 0.001))


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_converges_and_finds_a_known_slope(family):
    slope = draws(fitted(grouped(family), spec_for(family, "x + (1 | g)")), "b_x")
    assert abs(slope.mean() - 0.5) < 3.5 * slope.std() < 0.8


def test_a_change_of_units_leaves_the_fit_alike():
    table, spec = grouped("gaussian", rows=40), spec_for("gaussian", "x + (1 + x | g)")
    plain = fitted(table, spec)
    rescaled = fitted(table.with_columns(pl.col("x") * 1e5, pl.col("y") * 1e-4), spec)
    for name, unit in {"b_x": 1e-9, "sd_g__x": 1e-9, "sd_g__Intercept": 1e-4, "sigma": 1e-4}.items():
        assert stats.ks_2samp(draws(plain, name)[::4], draws(rescaled, name)[::4] / unit).pvalue > 1e-4


def test_perfect_separation_gives_a_finite_answer():
    table = pl.DataFrame({"x": np.arange(30.0), "y": (np.arange(30) > 14).astype(int)})
    slope = draws(fitted(table, spec_for("bernoulli", "x")), "b_x")
    assert 0 < slope.min() < slope.max() < np.inf


@pytest.mark.parametrize(
    ("family", "cells"),
    [("binomial", 3), ("poisson", 3), ("gaussian", 3), ("negbinomial", 6), ("student", 6)],
)
def test_rows_collapse_as_far_as_the_family_allows(family, cells):
    table = pl.DataFrame({"f": ["a", "b", "c"] * 8, "y": [1, 2] * 12, "n": range(2, 26)})
    built = build_design(table, spec_for(family, "f + offset(log(n))" if family == "poisson" else "f"))
    assert prepare(built.design.layout, built.observations).cells == cells


@pytest.mark.parametrize("formula", ["x", "x + (1 | g)"])
def test_a_seed_gives_the_same_draws_on_any_number_of_cores(formula, monkeypatch):
    table, spec = grouped("bernoulli", rows=8500), spec_for("bernoulli", formula)
    built = build_design(table, spec)
    monkeypatch.setattr(chains, "_CELLS_A_THREAD", 100)

    def values(seed, cores):
        monkeypatch.setenv("RISKFIT_CORES", str(cores))
        sampler = Sampler(seed=seed, chains=2, draws=400)
        return fit(built.design.layout, built.observations, sampler)[0].draws.values

    alone = values(seed=1, cores=1)
    np.testing.assert_array_equal(alone, values(seed=1, cores=4))
    assert not np.array_equal(alone, values(seed=2, cores=1))


def test_chains_that_are_too_short_are_extended_and_thinned():
    built = build_design(grouped("poisson"), spec_for("poisson", "x + (1 | g)"))
    sampled, convergence = fit(built.design.layout, built.observations, Sampler(seed=1, draws=150))
    assert "times their length" in sampled.retries[-1]
    assert sampled.draws.values.shape[1:] == (4, 150)
    assert convergence.meets_targets()


def against_a_wall(sd, count, seed=1):
    """Nothing was seen, so the posterior is the wide prior with a wall at one side. Gives the draws' CDF."""
    spec = RegressionSpec(formula="y ~ 1", family="poisson", priors={"Intercept": f"normal(0, {sd})"})
    built = build_design(pl.DataFrame({"y": [0] * 50}), spec)
    sampled, convergence = fit(built.design.layout, built.observations, Sampler(seed=seed, draws=count))
    assert convergence.meets_targets(sampled.sample_stats["diverging"].sum())
    grid = np.linspace(-6 * sd, 5, 100_001)
    mass = np.cumsum(np.exp(-50 * np.exp(grid)) * stats.norm.pdf(grid, 0, sd))
    return sampled, np.interp(draws(sampled, "b_Intercept"), grid, mass / mass[-1])


def test_a_move_that_meets_a_sharp_bend_is_tried_in_shorter_steps_and_stays_exact():
    # At about one seed in five a draw diverges all the same, and NUTS takes over.
    tries = (against_a_wall(6, 20_000, seed) for seed in range(4))
    sampled, shares = next(each for each in tries if not each[0].retries)
    assert (sampled.sample_stats["acceptance_rate"] < np.exp(-25)).sum() > 100
    assert_follows(shares, stats.uniform())


def test_counts_too_large_for_the_rough_gradient_still_take_few_steps():
    rng = np.random.default_rng(1)
    y = rng.poisson(1e10, 40)
    sampled = fitted(pl.DataFrame({"y": y}), spec_for("poisson", "1", priors={"Intercept": "normal(23, 5)"}))
    assert sampled.sample_stats["n_steps"].mean() < 3
    assert_follows(np.exp(draws(sampled, "b_Intercept")), stats.gamma(y.sum(), scale=1 / 40))


def test_divergences_are_cured_with_smaller_steps():
    sampled, shares = against_a_wall(60, 1000)
    assert "smaller steps" in sampled.retries[0]
    assert_follows(shares, stats.uniform())


def test_a_fit_that_is_told_to_stop_leaves_no_chain_running():
    def chains_running():
        return sum(child.name().startswith("sampler") for child in psutil.Process().children())

    def stop_once_running(stage, fraction):
        if stage == "sampling" and fraction and chains_running():
            raise KeyboardInterrupt

    built = build_design(grouped("negbinomial", rows=8000), spec_for("negbinomial", "x + (1 | g)"))
    with pytest.raises(KeyboardInterrupt):
        fit(built.design.layout, built.observations, Sampler(draws=20_000), progress=stop_once_running)
    assert not chains_running()


def test_a_sampler_that_runs_out_of_memory_does_not_blame_the_data(tmp_path):
    cramped = tmp_path / "sampler"
    cramped.write_text(f'#!/bin/sh\nulimit -t 20\nulimit -d 10000\nexec "{sampler_program()}" "$@"\n')
    cramped.chmod(0o700)
    with pytest.raises(chains.ChainLostError, match="out of memory"):
        fitted(grouped("bernoulli", rows=200_000), spec_for("bernoulli", "x"), executable=cramped)


def test_large_crossed_terms_with_rich_data_mix_at_the_first_try():
    rng = np.random.default_rng(1)
    table = pl.DataFrame(np.indices((45, 40)).reshape(2, -1).T, schema=["g", "h"])
    eta = 5 + rng.normal(size=45)[table["g"]] + rng.normal(size=40)[table["h"]]
    sampled = fitted(with_response(rng, table, "poisson", eta), spec_for("poisson", "(1 | g) + (1 | h)"))
    assert not sampled.retries
    assert sampled.sample_stats["n_steps"].mean() < 20


def test_a_posterior_with_two_modes_does_not_pass_as_converged():
    y = np.repeat([-100.0, 100.0], 20) + np.random.default_rng(1).normal(size=40)
    priors = {"sigma": "normal(1, 0.01)", "nu": "normal(2, 0.01)"}
    built = build_design(pl.DataFrame({"y": y}), spec_for("student", "1", priors=priors))
    assert not fit(built.design.layout, built.observations, Sampler(seed=1, draws=200))[1].is_usable()


def test_a_thousand_effects_are_held_in_single_precision_and_follow_their_closed_form():
    rng = np.random.default_rng(1)
    g = np.repeat(np.arange(1100), 3)
    table = pl.DataFrame({"g": g, "y": rng.normal(size=1100)[g] + rng.normal(size=3300)})
    priors = {"sd": "normal(1, 0.001)", "sigma": "normal(1, 0.001)", "Intercept": "normal(0, 0.001)"}
    sampled = fitted(table, spec_for("gaussian", "(1 | g)", priors=priors))
    assert len(sampled.draws.singles) == 1100
    assert sampled.sample_stats["n_steps"].mean() < 4
    for level in (0, 1099):
        mean = table.filter(g=level)["y"].sum() / 4
        assert_follows(draws(sampled, f"r_g[{level},Intercept]"), stats.norm(mean, 0.5))


def test_effects_that_need_more_than_seven_digits_stay_in_double_precision_and_need_the_room(monkeypatch):
    rng = np.random.default_rng(1)
    g = np.repeat(np.arange(1100), 3)
    table = pl.DataFrame({"g": g, "y": 1e6 * rng.normal(size=1100)[g] + rng.normal(size=3300)})
    built = build_design(table, spec_for("gaussian", "(1 | g)"))
    assert not prepare(built.design.layout, built.observations).singles
    monkeypatch.setattr("riskfit.engine.fit._MOST_BYTES", 6 * 1100 * 4000)
    check_room_for_draws(1103, Sampler(), effects=1100)
    with pytest.raises(InputError, match="at most 2,991 draws"):
        fit(built.design.layout, built.observations, Sampler())


def test_a_series_beside_a_well_measured_group_mixes_with_no_retry():
    rng = np.random.default_rng(0)
    year, maker = np.divmod(np.arange(50 * 40), 40)
    counts = rng.poisson(np.exp(4 + rng.normal(0, 0.5, 50)[year] + rng.normal(0, 0.8, 40)[maker]))
    table = pl.DataFrame({"y": counts, "year": year, "maker": maker})
    assert not fitted(
        table, RegressionSpec(formula="y ~ year + ar1(year) + (1 | maker)", family="poisson")
    ).retries


def lingering(periods, rho):
    """A series with a known error, under priors that leave only the SD and rho to integrate over."""
    rng, t = np.random.default_rng(1), np.arange(periods)
    y = np.linalg.cholesky(0.04 * rho ** abs(t - t[:, None]) + 0.01 * np.eye(periods)) @ rng.normal(
        size=periods
    )
    priors = {"Intercept": "normal(0, 2)", "sd": "normal(0, 1)", "rho": "normal(0.5, 0.5)"}
    spec = RegressionSpec(formula="y | se(se) ~ ar1(t)", family="gaussian", priors=priors)
    return pl.DataFrame({"y": y, "t": t, "se": 0.1}), spec


def test_the_far_draws_of_a_rho_near_one_seldom_repeat_and_give_the_exact_sd():
    table, spec = lingering(30, 0.85)
    fits = [fitted(table, spec, seed) for seed in range(4)]
    assert all("rho_ar1(t) may be near 1" in each.retries[0] for each in fits)
    np.testing.assert_array_equal(fits[0].draws.values, fitted(table, spec, 0).draws.values)
    rho, level = (
        np.concatenate([draws(each, name) for each in fits]) for name in ("rho_ar1(t)", "b_Intercept")
    )
    is_far = rho > np.quantile(rho, 0.98)
    assert np.corrcoef(is_far[1:], is_far[:-1])[0, 1] < 0.13  # the first run leaves about 0.22

    y, t = table["y"].to_numpy(), table["t"].to_numpy()
    sds, gaps = (each.ravel() for each in np.meshgrid(np.geomspace(0.02, 5, 40), np.geomspace(1e-5, 1.9, 60)))
    covariance = sds[:, None, None] ** 2 * (1 - gaps[:, None, None]) ** abs(t - t[:, None])
    inverse = np.linalg.inv(covariance + 0.01 * np.eye(len(t)) + 4)
    weights = np.exp((np.linalg.slogdet(inverse)[1] - inverse @ y @ y) / 2)
    weights *= sds * stats.norm.pdf(sds) * gaps * stats.norm.pdf(1 - gaps, 0.5, 0.5)
    means, variances = 4 * (inverse @ y).sum(axis=1), 4 - 16 * inverse.sum(axis=(1, 2))
    first, second = np.average([means, means**2 + variances], axis=1, weights=weights)
    assert level.std() == pytest.approx(np.sqrt(second - first**2), rel=0.08)


def test_a_fading_series_a_fold_and_a_slow_fit_are_not_sampled_again_for_their_sds(monkeypatch):
    assert not fitted(*lingering(120, 0.4)).retries
    assert not fitted(*lingering(30, 0.85), skims_effects=True).retries
    monkeypatch.setattr("riskfit.engine.fit._QUICK_ROUND", 10**5)
    assert not fitted(*lingering(30, 0.85)).retries
