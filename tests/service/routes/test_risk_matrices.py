import io

import numpy as np
import polars as pl
import pytest
from scipy import stats

THRESHOLDS = [1e-9, 1e-7, 1e-5, 1e-3]


def place(api, *hazards, **body):
    response = api.post("/v1/risk-matrices", json={"hazards": hazards, **body})
    assert response.status_code == 200, response.text
    return response.json()


def test_stated_levels_fall_in_the_zones_of_icao(api):
    hazards = [{"probability": level, "severity": letter} for level in (5, 4, 3, 2, 1) for letter in "ABCDE"]
    answer = place(api, *hazards)
    initials = "".join(hazard["zone"][0] for hazard in answer["data"])
    assert initials == "".join(["iiitt", "iittt", "ittta", "tttaa", "taaaa"])
    assert [cell["cell"] for cell in answer["matrix"]] == [hazard["cell"] for hazard in answer["data"]]
    assert ({cell["expected_hazards"] for cell in answer["matrix"]}, answer["findings"]) == ({1}, [])


def test_levels_may_be_named_and_a_rate_on_a_threshold_takes_the_higher_level(api):
    named, rate = {"probability": "Remote", "severity": "hazardous"}, {"rate": 1e-3, "severity": "c"}
    answer = place(api, named, rate, {"rate": 0, "severity": "E"})
    assert [hazard["cell"] for hazard in answer["data"]] == ["3B", "5C", "1E"]
    assert [finding["code"] for finding in answer["findings"]] == ["default_thresholds"]


@pytest.mark.parametrize(
    ("counts", "exact"),
    [
        ({"events": 3, "exposure": 4000}, stats.gamma(3 + 1 / 3, scale=1 / 4000)),
        ({"events": 0, "exposure": 2e5}, stats.gamma(1 / 3, scale=1 / 2e5)),
        ({"events": 1, "trials": 1500}, stats.beta(1 + 1 / 3, 1499 + 1 / 3)),
    ],
)
def test_counted_events_give_the_probability_of_each_cell_and_zone(api, counts, exact):
    (hazard,) = place(api, counts | {"severity": "B"})["data"]
    shares = np.diff([0, *exact.cdf(THRESHOLDS), 1])
    assert [hazard["cells"][f"{level}B"] for level in range(1, 6)] == pytest.approx(shares, abs=1e-12)
    zones = {"intolerable": shares[3:].sum(), "tolerable": shares[1:3].sum(), "acceptable": shares[0]}
    assert hazard["zones"] == pytest.approx(zones, abs=1e-12)
    assert hazard["cell"] == f"{1 + np.searchsorted(THRESHOLDS, exact.median())}B"
    assert (hazard["rate"]["lower"], hazard["rate"]["upper"]) == pytest.approx(exact.interval(0.95))


@pytest.mark.parametrize("unit", ["exposure", "trials"])
def test_a_hazard_is_frequent_only_if_its_observed_rate_is(api, unit):
    counts = [(1, 1500), (0, 1500), (0, 20), (2, 2100), (1, 900), (2, 1900)]
    answer = place(api, *({"severity": "C", "events": events, unit: size} for events, size in counts))
    assert [hazard["cell"] for hazard in answer["data"]] == ["4C"] * 4 + ["5C"] * 2


def test_thresholds_and_zones_are_the_callers_to_change(api):
    hazard = {"rate": 0.5, "severity": "B"}
    moved = place(api, hazard, thresholds=[0.01, 0.1, 1, 10], zones={"intolerable": ["3b"]})
    assert (moved["data"][0]["cell"], moved["data"][0]["zone"], moved["findings"]) == (
        "3B",
        "intolerable",
        [],
    )
    assert sum(cell["zone"] == "intolerable" for cell in moved["matrix"]) == 7
    cells = [cell["cell"] for cell in moved["matrix"]]
    renamed = place(api, hazard, zones={"red": cells[:5], "green": cells[5:]})
    assert renamed["data"][0]["zones"] == {"red": 1, "green": 0}


@pytest.fixture(scope="module")
def fitted(api):
    rows = [{"night": night, "hours": 1000.0, "strikes": 1 + 3 * night} for night in (0, 1) * 3]
    model = {"formula": "strikes ~ night + offset(log(hours))", "family": "poisson"}
    return api.fit(api.upload(rows), model)["id"]


def test_a_fitted_job_gives_the_share_of_its_draws_in_each_cell(api, fitted):
    (hazard,) = place(api, {"severity": "C", "job": fitted, "row": {"night": 0}})["data"]
    draws = pl.read_parquet(io.BytesIO(api.get(f"/v1/jobs/{fitted}/draws").content))
    frequent = (draws["b_Intercept"].exp() >= 1e-3).mean()
    assert 0.2 < frequent < 0.8
    assert (hazard["cells"]["5C"], hazard["zones"]["tolerable"]) == pytest.approx((frequent, 1 - frequent))
    assert hazard["job"] == fitted


def test_a_row_that_the_job_cannot_use_names_its_hazard(api, fitted):
    hazards = [{"severity": "C", "rate": 0.1}, {"severity": "C", "job": fitted, "row": {"nite": 0}}]
    problem = api.post("/v1/risk-matrices", json={"hazards": hazards}).json()
    assert (problem["status"], problem["errors"][0]["pointer"]) == (422, "/hazards/1/row")
    assert "night" in problem["detail"]


