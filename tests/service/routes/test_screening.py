"""Screening, residuals and CURE over HTTP, on real roads and on generated ones."""

import io

import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats

from harness.real_data import shared_file
from harness.roads import FORMULA, segments
from tests.showing import drawn_text

SAMPLER = {"sampler": {"seed": 1, "chains": 2, "draws": 500}}
TABLE = segments(np.random.default_rng(1), 50)[0].with_columns(
    site=pl.format("={}", "site"),
    km=pl.when(pl.col("site") > 0).then("km").otherwise(0),
    crashes=pl.col("crashes") * (pl.col("site") > 0),
)


@pytest.fixture(scope="module")
def job(api):
    return api.fit(api.upload(TABLE), {"formula": FORMULA, "family": "negbinomial"}, **SAMPLER)


def get(api, job, route, **params):
    response = api.get(f"/v1/jobs/{job['id']}/{route}", params=params)
    assert response.status_code == 200, response.text
    return response


def empirical_bayes(roads):
    """Each segment's excess by the Manual's formula, from a fit by maximum likelihood."""
    x = np.column_stack([np.ones(len(roads)), roads["lnaadt"] - 8, roads["speed50", "ShouldWidth04"]])
    y, length = roads["Total_crashes"].to_numpy(), roads["Length"].to_numpy()

    def loss(point):
        shape = np.exp(point[-1])
        return -stats.nbinom.logpmf(y, shape, shape / (shape + length * np.exp(x @ point[:-1]))).sum()

    *slopes, log_shape = optimize.minimize(loss, np.zeros(5), method="L-BFGS-B").x
    predicted, observed = (np.bincount(roads["ID"], each) for each in (length * np.exp(x @ slopes), y))
    return (observed - predicted) * predicted / (predicted + np.exp(log_shape))


@pytest.mark.parametrize("effects", ["", " + (1 | ID)"])
def test_washingtons_worst_segments_are_those_of_empirical_bayes(api, effects):
    path = shared_file("data/washington_roads.csv")
    formula = "Total_crashes ~ log(AADT) + speed50 + ShouldWidth04 + offset(log(Length))" + effects
    job = api.fit(api.upload(path), {"formula": formula, "family": "negbinomial"}, sampler={"seed": 1})
    found, excess = get(api, job, "screening", site="ID", limit=10).json(), empirical_bayes(pl.read_csv(path))
    worst = [int(each["site"]) for each in found["data"]]
    assert worst[0] == 312
    assert len(set(worst) & set(np.argsort(-excess)[:10])) >= 8
    if not effects:
        assert [each["excess"]["mean"] for each in found["data"]] == pytest.approx(excess[worst], abs=0.15)
        (drift,) = (each for each in found["findings"] if each["code"] == "cumulative_residuals")
        assert "'AADT'" in drift["detail"]
        along = get(api, job, "residuals", limit=1).json()["cure"][0]
        assert (along["variable"], along["share_outside"]) == ("AADT", pytest.approx(0.34, abs=0.02))
        labels = drawn_text(get(api, job, "plots/cure", format="svg").content)
        assert f"AADT: {along['share_outside']:.0%} outside the band" in labels
        assert 'alt="Cumulative residuals of Total_crashes' in get(api, job, "report").text


@pytest.mark.parametrize(("route", "count"), [("screening", 50), ("residuals", 150)])
def test_pages_the_file_and_a_job_all_give_the_whole_table(api, job, route, count):
    whole, rows, after = get(api, job, route, site="site").json(), [], {}
    while after is not None:
        page = get(api, job, route, site="site", limit=40, **after).json()
        rows += page["data"]
        after = page["next"] and {"after": page["next"]}
    assert (len(rows), rows) == (count, whole["data"])

    response = get(api, job, route, site="site", format="csv", limit=30)
    following = api.get(response.url.join(response.links["next"]["url"]))
    file = pl.concat(
        [pl.read_csv(io.BytesIO(each.content))["site", "observed"] for each in (response, following)]
    )
    assert file.rows() == [(f"'{each['site']}", each["observed"]) for each in rows[:60]]

    done = api.fit(job["dataset"], {"kind": route, "parent": job["id"], "site": "site"})
    assert api.get(done["links"]["result"]).json() == whole | {"kind": route}
    assert get(api, job, route, site="site", limit=5).json()["data"] == rows[:5]
    assert "times what the model expects" in api.get(done["links"]["report"]).text


def test_residuals_are_the_outcomes_less_the_predicted_means(api, job):
    rows = get(api, job, "residuals").json()["data"]
    means = api.post(job["links"]["predictions"], json={"dataset": job["dataset"], "type": "mean"}).json()[
        "data"
    ]
    expected = TABLE["crashes"].to_numpy() - [each["mean"] for each in means]
    assert [each["residual"] for each in rows] == pytest.approx(expected)
    assert (rows[0]["weight"], rows[0]["pearson"]) == (0, None)
    largest = get(api, job, "residuals", sort="-pearson", limit=1).json()["data"]
    assert largest == [max(rows[3:], key=lambda each: each["pearson"])]


@pytest.mark.parametrize(
    ("route", "named"),
    [
        ("screening", "site=ID"),
        ("screening?site=site&worst=0", "worst"),
        ("screening?site=site&per=kms", "'km'"),
        ("residuals?site=sites", "'site'"),
        ("residuals?sort=row", "pearson"),
        ("plots/cure?variable=site", "no column of numbers"),
    ],
)
def test_a_bad_option_is_a_422_that_names_the_cause(api, job, route, named):
    refused = api.get(f"/v1/jobs/{job['id']}/{route}")
    assert (refused.status_code, named in refused.json()["detail"]) == (422, True), refused.text
