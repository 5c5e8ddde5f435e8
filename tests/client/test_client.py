import arviz_stats
import pandas as pd
import polars as pl
import pytest

from riskfit.examples import EXAMPLES
from riskfit_client import Client, RiskfitError

YEARLY = EXAMPLES["yearly"]
MODEL = {"formula": YEARLY.formula, "family": YEARLY.family}


@pytest.fixture(scope="module")
def client(service):
    with Client(service.url, service.new_key("client tests")) as client:
        yield client


@pytest.fixture(scope="module")
def job(client):
    return client.fit(client.upload(YEARLY.table()), MODEL, sampler={"seed": 1})


def test_a_path_rows_and_frames_give_the_same_table(client, tmp_path):
    rows = [{"site": "007", "x": 0.5, "n": 1}, {"site": "7", "x": None, "n": 2}]
    (tmp_path / "t.csv").write_text("site,x,n\n007,0.5,1\n7,,2\n")
    for source in (tmp_path / "t.csv", rows, pd.DataFrame(rows)):
        assert client.get(f"datasets/{client.upload(source)['id']}/rows")["data"] == rows


def test_a_categorical_of_codes_stays_a_category(client):
    codes = pd.DataFrame({"road": pd.Categorical([1, 2]), "n": [1, 2]})
    enum = pl.DataFrame({"road": pl.Series(["1", "2"], dtype=pl.Enum(["1", "2"])), "n": [1, 2]})
    for frame in (codes, codes.set_index("road"), enum):
        assert client.get(f"datasets/{client.upload(frame)['id']}/rows")["data"][0] == {"road": "1", "n": 1}
    assert client.upload(codes, types={"road": "integer"})["columns"][0]["type"] == "integer"


def test_options_reach_the_reader(client):
    dataset = client.upload(b"site;x\n1;1,234\n", types={"site": "text"}, decimal="comma")
    assert client.get(f"datasets/{dataset['id']}/rows")["data"] == [{"site": "1", "x": 1.234}]


def test_the_summary_and_every_form_of_the_draws_agree(job):
    mean = job.summary().to_pandas().set_index("name").loc["b_new_rules", "mean"]
    assert job.draws_to_polars()["b_new_rules"].mean() == pytest.approx(mean)
    some = job.draws_to_pandas(["b_new_rules", "shape"])
    assert list(some) == ["chain", "draw", "b_new_rules", "shape"]
    assert some["b_new_rules"].mean() == pytest.approx(mean)
    assert arviz_stats.summary(job.to_arviz()).loc["b_new_rules", "mean"] == pytest.approx(mean, abs=0.01)


def test_predictions_come_back_in_the_rows_order(job):
    means = job.predict(pd.DataFrame({"new_rules": [1, 1], "flights": [10.0, 1.0]})).to_polars()["mean"]
    assert means[0] == pytest.approx(10 * means[1])


def test_a_named_call_acts_once_and_listing_crosses_pages(client, job):
    stages = []
    first, again = (client.submit(job.record["dataset"], MODEL, idempotency_key="nightly") for _ in range(2))
    assert first.id == again.id
    first.wait(lambda stage, fraction: stages.append(fraction))
    assert stages == sorted(stages)
    assert stages[-1] == 1
    assert {found.id for found in client.jobs(limit=1)} == {job.id, first.id}
    assert client.compare(job, first)["best"] is None


def test_jobs_and_datasets_are_found_by_name(client, job):
    job.rename("Yearly")
    assert [each.id for each in client.jobs(name="Yearly")] == [job.id]
    dataset = client.upload([{"x": 1}], name="One row")
    assert list(client.datasets(search="ONE")) == [dataset]


def test_asking_for_a_refit_gives_its_job(client, job):
    refit = client.job(job.ask("refits", sampler={"chains": 2})["id"])
    assert (refit.status, refit.record["parent"]) == ("succeeded", job.id)
    assert refit.loo(pointwise=True).to_polars().height == YEARLY.table().height


def test_a_refusal_carries_the_services_advice(client, job):
    with pytest.raises(RiskfitError, match="'flights'") as caught:
        client.fit(job.record["dataset"], {"formula": "accidents ~ flihgts", "family": "poisson"})
    assert caught.value.status == 422


def test_a_plot_is_saved_in_the_format_that_its_path_names(job, tmp_path):
    job.plot("forest", tmp_path / "forest.PNG")
    job.plot("trace", tmp_path / "trace.json", parameters=["b_Intercept"])
    assert (tmp_path / "forest.PNG").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "trace.json").read_text().count("b_") == 1
    with pytest.raises(ValueError, match="svg"):
        job.plot("forest", tmp_path / "forest.pdf")
