import json
import math
import shlex

import pytest

from harness.serving import riskfit, scripted_server
from riskfit.examples import EXAMPLES
from service.cli.summary import figure
from service.stack.data_directory import DataDirectory


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "ward.csv"
    outcomes = ["died", "lived", "lived"] * 4 + ["died", "died", "lived"] * 4
    wards = ["a"] * 12 + ["red"] * 12
    path.write_text("ward,outcome\n" + "".join(f"{a},{b}\n" for a, b in zip(wards, outcomes, strict=True)))
    return path


def test_the_command_that_the_example_prints_recovers_its_true_values(service, tmp_path):
    command = shlex.split(riskfit("example", cwd=tmp_path).stdout.splitlines()[-1])
    fitted = riskfit(*command[1:], "--json", "--seed=1", cwd=tmp_path, RISKFIT_DATA_DIR=str(service.data_dir))
    assert fitted.returncode == 0, fitted.stderr
    found = {parameter["name"]: parameter for parameter in json.loads(fitted.stdout)["summary"]["parameters"]}
    for name, value in EXAMPLES["crashes"].truth.items():
        assert abs(found[name]["mean"] - value) < 3 * found[name]["sd"], name


def test_the_example_does_not_overwrite_a_users_file(tmp_path):
    (tmp_path / "crashes.csv").write_text("mine")
    assert riskfit("example", cwd=tmp_path).returncode == 1
    assert (tmp_path / "crashes.csv").read_text() == "mine"


def test_it_starts_a_service_where_none_runs_and_prints_names_whole(file, tmp_path):
    options = ["--family=bernoulli", "--event=died", "--prior", "b=normal(7, 0.01)", "--seed=5"]
    fitted = riskfit("fit", file, "outcome ~ ward", *options, "--data-dir", tmp_path / "data", COLUMNS="30")
    assert fitted.returncode == 0, fitted.stderr
    [row] = [line.split() for line in fitted.stdout.splitlines() if line.startswith("b_ward[red]")]
    assert float(row[1]) == pytest.approx(7, abs=0.01)
    assert "24 rows, seed 5" in fitted.stdout
    assert not (tmp_path / "data/postgres/postmaster.pid").exists()


def test_an_ordered_response_takes_its_levels_in_the_order_given(service, tmp_path):
    file = tmp_path / "injuries.csv"
    file.write_text("injury\n" + "slight\n" * 40 + '"serious, admitted"\n' * 8 + "fatal\n" * 2)
    options = ["--family=cumulative", "--levels", 'slight, "serious, admitted", fatal', "--json"]
    fitted = riskfit("fit", file, "injury ~ 1", *options, RISKFIT_DATA_DIR=str(service.data_dir))
    assert fitted.returncode == 0, fitted.stderr
    answer = json.loads(fitted.stdout)
    assert answer["job"]["model"]["levels"] == ["slight", "serious, admitted", "fatal"]
    assert answer["summary"]["parameters"][0]["median"] == pytest.approx(math.log(40 / 10), abs=0.15)


def test_a_bad_model_exits_2_with_the_services_advice(service, file):
    remote = {"RISKFIT_URL": service.url, "RISKFIT_API_KEY": service.key}
    refused = riskfit("fit", file, "outcome ~ wrad", "--family=bernoulli", "--event=died", **remote)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "'ward'" in refused.stderr
    assert "Traceback" not in refused.stderr


def test_the_local_key_is_not_sent_to_another_server(service, file):
    with scripted_server(lambda request: None) as (url, requests):
        refused = riskfit(
            "fit", file, "y ~ 1", "--family=poisson", "--data-dir", service.data_dir, RISKFIT_URL=url
        )
    assert refused.returncode == 1
    assert "RISKFIT_API_KEY" in refused.stderr
    assert requests == []


def test_an_address_left_by_a_dead_service_is_not_believed(service, tmp_path):
    (tmp_path / "service.json").write_text((service.data_dir / "service.json").read_text())
    assert DataDirectory(service.data_dir).running().url == service.url
    assert DataDirectory(tmp_path).running() is None


@pytest.mark.parametrize(
    ("value", "sd", "shown"),
    [
        (0.123456, 0.034, "0.123"),
        (1e9 + 0.26, 1.2, "1000000000.3"),
        (-0.0001, 0.5, "0.00"),
        (3.1416e-12, 2e-14, "3.142e-12"),
        (None, None, "-"),
    ],
)
def test_figures_keep_the_digits_that_their_uncertainty_warrants(value, sd, shown):
    assert figure(value, sd) == shown
