"""What earlier jobs stored still answers. If a change breaks this, migrate the data and keep the sample."""

from pathlib import Path

import polars as pl
import pytest
from sqlalchemy import insert

from riskfit.analyses import all_kinds
from riskfit.analyses.before_after.impact import read_impact
from riskfit.analyses.change_points.changes import read_changes
from riskfit.analyses.predictions import PredictionOptions
from riskfit.examples import EXAMPLES
from riskfit.posterior.comparison import compare
from riskfit.posterior.diagnostics import Diagnostics
from riskfit.posterior.loo import LooRow
from riskfit.posterior.summary import read_summary
from service.store.blobs import Cache
from service.store.results import StoredResults
from service.store.schema import results


@pytest.fixture
def sample(database, add_job):
    def restore(name):
        job_id = add_job()
        blobs = pl.read_parquet(Path(__file__).parent / f"samples/{name}.parquet").to_dicts()
        with database.write() as connection:
            connection.execute(insert(results), [{"job_id": job_id, **blob} for blob in blobs])
        return StoredResults(database, Cache(10**8), job_id)

    return restore


def means(stored):
    return {parameter.name: parameter.mean for parameter in read_summary(stored).parameters}


def predicted(kind, stored, **row):
    return (
        all_kinds()[kind].prediction.predict(stored, pl.DataFrame([row]), PredictionOptions(), 1).data[0].mean
    )


def test_a_stored_regression_is_summarised_compared_and_predicts(sample):
    stored = sample("regression-1")
    assert means(stored)["b_lighting[unlit]"] == pytest.approx(0.44738, abs=1e-5)
    assert Diagnostics.model_validate(stored.document("diagnostics")).converged
    assert len([LooRow(**row) for row in stored.frame("pointwise").to_dicts()]) == 40
    compared = compare({"a": stored, "b": sample("regression-1")})
    assert [job.elpd for job in compared.data] == pytest.approx([-103.02872] * 2)
    # The mean over the stored draws of 5 exp(intercept + unlit + year's term + the site's effect).
    row = {"site": "S002", "year": 2024, "lighting": "unlit", "traffic": 5.0}
    assert predicted("regression", stored, **row) == pytest.approx(1.5788315)


def test_a_stored_change_point_job_gives_its_change_and_predicts(sample):
    stored = sample("change_point-1")
    (change,) = read_changes(stored).data
    assert (change.mode, change.after.mean) == (2001, pytest.approx(1.5664627))
    assert means(stored)["rate[1]"] == pytest.approx(3.0396845)
    assert Diagnostics.model_validate(stored.document("diagnostics")).converged
    # The mean over the stored paths of 10 times the rate in 2020.
    assert predicted("change_point", stored, year=2020, flights=10.0) == pytest.approx(15.607438)


def test_a_stored_before_and_after_job_gives_its_impact(sample):
    stored = sample("before_after-1")
    impact, treated = read_impact(stored), EXAMPLES["crashes"].table().head(64).filter(treated=1)
    assert (impact.observed, len(impact.sites)) == (treated["crashes"].sum(), treated["site"].n_unique())
    assert impact.cmf.median == pytest.approx(0.9892796)
