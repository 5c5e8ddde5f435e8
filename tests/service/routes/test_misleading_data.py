"""Data on which a plain reading of the model would give a confident wrong answer."""

import html
import re
from datetime import date

import numpy as np
import polars as pl
import pytest

from harness.real_data import shared_file


def fitted(api, data, formula, family):
    job = api.fit(api.upload(data), {"formula": formula, "family": family}, sampler={"seed": 1})
    return f"/v1/jobs/{job['id']}"


def effect(api, job, variable, start=0, end=1):
    return api.post(f"{job}/effects", json={"variable": variable, "from": start, "to": end}).json()


def opening(api, job):
    """The paragraphs of the report's answer."""
    page = api.get(f"{job}/report").text
    section = page[page.index('id="answer"') : page.index('id="evidence"')]
    return [html.unescape(text) for text in re.findall("<p>(.*?)</p>", section)]


@pytest.mark.parametrize(
    ("response", "family"), [("log(cost)", "gaussian"), ("log10(cost / 1000)", "student")]
)
def test_logged_costs_give_the_ratio_of_costs(api, response, family):
    rng, icy, site = np.random.default_rng(0), np.arange(600) % 2, np.arange(600) // 100
    cost = np.exp(9 + np.log(2) * icy + np.log(3) * (site == 0) + rng.standard_t(4, 600) / 3)
    job = fitted(
        api, pl.DataFrame({"icy": icy, "site": site, "cost": cost}), f"{response} ~ icy + (1 | site)", family
    )
    ratio = effect(api, job, "icy")["ratio"]
    assert 1.7 < ratio["lower"] < 2 < ratio["upper"] < 2.4
    worst, other, *_ = (
        each["standardised_ratio"]["median"] for each in api.get(f"{job}/groups/site").json()["data"]
    )
    assert worst / other == pytest.approx(3, rel=0.15)
    assert f"or {ratio['median']:.2f} (" in opening(api, job)[1]


def test_an_empty_cell_is_left_out_of_effects_and_refused_in_predictions(api):
    job = fitted(api, shared_file("inputs/empty_cell.csv"), "y ~ road * light", "poisson")
    found = effect(api, job, "light", "dark", "lit")
    assert found["difference"]["mean"] == pytest.approx(-2, abs=0.6)
    assert found["findings"][-1]["code"] == "unobserved_combination"
    cells = pl.read_csv(shared_file("inputs/empty_cell.csv")).select("road", "light")
    seen, grid = (
        cells.unique().to_dicts(),
        cells.select("road").unique().join(cells.select("light").unique(), how="cross"),
    )
    for row in grid.to_dicts():
        assert api.post(f"{job}/predictions", json={"rows": [row]}).status_code == (
            200 if row in seen else 422
        )
    refused = api.post(f"{job}/predictions", json={"dataset": api.upload(grid)["id"]})
    assert refused.json()["code"] == "unobserved_combination"
    assert "Training never saw" in api.get(f"{job}/report").text


def test_a_report_leads_with_opposite_effects(api):
    job = fitted(api, shared_file("inputs/opposite_effects.csv"), "died ~ treated * elderly", "bernoulli")
    assert re.search(
        r"elderly is 0, .* lower by 1[67]\.\d .* elderly is 1, .* higher by 2[67]", opening(api, job)[1]
    )


