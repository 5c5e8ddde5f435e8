"""The programs in stan/examples against the built-in analyses, which share no code with them."""

import numpy as np
import polars as pl
import pytest

from harness.programs import DATA, FOLDER
from harness.real_data import shared_file
from riskfit.analyses import all_kinds
from riskfit.analyses.change_points.changes import read_changes
from riskfit.analyses.predictions import PredictionOptions
from riskfit.examples import EXAMPLES
from riskfit.jobs import Parent, Sampler, Task
from riskfit.posterior.comparison import compare
from tests.analyses.stan_programs.asking import example, fitted, predicted, summary_of

SAMPLER = Sampler(seed=1, chains=2, draws=600)
SHORT = {"iter_warmup": 300}


def built_in(table, **model):
    kind = all_kinds()[model.get("kind", "regression")]
    spec = kind.resolve(Task(table, kind.spec(**model), Sampler(seed=1))).spec
    result = kind.run(Task(table, spec, Sampler(seed=1)))
    return Parent("job_0", spec.model_dump(mode="json"), Sampler(seed=1), lambda: table, result)


def assert_alike(own, theirs, names):
    """Means agree within Monte Carlo error, and SDs within a sixth."""
    assert (own.results.failure, theirs.results.failure) == (None, None)
    own, theirs = summary_of(own), summary_of(theirs)
    for name, other in names.items():
        error = np.hypot(own[name]["mcse_mean"], theirs[other]["mcse_mean"])
        assert own[name]["mean"] == pytest.approx(theirs[other]["mean"], abs=4 * error), name
        assert own[name]["sd"] == pytest.approx(theirs[other]["sd"], rel=1 / 6), name


def assert_predict_alike(own, theirs, rows, type, **options):
    ours = predicted(own, rows, **options).data
    method = all_kinds()["regression"].prediction
    others = method.answer(theirs, rows, PredictionOptions(type=type, **options)).data
    for one, other in zip(ours, others, strict=True):
        assert one.mean == pytest.approx(other.mean, abs=0.2 * other.sd)
        assert (one.sd, one.by) == (pytest.approx(other.sd, rel=0.2), other.by)


def test_every_example_is_tested():
    assert {file.stem for file in FOLDER.iterdir()} == DATA.keys()


def test_air_crashes_is_the_multilevel_binomial():
    table = EXAMPLES["air"].table().gather_every(3)
    own = fitted(example("air_crashes"), table, SAMPLER, data=DATA["air_crashes"][1], options=SHORT)
    theirs = built_in(
        table,
        formula="deaths | trials(aboard) ~ scale(year) + (1 + scale(year) | maker)",
        family="binomial",
        priors={
            "Intercept": "normal(1.4, 1)",
            "b": "normal(0, 0.5)",
            "sd": "normal(0, 0.6)",
            "cor": "lkj(2)",
        },
    )
    names = {
        "intercept": "b_Intercept",
        "slope": "b_scale(year)",
        "spread[1]": "sd_maker__Intercept",
        "spread[2]": "sd_maker__scale(year)",
        "correlation": "cor_maker__Intercept__scale(year)",
    }
    assert_alike(own, theirs, names)
    assert summary_of(own)["maker_slope[2]"]["label"] == "maker_slope[Maker B]"
    assert_predict_alike(
        own, theirs, pl.DataFrame({"maker": ["Maker C"], "year": 2020, "aboard": 500}), "outcome"
    )


def test_change_point_is_the_exact_enumeration():
    table = pl.read_csv(shared_file("data/crashes_by_year.csv")).filter(pl.col("year").is_between(1975, 2019))
    own = fitted(example("change_point"), table, Sampler(seed=1), data={"year": "year", "crashes": "crashes"})
    theirs = built_in(table, kind="change_point", time="year", count="crashes", family="poisson", changes=1)
    (change,) = read_changes(theirs.results).data
    years = own.results.frame("draws")["last_year"]
    found = {year: (years == year).mean() for year in range(1996, 2000)}
    assert found == pytest.approx({1996: 0.130, 1997: 0.572, 1998: 0.241, 1999: 0.058}, abs=0.03)
    assert found == pytest.approx(
        {each.time: each.probability for each in change.probabilities if each.time in found}, abs=0.03
    )
    means = [summary_of(own)[name]["mean"] for name in ("before", "after", "ratio")]
    assert means == pytest.approx([change.before.mean, change.after.mean, change.ratio.mean], rel=0.003)


def test_sea_grid_is_the_zero_inflated_negative_binomial():
    table = EXAMPLES["sea"].table().gather_every(7)
    options = SHORT | {"adapt_delta": 0.9}
    own = fitted(example("sea_grid"), table, SAMPLER, data=DATA["sea_grid"][1], options=options)
    priors = {
        "Intercept": "normal(-9, 3)",
        "b": "normal(0, 1)",
        "sd": "normal(0, 1)",
        "shape": "gamma(2, 0.5)",
    }
    theirs = built_in(
        table,
        formula="accidents ~ scale(year) + scale(temperature) + offset(log(traffic)) + (1 | band/cell)",
        family="zero_inflated_negbinomial",
        priors=priors,
    )
    names = {"intercept": "b_Intercept", "b[1]": "b_scale(year)", "b[2]": "b_scale(temperature)"}
    names |= {
        "sd_band": "sd_band__Intercept",
        "sd_cell": "sd_band:cell__Intercept",
        "shape": "shape",
        "zi": "zi",
    }
    names |= {"band_effect[2]": "r_band[55,Intercept]", "cell_effect[7]": "r_band:cell[55:16,Intercept]"}
    assert_alike(own, theirs, names)
    assert summary_of(own)["cell_effect[7]"]["label"] == "cell_effect[55:16]"
    comparison = compare({"own": own.results, "built-in": theirs.results})
    assert comparison.best is None
    assert comparison.data[1].elpd_diff > -1.5
    rows = table.drop("accidents").filter(year=2024)
    assert_predict_alike(own, theirs, rows, "mean", aggregate="sum", by="band")
