import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit

from riskfit.analyses.regression.effects.averages import averages
from riskfit.model.families import FAMILIES
from tests.analyses.regression.asking import assert_describes, column, job_of
from tests.analyses.regression.invented import invent, of_family, table

DATA = table()


def test_each_band_has_the_datas_own_rate_and_the_models_for_the_same_rows():
    fit = invent("y | trials(n) + weights(w) ~ x + f", "binomial")
    found = averages(job_of(fit), ["n", "x"])
    assert [each.column for each in found] == [None, *"xxxxx", *"fff", *"nnnnn"]
    assert sum(each.observations for each in found[1:6]) == found[0].observations == DATA["w"].sum()
    low, high = map(float, found[2].band.split(" to "))
    for average, rows in [
        (found[2], DATA.filter(pl.col("x").is_between(low, high))),
        (found[7], DATA.filter(f="b")),
    ]:
        eta = fit["b_Intercept"] + column(rows, "x") * fit["b_x"]
        eta += sum((column(rows, "f") == level) * fit[f"b_f[{level}]"] for level in "bc")
        assert_describes(average.modelled, np.average(expit(eta), axis=0, weights=rows["n"] * rows["w"]))
        assert average.observed.value == pytest.approx(rows["y"].dot(rows["w"]) / rows["n"].dot(rows["w"]))


def test_single_events_get_exact_limits_and_measurements_those_of_students_t():
    own = averages(job_of(invent("yes ~ 1", "bernoulli")))[0].observed
    assert (own.lower, own.upper) == pytest.approx(
        tuple(stats.binomtest(DATA["yes"].sum(), 60).proportion_ci())
    )
    own = averages(job_of(invent("x ~ 1", "gaussian")))[0].observed
    assert (own.lower, own.upper) == pytest.approx(
        tuple(stats.ttest_1samp(DATA["x"], 0).confidence_interval())
    )


@pytest.mark.parametrize(
    ("formula", "family", "truth"),
    [("y | trials(n)", "binomial", 0.3), ("count", "poisson", 6), ("amount", "gamma", 2)],
)
def test_the_datas_intervals_cover_the_truth_where_rows_are_overdispersed(formula, family, truth):
    rng, rows = np.random.default_rng(1), 4000
    n = rng.integers(20, 200, rows)
    data = pl.DataFrame(
        {"n": n, "y": rng.binomial(n, rng.beta(3, 7, rows)), "count": rng.poisson(rng.gamma(2, 3, rows))}
        | {"amount": rng.gamma(2, 1, rows)}
        | {f"c{at}": rng.integers(0, 20, rows).astype(str) for at in range(15)}
    )
    found = averages(job_of(invent(f"{formula} ~ 1", family, data), data), data.columns[4:])[1:]
    assert 0.92 < np.mean([each.observed.lower < truth < each.observed.upper for each in found]) < 0.99


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_has_averages_with_limits_around_them(name):
    for each in averages(job_of(of_family(name))):
        assert each.observed.lower <= each.observed.value <= each.observed.upper
        assert each.modelled.lower < each.modelled.upper


def test_heavy_tailed_logarithms_are_compared_by_their_geometric_means():
    fit = invent("log(amount) ~ offset(log(t))", "student")
    [overall] = averages(job_of(fit))
    assert overall.observed.value == pytest.approx(stats.gmean(DATA["amount"] / DATA["t"]))
    assert_describes(overall.modelled, np.exp(fit["b_Intercept"]))
    assert overall.outcome.statistic == "geometric_mean"


def test_missing_values_and_rare_levels_have_their_own_bands():
    data = DATA.with_columns(name=pl.Series([None, *map(str, range(59))]))
    found = averages(job_of(invent("yes ~ 1", "bernoulli"), data), ["name"])
    assert [(each.band, each.observations) for each in found[-2:]] == [("(all others)", 40), (None, 1)]
