"""Plots and reports of every kind of job, over HTTP."""

import base64
import json
import re
from datetime import date
from functools import cache
from importlib.resources import files
from urllib.parse import quote

import httpx
import numpy as np
import polars as pl
import pytest
from bs4 import BeautifulSoup
from jsonschema_rs import Draft7Validator

from riskfit.analyses import all_kinds
from riskfit.examples import EXAMPLES
from tests.showing import (
    FORMULA,
    GROUP,
    LEVELS,
    OUTCOME,
    SLOPE,
    assert_plain,
    before_the_methods,
    drawn_text,
    hostile_table,
    records,
)

QUICK = {"sampler": {"seed": 1, "chains": 2, "draws": 500}}
FLAGS = {"target": "severity", "features": ["violation", "perceptual_error", "decision_error"]}
# Those of the columns whose names are no English that a report might use for its own purposes.
NAMES = ["crashes", "traffic", "speed_limit", "lighting", "accidents", "flights", "new_rules", "severity"]
NAMES += FLAGS["features"]
EFFECT = {"variable": "treated", "from": 0, "to": 1}


@cache
def vega_lite():
    (schema,) = files("altair.vegalite").glob("v6/schema/vega-lite-schema.json")
    # Its references hold characters such as < and |, which a URI may not.
    text = re.sub(
        r'(?<="#/definitions/)(?:[^"\\]|\\.)*',
        lambda name: quote(json.loads(f'"{name[0]}"')),
        schema.read_text(),
    )
    return Draft7Validator(json.loads(text), validate_formats=False)


@pytest.fixture(scope="module")
def jobs(api):
    """One of each kind, with columns labelled in capitals. A question takes its parent's labels."""

    def fitted(dataset, model):
        labels = {each["name"]: each["name"].upper() for each in dataset["columns"] if each["name"] in NAMES}
        return api.fit(dataset, model if "parent" in model else model | {"labels": labels}, **QUICK)

    data = {name: api.post(f"/v1/examples/{name}").json() for name in ("yearly", "occurrences")}
    crashes = api.upload(EXAMPLES["crashes"].table().head(240))
    fit = fitted(crashes, {"formula": EXAMPLES["crashes"].formula, "family": "negbinomial"})
    classifier = fitted(data["occurrences"], {"kind": "classifier", "algorithm": "mlp", **FLAGS})
    panel = {
        "formula": "crashes ~ offset(log(traffic))",
        "site": "site",
        "time": "year",
        "treated": "treated",
    }
    series = fitted(data["yearly"], {"kind": "time_series", "time": "year", "count": "accidents"})
    others = {
        "forecast": (data["yearly"], {"parent": series["id"], "horizon": 3}),
        "change_point": (data["yearly"], {"time": "year", "count": "accidents", "exposure": "flights"}),
        "before_after": (crashes, panel),
        "active_learning": (data["occurrences"], {**FLAGS, "rounds": 3, "repeats": 2}),
        "study": (
            data["yearly"],
            {"outcome": "accidents", "exposure": "flights", "predictors": ["new_rules"]},
        ),
        "map": (
            api.upload(EXAMPLES["sea"].table()),
            {"latitude": "band", "longitude": "cell", "cell_size": 2},
        ),
        "queries": (data["occurrences"], {"parent": classifier["id"]}),
    }
    asked = {
        "effects": EFFECT,
        "curves": {"variable": "speed_limit", "by": "lighting"},
        "groups": {"group": "site"},
        "screening": {},
        "residuals": {},
    }
    asked |= {"checks": {}, "sensitivity": {}, "prediction": {"keep": ["site"]}}
    asked["cross_validation"] = {"folds": 2, "max_refits": 0}
    others |= {kind: (crashes, {"parent": fit["id"], **options}) for kind, options in asked.items()}
    found = {kind: fitted(dataset, {"kind": kind, **model}) for kind, (dataset, model) in others.items()}
    return {"regression": fit, "classifier": classifier, "time_series": series, **found}