def test_a_combination_that_the_job_never_saw_is_refused(api):
    seen = [("urban", "lit"), ("urban", "dark"), ("rural", "dark")]
    rows = [{"road": road, "light": light, "crashes": n % 4} for road, light in seen for n in range(20)]
    job = api.fit(api.upload(rows), {"formula": "crashes ~ road * light", "family": "poisson"})
    hazard = {"severity": "C", "job": job["id"], "type": "mean"}
    place(api, hazard | {"row": {"road": "rural", "light": "dark"}})
    unseen = hazard | {"row": {"road": "rural", "light": "lit"}}
    problem = api.post("/v1/risk-matrices", json={"hazards": [unseen]}).json()
    assert (problem.get("code"), problem["errors"][0]["pointer"]) == (
        "unobserved_combination",
        "/hazards/0/row",
    )


def test_another_projects_job_is_not_found(service, fitted):
    with service.client(service.new_key("rival")) as rival:
        hazard = {"severity": "C", "job": fitted, "row": {"night": 0}}
        assert rival.post("/v1/risk-matrices", json={"hazards": [hazard]}).status_code == 404


def test_a_change_point_job_gives_the_rate_of_its_time(api):
    rows = [{"year": year, "hours": 1e5, "events": 300 if year < 5 else 30} for year in range(10)]
    job = api.fit(
        api.upload(rows), {"kind": "change_point", "time": "year", "count": "events", "exposure": "hours"}
    )
    answer = place(api, *({"severity": "C", "job": job["id"], "row": {"year": year}} for year in (0, 9)))
    assert [hazard["zone"] for hazard in answer["data"]] == ["intolerable", "tolerable"]


def test_a_classifier_gives_one_cell_for_the_class_named(api):
    rows = [{"icing": n % 2, "fatal": "yes" if n % 10 in (0, 1, 3, 5, 7) else "no"} for n in range(200)]
    model = {"kind": "classifier", "target": "fatal", "features": ["icing"], "algorithm": "logistic"}
    hazard = {"severity": "A", "job": api.fit(api.upload(rows), model)["id"], "row": {"icing": 1}}
    assert "`label`" in api.post("/v1/risk-matrices", json={"hazards": [hazard]}).json()["detail"]
    (placed,) = place(api, hazard | {"label": "yes"}, thresholds=[0.1, 0.3, 0.6, 0.95])["data"]
    assert (placed["cell"], placed["findings"][-1]["code"]) == ("4A", "no_uncertainty")


def test_a_classifiers_hazard_takes_a_numeric_label_a_new_level_and_columns_that_it_does_not_use(api):
    rows = [{"sky": ["clear", "fog"][n % 2], "fatal": int(n % 10 in (0, 1, 3, 5, 7))} for n in range(200)]
    model = {"kind": "classifier", "target": "fatal", "features": ["sky"], "algorithm": "logistic"}
    job, row = api.fit(api.upload(rows), model)["id"], {"sky": "hail", "seen": "03/04/2020"}
    (placed,) = place(api, {"severity": "A", "job": job, "row": row, "label": 1, "new_groups": "typical"})[
        "data"
    ]
    assert placed["rate"]["mean"] == pytest.approx(0.5, abs=0.1)


def test_a_cell_that_rests_on_no_events_says_so(api):
    answer = place(api, *({"severity": "A", "events": events, "exposure": 100} for events in (0, 1)))
    assert [[one["code"] for one in hazard["findings"]] for hazard in answer["data"]] == [["no_events"], []]


@pytest.mark.parametrize(
    ("hazard", "body", "cause"),
    [
        ({}, {}, "This hazard has none"),
        ({"events": 3}, {}, "This hazard has events"),
        ({"probability": 3, "rate": 0.1}, {}, "just one of"),
        ({"probability": 0.01}, {}, "is a `rate`"),
        ({"probability": 3, "severity": 5}, {}, "A to E"),
        ({"events": 3, "trials": 2}, {}, "cannot be more than trials"),
        ({"events": 3, "exposure": 0}, {}, "exposure"),
        ({"rate": 1}, {"thresholds": [4, 3, 2, 1]}, "above the one before"),
        ({"rate": 1}, {"zones": {"tolerable": ["A5"]}}, "'A5' is not a cell"),
        ({"rate": 1}, {"zones": {"tolerable": ["5A"], "acceptable": ["5A"]}}, "listed twice"),
        ({"rate": 1}, {"zones": {"red": ["5A"]}}, "No zone holds 5B"),
    ],
)
def test_a_bad_question_is_refused_with_its_cause(api, hazard, body, cause):
    response = api.post("/v1/risk-matrices", json={"hazards": [{"severity": "B"} | hazard], **body})
    assert response.status_code == 422
    assert cause in response.json()["detail"]


def test_severities_go_by_the_names_of_other_published_matrices_too(api):
    names = ["Catastrophic", "Danger", "Major", "Minor", "Insignificant"]
    body = {"hazards": [{"severity": name, "probability": 1} for name in names]}
    cells = [each["cell"] for each in api.post("/v1/risk-matrices", json=body).json()["data"]]
    assert cells == ["1A", "1B", "1C", "1D", "1E"]
