"""The horseshoe's posterior, against importance sampling over its scales."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import softmax

from riskfit.engine import whitening
from riskfit.model.build import build_design
from riskfit.model.horseshoe import marginal_density
from riskfit.model.spec import RegressionSpec
from tests.engine.test_fit import draws, fitted


def scales(rng, count, flags, df=1, scale_global=1, df_global=1, scale_slab=2, df_slab=4):
    """Piironen and Vehtari's own form, as the global scale and each coefficient's SD."""
    tau = np.abs(scale_global * rng.standard_t(df_global, (count, 1)))
    local, slab = (
        rng.standard_t(df, (count, flags)),
        scale_slab**2 * df_slab / rng.chisquare(df_slab, (count, 1)),
    )
    return tau[:, 0], tau * np.sqrt(slab * local**2 / (slab + tau**2 * local**2))


def flagged(flags, prior, effects=(), **options):
    """Each flag has eight rows of its own, and the first eight rows have none."""
    owner = np.repeat(np.arange(flags + 1), 8)
    y = np.random.default_rng(1).normal(np.pad(np.array([0, *effects]), (0, flags - len(effects)))[owner])
    table = pl.DataFrame({f"f{k}": (owner == k + 1).astype(int) for k in range(flags)} | {"y": y})
    priors = {"b": prior, "Intercept": "constant(0)", "sigma": "constant(1)"}
    formula = "y ~ " + " + ".join(table.columns[:-1])
    return table, RegressionSpec(formula=formula, family="gaussian", priors=priors, **options)


def units_of(table, spec):
    return np.array(build_design(table, spec).design.layout.predictors[0].horseshoe.units)


def test_the_posterior_is_that_of_the_published_prior():
    table, spec = flagged(4, "horseshoe(3, scale_global = 0.2, scale_slab = 1)", [2.5, 0.7])
    sampled, means = fitted(table, spec), table["y"].to_numpy().reshape(-1, 8).mean(axis=1)[1:]
    rng = np.random.default_rng(2)
    tau, sds = scales(rng, 400_000, 4, df=3, scale_global=0.2, scale_slab=1)
    variances = (sds * units_of(table, spec)) ** 2
    weights = softmax(stats.norm.logpdf(means, 0, np.sqrt(variances + 1 / 8)).sum(axis=1))
    chosen = rng.choice(len(tau), 10_000, p=weights)
    share = variances[chosen] / (variances[chosen] + 1 / 8)
    expected = {"hs_global": tau[chosen]}
    expected |= {f"b_f{k}": each for k, each in enumerate(rng.normal(share * means, np.sqrt(share / 8)).T)}
    for name, values in expected.items():
        assert stats.ks_2samp(draws(sampled, name)[::4], values).pvalue > 1e-4


def test_the_prior_alone_comes_back_and_is_what_the_plot_draws():
    table, spec = flagged(9, "horseshoe(scale_global = 0.1)", prior_only=True)
    sampled, rng = fitted(table, spec), np.random.default_rng(3)
    tau, sds = scales(rng, 20_000, 1, scale_global=0.1)
    expected = rng.normal(0, sds[:, 0] * units_of(table, spec)[7])
    assert stats.ks_2samp(draws(sampled, "hs_global")[::4], tau).pvalue > 1e-4
    assert stats.ks_2samp(draws(sampled, "b_f7")[::4], expected).pvalue > 1e-4

    horseshoe, grid = (
        build_design(table, spec).design.layout.predictors[0].horseshoe,
        np.linspace(0.2, 1, 200),
    )
    plotted = np.trapezoid(marginal_density(horseshoe, horseshoe.units[7], grid), grid)
    assert plotted == pytest.approx(np.mean((expected > 0.2) & (expected < 1)), rel=0.1)


def test_many_overlapping_flags_are_whitened_apart_to_the_same_posterior(monkeypatch):
    rng = np.random.default_rng(4)
    flags = (rng.random((150, 42)) < 0.2).astype(int)
    table = pl.DataFrame(flags).with_columns(y=rng.poisson(np.exp(flags[:, 0] + 0.4 * flags[:, 1])))
    formula = "y ~ " + " + ".join(table.columns[:-1])
    spec = RegressionSpec(formula=formula, family="poisson", priors={"b": "horseshoe()"})
    apart = fitted(table, spec)
    monkeypatch.setattr(whitening, "_MOST_JOINED", 42)
    joined = fitted(table, spec)
    for name in ("b_Intercept", "b_column_0", "b_column_1", "b_column_2", "hs_global"):
        assert stats.ks_2samp(draws(apart, name)[::4], draws(joined, name)[::4]).pvalue > 1e-4


def test_a_change_of_units_leaves_the_shrinkage_alike():
    table, spec = flagged(3, "horseshoe()")
    rescaled = table.with_columns(f0=pl.col("f0") * 100, y=pl.col("y") * 1000)
    assert units_of(rescaled, spec) / units_of(table, spec) == pytest.approx([10, 1000, 1000], rel=0.01)