@pytest.fixture(scope="module")
def hostile(api):
    return api.fit(
        api.upload(hostile_table(), name=OUTCOME),
        {"formula": FORMULA, "family": "poisson"},
        name=GROUP,
        **QUICK,
    )


def plot(api, job, name, **params):
    response = api.get(f"{job['links']['plots']}/{name}", params=params)
    assert response.status_code == 200, response.text
    return response.content if "format" in params else response.json()


def names(api, job):
    return [each["name"] for each in api.get(job["links"]["plots"]).json()["data"]]


def report(api, job):
    response = api.get(job["links"]["report"])
    assert response.status_code == 200, response.text
    assert "default-src 'none'" in response.headers["content-security-policy"]
    return BeautifulSoup(response.text, "html.parser")


def test_every_plot_is_valid_vega_lite_and_draws_its_title(api, jobs, subtests):
    for job in (job for job in jobs.values() if "plots" in job["links"]):
        for name in names(api, job):
            with subtests.test(name, kind=job["kind"]):
                chart = plot(api, job, name)
                vega_lite().validate(chart)
                labels = drawn_text(plot(api, job, name, format="svg"))
                assert chart["title"]["text"] in labels
                assert not {"NaN", "undefined", "null"} & set(labels)


def test_a_png_can_be_fetched_with_a_token(api, service, jobs):
    job = jobs["change_point"]
    token = api.post("/v1/tokens", json={"job": job["id"]}).json()["token"]
    url = f"{service.url}{job['links']['plots']}/changes"
    response = httpx.get(url, params={"format": "png", "token": token}, trust_env=False)
    assert (response.headers["content-type"], response.content[:4]) == ("image/png", b"\x89PNG")


def test_plots_hold_the_figures_of_the_answers_in_the_datas_units(api, jobs):
    job = jobs["regression"]
    table = {
        each["level"]: each["estimate"] for each in api.get(job["links"]["groups"] + "/site").json()["data"]
    }
    drawn = records(plot(api, job, "league", levels=["S002", "S001"]))
    assert {row["name"].strip("\u200a"): row["upper"] for row in drawn} == {
        name: table[name]["upper"] for name in ("S001", "S002")
    }
    effect = api.post(job["links"]["effects"], json=EFFECT).json()["difference"]
    (row,) = (row for row in records(plot(api, job, "effects")) if "treated" in row["name"])
    assert (row["lower"], row["centre"]) == pytest.approx((effect["lower"], effect["median"]))
    assert "rate of CRASHES per unit of TRAFFIC" in drawn_text(plot(api, job, "league", format="svg"))


def test_ribbons_lie_over_the_datas_own_rates(api, jobs):
    chart = plot(api, jobs["regression"], "ribbons", group="lighting", levels="lit", variable="speed_limit")
    rows = EXAMPLES["crashes"].table().head(240).filter(lighting="lit")
    rates = rows.group_by("speed_limit").agg(pl.col("crashes").sum() / pl.col("traffic").sum())
    (panel,) = chart["concat"]
    assert {round(dot["x"]): dot["y"] for dot in records(panel["layer"][-1])} == pytest.approx(
        dict(rates.rows())
    )


@pytest.mark.parametrize(
    ("name", "params", "status", "said"),
    [
        ("roc", {}, 404, "It has: effects, ribbons"),
        ("trace", {"group": "site"}, 422, "takes no `group`"),
        ("trace", {"parameters": "r_site"}, 422, "at most 24"),
        ("forest", {"parameters": "b_treatd"}, 422, "'b_treated'"),
        ("league", {"levels": "S1"}, 422, "no level 'S1'"),
        ("funnel", {"group": "sight"}, 422, "no group 'sight'"),
        ("ribbons", {"variable": "lighting"}, 422, "numbers or dates"),
        ("forest", {"fromat": "svg"}, 422, "format"),
    ],
)
def test_a_slip_is_refused_with_its_cause(api, jobs, name, params, status, said):
    response = api.get(f"{jobs['regression']['links']['plots']}/{name}", params=params)
    assert (response.status_code, said in response.json()["detail"]) == (status, True), response.text


