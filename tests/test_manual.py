"""Each page's examples run as they stand, and give what the page says that they do.

A page with examples needs a function here, in `PYTHON` or `SHELL`, that checks what they gave.
A block is passed over only if the line before it is a comment that starts `<!-- Not run:` and says why.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness.serving import riskfit
from riskfit.examples import EXAMPLES

ROOT = Path(__file__).resolve().parents[1]
# The commands in performance.md are benchmarks, which install R and take minutes.
PAGES = [ROOT / "README.md", *sorted({*(ROOT / "docs").rglob("*.md")} - {ROOT / "docs" / "performance.md"})]
TUTORIAL = ROOT / "docs" / "tutorial.md"


def examples(page, language):
    blocks = re.findall(r"(<!-- Not run: .*\n)?```(\w*)\n((?s:.*?))```", page.read_text())
    return [code for excuse, marked, code in blocks if marked == language and not excuse]


def pages_with(language):
    pages = [page for page in PAGES if examples(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


def holds(estimate, value):
    return estimate["lower"] < value < estimate["upper"]


def codes(findings):
    return {finding["code"] for finding in findings}


def is_svg(name):
    return Path(name).read_text().startswith("<svg")


def values(printed):
    """The JSON values that jq printed, each of which starts at the margin."""
    return [json.loads(text) for text in re.split(r"\n(?=[^\s\]}])", printed)]


def client(summary, next_year, **_):
    assert summary["parameters"][1]["name"] == "b_treated"
    assert len(next_year["data"]) == 1


def what_matters(effect, both, curve, claims, **_):
    assert holds(effect["odds_ratio"], 0.61)
    assert both["data"][1]["shift"] < -2
    assert curve["points"][0]["upper"] < curve["points"][-1]["lower"]
    assert [round(each["probability"]) for each in claims["data"]] == [1, 0]


def screening(worst, calibration, **_):
    assert worst["data"][0]["p_worst"] > worst["data"][-1]["p_worst"]
    assert 1 < worst["truly_worst"] < 10
    assert calibration["lower"] > 1


def trends(change, textbook, **_):
    narrow, wide = textbook["data"][0]["ratio"], change["ratio"]
    assert change["mode"] == 2001
    assert holds(wide, 0.55)
    assert narrow["sd"] < wide["sd"]
    assert "overdispersion" in codes(textbook.findings)


def forecast(coming, alarms, impact, latest, **_):
    assert holds(impact["cmf"], 0.7)
    assert impact["cmf"]["upper"] < 1
    assert holds(coming["total"], 0.7 * 12 * 60)
    assert not any(each["alarm"] for each in alarms["data"])
    assert latest["data"][0]["reason"] == "sudden"


def maps(study, model, league, plain, inflated, comparison, yearly, warmer, **_):
    assert is_svg("accidents.svg")
    found = study.get("study")
    assert found["method"] == "blocks"
    assert "bym2(tract)" in model.record["model"]["formula"]
    assert Path("injuries.png").read_bytes().startswith(b"\x89PNG")
    assert all(abs(int(each["level"][1:3]) - 4) <= 3 for each in league["data"])
    assert codes(plain.summary().findings) & {"overdispersion", "excess_zeros"}
    assert comparison["best"] == inflated.id
    assert yearly["ratio"]["lower"] > 1
    assert holds(yearly["ratio"], 1.185)
    assert holds(warmer["ratio"], 1)


def severity(scores, placed, rivals, pairs, frugal, **_):
    assert holds(rivals["data"][1]["scores"]["macro_f1"], 0)
    assert not any(each["link"] for each in pairs["data"])
    assert frugal["split"]["training_rows"] == pytest.approx(scores["split"]["training_rows"] / 2, abs=1)
    assert scores["macro_f1"] > scores["baseline"]["macro_f1"]
    assert (placed["cell"], placed["zone"]) == ("3A", "intolerable")


def choose_a_model(found, model, change, typical, second, comparison, priors, **_):
    assert typical["data"][-1]["trend"]["rate"] < typical["data"][0]["trend"]["rate"]
    binomials = [each for each in found["models"] if each["family"] == "binomial"]
    assert all("overdispersion" in codes(each["findings"]) for each in binomials)
    assert model.record["model"]["family"] == "beta_binomial"
    assert change["difference"]["upper"] < 0
    assert comparison["best"] == second.id
    last = {each["name"]: each["shift"] for each in priors["data"]}
    assert last["sd_maker__Intercept"] > 1 > 2 * abs(last["b_scale(year)"])


def gaps_and_surveys(age, intercept, **_):
    truth = EXAMPLES["patients"].truth
    assert holds(age, truth["b_age"])
    assert 0 < age["owed_to_gaps"] < 0.4
    assert holds(intercept, truth["b_Intercept"])


def survival_and_pooling(effect, pooled, **_):
    assert holds(effect["time_ratio"], 2)
    assert effect["difference"]["upper"] < 0
    assert pooled["new_study"]["lower"] < pooled["pooled"]["lower"] < -0.3 < pooled["pooled"]["upper"]


PYTHON = {
    "client": client,
    "what-matters": what_matters,
    "who-stands-out": screening,
    "trends": trends,
    "forecast": forecast,
    "maps": maps,
    "severity": severity,
    "choose-a-model": choose_a_model,
    "gaps-and-surveys": gaps_and_surveys,
    "survival-and-pooling": survival_and_pooling,
}


@pages_with("python")
def test_a_pages_python_runs(page, service, tmp_path, monkeypatch):
    EXAMPLES["crashes"].table().write_csv(tmp_path / "crashes.csv")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RISKFIT_URL", service.url)
    monkeypatch.setenv("RISKFIT_API_KEY", service.key)
    names = {}
    exec("\n".join(examples(page, "python")), names)
    PYTHON[page.stem](**names)
    names["riskfit"].close()


def readme(printed):
    assert "b_treated" in printed


def tutorial(printed):
    dataset, sentences, effect, site = values(printed)
    assert dataset["rows"] == 120 * 8
    assert "treated" in " ".join(sentences)
    assert Path("crashes.html").read_text().lower().startswith("<!doctype html>")
    assert holds(effect["ratio"], 0.70)
    assert holds(site, site["mean"])


def prepare_data(printed):
    notes, raw_rows, json_rows, crashes, rate = values(printed)
    assert (len(notes), raw_rows, json_rows) == (4, 2, 1)
    assert crashes["zeros"] > 0
    assert holds(rate, rate["events"] / rate["denominator"])


def league_table(printed):
    (levels,) = values(printed)
    assert levels[0]["estimate"]["median"] > levels[-1]["estimate"]["median"]
    assert max(each["rank"]["upper"] - each["rank"]["lower"] for each in levels) > 15
    assert is_svg("funnel.svg")


def did_it_work(printed):
    impact, arms, arm = values(printed)
    assert impact["cmf"]["median"] == pytest.approx(0.70, abs=0.1)
    assert [round(100 * arms["difference"][key]) for key in ("median", "lower", "upper")] == [-13, -29, 3]
    assert (arm["alpha"], arm["beta"]) == (17, 63)
    assert is_svg("prior-and-posterior.svg")


def predict(printed):
    site, regions, new_site = values(printed)
    assert 0 < site["p_threshold"] < 1
    crashes = EXAMPLES["crashes"].table()
    assert all(holds(each, crashes.filter(**each["by"])["crashes"].sum()) for each in regions)
    assert new_site["upper"] > 3 * new_site["lower"]


def stan_programs(printed):
    assert values(printed)[0]["converged"]


def install(printed):
    assert re.fullmatch(r"rf_\S+\n", printed)


def deploy(_):
    assert "kept" in riskfit("keys", "list", "--data-dir=restored").stdout


SHELL = {
    "README": readme,
    "tutorial": tutorial,
    "prepare-data": prepare_data,
    "who-stands-out": league_table,
    "did-it-work": did_it_work,
    "predict": predict,
    "stan-programs": stan_programs,
    "install": install,
    "deploy": deploy,
}


@pages_with("sh")
def test_a_pages_shell_commands_run(page, service, tmp_path, monkeypatch):
    if not (shutil.which("curl") and shutil.which("jq")):
        pytest.skip("The examples need curl and jq.")
    monkeypatch.chdir(tmp_path)
    Path(".venv").symlink_to(sys.prefix)
    Path("stan").symlink_to(ROOT / "stan")
    data_dir = service.data_dir
    if page.stem == "deploy":  # A backup of all that the other tests have stored would be slow.
        data_dir = tmp_path / "data"
        riskfit("keys", "create", "--project=kept", f"--data-dir={data_dir}").check_returncode()
    (functions,) = [code for code in examples(TUTORIAL, "sh") if "api()" in code]
    script = "\n".join(["source .venv/bin/activate", functions, *examples(page, "sh")])
    settings = {"RISKFIT_URL": service.url, "RISKFIT_API_KEY": service.key, "RISKFIT_DATA_DIR": str(data_dir)}
    printed = subprocess.check_output(
        ["bash", "-e", "-o", "pipefail", "-c", script.replace("http://127.0.0.1:8000", service.url)],
        env=os.environ | settings | {"no_proxy": "127.0.0.1"},
        text=True,
    )
    SHELL[page.stem](printed)


def test_no_example_is_in_a_language_that_is_not_run():
    marks = {mark for page in PAGES for mark in re.findall(r"```(\w*)\n.*?```", page.read_text(), re.DOTALL)}
    assert marks == {"python", "sh"}
