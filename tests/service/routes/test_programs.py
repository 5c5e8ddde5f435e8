"""Callers' own Stan programs over HTTP, by the client and from the command line."""

import io
import json

import arviz_stats
import numpy as np
import polars as pl
import pytest
from bs4 import BeautifulSoup
from scipy import special, stats

from harness.programs import DATA, FOLDER, example_code
from harness.serving import riskfit
from riskfit.examples import EXAMPLES
from riskfit_client import Client, JobError
from service.api.sign_in import sign_in_link
from tests.analyses.stan_programs.asking import AWKWARD, CALM
from tests.showing import assert_plain, before_the_methods

PROJECT = "programs"
SAMPLER = {"seed": 1, "chains": 2, "draws": 500}
AIR = EXAMPLES["air"].table().gather_every(5)
SMALLEST = {"name": "smallest", "code": "parameters { real a; } model { a ~ std_normal(); }"}


@pytest.fixture(scope="module")
def key(service):
    return service.new_key(PROJECT, programs=True)


@pytest.fixture(scope="module")
def author(service, key):
    with service.client(key) as client:
        yield client


@pytest.fixture(scope="module")
def user(service):
    """Of the same project, without the right."""
    with service.client(service.new_key(PROJECT)) as client:
        yield client


def register(client, code):
    return client.post("/v1/programs", json={"name": "a", "code": code}).raise_for_status().json()["id"]


def problem(response):
    return response.status_code, response.json().get("code")


@pytest.fixture(scope="module")
def model(author):
    program = register(author, example_code("air_crashes"))
    return {
        "kind": "stan",
        "program": program,
        "data": DATA["air_crashes"][1],
        "options": {"iter_warmup": 300},
    }


@pytest.fixture(scope="module")
def job(user, model):
    return user.fit(user.upload(AIR), model, sampler=SAMPLER, alias="air")


def test_registering_needs_the_services_own_key_or_one_that_was_given_the_right(service, api, user, model):
    assert api.post("/v1/programs", json=SMALLEST).status_code == 201
    assert problem(user.post("/v1/programs", json=SMALLEST)) == (403, "programs_not_allowed")
    assert problem(user.delete(f"/v1/programs/{model['program']}")) == (403, "programs_not_allowed")
    made = riskfit("keys", "create", "--project", "granted", "--programs", "--data-dir", service.data_dir)
    with service.client(made.stdout.strip()) as granted:
        assert granted.post("/v1/programs", json=SMALLEST).status_code == 201
    ticket = sign_in_link(service.url, service.key).partition("=")[2]
    with service.client(api.post("/sign-in", json={"ticket": ticket}).json()["pass"]) as console:
        assert problem(console.post("/v1/programs", json=SMALLEST)) == (403, "programs_not_allowed")


def test_a_program_is_registered_once_listed_and_read_within_its_project_alone(api, author, user):
    first, again = (
        author.post("/v1/programs", json=SMALLEST, headers={"Idempotency-Key": "p"}) for _ in "12"
    )
    program = first.json()
    assert (first.status_code, again.json()) == (201, program)
    assert (program["data"], program["parameters"]) == ([], [{"name": "a", "type": "real"}])
    assert user.get(first.headers["Location"]).json()["code"] == SMALLEST["code"]
    assert [each["id"] for each in user.get("/v1/programs?name=smallest").json()["data"]] == [program["id"]]
    body = {"model": {"kind": "stan", "program": program["id"]}}
    for response in (
        api.get(first.headers["Location"]),
        api.delete(first.headers["Location"]),
        api.post("/v1/jobs", json=body),
    ):
        assert problem(response) == (404, "not_found")


def test_faults_in_the_code_and_the_data_are_refused_before_anything_is_kept(author, job, model):
    refused = author.post("/v1/programs", json={"name": "faulty", "code": "data {\n  int N\n}"})
    assert problem(refused) == (422, "invalid_program")
    assert "line 3, column 0" in refused.json()["detail"]
    assert author.get("/v1/programs?name=faulty").json()["data"] == []

    swapped = model | {"data": model["data"] | {"aboard": "deaths + 1", "deaths": "aboard"}}
    refused = author.post("/v1/jobs", json={"dataset": job["dataset"], "model": swapped})
    assert problem(refused) == (422, "out_of_bounds")
    assert refused.json()["errors"][0]["pointer"] == "/model/data/deaths"
    assert problem(author.post("/v1/jobs", json={"model": model})) == (422, "no_dataset")
    regression = author.post("/v1/jobs", json={"model": {"formula": "y ~ 1", "family": "poisson"}})
    assert (regression.status_code, regression.json()["errors"][0]["pointer"]) == (422, "/dataset")


