import json
from pathlib import Path

import pytest

from harness.environments import environment, run
from riskfit.examples import EXAMPLES


def test_a_client_is_generated_with_no_warning_and_runs_a_fit(service, tmp_path):
    # It needs an older httpx than the service has.
    programs, key = (
        environment("generator", "3.11", "openapi-python-client==0.29.*"),
        service.new_key("generated"),
    )
    (tmp_path / "config.yml").write_text("package_name_override: riskfit_api")
    options = "--url", f"{service.url}/openapi.json", "--config", "config.yml", "--fail-on-warning"
    run(programs, "openapi-python-client", "generate", *options, "--output-path", "made", cwd=tmp_path)
    table = EXAMPLES["crashes"].table().select("crashes", "treated")
    table.write_csv(tmp_path / "crashes.csv")
    settings = {"RISKFIT_URL": service.url, "RISKFIT_API_KEY": key, "PYTHONPATH": str(tmp_path / "made")}
    script = Path(__file__).with_name("generated_caller.py")
    found = json.loads(run(programs, "python", script, cwd=tmp_path, **settings))

    second, first = found["jobs"]
    assert (found["first"], found["second"]) == ([first, "poisson", "overdispersion"], [second, "succeeded"])
    assert found["prediction"] == pytest.approx(table.filter(treated=1)["crashes"].mean(), rel=0.01)
    assert found["problem"] == "not_found"
    with service.client(key) as api:
        assert found["means"] == [
            each["mean"] for each in api.get(f"/v1/jobs/{first}/summary").json()["parameters"]
        ]
        document = api.get("/openapi.json").json()
    operations = {each["operationId"] for path in document["paths"].values() for each in path.values()}
    assert {path.stem for path in tmp_path.glob("made/riskfit_api/api/*/*.py")} == {*operations, "__init__"}
