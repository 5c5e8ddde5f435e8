"""Each page's Python runs as it stands, and gives what the page says it does."""

import re
from pathlib import Path

import pytest

from riskfit.examples import EXAMPLES

DOCS = Path(__file__).resolve().parents[1] / "docs"


def holds(estimate, value):
    return estimate["lower"] < value < estimate["upper"]


def codes(findings):
    return {finding["code"] for finding in findings}


def quick_start(effect, **_):
    assert holds(effect["ratio"], 0.70)
    assert "<h2>Answer</h2>" in Path("crashes.html").read_text()


def client(summary, next_year, **_):
    assert summary["parameters"][1]["name"] == "b_treated"
    assert len(next_year["data"]) == 1


def from_brms(fit, **_):
    assert fit.record["model"]["priors"]["b"] == "normal(0, 1)"


def air_crashes(found, model, change, typical, priors, **_):
    assert typical["data"][-1]["trend"]["rate"] < typical["data"][0]["trend"]["rate"]
    last = {each["name"]: each["shift"] for each in priors["data"]}
    assert last["sd_maker__Intercept"] > 1 > 2 * abs(last["b_scale(year)"])
    binomials = [each for each in found["models"] if each["family"] == "binomial"]
    assert all("overdispersion" in codes(each["findings"]) for each in binomials)
    assert model.record["model"]["family"] == "beta_binomial"
    assert change["difference"]["upper"] < 0


def safer_flying(change, textbook, **_):
    narrow, wide = textbook["data"][0]["ratio"], change["ratio"]
    assert change["mode"] == 2001
    assert holds(wide, 0.55)
    assert narrow["sd"] < wide["sd"]
    assert "overdispersion" in codes(textbook.findings)


def hospitals(risk, effect, league, both, **_):
    assert both["data"][1]["shift"] < -2
    assert (risk["alpha"], risk["beta"]) == (17, 63)
    assert holds(effect["odds_ratio"], 0.61)
    assert max(each["rank"]["upper"] - each["rank"]["lower"] for each in league["data"]) > 15


def sea_grid(plain, inflated, comparison, yearly, warmer, **_):
    assert codes(plain.summary().findings) & {"overdispersion", "excess_zeros"}
    assert comparison["best"] == inflated.id
    assert yearly["ratio"]["lower"] > 1
    assert holds(yearly["ratio"], 1.185)
    assert holds(warmer["ratio"], 1)


def pedestrians(plain, study, model, busier, league, **_):
    assert "spatial_pattern" in codes(plain.summary().findings)
    assert study["method"] == "blocks"
    assert "bym2(tract)" in model.record["model"]["formula"]
    assert holds(busier["ratio"], 1.35)
    assert Path("injuries.png").read_bytes().startswith(b"\x89PNG")
    assert all(abs(int(each["level"][1:3]) - 4) <= 3 for each in league["data"])


def human_factors(scores, placed, rivals, pairs, frugal, **_):
    assert holds(rivals["data"][1]["scores"]["macro_f1"], 0)
    assert not any(each["link"] for each in pairs["data"])
    assert frugal["split"]["training_rows"] == pytest.approx(scores["split"]["training_rows"] / 2, abs=1)
    assert scores["macro_f1"] > scores["baseline"]["macro_f1"]
    assert (placed["cell"], placed["zone"]) == ("3A", "intolerable")


def time_series(coming, alarms, impact, latest, **_):
    assert holds(impact["cmf"], 0.7)
    assert impact["cmf"]["upper"] < 1
    assert holds(coming["total"], 0.7 * 12 * 60)
    assert not any(each["alarm"] for each in alarms["data"])
    assert latest["data"][0]["reason"] == "sudden"


def screening(worst, calibration, **_):
    assert worst["data"][0]["p_worst"] > worst["data"][-1]["p_worst"]
    assert 1 < worst["truly_worst"] < 10
    assert calibration["lower"] > 1


PAGES = [page for page in sorted(DOCS.rglob("*.md")) if "riskfit_client import" in page.read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_examples_run(page, service, tmp_path, monkeypatch):
    EXAMPLES["crashes"].table().write_csv(tmp_path / "crashes.csv")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RISKFIT_URL", service.url)
    monkeypatch.setenv("RISKFIT_API_KEY", service.key)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), names)
    globals()[page.stem.replace("-", "_")](**names)
    names["riskfit"].close()