def test_hundreds_of_groups_fit_one_screen_and_the_funnel_flags_as_many_as_chance_would(api):
    random = np.random.default_rng(3)
    trials = random.integers(20, 400, 466)
    rows = pl.DataFrame(
        {"unit": [f"U{at}" for at in range(466)], "n": trials, "y": random.binomial(trials, 0.1)}
    )
    job = api.fit(
        api.upload(rows), {"formula": "y | trials(n) ~ 1 + (1 | unit)", "family": "binomial"}, **QUICK
    )
    for name in ("league", "shrinkage", "funnel"):
        height = int(re.search(rb'height="(\d+)"', plot(api, job, name, format="svg"))[1])
        assert height < 600
    points = records(plot(api, job, "funnel"))
    outside = sum(not each["low"] <= each["y"] <= each["high"] for each in points)
    assert len(points) == 466
    assert 10 <= outside <= 38  # 23.3 expected, with an SD of 4.7


def test_names_stay_text_and_apart_in_every_plot(api, hostile):
    labels = {name: drawn_text(plot(api, hostile, name, format="svg")) for name in names(api, hostile)}
    for name in ("league", "ribbons"):
        assert set(LEVELS[:5]) <= set(labels[name])
        assert sum(label.startswith("xxx") for label in labels[name]) == 2
    assert SLOPE in labels["ribbons"]
    assert OUTCOME in labels["checks"]
    assert f"Funnel of {GROUP}" in labels["funnel"]


def test_the_plots_that_need_no_job(api, jobs):
    fits = [each["job"] for each in api.get(jobs["study"]["links"]["study"]).json()["models"]]
    rates, hazard = (
        f"/v1/datasets/{jobs['regression']['dataset']}/rates/plot",
        {"severity": "C", "probability": 2},
    )
    per_traffic = {"events": "crashes", "exposure": "traffic"}
    for method, path, body, label in [
        ("GET", f"/v1/comparisons/parameters/plot?jobs={','.join(fits)}&", None, "b_NEW_RULES"),
        ("GET", f"/v1/comparisons/plot?jobs={','.join(fits)}&", None, "poisson with complete pooling"),
        ("POST", f"{rates}?", per_traffic | {"by": "year"}, "2020"),
        ("POST", f"{rates}?", per_traffic | {"by": ["lighting", "year"]}, "unlit"),
        ("POST", f"{rates}?", per_traffic | {"by": "region"}, "crashes per unit of traffic"),
        ("POST", "/v1/risk-matrices/plot?", {"hazards": [hazard | {"name": "<Birds>"}]}, "<Birds>"),
    ]:
        vega_lite().validate(api.request(method, path, json=body).json())
        assert label in drawn_text(api.request(method, f"{path}format=svg", json=body).content)
        narrow = api.request(method, f"{path}format=narrow-svg", json=body).text
        assert int(re.search(r'width="(\d+)"', narrow)[1]) <= 450


def test_every_kind_has_a_report_that_needs_no_other_file(api, jobs, subtests):
    # The kinds that need a compiled program are in test_programs.py.
    assert set(jobs) == set(all_kinds()) - {"stan", "generated_quantity"}
    for kind, job in jobs.items():
        with subtests.test(kind):
            page = report(api, job)
            headings = [each.text for each in page("h2") if each.text != "Evidence"]
            assert headings == ["Answer", "Caveats", "Methods"]
            assert page.select("#answer p")
            assert not page(["script", "link", "iframe"])
            for image in page("img"):
                assert drawn_text(base64.b64decode(image["src"].removeprefix("data:image/svg+xml;base64,")))
                assert image["alt"]
            assert json.loads(page.select_one("#request").text) == {
                name: job[name] for name in ("dataset", "model", "sampler")
            }
            assert f"riskfit {job['versions']['riskfit']}" in page.text


