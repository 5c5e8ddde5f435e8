"""Maps, league tables of areas, and studies over space, over HTTP."""

import re

import numpy as np
import polars as pl
import pytest
import shapely
from bs4 import BeautifulSoup

from harness.real_data import shared_file
from harness.space import area_counts, districts, geojson
from tests.service.routes.test_plots import QUICK, plot, report, vega_lite
from tests.showing import drawn_text

FORMULA = "y ~ x + offset(log(people))"


@pytest.fixture(scope="module")
def city(api):
    """The last ten areas have no rows."""
    rng = np.random.default_rng(3)
    shapes, centres = districts(rng, 90)
    table = area_counts(rng, centres).head(80)
    return shapes, table, api.upload(table)["id"], api.upload(geojson(shapes))["id"]


@pytest.fixture(scope="module")
def plain(api, city):
    model = {"formula": f"{FORMULA} + (1 | area)", "family": "poisson", "neighbours": city[3]}
    return api.fit(city[2], model, **QUICK)


@pytest.fixture(scope="module")
def spatial(api, city, plain):
    findings = api.get(plain["links"]["diagnostics"]).json()["findings"]
    (model,) = (each["next_model"] for each in findings if each["code"] == "spatial_pattern")
    assert model["formula"] == f"{FORMULA} + bym2(area)"
    return api.fit(city[2], model, **QUICK)


def draws_of(api, job, names):
    draws = pl.read_csv(api.get(job["links"]["draws"], params={"format": "csv"}).content)
    return draws[names].to_numpy().T


def league(api, job, group="area", **params):
    return {e["level"]: e for e in api.get(f"{job['links']['groups']}/{group}", params=params).json()["data"]}


def drawn(chart, field):
    return {row["name"]: row[field] for row in chart["data"]["values"]}


def test_every_area_is_held_against_the_average_of_those_with_rows(api, spatial):
    levels, factors = (
        league(api, spatial),
        np.exp(draws_of(api, spatial, [f"u_bym2(area)[A{n}]" for n in range(90)])),
    )
    ratios = factors / factors[:80].mean(axis=0)
    found = [levels[f"A{at}"] for at in range(90)]
    assert [each["standardised_ratio"]["median"] for each in found] == pytest.approx(
        np.median(ratios, axis=1), rel=5e-3
    )
    assert [each["p_above_average"] for each in found] == pytest.approx((ratios > 1).mean(axis=1), abs=0.01)
    assert [(each["rows"], each["rank"], each["predicted"]) for each in found[80:]] == [(0, None, None)] * 10
    assert api.get(spatial["links"]["groups"]).json()["data"] == [{"group": "area", "levels": 90}]


def test_a_map_holds_the_raw_rate_the_smoothed_one_and_the_chance_of_passing_a_threshold(api, city, spatial):
    table, chart = city[1], plot(api, spatial, "map", threshold=0.01)
    intercept, slope, *effects = draws_of(
        api, spatial, ["b_Intercept", "b_x", *(f"u_bym2(area)[{a}]" for a in table["area"])]
    )
    rates = np.exp(intercept + table["x"].to_numpy()[:, None] * slope + effects)
    expected = (
        1000 * (table["y"] / table["people"]).to_numpy(),
        1000 * np.median(rates, axis=1),
        (rates > 0.01).mean(axis=1),
    )
    for number, values in enumerate(expected):
        assert [drawn(chart, f"value{number}")[a] for a in table["area"]] == pytest.approx(values, rel=1e-3)
    assert "per 1,000 people" in chart["title"]["text"]
    truth = 1000 * table["rate"].to_numpy()
    assert np.abs(expected[1] - truth).mean() < np.abs(expected[0] - truth).mean()
    assert (drawn(chart, "value0")["A85"], drawn(chart, "value1")["A85"] > 0) == (None, True)
    vega_lite().validate(chart)
    assert "Probability of being above 10.0" in drawn_text(
        plot(api, spatial, "map", format="svg", threshold=0.01)
    )


