"""Every route of a fit whose priors are constant, bounded or a horseshoe."""

import numpy as np
import pytest

from harness.roads import FORMULA, segments
from tests.showing import drawn_text

SAMPLER = {"sampler": {"seed": 1, "chains": 2, "draws": 600}}
MODEL = {"formula": f"{FORMULA} + (1 | site)", "family": "negbinomial"}
PRIORS = {
    "constant": {"Intercept": "constant(-6.6)", "b": "constant(0.86)", "b_fast": "constant(0)"}
    | {"sd": "constant(0.5)", "shape": "constant(20)"},
    "bounded": {"b": "double_exponential(0, 2)", "b_fast": "uniform(0, 3)", "sd": "uniform(0, 5)"},
    "horseshoe": {"b": "horseshoe()", "sd": "std_normal()"},
}


@pytest.fixture(scope="module")
def jobs(api):
    dataset = api.upload(segments(np.random.default_rng(1), 40, rate=2)[0])
    return {name: api.fit(dataset, MODEL | {"priors": priors}, **SAMPLER) for name, priors in PRIORS.items()}


def answer(api, job, route, **body):
    response = api.request("POST" if body else "GET", f"/v1/jobs/{job['id']}/{route}", json=body or None)
    if response.status_code == 202:
        return api.wait(response.json())
    assert response.status_code == 200, response.text
    return response


@pytest.mark.parametrize("name", PRIORS)
def test_every_route_answers_and_a_refit_has_the_same_priors(api, jobs, name):
    job = jobs[name]
    assert answer(api, job, "diagnostics").json()["converged"]
    for route in ("loo", "checks", "sensitivity", "groups/site", "screening", "residuals", "report", "draws"):
        answer(api, job, route)
    answer(api, job, "effects", variable="fast", to=1, **{"from": 0})
    for plot in ("density", "trace", "sensitivity"):
        labels = drawn_text(answer(api, job, f"plots/{plot}?format=svg").content)
        assert not {"NaN", "undefined", "null"} & set(labels)
    assert answer(api, job, "cross-validations", folds=2)["status"] == "succeeded"
    refit = answer(api, job, "refits", sampler={"seed": 2, "chains": 2, "draws": 400})
    assert (refit["status"], refit["model"]["priors"]) == ("succeeded", job["model"]["priors"])
    alone = api.fit(job["dataset"], job["model"] | {"prior_only": True}, **SAMPLER)
    assert answer(api, alone, "diagnostics").json()["converged"]


def test_a_constant_is_its_value_everywhere_and_has_no_diagnostics(api, jobs):
    job = jobs["constant"]
    found = {each["name"]: each for each in answer(api, job, "summary").json()["parameters"]}
    for name, value in {"b_Intercept": -6.6, "b_fast": 0, "sd_site__Intercept": 0.5, "shape": 20}.items():
        assert [found[name][field] for field in ("lower", "upper", "rhat", "ess_bulk")] == [
            value,
            value,
            None,
            None,
        ]
    assert answer(api, job, "hypotheses", hypotheses=["b_fast >= 0"]).json()["data"][0]["probability"] == 1
    row = {"aadt": 5000, "fast": 1, "km": 2, "site": 999}
    (predicted,) = answer(api, job, "predictions", rows=[row], type="mean", new_groups="typical").json()[
        "data"
    ]
    assert predicted["upper"] == pytest.approx(2 * np.exp(-6.6) * 5000**0.86)


def test_only_a_bound_that_the_data_press_on_is_a_conflict(api, jobs):
    findings = answer(api, jobs["bounded"], "sensitivity").json()["findings"]
    (pressed,) = (each for each in findings if "uniform prior" in each["detail"])
    assert ("'b_fast'" in pressed["detail"], "sd_site" in pressed["detail"]) == (True, False)
    assert "b_fast" not in pressed["next_model"]["priors"]
