import polars as pl
import pytest

from harness.deployment import deployed
from riskfit.jobs import Sampler
from service.store import datasets, jobs
from service.store.database import new_id


@pytest.fixture(scope="session")
def idle(tmp_path_factory):
    """Postgres with no API or worker on it."""
    with deployed(tmp_path_factory.mktemp("store")) as running:
        yield running


@pytest.fixture
def database(idle):
    idle.sql("DELETE FROM jobs; DELETE FROM datasets; DELETE FROM aliases")
    return idle.database


@pytest.fixture
def add_job(database):
    def add(project="a", inline=False, **columns):
        job_id, dataset_id = new_id("job"), new_id("ds")
        empty = {"metadata": {}, "model": {}, "model_as_submitted": {}, "inputs": [], "links": []}
        plain = {"kind": "toy", "parent_id": None, "needs_parent": False, "sampler": Sampler().model_dump()}
        with database.write() as connection:
            table = datasets.pack_table(pl.DataFrame({"x": [1]}))
            datasets.insert_dataset(connection, project, dataset_id, table, inline=inline)
            jobs.insert_job(
                connection, job_id, empty | plain | {"project": project, "dataset_id": dataset_id} | columns
            )
        return job_id

    return add