def test_a_report_gives_a_falling_trend_at_the_same_season(api):
    months = np.arange(66)
    rates = 200 * np.exp(-0.004 * months + 0.5 * np.cos(2 * np.pi * (months + 1) / 12))
    days = [date(2015 + month // 12, 1 + month % 12, 1) for month in months.tolist()]
    data = pl.DataFrame({"date": days, "y": np.random.default_rng(0).poisson(rates)})
    job = fitted(api, data, "y ~ date + factor(month(date))", "poisson")
    assert "at the same season, the mean y is lower" in opening(api, job)[1]


def test_folds_of_weighted_rows_do_not_favour_a_model_of_noise(api):
    dataset, scored = api.upload(shared_file("inputs/weighted_noise.csv")), []
    for right in ("1", "district"):
        job = api.fit(dataset, {"formula": f"fatal | weights(w) ~ {right}", "family": "bernoulli"})
        scored.append(
            api.wait(api.post(f"/v1/jobs/{job['id']}/cross-validations", json={"folds": 5}).json())["id"]
        )
    found = api.get("/v1/comparisons", params={"jobs": ",".join(scored)}).json()
    assert found["best"] == scored[0]
    assert found["data"][1]["elpd_diff"] == pytest.approx(-50, abs=25)


def test_a_report_opens_with_the_datas_own_figures_where_the_model_misses_them(api):
    rng = np.random.default_rng(0)
    n = np.resize([10, 200], 300)
    data = pl.DataFrame({"n": n, "k": rng.binomial(n, np.where(n == 10, rng.beta(16, 4, 300), 0.3))})
    job = fitted(api, data, "k | trials(n) ~ 1", "beta_binomial")
    overall, warning, by_size, *_ = opening(api, job)
    assert f"are {100 * data['k'].sum() / n.sum():.1f} (" in overall
    assert warning.startswith("This model does not reproduce")
    assert re.match(r"By n, the data's own .* is [78]\d.*for 10 and (29|30).*for 200", by_size)
    page = html.unescape(api.get(f"{job}/report").text)
    findings = api.get(f"{job}/diagnostics").json()["findings"]
    assert len(re.findall(r"<strong>(?:Serious|Warning|Note)\.</strong>", page)) == len(findings)
    assert all(each["detail"] in page for each in findings)


def test_a_code_for_an_unknown_age_is_named_and_its_rows_are_left_out(api):
    dataset = api.upload(shared_file("inputs/age_999.csv"))
    job = api.fit(dataset, {"formula": "fatal ~ age", "family": "bernoulli"})
    (found,) = api.get(job["links"]["diagnostics"]).json()["findings"]
    assert (found["code"], "'age' is 999" in found["detail"]) == ("missing_code", True)
    summary = api.get(api.fit(dataset, found["next_model"])["links"]["summary"]).json()
    assert summary["parameters"][1]["mean"] == pytest.approx(0.052, abs=0.002)
    assert not summary["findings"]


def test_one_far_hospital_leads_to_heavy_tailed_effects(api):
    rng = np.random.default_rng(0)
    risks = np.r_[0.2, rng.uniform(0.045, 0.055, 39)]
    data = pl.DataFrame({"g": [f"H{at}" for at in range(40)], "n": 200, "y": rng.binomial(200, risks)})
    job = fitted(api, data, "y | trials(n) ~ (1 | g)", "binomial")
    (found,) = (each for each in api.get(f"{job}/diagnostics").json()["findings"] if each["next_model"])
    assert (found["code"], "'H0' lies" in found["detail"]) == ("outlying_group", True)
    assert found["next_model"]["formula"] == 'y | trials(n) ~ (1 | gr(g, dist="student"))'


def test_a_fit_has_the_same_findings_in_every_route(api):
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    job = fitted(api, pl.DataFrame({"x": x, "y": rng.poisson(rng.gamma(1, 2 + x**2))}), "y ~ x", "poisson")
    first, *others = (
        api.get(f"{job}/{route}").json()["findings"]
        for route in ("diagnostics", "summary", "loo", "checks", "sensitivity")
    )
    assert {"overdispersion", "nonlinearity"} <= {each["code"] for each in first}
    assert all(each == first for each in others)
    assert effect(api, job, "x")["findings"] == first


def test_groups_that_differ_in_their_share_of_night_hours_are_found_from_totals(api):
    rng, site, night = np.random.default_rng(1), np.repeat(np.arange(100), 2), np.tile([0, 1], 100)
    risk = rng.normal(0, 0.7, 100)[site]
    hours = 4 / (1 + np.exp(3 * risk * (1 - 2 * night)))
    dataset = api.upload(
        pl.DataFrame({"g": site, "x": night, "h": hours, "y": rng.poisson(hours * np.exp(risk))})
    )
    job = api.fit(dataset, {"formula": "y ~ x + offset(log(h)) + (1 | g)", "family": "poisson"})
    found = {each["code"]: each for each in api.get(job["links"]["diagnostics"]).json()["findings"]}
    ratio = effect(api, f"/v1/jobs/{api.fit(dataset, found['group_confounding']['next_model'])['id']}", "x")[
        "ratio"
    ]
    assert ratio["lower"] < 1 < ratio["upper"]


def test_groups_that_differ_in_their_zeros_get_their_means_there(api):
    rng, site = np.random.default_rng(1), np.repeat(np.arange(60), 6)
    busy = rng.normal(0, 1.5, 60)[site]
    x, y = rng.logistic(size=360) < 1.5 * busy, rng.poisson(5, 360) * (rng.logistic(size=360) < busy)
    model = {"formula": "y ~ x + (1 | g)", "family": "hurdle_poisson", "parameter_formulas": {"hu": "~ x"}}
    job = api.fit(api.upload(pl.DataFrame({"g": site, "x": x.astype(int), "y": y})), model)
    found = {each["code"]: each for each in api.get(job["links"]["diagnostics"]).json()["findings"]}
    cured = found["group_confounding"]["next_model"]["parameter_formulas"]
    assert cured == {"hu": "~ x + group_mean(x, g) + (1 | g)"}
