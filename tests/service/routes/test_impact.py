import numpy as np
import polars as pl
import pytest

from harness.real_data import shared_file

MODEL = {
    "kind": "before_after",
    "formula": "crashes ~ offset(log(traffic))",
    "site": "site name",
    "time": "year",
    "treated": "treated",
}
SAMPLER = {"seed": 1, "chains": 2}


def sites(cmf):
    """Crashes fall by a tenth a year everywhere, and the worst 25 of 100 sites are treated from 2022."""
    random = np.random.default_rng(0)
    site, year = np.indices((100, 4))
    traffic = random.uniform(2, 6, site.shape)
    mean = traffic * random.lognormal(0, 0.3, (100, 1)) * 0.9**year * random.gamma(6, 1 / 6, site.shape)
    without = random.poisson(mean)
    worst = np.argsort((without / traffic)[:, :2].sum(axis=1))[-25:]
    treated = np.isin(site, worst) & (year >= 2)
    crashes = np.where(treated, random.binomial(without, cmf), without)
    columns = {"site name": site, "year": 2020 + year, "traffic": traffic, "treated": treated.astype(int)}
    columns |= {"crashes": crashes, "without": without, "chosen": np.isin(site, worst)}
    return pl.DataFrame({name: values.ravel() for name, values in columns.items()})


TABLE = sites(0.6)
TREATED, CHOSEN, YEAR = pl.col("treated") == 1, pl.col("chosen"), pl.col("year")


def impact(api, table, **model):
    return api.get(api.fit(api.upload(table), MODEL | model, sampler=SAMPLER)["links"]["impact"]).json()


def holds(estimate, truth):
    return estimate["lower"] <= truth <= estimate["upper"]


def validate(api, table, **model):
    return api.post("/v1/jobs/validate", json={"dataset": api.upload(table)["id"], "model": MODEL | model})


@pytest.fixture(scope="module")
def job(api):
    return api.fit(api.upload(TABLE), MODEL, sampler=SAMPLER)


def test_a_known_effect_is_recovered_where_the_plain_contrast_exaggerates_it(api, job):
    found, after = api.get(job["links"]["impact"]).json(), TABLE.filter(TREATED)
    assert found["observed"] == after["crashes"].sum() == sum(site["observed"] for site in found["sites"])
    assert holds(found["cmf"], 0.6)
    assert not holds(found["cmf"], found["observed"] / TABLE.filter(CHOSEN & ~TREATED)["crashes"].sum())
    assert holds(found["expected_without"], after["without"].sum())
    assert found["prevented"]["mean"] == pytest.approx(found["expected_without"]["mean"] - found["observed"])
    assert (found["p_reduction"] > 0.975, "fell" in found["verdict"]) == (True, True)
    assert [site["site"] for site in found["sites"]] == after["site name"].unique().sort().to_list()


def test_a_sites_counterfactual_has_the_mean_and_the_noise_that_the_draws_imply(api, job):
    site = api.get(job["links"]["impact"]).json()["sites"][0]
    draws = pl.read_parquet(api.get(job["links"]["draws"]).content)
    level = draws["b_Intercept"] + draws[f"r_site name[{site['site']},Intercept]"]
    rows = TABLE.filter(TREATED, pl.col("site name") == site["site"]).select("year", "traffic").rows()
    drift = f"u_rw1(year,by=site name)[{site['site']},{{}}]"
    means = np.array(
        [
            traffic * np.exp(level + draws[f"b_factor(year)[{year}]"] + draws[drift.format(year)])
            for year, traffic in rows
        ]
    )
    variance = means.sum(axis=0).var() + (means + means**2 / draws["shape"].to_numpy()).sum(axis=0).mean()
    found = site["expected_without"]
    assert (found["mean"], found["sd"]) == pytest.approx((means.sum(axis=0).mean(), variance**0.5), rel=0.08)


