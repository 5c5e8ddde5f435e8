"""Leave-level-out tail probabilities against direct integration, and the verdicts drawn from them."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit, logit

from riskfit.checks.outliers import discoveries, far_levels, outliers
from riskfit.design.build import build_design
from riskfit.design.spec import RegressionSpec
from riskfit.engine.fit import fit
from riskfit.jobs import Sampler

DEATHS = "y | trials(n) ~ 1 + (1 | g)"


def fitted(columns, formula, family, **spec):
    """Returns the design, the observations and the draws. Levels are named by their numbers."""
    table = pl.DataFrame(columns).with_columns(pl.col("g").cast(str).str.zfill(3))
    built = build_design(table, RegressionSpec(formula=formula, family=family, **spec))
    sampled, _ = fit(built.design.layout, built.observations, Sampler(seed=1, chains=2, draws=400))
    return built.design, built.observations, sampled.draws


def judged(columns, formula, family, **spec):
    design, observations, draws = fitted(columns, formula, family, **spec)
    return outliers(design, observations, "g", draws.of)


def verdicts(found):
    return {at: "high" if found.is_high[at] else "low" for at in np.flatnonzero(found.is_outlier).tolist()}


def hospitals(count, sd, first=(), seed=1):
    deaths = np.random.default_rng(seed).binomial(
        300, expit(logit(0.04) + sd * stats.norm.ppf((np.arange(count) + 0.5) / count))
    )
    deaths = np.concatenate([first, deaths]).astype(int)
    return {"g": np.arange(len(deaths)), "y": deaths, "n": np.full(len(deaths), 300)}


def integrated(own, others):
    """The two-sided mid-probability of `own` deaths in 300, on a plain grid of the mean and the SD."""
    sds, z = 0.05 * np.sinh(np.linspace(0, 4.5, 60)), np.linspace(-9, 9, 181)
    risks = expit(np.linspace(-5, -1.5, 101)[:, None, None] + sds[:, None] * z)
    normal = stats.norm.pdf(z) / stats.norm.pdf(z).sum()
    log_likelihood = sum(
        times * np.log(np.exp(y * np.log(risks) + (300 - y) * np.log1p(-risks)) @ normal)
        for y, times in zip(*np.unique(others, return_counts=True), strict=True)
    )
    weights = np.exp(log_likelihood - log_likelihood.max()) * stats.t.pdf(sds / 2.5, 3) * np.gradient(sds)
    weights[:, 0] /= 2
    used = weights > 1e-22 * weights.max()
    tails = stats.binom.sf(own, 300, risks[used]) + stats.binom.pmf(own, 300, risks[used]) / 2
    high = weights[used] @ tails @ normal / weights.sum()
    return 2 * min(high, 1 - high)


@pytest.mark.parametrize(("count", "sd", "deaths"), [(99, 0, 36), (99, 0, 60), (11, 0.3, 70), (39, 0.1, 0)])
def test_the_tail_is_that_of_a_fit_without_the_level_however_small(count, sd, deaths):
    table = hospitals(count, sd, [deaths])
    found, y = judged(table, DEATHS, "binomial"), table["y"]
    assert verdicts(found) == {0: "high" if deaths else "low"}
    assert found.p[0] == pytest.approx(integrated(y[0], y[1:]), rel=0.1)
    assert found.p[1] == pytest.approx(integrated(y[1], y[2:]), rel=0.1)


def test_three_bad_levels_do_not_mask_each_other():
    table = hospitals(12, 0, [45, 46, 47])
    assert integrated(47, np.delete(table["y"], 2)) > 0.02
    assert verdicts(judged(table, DEATHS, "binomial")) == dict.fromkeys(range(3), "high")


def test_a_far_level_is_named_for_the_fit_and_a_sound_table_has_none():
    assert far_levels(*fitted(hospitals(60, 0, [40]), DEATHS, "binomial")) == {"g": ["000"]}
    assert far_levels(*fitted(hospitals(60, 0.8), DEATHS, "binomial")) == {}
    assert far_levels(*fitted(hospitals(60, 0, [40]), DEATHS, "binomial", prior_only=True)) == {}


def test_discoveries_are_those_of_benjamini_and_hochberg():
    p = np.random.default_rng(0).beta(0.1, 1, 200)
    assert np.array_equal(discoveries(p, len(p)), stats.false_discovery_control(p) <= 0.05)
