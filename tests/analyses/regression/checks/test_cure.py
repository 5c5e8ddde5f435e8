"""Cumulative residuals, and the checks of a published function."""

import numpy as np
import polars as pl
import pytest

from harness.roads import FORMULA, regression, segments
from harness.running import ask, findings
from riskfit.analyses.regression.checks.cure import curve

PUBLISHED = {"b": "constant(0.86)", "b_fast": "constant(-0.3)", "shape": "constant(3)"}


def test_the_curve_joins_ties_and_counts_weights_as_rows():
    found = curve(np.array([1, 0, 1, 2]), np.array([3.0, -1, 1, -2]), np.array([1.0, 2, 1, 1]))
    assert found.totals.tolist() == [-2, 2, 0]
    assert found.limits == pytest.approx(2 * np.sqrt([2 * 14 / 16, 12 * 4 / 16, 0]))
    assert (found.share_outside, found.furthest) == (0, 0)


def test_a_step_is_found_and_its_cure_leaves_no_drift():
    table, _ = segments(np.random.default_rng(2), 600, bend=lambda z: 0.8 * (z > 1))
    found = findings(regression(table))
    assert "'aadt'" in found["cumulative_residuals"]["detail"]
    assert "cumulative_residuals" not in findings(regression(table, **found["means_are_off"]["next_model"]))


@pytest.mark.parametrize("hidden", [[], ["site"]])
def test_sites_that_differ_take_the_curve_outside_its_band_but_raise_no_finding(hidden):
    outside = []
    for seed in range(4, 8):
        job = regression(segments(np.random.default_rng(seed), years=5, rate=2)[0].drop(hidden))
        assert "cumulative_residuals" not in findings(job)
        outside.append(ask(job, "residuals").cure[0].share_outside)
    assert max(outside) > 0.1


def test_a_published_function_is_told_its_calibration_factor_and_is_then_sound():
    table, _ = segments(np.random.default_rng(2))
    usual = table.select(pl.col("km") * (-7 + 0.86 * pl.col("aadt").log() - 0.3 * pl.col("fast")).exp()).sum()
    factor = table["crashes"].sum() / usual.item()
    job = regression(table, priors=PUBLISHED | {"Intercept": "constant(-7)"})
    ((code, finding),) = findings(job).items()
    assert (code, f"{factor:.3g} times" in finding["detail"]) == ("uncalibrated", True)
    assert ask(job, "residuals").calibration.factor == pytest.approx(factor)
    calibrated = regression(table, **finding["next_model"])
    assert ask(calibrated, "residuals").calibration.factor == pytest.approx(1, abs=1e-3)
    assert "uncalibrated" not in findings(calibrated)


def test_a_published_slope_that_is_wrong_here_is_found_and_its_cure_frees_the_intercept():
    table, _ = segments(np.random.default_rng(3))
    level = np.log(table["crashes"].sum() / (table["km"] * table["aadt"] ** 0.3).sum())
    priors = {"Intercept": f"constant({level})", "b": "constant(0.3)", "b_fast": "constant(0)"}
    found = findings(regression(table, FORMULA, priors=priors))
    assert "cumulative_residuals" in found
    assert found["nonlinearity"]["next_model"]["priors"] == {"b_fast": "constant(0)"}


def test_sites_that_differ_do_not_pass_for_a_bend_or_for_wrong_means():
    codes = []
    for seed in range(12):
        codes += findings(regression(segments(np.random.default_rng(seed), years=5, rate=2)[0]))
    assert set(codes) == {"group_differences"}