def test_the_job_has_a_summary_diagnostics_any_interval_and_a_model_that_posts_again(api, job):
    assert api.get(job["links"]["summary"]).json()["rows_used"] == 350
    assert api.get(job["links"]["diagnostics"]).json()["converged"]
    wide, narrow = (api.get(job["links"]["impact"], params={"level": level}).json() for level in (0.95, 0.5))
    assert wide["cmf"]["lower"] < narrow["cmf"]["lower"]
    assert job["model"]["family"] == "negbinomial"
    assert job["model"]["priors"]["sd_rw1(year,by=site name)"] == "student_t(3, 0, 0.04)"
    assert validate(api, TABLE, **job["model"]).json()["model"] == job["model"]


def test_a_placebo_claims_no_benefit(api):
    assert holds(impact(api, sites(1))["cmf"], 1)


def test_events_out_of_trials_before_and_after_are_judged_too(api):
    table = TABLE.filter(YEAR.is_in([2021, 2022])).with_columns(
        year=YEAR.replace_strict({2021: "Before", 2022: "After"}), n=(10 * pl.col("traffic")).round()
    )
    assert holds(impact(api, table, formula="crashes | trials(n) ~ 1")["cmf"], 0.6)


def test_the_worst_roads_of_washington_get_no_benefit_from_a_placebo(api):
    roads = pl.read_csv(shared_file("data/washington_roads.csv"))
    worst = roads.filter(pl.col("Year") == 2016, pl.col("Total_crashes") >= 3)
    roads = roads.with_columns(treated=pl.col("ID").is_in(worst["ID"].implode()) & (pl.col("Year") > 2016))
    found = impact(api, roads, formula="Total_crashes ~ lnaadt + offset(lnlength)", site="ID", time="Year")
    assert found["observed"] / 2 < 0.6 * worst["Total_crashes"].sum()
    assert holds(found["cmf"], 1)
    assert holds(found["prevented"], 0)


@pytest.mark.parametrize(
    ("terms", "added"),
    [
        ("1", "b_factor(year)[2021]"),
        ("year", "sd_year__Intercept"),
        ("(1 | `site name`)", "b_factor(year)[2021]"),
    ],
)
def test_site_and_period_effects_are_added_once(api, terms, added):
    found = validate(api, TABLE, formula=f"crashes ~ {terms}").json()
    assert {added, "sd_site name__Intercept"} <= set(found["parameters"])
    assert found["findings"] == []


@pytest.mark.parametrize(
    ("table", "model", "walks", "codes"),
    [
        (TABLE, {}, ["sd_rw1(year,by=site name)"], []),
        (TABLE, {"drift": False}, [], ["no_drift"]),
        (TABLE, {"formula": "crashes ~ ar1(year, by=`site name`)"}, ["sd_ar1(year,by=site name)"], []),
        (TABLE.filter(YEAR.is_in([2021, 2022])), {}, [], []),
        (TABLE.with_columns(year=(YEAR - 2019) ** 3.3), {}, ["sd_rw1(stretch,by=site name)"], []),
    ],
)
def test_sites_drift_once_wherever_the_periods_allow_it(api, table, model, walks, codes):
    found = validate(api, table, **model).json()
    assert [name for name in found["parameters"] if name.startswith(("sd_rw1", "sd_ar1", "sd_year"))] == walks
    assert [finding["code"] for finding in found["findings"]] == codes


def test_the_interval_holds_the_spread_that_drifting_sites_really_have(api):
    """With such large counts, the answer is that of a comparison of the sites' log changes."""
    random, (site, month) = np.random.default_rng(1), np.indices((16, 40))
    level = random.normal(0, 0.03, site.shape).cumsum(axis=1)
    treated = (site < 4) & (month >= 20)
    crashes = random.poisson(3000 * np.exp(level) * np.where(treated, 0.75, 1))
    columns = {"site name": site, "year": month, "treated": treated, "crashes": crashes}
    table = pl.DataFrame({name: values.ravel() for name, values in columns.items()})
    cmf = impact(api, table, formula="crashes ~ 1", family="poisson")["cmf"]
    before, after = crashes[:, 18:20].mean(axis=1), crashes[:, 20:].mean(axis=1)
    expected = after[:4].sum() / before[:4].sum() / np.mean(after[4:] / before[4:])
    assert cmf["median"] == pytest.approx(expected, rel=0.03)
    assert cmf["sd"] / cmf["mean"] == pytest.approx(0.03 * np.sqrt(20 / 3 * (1 / 4 + 1 / 12)), rel=0.3)