def test_the_answer_is_what_opens_the_report(api, jobs, subtests):
    for kind, job in jobs.items():
        with subtests.test(kind):
            said = api.get(f"/v1/jobs/{job['id']}/answer").json()["sentences"]
            assert said == [each.text for each in report(api, job).select("#answer > p")]


def unlabelled(job, text):
    text = text.replace("nothing of traffic or population", "")  # a map's caveat, in plain English
    return [name for name in job["model"]["labels"] if re.search(rf"(?<![A-Za-z]){name}\b", text)]


def test_every_kind_speaks_plainly_and_by_its_labels_until_the_methods(api, jobs, subtests):
    for kind, job in jobs.items():
        with subtests.test(kind):
            text = before_the_methods(report(api, job))
            assert_plain(text)
            assert not unlabelled(job, text)
            said = " ".join(api.get(f"/v1/jobs/{job['id']}/answer").json()["sentences"])
            assert not re.findall(r"F1|ROC|AUC|entropy|\d more\b", said)


def test_every_plot_goes_by_the_labels(api, jobs, subtests):
    for job in (job for job in jobs.values() if "plots" in job["links"]):
        for name in names(api, job):
            with subtests.test(name, kind=job["kind"]):
                text = " ".join(drawn_text(plot(api, job, name, format="svg")))
                assert not unlabelled(job, text)