def test_a_job_has_its_sizes_labels_progress_and_results(user, job):
    makers = sorted(AIR["maker"].unique())
    assert (job["model"]["data"]["N"], job["model"]["indices"]["maker"]) == (AIR.height, makers)
    assert (job["model"]["outcome"], job["inputs"][0]["levels"]) == ("deaths", makers)
    assert '"stage":"sampling"' in user.get(job["links"]["events"]).text

    summary = user.get("/v1/jobs/air/summary?class=maker_slope&level=0.5").json()
    assert [(each["name"], each["label"]) for each in summary["parameters"]][1] == (
        "maker_slope[2]",
        "maker_slope[Maker B]",
    )
    assert user.get("/v1/jobs/air/diagnostics").json()["converged"]
    draws = pl.read_parquet(io.BytesIO(user.get("/v1/jobs/air/draws?parameters=maker_slope").content))
    asked = {"hypotheses": ["maker_slope[Maker B] > maker_slope[1]"]}
    (tested,) = user.post("/v1/jobs/air/hypotheses", json=asked).json()["data"]
    assert tested["probability"] == (draws["maker_slope[2]"] > draws["maker_slope[1]"]).mean()

    assert "Maker B" in user.get("/v1/jobs/air/plots/forest?parameters=maker_slope&format=svg").text
    report = user.get("/v1/jobs/air/report").text
    assert "Under this Stan program, intercept is" in report
    assert "int&lt;lower=1&gt; N;" in report


def test_its_reports_speak_plainly_and_by_the_labels_of_its_variables(user, model, job):
    labels = {"intercept": "typical level", "year": "year of the crash"}
    fit = user.fit(job["dataset"], model | {"labels": labels}, sampler=SAMPLER)
    asked = {"kind": "generated_quantity", "parent": fit["id"], "variable": "new_deaths"}
    pages = [
        BeautifulSoup(user.get(each["links"]["report"]).text, "html.parser")
        for each in (fit, user.fit(job["dataset"], asked))
    ]
    assert "typical level is" in pages[0].select_one("#answer").text
    for text in map(before_the_methods, pages):
        assert_plain(text)
        assert "_" not in text
    refused = user.post("/v1/jobs", json={"dataset": job["dataset"], "model": model | {"labels": {"a": "b"}}})
    assert problem(refused) == (422, "unknown_column")


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_gets_labelled_dimensions_and_works_out_the_same_loo(service, key, job):
    with Client(service.url, key) as client:
        tree = client.job("air").to_arviz(include=["log_likelihood", "posterior_predictive"])
        elpd = client.job("air").loo()["elpd"]
    slopes = tree["posterior"]["maker_slope"]
    assert slopes[slopes.dims[-1]].values.tolist() == job["model"]["indices"]["maker"]
    assert tree["observed_data"]["deaths"].values.tolist() == AIR["deaths"].to_list()
    assert (tree["posterior_predictive"]["deaths"] <= AIR["aboard"].to_numpy()).all()
    row = AIR.row(7, named=True)
    at, year = (
        job["model"]["indices"]["maker"].index(row["maker"]),
        (row["year"] - AIR["year"].mean()) / AIR["year"].std(),
    )
    log_odds = tree["posterior"]["maker_intercept"].values[..., at] + slopes.values[..., at] * year
    exact = stats.binom.logpmf(row["deaths"], row["aboard"], special.expit(log_odds))
    assert tree["log_likelihood"]["deaths"].values[..., 7] == pytest.approx(exact, rel=1e-6)
    assert arviz_stats.loo(tree, reff=1).elpd == pytest.approx(elpd, rel=0.002)


def test_it_is_compared_with_a_regression_of_the_same_outcome_and_no_other(user, job):
    formula = "deaths | trials(aboard) ~ scale(year) + (1 | maker)"
    wider = user.fit(job["dataset"], {"formula": formula, "family": "beta_binomial"}, sampler=SAMPLER)
    assert user.get(f"/v1/comparisons?jobs=air,{wider['id']}").json()["data"][0]["job"] == wider["id"]
    other = user.fit(job["dataset"], {"formula": "aboard ~ 1", "family": "negbinomial"}, sampler=SAMPLER)
    assert problem(user.get(f"/v1/comparisons?jobs=air,{other['id']}")) == (422, "different_observations")
    asked = {"rows": [{"aboard": 1}], "variable": "y"}
    assert problem(user.post(other["links"]["predictions"], json=asked)) == (422, "bad_option")


def test_a_refit_repeats_the_draws_and_on_other_rows_works_out_its_sizes_afresh(user, job):
    same = user.wait(user.post("/v1/jobs/air/refits").json())
    assert user.get(same["links"]["draws"]).content == user.get(job["links"]["draws"]).content
    assert same["timings"]["compile_s"] < same["timings"]["sampling_s"]
    body = {"dataset": user.upload(AIR.head(50))["id"], "data": {"year": "(year - 2000) / 10"}}
    fewer = user.post("/v1/jobs/air/refits", json=body).json()
    assert (fewer["model"]["data"]["N"], fewer["model"]["data"]["year"]) == (50, "(year - 2000) / 10")
    user.post(f"/v1/jobs/{fewer['id']}/cancel")