def test_only_site_effects_tied_to_slopes_are_left_lognormal(api):
    tied, free = (
        validate(api, TABLE, formula=f"crashes ~ (traffic {bar} `site name`)") for bar in ("|", "||")
    )
    assert "lognormal_sites" in tied.text
    assert (free.status_code, "lognormal_sites" in free.text) == (200, False)


def test_a_family_with_no_overdispersion_and_few_reference_sites_get_findings(api):
    found = validate(api, TABLE.filter(CHOSEN | (pl.col("site name") < 10)), family="poisson").json()
    assert {finding["code"] for finding in found["findings"]} == {"few_reference_sites", "no_overdispersion"}


@pytest.mark.parametrize(
    ("table", "model", "code", "named"),
    [
        (TABLE.filter(CHOSEN), {}, "no_reference_sites", "reference sites"),
        (TABLE.filter(~CHOSEN), {}, "no_treated_sites", "'treated'"),
        (TABLE.filter(CHOSEN | (YEAR < 2023)), {}, "no_reference_period", "2023"),
        (TABLE.filter(CHOSEN | (YEAR > 2020)), {}, "no_reference_period", "2020"),
        (TABLE, {"treated": "chosen"}, "no_before_period", "'chosen'"),
        (TABLE.with_columns(treated=TREATED & (YEAR == 2022)), {}, "treatment_ends", "switches off"),
        (pl.concat([TABLE, TABLE[5]]), {}, "duplicate_periods", "Rows 6 and 401"),
        (TABLE.with_columns(treated=2 * pl.col("treated")), {}, "invalid_value", "'treated'"),
        (TABLE.with_columns(year=pl.when(YEAR != 2021).then(YEAR)), {}, "missing_values", "row 2"),
        (
            TABLE[:-1].vstack(TABLE[-1].with_columns(-pl.col("crashes") - 1)),
            {},
            "response_out_of_support",
            "row 400",
        ),
        (TABLE, {"site": "site"}, "unknown_column", "'site name'"),
        (TABLE, {"formula": "crashes ~ trafic"}, "unknown_column", "position 11"),
        (TABLE, {"formula": "crashes ~ treated"}, "bad_term", "'treated'"),
        (TABLE, {"formula": "crashes ~ factor(`site name`)"}, "bad_term", "'site name'"),
        (TABLE, {"formula": "crashes ~ chosen"}, "no_reference_sites", "'chosen'"),
        (TABLE, {"formula": "crashes ~ (1 | chosen)"}, "no_reference_sites", "'chosen'"),
        (TABLE.with_columns(copy="treated"), {"formula": "crashes ~ copy"}, "no_reference_sites", "'copy'"),
    ],
)
def test_a_study_that_cannot_tell_the_effect_is_a_422_that_names_the_cause(api, table, model, code, named):
    refused = validate(api, table, **model)
    assert (refused.status_code, refused.json()["code"]) == (422, code)
    assert named in refused.json()["detail"]


@pytest.mark.parametrize(("fall", "cmf"), [(0.02, 1), (0.02, 0.6), (0, 0.85)])
def test_sites_that_were_already_falling_get_no_credit_for_going_on(api, fall, cmf):
    random, (site, year) = np.random.default_rng(1), np.indices((20, 10))
    treated = (site < 7) & (year >= 6)
    mean = random.lognormal(6, 0.3, (20, 1)) * np.exp(-fall * year * (site < 7)) * np.where(treated, cmf, 1)
    columns = {"site name": site, "year": year, "treated": treated, "crashes": random.poisson(mean)}
    table = pl.DataFrame({name: values.ravel() for name, values in columns.items()})
    found = impact(api, table, formula="crashes ~ 1")
    assert holds(found["cmf"], cmf)
    assert holds(found["cmf"], 1) == (cmf == 1)
    assert [each["code"] for each in found["findings"]] == ["already_falling"] * bool(fall)