def test_a_groups_levels_are_drawn_in_their_own_areas_whatever_their_order(api, city):
    table = city[1].with_columns(area=pl.int_range(80).cast(pl.String))
    model = {"formula": f"{FORMULA} + (1 | area)", "family": "poisson"}
    # As text the levels run 0, 1, 10, and the boundaries' numbers 0, 1, 2.
    boundaries = api.upload(geojson(city[0], labels=list(range(90))))["id"]
    job = api.fit(api.upload(table, types="area:text"), model | {"neighbours": boundaries}, **QUICK)
    adjusted = drawn(plot(api, job, "map", adjusted=True), "value1")
    for name, level in league(api, job).items():
        assert adjusted[name] == pytest.approx(1000 * level["estimate"]["median"], rel=1e-3)


def test_an_adjusted_map_holds_the_league_tables_figures(api, spatial):
    chart, levels = plot(api, spatial, "map", adjusted=True), league(api, spatial)
    assert drawn(chart, "value1") == pytest.approx(
        {a: 1000 * e["estimate"]["median"] for a, e in levels.items()}, rel=1e-3
    )
    assert drawn(chart, "value2") == pytest.approx(
        {a: e["p_above_average"] for a, e in levels.items()}, abs=2e-3
    )


def test_a_report_has_the_map(api, spatial):
    page = BeautifulSoup(api.get(spatial["links"]["report"]).text, "html.parser")
    assert any(image["alt"].startswith("Where the rate of y") for image in page.find_all("img"))
    assert "of the 90 areas" in page.text


@pytest.mark.parametrize("job", ["plain", "spatial"])
def test_a_reports_sentence_and_table_give_an_area_the_maps_figure(api, request, job):
    page = report(api, job := request.getfixturevalue(job))
    area, said = re.search(r"It is highest in (A\d+) at (\S+ \(.*?\))", page.text).groups()
    (row,) = (each for each in page("tr") if each.td and each.td.text == area)
    assert row.find(attrs={"data-of": "Smoothed"}).text == said
    assert float(said.split()[0]) == pytest.approx(drawn(plot(api, job, "map"), "value1")[area], abs=0.5)
    assert not re.search("Adjusted|Like for like", page.text)


def test_with_no_predictors_an_area_without_rows_is_mapped_as_its_neighbours_are(api, city):
    model = {"formula": "y ~ bym2(area) + offset(log(people))", "family": "poisson", "neighbours": city[3]}
    job, areas = api.fit(city[2], model, **QUICK), [f"A{at}" for at in range(90)]
    intercept, *effects = draws_of(api, job, ["b_Intercept", *(f"u_bym2(area)[{each}]" for each in areas)])
    rates = 1000 * np.median(np.exp(intercept + effects), axis=1)
    assert drawn(plot(api, job, "map"), "value1") == pytest.approx(
        dict(zip(areas, rates, strict=True)), rel=1e-3
    )


@pytest.mark.parametrize(("job", "count"), [("plain", 80), ("spatial", 90)])
def test_a_league_table_comes_as_geojson_with_each_levels_own_outline(api, city, request, job, count):
    job = request.getfixturevalue(job)
    response = api.get(job["links"]["groups"] + "/area", params={"format": "geojson", "sort": "-raw"})
    features, levels = response.json()["features"], league(api, job)
    assert (response.headers["content-type"], len(features)) == ("application/geo+json", count)
    for each in features:
        name, outline = each["properties"]["level"], shapely.geometry.shape(each["geometry"])
        assert shapely.hausdorff_distance(outline, city[0][int(name[1:])]) < 1e-12
        assert outline.exterior.is_ccw
        assert each["properties"]["estimate.median"] == pytest.approx(levels[name]["estimate"]["median"])


def test_a_fit_without_outlines_is_mapped_on_boundaries_of_the_callers_own(api, service, city):
    job = api.fit(city[2], {"formula": f"{FORMULA} + (1 | area)", "family": "poisson"}, **QUICK)
    assert "`boundaries`" in api.get(job["links"]["plots"] + "/map").json()["detail"]
    assert api.get(job["links"]["groups"] + "/area?format=geojson").json()["code"] == "no_boundaries"
    assert drawn(plot(api, job, "map", boundaries=city[3]), "value1")["A85"] is None
    with service.client(service.new_key("mapless")) as other:
        theirs = other.upload(geojson(city[0]))["id"]
    for path in ("plots/map?", "groups/area?format=geojson&"):
        assert api.get(f"{job['links']['self']}/{path}boundaries={theirs}").status_code == 404