@pytest.fixture(scope="module")
def rare(api):
    """Rates near 7e-7 that fall by a fifth each year, in months that are written as dates."""
    random, at = np.random.default_rng(1), np.arange(240)
    fleet, month, night = at % 5, at // 5, random.integers(0, 2, len(at))
    rate = 7e-7 * np.exp(0.2 * fleet + 0.6 * night + np.log(0.8) * (month - 24) / 12 - 0.7)
    table = {
        "m": [date(2015 + each // 12, 1 + each % 12, 1) for each in month],
        "g": [f"F{each}" for each in fleet],
        "x": night,
        "h": 2e7,
        "y": random.poisson(2e7 * rate),
    }
    return api.upload(pl.DataFrame(table))


def test_sentences_tables_and_plots_give_one_readable_figure(api, rare):
    labels = {"y": "<b>fires</b>", "h": "flight hours", "g": "fleet", "x": "night", "m": "month"}
    model = {"formula": "y ~ m + x + offset(log(h)) + (1 | g)", "family": "poisson", "labels": labels}
    job = api.fit(rare, model, **QUICK)
    page, said = report(api, job), " ".join(api.get(f"/v1/jobs/{job['id']}/answer").json()["sentences"])
    assert_plain(before_the_methods(page))
    assert ("rate of <b>fires</b> per 100 million flight hours" in said, page("b")) == (True, [])
    unit = api.get(f"/v1/jobs/{job['id']}/unit").json()
    assert (unit["name"], unit["scale"]) == ("rate of <b>fires</b> per 100 million flight hours", 1e8)
    rates = api.post(f"/v1/datasets/{rare['id']}/rates", json={"events": "y", "exposure": "h"}).json()
    assert rates["readable_scale"] == 1e8
    cells = {row.td.text: [each.text for each in row("td")] for row in page.select("#evidence tbody tr")}

    def assert_is(text, estimate):
        figures = [float(each) for each in re.findall(r"[\d.]+", text)]
        wanted = [1e8 * estimate[name] for name in ("median", "lower", "upper")]
        assert figures == pytest.approx(wanted, abs=0.051 * (wanted[2] - wanted[1]))

    def assert_drawn(name, row, estimate):
        (drawn,) = (each for each in records(plot(api, job, name)) if each["name"].startswith(row))
        assert (drawn["centre"], drawn["upper"]) == pytest.approx(
            (1e8 * estimate["median"], 1e8 * estimate["upper"])
        )

    effect = api.post(job["links"]["effects"], json={"variable": "x", "from": 0, "to": 1}).json()
    _, difference, before, after, *_ = cells["night: 0 → 1"]
    assert_is(difference, effect["difference"])
    assert_drawn("effects", "night", effect["difference"])
    assert f"higher by {difference}: {after} against {before}" in said
    worst = api.get(job["links"]["groups"] + "/g").json()["data"][4]
    assert_is(cells["F4"][1], worst["estimate"])
    assert_drawn("league", "F4", worst["estimate"])
    assert f"to {cells['F4'][1]} for 'F4'" in said
    asked = api.fit(rare, {"kind": "groups", "parent": job["id"], "group": "g"})
    assert f"to {cells['F4'][1]} for 'F4'" in answer_of(api, asked)
    unit = "rate of <b>fires</b> per 100 million flight hours"
    assert unit in answer_of(api, asked)
    rates = {"type": "rate", "keep": ["m"]}
    predicted = api.fit(rare, {"kind": "prediction", "parent": job["id"], **rates})
    first = api.get(predicted["links"]["result"]).json()["data"][0]
    name, figure = report(api, predicted)("td")[:2]
    assert (name.text, unit in answer_of(api, predicted)) == ("month: 2015-01", True)
    assert_is(figure.text, first)
    screened = api.fit(rare, {"kind": "screening", "parent": job["id"], "per": "h", "worst": 2})
    first = api.get(screened["links"]["result"]).json()["data"][0]["score"]
    assert_is(report(api, screened)("td")[1].text, first | {"median": first["mean"]})
    assert "per 100 million flight hours" in answer_of(api, screened)
    assert "The worst 2 are 'F4' and 'F3'" in answer_of(api, screened)
    for each in (predicted, screened, api.fit(rare, {"kind": "residuals", "parent": job["id"]})):
        assert_plain(before_the_methods(report(api, each)))
    dots = records(plot(api, job, "ribbons")["concat"][0]["layer"][-1])
    line = records(plot(api, job, "ribbons")["concat"][0]["layer"][-2])
    assert np.mean([each["y"] for each in dots]) == pytest.approx(np.mean([e["y"] for e in line]), rel=0.3)


def test_a_study_answers_what_it_was_asked_in_that_order(api, rare):
    roles = {"outcome": "y", "exposure": "h", "time": "m", "predictors": ["x"]}
    job = api.fit(rare, {"kind": "study", **roles, "labels": {"x": "night"}}, **QUICK)
    overall, trend, effect, *_ = api.get(f"/v1/jobs/{job['id']}/answer").json()["sentences"]
    fall = 100 * (1 - api.get(job["links"]["study"]).json()["trend"]["ratio"]["median"])
    own = api.get(job["links"]["study"]).json()["averages"][0]["observed"]["value"]
    assert float(re.search(r"y per 100 million h is ([\d.]+)", overall)[1]) == pytest.approx(
        1e8 * own, abs=0.5
    )
    found = re.fullmatch(
        r"From 2015-01 to 2018-12, .* has fallen: lower by ([\d.]+)% \(.*\) each year.*", trend
    )
    assert float(found[1]) == pytest.approx(fall, abs=0.5)
    assert effect.startswith("With night at 1")
    (row,) = (row for row in report(api, job)("tr") if row.td and row.td.text == "Each year")
    assert row("td")[1].text.startswith(f"−{found[1]}% (")
    assert_plain(before_the_methods(report(api, job)))
    job = api.fit(rare, job["model"] | {"answer_first": "predictors"}, **QUICK)
    assert api.get(f"/v1/jobs/{job['id']}/answer").json()["sentences"][:3] == [overall, effect, trend]


def test_a_question_is_still_answered_once_its_fit_is_deleted(api, rare):
    fit = api.fit(rare, {"formula": "y ~ x + offset(log(h))", "family": "poisson"}, **QUICK)
    asked = [{"kind": "prediction", "type": "rate"}, {"kind": "effects", "variable": "x", "from": 0, "to": 1}]
    questions = [api.fit(rare, each | {"parent": fit["id"]}) for each in asked]
    assert api.delete(fit["links"]["self"]).status_code == 204
    for each in questions:
        assert "million units of exposure" in answer_of(api, each)


def test_a_plot_of_rates_is_scaled_and_labelled(api, rare):
    body = {"events": "y", "exposure": "h", "time": "m", "labels": {"y": "fires", "h": "hours", "m": "month"}}
    for show in ("rates", "changes", "rows"):
        url = f"/v1/datasets/{rare['id']}/rates/plot?format=svg&show={show}"
        text = drawn_text(api.post(url, json=body).content)
        assert ("month" in text, "h" in text) == (True, False)
        assert "fires per 100 million hours" in " ".join(text)


def test_a_reports_plots_fit_a_phone(api, jobs, subtests):
    for kind, job in jobs.items():
        for image in report(api, job)("img"):
            with subtests.test(image["alt"][:30], kind=kind):
                width = re.search(rb'width="(\d+)"', base64.b64decode(image["src"].partition(",")[2]))[1]
                assert int(width) <= 450


def test_a_maps_answer_names_every_cell_that_is_high(api):
    cells = [(y + 0.5, x + 0.5) for y in range(-4, 4) for x in range(8) for _ in range(60 if x < 3 else 3)]
    table = pl.DataFrame(cells, ["lat", "lon"], orient="row")
    model = {"kind": "map", "latitude": "lat", "longitude": "lon", "cell_size": 1}
    said = answer_of(api, api.fit(api.upload(table), model, **QUICK))
    assert ("In 24 of" in said, "3.5°S 0.5°E" in said) == (True, True)
    assert len(set(re.findall(r"[\d.]+°[NS] [\d.]+°E", said))) == 24


def test_a_label_for_no_column_is_refused(api, jobs):
    model = jobs["study"]["model"] | {"labels": {"acidents": "crashes"}}
    refusal = api.post("/v1/jobs", json={"dataset": jobs["study"]["dataset"], "model": model}).json()
    assert (refusal["code"], "Did you mean 'accidents'?" in refusal["detail"]) == ("unknown_column", True)


def test_a_reports_answer_is_the_apis(api, jobs):
    job = jobs["regression"]
    ratio = api.post(job["links"]["effects"], json=EFFECT).json()["ratio"]
    (row,) = (row for row in report(api, job)("tr") if "treated: 0 → 1" in row.text)
    assert row("td")[4].text == "{median:.2f} ({lower:.2f} to {upper:.2f})".format(**ratio)
    assert "After 2001" in report(api, jobs["change_point"]).select_one("#answer").text


def test_a_report_keeps_names_as_text(api, hostile):
    page = report(api, hostile)
    assert page.h1.text == GROUP
    assert OUTCOME in page.select_one("#answer").text
    assert not page(["script", "b"])
    assert not page.select("[onerror]")


def test_a_fault_is_told_beside_the_answer_that_it_undermines(api, jobs):
    poisson = api.get(jobs["study"]["links"]["study"]).json()["models"][0]
    page = report(api, api.wait(poisson["job"]))
    assert "Read this with care" in page.select_one("#answer").text
    assert poisson["findings"][0]["code"] == "overdispersion"
    assert "too narrow" in page.select_one("#answer").text
    assert poisson["findings"][0]["advice"] in page.select_one("#methods").text


def test_a_studys_report_outlives_the_model_that_it_recommends(api, jobs):
    study = api.fit(jobs["study"]["dataset"], jobs["study"]["model"], **QUICK)
    assert "NEW_RULES at 1" in report(api, study).select_one("#answer").text
    recommended = f"/v1/jobs/{api.get(study['links']['study']).json()['recommended']}"
    assert api.delete(recommended).json()["code"] == "in_use"
    api.delete(recommended, params={"cascade": True})
    assert "has been deleted" in report(api, study).select_one("#answer").text


@pytest.fixture(scope="module")
def monthly(api):
    random, at = np.random.default_rng(1), np.arange(72)
    x = random.permutation(np.linspace(-2, 2, len(at)))
    table = {
        "day": [date(2015 + each // 12, 1 + each % 12, 1) for each in at],
        "month": [f"{2015 + each // 12}-{1 + each % 12:02}" for each in at],
        "kind": [f"K{each % 9}" for each in at],
        "shift": random.choice(["early", "late", "night"], len(at)),
        "x": x,
        "y": random.normal(x**2, 0.3),
        "count": random.poisson(np.where(at < 36, 20, 5)),
        "grade": random.choice(["low", "mid", "high"], len(at)),
        "times": 3,
    }
    return api.upload(pl.DataFrame(table))


def answer_of(api, job):
    return " ".join(report(api, job).select_one("#answer").text.split())


def test_curves_over_dates_are_drawn_and_their_axes_name_the_year(api, monthly):
    changes = api.fit(monthly, {"kind": "change_point", "time": "month", "count": "count"}, **QUICK)
    trend = api.fit(monthly, {"formula": "count ~ day", "family": "poisson"}, **QUICK)
    for job, name in ((changes, "changes"), (trend, "ribbons")):
        svg = plot(api, job, name, format="svg")
        assert re.search(rb'class="mark-line[^>]*><path d="M[^"]*L', svg)
        assert "Jan 2017" in drawn_text(svg)


def test_an_answer_claims_no_lack_of_effect_that_it_did_not_look_for(api, monthly):
    model = {
        "formula": "y | weights(times) ~ poly(x, 2) + kind + scale(date(month))",
        "family": "gaussian",
        "parameter_formulas": {"sigma": "~ grade + (1 | shift)"},
    }
    job = api.fit(monthly, model, **QUICK)
    said, rows = answer_of(api, job), [row["name"] for row in records(plot(api, job, "effects"))]
    assert "stand for 216 observations" in said
    assert sorted(re.findall(r"With x at [^,]*, the mean y is (\w+)", said)) == ["higher", "lower"]
    assert "Not every comparison of 'kind' is given" in said
    assert [name.strip("\u200a") for name in rows if "month" in name] == ["month: 2016-06 → 2019-06"]
    assert not re.search("grade|by shift", said)
    assert "league" not in names(api, job)


def test_a_fit_that_ignored_the_data_says_so_and_finds_nothing_in_them(api, monthly):
    model = {"formula": "count ~ 0 + kind + (1 | shift)", "family": "poisson", "prior_only": True}
    job = api.fit(monthly, model, **QUICK)
    said, forest = answer_of(api, job), plot(api, job, "forest")
    assert ("ignored the data" in said, "clear" in said) == (True, False)
    assert "funnel" not in names(api, job)
    assert "ignored the data" in forest["description"]
    assert "Change in" not in json.dumps(forest)


def test_a_questions_report_says_what_was_asked(api, jobs, monthly):
    def asked(parent, kind, **options):
        return answer_of(api, api.fit(parent["dataset"], {"kind": kind, "parent": parent["id"], **options}))

    fit, threshold = jobs["regression"], {"direction": "above", "value": 0}
    pooled = asked(fit, "prediction", type="rate", aggregate="sum", threshold=threshold)
    assert "For these rows, the rate of CRASHES per unit of TRAFFIC is" in pooled
    assert "Probability of being above 0: over 99%" in pooled
    assert "50% of the time" in asked(fit, "groups", group="site", level=0.5)
    model = {"formula": "grade ~ x", "family": "cumulative", "levels": ["low", "mid", "high"]}
    assert "Number 'high'" in asked(api.fit(monthly, model, **QUICK), "prediction", aggregate="sum")
