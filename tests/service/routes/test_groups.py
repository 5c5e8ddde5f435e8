"""League tables over HTTP: one verdict everywhere, the average level, pages and files."""

import html
import io
import re

import numpy as np
import polars as pl
import pytest

from harness.real_data import shared_file

SAMPLER = {"sampler": {"seed": 1, "chains": 2, "draws": 500}}
HIGH = ["=SUM(A1)", *(f"Bad{at}" for at in range(9))]


@pytest.fixture(scope="module")
def job(api):
    risks = np.array([*[0.16] * len(HIGH), 0.001, *[0.04] * 90])
    names = [*HIGH, "Good", *(f"H{at}" for at in range(90))]
    rows = pl.DataFrame({"hospital": names, "y": np.random.default_rng(1).binomial(400, risks), "n": 400})
    rows = pl.concat([rows, rows.head(1).with_columns(hospital=pl.lit("Closed"), y=0 * pl.col("y"), n=0)])
    model = {"formula": "y | trials(n) ~ (1 | hospital)", "family": "binomial"}
    return api.fit(api.upload(rows), model, **SAMPLER)


def league(api, job, group="hospital", **params):
    return api.get(f"/v1/jobs/{job['id']}/groups/{group}", params=params)


def test_the_table_the_plots_and_the_report_name_the_same_levels_and_all_of_them(api, job):
    verdicts = {each["level"]: each["outlier"] for each in league(api, job).json()["data"] if each["outlier"]}
    assert verdicts == dict.fromkeys(HIGH, "high") | {"Good": "low"}
    for name in ("funnel", "league"):
        chart = api.get(f"/v1/jobs/{job['id']}/plots/{name}").json()
        high, low = re.search(r"as high: (.*?)\. Stands out as low: (.*?)\.", chart["description"]).groups()
        assert (sorted(re.findall("'(.*?)'", high)), low) == (HIGH, "'Good'")
        values = chart["data"]["values"]
        points = pl.DataFrame(values[0] if len(values) == 1 else values).filter(
            pl.col("side") != "Within the rest"
        )
        assert {
            name.strip("\u200a"): side.split()[-1] for name, side in points["name", "side"].rows()
        } == verdicts
    report = html.unescape(api.get(f"/v1/jobs/{job['id']}/report").text)
    high = re.search(r"10 stand out as high \((.*?)\) and 1 stands out as low \('Good'\)", report)[1]
    assert sorted(re.findall("'(.*?)'", high)) == HIGH


def test_pages_follow_the_order_asked_for_and_add_up_to_the_whole(api, job):
    whole, pages, after = league(api, job).json(), [], {}
    assert (len(whole["data"]), whole["next"]) == (102, None)
    while after is not None:
        page = league(api, job, sort="-excess", limit=40, **after).json()
        pages.append(page["data"])
        after = page["next"] and {"after": page["next"]}
    *ranked, closed = (each for page in pages for each in page)
    assert ([len(page) for page in pages], closed["level"], closed["p_outlier"]) == (
        [40, 40, 22],
        "Closed",
        None,
    )
    assert ranked == sorted(
        filter(lambda each: each["excess"], whole["data"]), key=lambda each: -each["excess"]["median"]
    )


def test_the_file_has_the_same_figures_and_no_formula(api, job):
    response = league(api, job, format="csv", sort="p_outlier", limit=11)
    file, levels = (
        pl.read_csv(io.BytesIO(response.content)),
        league(api, job, sort="p_outlier").json()["data"],
    )
    assert response.headers["content-type"].startswith("text/csv")
    assert sorted(file["level"]) == ["'=SUM(A1)", *HIGH[1:], "Good"]
    assert file["excess.lower"].to_list() == [each["excess"]["lower"] for each in levels[:11]]
    following = api.get(response.url.join(response.links["next"]["url"]))
    assert pl.read_csv(io.BytesIO(following.content))["level"][0] == levels[11]["level"]


@pytest.mark.parametrize(
    ("params", "named"),
    [
        ({"sort": "-exces"}, "'excess'"),
        ({"after": "H7"}, "`next`"),
        ({"limit": 0}, "limit"),
        ({"format": "x"}, "csv"),
    ],
)
def test_a_bad_option_is_a_422_that_names_the_cause(api, job, params, named):
    refused = league(api, job, **params)
    assert (refused.status_code, named in refused.json()["detail"]) == (422, True), refused.text


def generated_roads():
    rng = np.random.default_rng(2)
    length = rng.uniform(0.2, 1, 300)
    crashes = rng.poisson(2 * length * rng.lognormal(0, 0.9, 300))
    return pl.DataFrame({"ID": range(300), "Length": length, "Total_crashes": crashes}), "offset(log(Length))"


def washington_roads():
    return shared_file("data/washington_roads.csv"), "lnaadt + lnlength + speed50 + ShouldWidth04"


@pytest.mark.parametrize("roads", [generated_roads, washington_roads])
def test_excess_sums_to_about_zero_and_no_segment_without_crashes_has_any(api, roads):
    data, terms = roads()
    model = {"formula": f"Total_crashes ~ {terms} + (1 | ID)", "family": "poisson"}
    levels = league(api, api.fit(api.upload(data), model, **SAMPLER), "ID").json()["data"]
    excess, crashes = sum(each["excess"]["mean"] for each in levels), sum(each["observed"] for each in levels)
    assert abs(excess) < 0.04 * crashes
    assert max(each["excess"]["median"] for each in levels if not each["observed"]) < 0
    assert max(each["p_above_average"] for each in levels if not each["observed"]) < 0.5