def test_blocks_of_areas_are_left_out_whole_and_favour_the_spatial_term(api, city, plain, spatial):
    body = {"folds": 4, "blocks": True, "max_refits": 0}
    jobs = [
        api.wait(api.post(each["links"]["cross-validations"], json=body).json()) for each in (plain, spatial)
    ]
    folds = [[row["fold"] for row in api.get(job["links"]["folds"]).json()["data"]] for job in jobs]
    one, other = shapely.STRtree(city[0][:80]).query(city[0][:80], "touches")
    assert folds[0] == folds[1]
    assert np.mean(np.array(folds[0])[one] == np.array(folds[0])[other]) > 0.45
    scores = api.get("/v1/comparisons", params={"jobs": ",".join(job["id"] for job in jobs)}).json()["data"]
    assert scores[0]["job"] == jobs[1]["id"]


def test_a_study_of_a_grid_with_no_pattern_drops_the_spatial_term(api):
    rng, (north, east) = np.random.default_rng(0), np.indices((8, 9)).reshape(2, -1)
    counts = rng.poisson(20 * np.exp(rng.normal(0, 0.4, 72)))
    data = api.upload(pl.DataFrame({"lon": 10 + east / 2, "lat": 54 + north / 4, "y": counts}))
    job = api.fit(data, {"kind": "study", "outcome": "y", "grid": ["lon", "lat"]}, **QUICK)
    study = api.get(job["links"]["study"]).json()
    formulas = {each["job"]: each["formula"] for each in study["models"]}
    assert (study["method"], list(formulas.values())) == (
        "blocks",
        ["y ~ bym2(lon, lat)", "y ~ (1 | lon:lat)"],
    )
    assert formulas[study["recommended"]] == "y ~ (1 | lon:lat)"
    for each, group in zip(formulas, ("lon,lat", "lon:lat"), strict=True):
        first = api.get(f"/v1/jobs/{each}/groups/{group}?format=geojson").json()["features"][0]
        assert shapely.geometry.shape(first["geometry"]).bounds == (9.75, 53.875, 10.25, 54.125)


def test_the_baltics_accidents_are_mapped_in_three_calls(api):
    data = api.upload(shared_file("data/helcom_accidents.csv"))
    job = api.fit(data, {"kind": "map", "cell_size": 0.5}, **QUICK)
    assert plot(api, job, "map", format="png").startswith(b"\x89PNG")
    cells, rows = league(api, job), pl.read_csv(shared_file("data/helcom_accidents.csv"))
    in_kiel = rows.filter(
        pl.col("latitude").is_between(54, 54.5, "left"), pl.col("longitude").is_between(10, 11, "left")
    )
    assert cells["54.25,10.5"]["observed"] == in_kiel.height
    assert cells["54.25,10.5"]["size"] == pytest.approx(55.6 * 65, rel=0.01)
    assert cells["54.25,10.5"]["p_above_average"] > 0.99


def test_a_predictor_that_goes_with_the_areas_is_taken_within_them_even_with_gaps_to_impute(api, city):
    rng, area = np.random.default_rng(1), np.repeat(np.arange(80), 6)
    level, x, z = rng.normal(size=80)[area], *rng.normal(size=(2, 480))
    columns = {"area": [f"A{at}" for at in area], "x": x + level, "z": np.where(x > 1.7, np.nan, z)}
    data = api.upload(
        pl.DataFrame(columns | {"y": level - 0.2 * (x + level) + rng.normal(size=480)}).fill_nan(None)
    )
    job = api.fit(
        data, {"formula": "y ~ x + bym2(area)", "family": "gaussian", "neighbours": city[3]}, **QUICK
    )
    findings = {each["code"]: each for each in api.get(job["links"]["diagnostics"]).json()["findings"]}
    model = findings["group_confounding"]["next_model"]
    assert model["formula"] == "y ~ x + bym2(area) + group_mean(x, area)"
    job = api.fit(data, model | {"formula": model["formula"] + " + z", "missing": "impute"}, **QUICK)
    # An area's mean of x is part of its own effect, so the adjusted figures still follow it.
    levels, adjusted = league(api, job), drawn(plot(api, job, "map", adjusted=True), "value1")
    assert adjusted == pytest.approx({a: each["estimate"]["median"] for a, each in levels.items()}, abs=1e-3)
    assert np.corrcoef([adjusted[f"A{at}"] for at in range(80)], level[::6])[0, 1] > 0.85
