"""Fits in one table, and the plots that belong to no one job."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from tests.analyses.classifiers.generated import codes
from tests.showing import GROUP, LEVELS, OUTCOME, SLOPE, drawn_text, hostile_table, records

_X = np.random.default_rng(0).normal(size=30)
TABLE = pl.DataFrame({"x": _X, "y": 1 + _X + np.random.default_rng(1).normal(size=30), "z": _X[::-1]})
MODEL = {"formula": "y ~ 0 + x", "family": "gaussian"}
YEARS = pl.DataFrame({"year": range(2000, 2008), "crashes": [400, 410, 0, 390, 405, 395, 400, 100]})


def compared(api, jobs, route="", **query):
    return api.get(
        f"/v1/comparisons/parameters{route}", params={"jobs": ",".join(job["id"] for job in jobs), **query}
    )


def drawn(api, path, body, **query):
    """The chart, and the labels of its image."""
    chart, image = (
        api.post(path, json=body, params=query | {"format": each}) for each in ("vega-lite", "svg")
    )
    assert (chart.status_code, image.status_code) == (200, 200), chart.text
    assert not {"NaN", "undefined", "null"} & set(drawn_text(image.content))
    return chart.json(), drawn_text(image.content)


@pytest.fixture(scope="module")
def fits(api):
    dataset = api.upload(TABLE)
    priors = [{"b": f"normal(0, {sd})", "sigma": "constant(1)"} for sd in (10, 0.1)]
    return [api.fit(dataset, MODEL | {"priors": each}, sampler={"seed": 1}) for each in priors]


def test_one_table_over_priors_has_each_conjugate_posterior_in_the_order_asked(api, fits):
    found = compared(api, fits, parameters="b_x", level=0.8).json()
    assert [each["label"] for each in found["data"]] == ["b: normal(0, 10)", "b: normal(0, 0.1)"]
    precisions = _X @ _X + np.array([0.01, 100])
    exact = stats.norm(_X @ TABLE["y"].to_numpy() / precisions, precisions**-0.5)
    assert [each["upper"] for each in found["data"]] == pytest.approx(exact.ppf(0.9), abs=0.02)
    assert found["data"][1]["shift"] == pytest.approx(np.diff(exact.mean())[0] / exact.std()[0], rel=0.05)
    assert not [code for code in codes(found["findings"]) if code.startswith("different")]
    assert "b: normal(0, 0.1)" in drawn_text(compared(api, fits, "/plot", format="svg").content)


def test_a_name_that_may_mean_two_things_is_flagged(api, fits):
    whole, part = (
        api.fit(api.upload(rows), MODEL | {"formula": "y ~ scale(x)"}) for rows in (TABLE, TABLE[:20])
    )
    other = api.fit(whole["dataset"], MODEL | {"formula": "z ~ 0 + x"})
    assert "different_coding" in codes(compared(api, [whole, part]).json()["findings"])
    assert "different_scales" in codes(compared(api, [fits[0], other]).json()["findings"])
    found = compared(api, [fits[0], whole]).json()
    assert "different_terms" in codes(found["findings"])
    assert [each["job"] for each in found["data"] if each["name"] == "b_Intercept"] == [whole["id"]]
    assert compared(api, [fits[0], whole], "/plot", format="svg").status_code == 200


def test_one_job_or_an_unknown_parameter_is_refused(api, fits):
    assert compared(api, fits[:1]).json()["code"] == "invalid_comparison"
    assert compared(api, fits, parameters="b_z").json()["code"] == "unknown_parameter"


def test_a_proportions_curves_are_the_beta_densities(api):
    chart, labels = drawn(api, "/v1/proportions/plot", {"events": 14, "trials": 60, "prior": "beta(3, 17)"})
    lines = [each for each in chart["concat"][0]["layer"] if each["mark"]["type"] == "line"]
    curves = {each["encoding"]["color"]["datum"]: pl.DataFrame(records(each)) for each in lines}
    for name, shapes in {"Prior": (3, 17), "Data alone": (15, 47), "Posterior": (17, 63)}.items():
        assert curves[name]["y"].to_list() == pytest.approx(
            stats.beta.pdf(curves[name]["x"], *shapes), abs=0.01
        )
    assert "14 of 60: 21% (13% to 31%)" in labels


@pytest.mark.parametrize(
    "body",
    [
        {"events": 0, "trials": 0},
        {"events": 10**12, "trials": 10**12, "prior": "beta(0.01, 0.01)"},
        {"events": 0, "trials": 5, "prior": "beta(0.01, 0.01)", "threshold": 0},
        {"events": 0, "trials": 50, "versus": {"events": 10, "trials": 100_000}},
        {"events": 3, "trials": 9, "versus": {"events": 4, "trials": 9, "prior": "beta(2, 2)"}},
    ],
)
def test_an_extreme_proportion_is_still_drawn(api, body):
    assert "Posterior" in drawn(api, "/v1/proportions/plot", body)[1]


def test_bars_are_the_changes_and_none_follows_a_zero(api):
    path, body = f"/v1/datasets/{api.upload(YEARS)['id']}/rates/plot", {"events": "crashes", "by": "year"}
    bars = records(drawn(api, path, body, show="changes")[0]["layer"][0])
    expected = YEARS.select("year", pl.col("crashes").pct_change()).filter(pl.col("crashes").is_finite())
    assert {each["x"]: each["change"] for each in bars} == pytest.approx(dict(expected.rows()))
    assert (
        api.post(path, json={"events": "crashes"}, params={"show": "changes"}).json()["code"] == "no_changes"
    )


@pytest.mark.parametrize(
    "keys", [{}, {"by": GROUP}, {"time": "year"}, {"by": GROUP, "time": "day", "every": "month"}]
)
def test_every_row_is_a_dot_at_its_own_rate(api, keys):
    table = hostile_table().with_columns(pl.col(SLOPE).abs() + 1, year=2000 + pl.int_range(140) // 10)
    table = table.with_columns(day=pl.date(2020, pl.col("year") % 12 + 1, 15))
    path = f"/v1/datasets/{api.upload(table)['id']}/rates/plot"
    chart, labels = drawn(api, path, {"events": OUTCOME, "exposure": SLOPE, **keys}, show="rows")
    layers = [each for panel in chart.get("concat", [chart]) for each in panel["layer"]]
    dots = [dot for each in layers if "tooltip" in each["encoding"] for dot in records(each)]
    assert {dot["row"]: dot["rate"] for dot in dots} == pytest.approx(
        dict(enumerate(table[OUTCOME] / table[SLOPE], 1))
    )
    assert (LEVELS[3] in labels) == ("by" in keys)


def test_factors_of_any_name_are_paired_and_drawn(api):
    flags = np.random.default_rng(0).random((200, len(LEVELS))) < 0.3
    table = pl.DataFrame(flags)
    path = f"/v1/datasets/{api.upload(table)['id']}/co-occurrence"
    body = {"factors": dict(zip(LEVELS, table.columns, strict=True))}
    assert api.post(path, json=body).json()["data"][0]["correlation"] == pytest.approx(
        np.triu(np.corrcoef(flags.T), 1).max()
    )
    assert any(each.endswith(f". {LEVELS[3]}") for each in drawn(api, f"{path}/plot", body)[1])
