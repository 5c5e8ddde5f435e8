import numpy as np
import polars as pl
import pytest
from scipy import stats

from harness.real_data import shared_file
from harness.running import ask, effect, faults, run
from riskfit.analyses.regression.pooling.studies import pooled
from riskfit.analyses.regression.report import regression_report
from riskfit.errors import InputError
from riskfit.posterior.stored import fit_findings

PRIORS = {"Intercept": "normal(0, 100)", "sd": "normal(0, 1)"}


def studies(tau, count=15, seed=1):
    rng = np.random.default_rng(seed)
    se = rng.uniform(0.05, 0.4, count)
    y = rng.normal(-0.4, np.hypot(tau, se))
    return pl.DataFrame(
        {"year": 1990 + np.arange(count), "trial": [f"T{at}" for at in range(count)], "y": y, "se": se}
    )


def test_the_pooled_effect_its_spread_and_a_new_study_are_those_of_quadrature():
    table = studies(0.5)
    job = run(table, "y | se(se) ~ 1 + (1 | trial)", "gaussian", priors=PRIORS)
    y, tau = table["y"].to_numpy(), np.linspace(0.001, 3, 3000)
    weights = 1 / (table["se"].to_numpy() ** 2 + tau[:, None] ** 2)
    variance = 1 / weights.sum(axis=1)
    mean = weights @ y * variance
    log_mass = (
        np.log(weights).sum(axis=1)
        + np.log(variance)
        - (weights * (y - mean[:, None]) ** 2).sum(axis=1)
        - tau**2
    )
    mass = np.exp(log_mass / 2) / np.exp(log_mass / 2).sum()
    found = pooled(job)
    assert found.between_sd.mean == pytest.approx(mass @ tau, rel=0.02)
    for estimate, sd in ((found.pooled, np.sqrt(variance)), (found.new_study, np.sqrt(variance + tau**2))):
        shares = [
            mass @ stats.norm.cdf(each, mean, sd)
            for each in (estimate.lower, estimate.median, estimate.upper)
        ]
        assert shares == pytest.approx([0.025, 0.5, 0.975], abs=0.02)
    assert (found.ratio, found.data[0].name, faults(job)) == (None, "T0", {})
    assert pooled(job, is_log=True).ratio.pooled.median == pytest.approx(np.exp(found.pooled.median))

    new = pl.DataFrame({"trial": ["next"]})
    assert ask(job, "prediction", new, new_groups="sample").data[0].sd == pytest.approx(
        found.new_study.sd, rel=0.06
    )
    with pytest.raises(InputError, match="lack 'se'"):
        ask(job, "prediction", new, new_groups="sample", type="outcome")
    outcome = ask(job, "prediction", new.with_columns(se=2), new_groups="sample", type="outcome")
    assert outcome.data[0].sd == pytest.approx(np.hypot(2, found.new_study.sd), rel=0.06)
    assert "/pooled" in ask(job, "groups", group="trial").icc_detail
    assert all(0.01 < each.p < 0.99 for each in ask(job, "checks").statistics)


@pytest.mark.parametrize("columns", [["trial", "year"], []])
def test_a_model_with_no_group_does_not_hide_heterogeneity(columns):
    table = studies(0.5).select("y", "se", *columns)
    found = faults(run(table, "y | se(se) ~ 1", "gaussian"))["heterogeneity"]
    assert found.severity == "critical"
    assert found.next_model["formula"] == f"y | se(se) ~ (1 | {[*columns, 'se'][0]})"
    assert not faults(run(table, **found.next_model))


def test_studies_that_agree_are_still_told_what_was_assumed():
    job = run(studies(0).with_columns(y=-0.4 + pl.col("se") / 5), "y | se(se) ~ 1", "gaussian")
    assert [each.severity for each in fit_findings(job.results) if each.code == "heterogeneity"] == ["info"]
    assert pooled(job).new_study is None


@pytest.mark.parametrize(
    ("name", "is_ratio"), [("lnOR", True), ("log_risk_ratio", True), ("log_rate", False)]
)
def test_two_studies_that_agree_by_chance_are_no_surer_than_their_errors_allow(name, is_ratio):
    table = pl.DataFrame({"trial": ["a", "b"], name: [-0.3, -0.32], "se": [0.15, 0.2]})
    found = pooled(run(table, f"{name} | se(se) ~ 1 + (1 | trial)", "gaussian"))
    assert found.pooled.sd > (0.15**-2 + 0.2**-2) ** -0.5
    assert found.between_sd.upper > 0.3
    assert (found.ratio is not None) == is_ratio


def test_the_bcg_trials_give_the_published_ratio_as_estimates_and_as_arms():
    table = pl.read_csv(shared_file("data/bcg.csv"))
    ratio = pooled(run(table, "log_rr | se(se) ~ 1 + (1 | study)", "gaussian")).ratio.pooled
    assert (ratio.median, ratio.lower, ratio.upper) == pytest.approx((0.49, 0.34, 0.70), abs=0.03)
    arms = pl.concat(
        table.select("study", tb=events, n=size, vaccinated=pl.lit(arm))
        for arm, (events, size) in enumerate([("novacctb", "novacc"), ("bcgtb", "bcgvacc")])
    )
    job = run(arms, "tb | trials(n) ~ vaccinated + (1 + vaccinated | study)", "binomial")
    found = effect(job, "vaccinated")
    ratio = found.across_levels.pooled.ratio
    assert (ratio.median, ratio.lower, ratio.upper) == pytest.approx((0.49, 0.34, 0.70), abs=0.05)
    assert found.ratio.median == pytest.approx(0.63, abs=0.01)
    assert found.across_levels.new_level.ratio.upper > 1.5
    text = " ".join(regression_report(job).answer)
    assert "average over these rows" in text
    assert "a typical one has a ratio of 0.4" in text
