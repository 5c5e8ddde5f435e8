import json
from pathlib import Path

import pytest

from harness.environments import ROOT, environment, run
from tests.analyses.regression.invented import table


@pytest.fixture(scope="module")
def jobs(api):
    rows = table(60)
    dataset = api.upload(rows.with_columns(y=rows["y"] + (3 * rows["x"].exp()).round().cast(int)))
    models = [
        {"formula": f"y | weights(w) ~ {side}", "family": "negbinomial"} for side in ("x + (1 | g)", "1")
    ]
    return [api.fit(dataset, model, sampler={"seed": 1, "draws": 500})["id"] for model in models]


# pip gives Python 3.11 an ArviZ from before the change to DataTree.
@pytest.mark.parametrize(("python", "arviz"), [("3.11", "0.23"), ("3.13", "1.3")])
def test_arviz_agrees_with_the_service_from_the_file_and_the_client(
    python, arviz, jobs, api, service, tmp_path
):
    wanted = "-r", ROOT / "client/pyproject.toml", "--extra", "arviz", f"arviz=={arviz}.*", "matplotlib"
    programs = environment(f"arviz-{arviz}", python, *wanted, "--constraints", ROOT / "requirements/dev.txt")
    settings = {
        "RISKFIT_URL": service.url,
        "RISKFIT_API_KEY": service.key,
        "PYTHONPATH": str(ROOT / "client"),
    }
    script = Path(__file__).with_name("arviz_caller.py")
    found = json.loads(run(programs, "python", script, *jobs, cwd=tmp_path, MPLBACKEND="agg", **settings))

    assert found["version"].startswith(arviz)
    assert found["file"] == found["client"]
    summary = api.get(f"/v1/jobs/{jobs[0]}/summary").json()["parameters"]
    means = {each["name"].replace(",", ", "): each["mean"] for each in summary}
    assert found["file"]["means"] == pytest.approx(means)
    best, other = api.get("/v1/comparisons", params={"jobs": ",".join(jobs)}).json()["data"]
    assert found["file"]["ranking"] == [best["job"], other["job"]] == jobs
    assert found["file"]["elpd"] == pytest.approx(best["elpd"], abs=0.05)
    assert found["file"]["difference"] == pytest.approx(-other["elpd_diff"], abs=0.05)
    assert found["file"]["lines"] > 20