def test_predictions_run_the_generated_quantities_on_new_rows(service, key, user, job):
    rows = [{"maker": maker, "year": 2030, "aboard": 1000, "most": 900} for maker in ("Maker C", "Maker A")]
    with Client(service.url, key) as client:
        air = client.job("air")
        found = air.predict(rows, keep="maker", threshold={"direction": "above", "column": "most"})
        draws = air.draws_to_polars()
    year = (2030 - AIR["year"].mean()) / AIR["year"].std()
    for each, index in zip(found["data"], (3, 1), strict=True):
        log_odds = (draws[f"maker_intercept[{index}]"] + draws[f"maker_slope[{index}]"] * year).to_numpy()
        assert each["mean"] == pytest.approx(np.mean(1000 / (1 + np.exp(-log_odds))), abs=2)
    assert (found["variable"], found["data"][1]["name"], found["data"][1]["keep"]) == (
        "new_deaths",
        "new_deaths[2]",
        {"maker": "Maker A"},
    )
    assert "extrapolation" in [each["code"] for each in found["findings"]]

    unknown = user.post(job["links"]["predictions"], json={"rows": [rows[0] | {"maker": "Maker Z"}]})
    assert problem(unknown) == (422, "unknown_level")
    assert problem(user.post(job["links"]["predictions"], json={"rows": rows, "type": "rate"})) == (
        422,
        "bad_option",
    )
    with service.client(service.new_key(PROJECT, read_only=True)) as reader:
        assert problem(reader.post(job["links"]["predictions"], json={"rows": rows})) == (403, "read_only")


def test_what_takes_only_built_in_predictions_says_what_to_do_instead(user, job):
    hazard = {"severity": "C", "job": "air", "row": {"maker": "Maker A"}}
    assert "`events` and `exposure`" in user.post("/v1/risk-matrices", json={"hazards": [hazard]}).text
    body = {"dataset": job["dataset"], "model": {"kind": "prediction", "parent": "air"}}
    assert '"generated_quantity"' in user.post("/v1/jobs", json=body).json()["detail"]


def test_a_job_needs_no_dataset_and_goes_with_its_program(service, key, author):
    with Client(service.url, key) as client:
        program = client.register(AWKWARD)
        job = client.run(program, CALM | {"y": np.arange(4.0), "z": 1 + 2j, "limit": np.inf}, sampler=SAMPLER)
        assert job.record["dataset"] is None
        assert job.get("messages")["data"][0]["text"].startswith("Read 4 rows")
        assert job.loo()["observations"] == 4
        assert job.to_arviz()["posterior"]["grid"].values[0, 0].tolist() == [[11, 12, 13], [21, 22, 23]]
        turned = job.predict(data={"y": np.array([50.0]), "z": 3 + 4j}, variable="turned")["data"]
        assert [each["mean"] for each in turned] == [3, 4, -4, 3]
        with pytest.raises(JobError, match=r"No good: 4 \(line 19") as raised:
            client.run(program, CALM | {"mode": 1})
    assert raised.value.job.record["attempts"] == 1
    assert "<dt>Dataset</dt><dd>None</dd>" in author.get(job.record["links"]["report"]).text

    path = f"/v1/programs/{program['id']}"
    assert problem(author.delete(path)) == (409, "in_use")
    assert author.delete(path, params={"cascade": True}).status_code == 204
    assert [author.get(each).status_code for each in (path, job.record["links"]["self"])] == [404, 404]


def test_the_command_line_registers_a_file_once_and_runs_it(service, key, tmp_path):
    def command(*words):
        done = riskfit(*words, cwd=tmp_path, RISKFIT_URL=service.url, RISKFIT_API_KEY=key)
        assert done.returncode == 0, done.stderr
        return done.stdout

    table, file = EXAMPLES["yearly"].table(), FOLDER / "change_point.stan"
    table.write_csv(tmp_path / "yearly.csv")
    (tmp_path / "data.json").write_text(json.dumps({"year": table["year"].to_list(), "unused": 1}))
    program = command("programs", "add", file).strip()
    words = ["yearly.csv", "--data=data.json", "--set", "crashes=if_else(year >= 0, accidents, 0)"]
    printed = command("run", file, *words, "--option", "adapt_delta=0.9", "--seed=1")
    assert f"Program {program}" in printed
    assert ("last_year" in printed, "log_weight" in printed) == (True, False)
    command("programs", "delete", program, "--cascade")
    assert "change_point.stan" not in command("programs", "list")
