"""Screening against the Highway Safety Manual's formula and sums over whole arrays."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from harness.roads import FORMULA, regression, segments
from harness.running import ask
from riskfit.analyses.regression.groups import ranks
from riskfit.errors import InputError
from tests.analyses.regression.asking import assert_describes

TABLE, _ = segments(np.random.default_rng(1), 60, rate=2)
PUBLISHED = {"Intercept": "constant(-6.6)", "b": "constant(0.86)", "b_fast": "constant(-0.3)"}
USUAL = TABLE["km"].to_numpy() * np.exp(
    -6.6 + 0.86 * np.log(TABLE["aadt"].to_numpy()) - 0.3 * TABLE["fast"].to_numpy()
)
MODELLED, OBSERVED = (np.bincount(TABLE["site"], each) for each in (USUAL, TABLE["crashes"]))


@pytest.fixture(scope="module")
def published():
    return regression(TABLE, priors=PUBLISHED | {"shape": "constant(3)"}, draws=2000)


@pytest.fixture(scope="module")
def nested():
    table = TABLE.with_columns(route=pl.col("site") // 10, county=pl.col("site") // 20)
    return regression(table, f"{FORMULA} + (1 | route/site)", "poisson")


def by_site(found):
    return sorted(found.data, key=lambda each: int(each.site))


def test_a_published_function_gives_the_manuals_empirical_bayes(published, monkeypatch):
    monkeypatch.setattr(ranks, "_CELLS_AT_ONCE", 100_000)
    found, weight = ask(published, "screening", site="site", worst=5), 1 / (1 + MODELLED / 3)
    adjusted, sites = weight * MODELLED + (1 - weight) * OBSERVED, by_site(found)
    assert [each.weight for each in sites] == pytest.approx(weight)
    assert [each.adjusted.mean for each in sites] == pytest.approx(adjusted)
    assert [int(each.site) for each in found.data] == np.argsort(MODELLED - adjusted).tolist()
    assert found.calibration.factor == pytest.approx(OBSERVED.sum() / MODELLED.sum())

    posterior = stats.gamma(3 + OBSERVED, scale=1 - weight)
    excess = posterior.rvs((20_000, 60), random_state=1) - MODELLED
    among_worst = (stats.rankdata(-excess, axis=1) <= 5).mean(axis=0)
    assert [each.p_worst for each in sites] == pytest.approx(among_worst, abs=0.035)
    assert [each.p_excess for each in sites] == pytest.approx(posterior.sf(MODELLED), abs=0.035)
    assert [each.adjusted.upper for each in sites] == pytest.approx(posterior.ppf(0.975), rel=0.08)


def test_a_shape_that_grows_with_length_gives_each_site_its_own_weight():
    priors = PUBLISHED | {"Intercept_shape": "constant(-log(0.236))"}
    job = regression(TABLE, priors=priors, parameter_formulas={"shape": "~ 1 + offset(log(km))"})
    overdispersion = 0.236 / TABLE["km"].to_numpy()[::3]
    weights = [each.weight for each in by_site(ask(job, "screening", site="site"))]
    assert weights == pytest.approx(1 / (1 + overdispersion * MODELLED))


def test_sites_can_be_ranked_for_each_unit_of_a_size_and_one_with_none_comes_last(published):
    found = ask(published, "screening", site="site", rank_by="adjusted", per="if_else(site == 7, 0, km)")
    *ranked, last = found.data
    lengths = np.bincount(TABLE["site"], TABLE["km"])
    scores = [each.adjusted.mean / lengths[int(each.site)] for each in ranked]
    assert [each.score.mean for each in ranked] == pytest.approx(sorted(scores, reverse=True))
    assert [each.place for each in ranked] == list(range(1, 60))
    assert (last.site, last.observed, last.place, last.excess) == ("7", OBSERVED[7], None, None)


def test_with_site_effects_the_totals_are_sums_of_the_draws(nested):
    found, draws = ask(nested, "screening", site="site"), nested.results.frame("draws").cast(pl.Float64)
    assert (found.site, found.method) == ("route:site", "site_effects")
    effects = np.exp(draws.select(pl.col(r"^r_route:site\[.*$")).to_numpy())
    site, rows = next(each for each in found.data if each.site == "1:12"), TABLE.filter(site=12)
    bare = sum(
        km * np.exp(draws["b_Intercept"] + draws["b_log(aadt)"] * np.log(aadt) + draws["b_fast"] * fast)
        for aadt, km, fast in rows["aadt", "km", "fast"].rows()
    )
    bare = (bare * draws["r_route[1,Intercept]"].exp()).to_numpy()
    own = bare * draws["r_route:site[1:12,Intercept]"].exp().to_numpy()
    assert_describes(site.adjusted, own)
    assert_describes(site.excess, own - bare * effects.mean(axis=1))
    assert sum(each.p_worst for each in found.data) == pytest.approx(10)


def test_a_spatial_terms_cells_are_screened_by_their_own_effects_under_any_name():
    table = TABLE.with_columns(row=pl.col("site") // 6, column=pl.col("site") % 6)
    job = regression(table, f"{FORMULA} + bym2(row, column)")
    found, levels = ask(job, "screening", site="site"), ask(job, "groups", group="area").data
    assert (found.method, found) == ("site_effects", ask(job, "screening"))
    excess = {each.level: each.excess.mean for each in levels}
    assert {each.site: each.excess.mean for each in found.data} == pytest.approx(excess)
    assert found.data[0].site == "{},{}".format(*divmod(np.argmax(OBSERVED - MODELLED), 6))


@pytest.mark.parametrize(("lasting", "passing"), [(0.4, 0), (0, 0.4)])
def test_variation_that_does_not_last_is_pointed_out(lasting, passing):
    table, _ = segments(np.random.default_rng(2), 300, rate=2, lasting=lasting, passing=passing)
    found = [
        f for f in ask(regression(table), "screening", site="site").findings if f.code == "passing_variation"
    ]
    assert [each.next_model["formula"] for each in found] == [f"{FORMULA} + (1 | site)"] * bool(passing)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({}, "site=ID"),
        ({"site": "sites"}, "'site'"),
        ({"site": "fast"}, "already tells"),
        ({"site": "county"}, "made up of"),
        ({"site": "site", "per": "km - 1"}, "negative in row"),
        ({"site": "site", "per": "0"}, "zero for every site"),
    ],
)
def test_a_question_with_no_sound_answer_is_refused(nested, options, named):
    with pytest.raises(InputError, match=named):
        ask(nested, "screening", **options)


def test_a_site_whose_traffic_was_imputed_has_a_wider_modelled_total():
    table = TABLE.with_columns(aadt=pl.when(pl.col("site") != 7).then("aadt"))
    # Twenty imputations tell one site's spread only roughly, so several seeds are averaged.
    fits = [regression(TABLE), *(regression(table, missing="impute", seed=seed) for seed in range(1, 5))]
    totals = [by_site(ask(each, "screening", site="site"))[7].modelled for each in fits]
    known, *imputed = (each.sd / each.mean for each in totals)
    assert np.mean(imputed) > 1.5 * known


def test_a_poisson_fit_with_no_site_effects_is_refused():
    with pytest.raises(InputError, match=r"Add \(1 \| site\)"):
        ask(regression(TABLE, family="poisson"), "screening", site="site")


def test_an_excess_that_a_sites_total_does_not_show_is_told(nested):
    random, site = np.random.default_rng(2), np.repeat(range(12), 30)
    aboard = np.tile([400, *[10] * 29], 12)
    share = np.where(site < 2, random.beta(8, 2, 360), random.beta(2, 3, 360))
    share[0] = 0.05  # the one large crash of the first site, which is as bad as the second in all else
    table = pl.DataFrame({"site": site, "aboard": aboard, "dead": random.binomial(aboard, share)})
    found = ask(regression(table, "dead | trials(aboard) ~ (1 | site)", "beta_binomial"), "screening")
    first = by_site(found)[0]
    assert first.observed < first.modelled.mean < first.adjusted.lower
    (told,) = (each.detail for each in found.findings if each.code == "excess_not_observed")
    assert f"the excess of '0'. '0' had {first.observed:.0f} where" in told
    findings = ask(nested, "screening", site="route:site").findings
    assert "excess_not_observed" not in [each.code for each in findings]
