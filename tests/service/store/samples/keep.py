"""Keeps what jobs store today: `python -m tests.service.store.samples.keep regression study`.

Add a sample when a kind's records change, and never replace a released one: users still hold its like.
A sample is the rows of a job, its dataset, its program and any job that its report cites, as JSON beside
their blobs.
"""

import json
import sys
import tempfile
from itertools import count
from pathlib import Path

import polars as pl
import psycopg

from harness.serving import serving
from tests.analyses.stan_programs.asking import AWKWARD, CALM
from tests.walking import BEFORE_AFTER, CHANGE_POINT, CLASSIFIER, REGRESSION, STUDY, TIME_SERIES, Owner

JOBS = Path(__file__).parent / "jobs"
PROJECT = "samples"
SAMPLER = {"seed": 1, "chains": 2, "draws": 400}
# A `parent` names the kind that is asked.
MODELS = {
    "active_learning": CLASSIFIER | {"initial_share": 0.2, "rounds": 3, "repeats": 2},
    "before_after": BEFORE_AFTER,
    "change_point": CHANGE_POINT,
    "checks": {"parent": "regression"},
    "classifier": CLASSIFIER,
    "cross_validation": {"parent": "regression", "folds": 2, "max_refits": 0},
    "curves": {"parent": "regression", "variable": "x"},
    "effects": {"parent": "regression", "variable": "x", "from": 0, "to": 1},
    "forecast": {"parent": "time_series", "horizon": 3},
    "generated_quantity": {"parent": "stan", "variable": "noisy"},
    "groups": {"parent": "regression", "group": "site"},
    "map": {"latitude": "days", "longitude": "time", "cell_size": 10},
    "prediction": {"parent": "regression"},
    "queries": {"parent": "classifier"},
    # With this many effects, their draws are stored in single precision.
    "regression": REGRESSION | {"formula": "crashes ~ x + (1 + x + time + fatal || site)"},
    "residuals": {"parent": "regression"},
    "screening": {"parent": "regression"},
    "sensitivity": {"parent": "regression"},
    "stan": {"data": CALM | {"y": "x"}},
    "study": STUDY,
    "time_series": TIME_SERIES,
}
# These store draws for each row, so they get fewer rows.
ROWS = {
    "before_after": lambda row: row["period"] % 20 < 8,
    "time_series": lambda row: 36 <= row["period"] < 68,
}
# The tables, in the order that their references need, and the column by which a row belongs to a sample.
TABLES = {
    "datasets": "id",
    "dataset_chunks": "dataset_id",
    "programs": "id",
    "jobs": "id",
    "events": "job_id",
    "results": "job_id",
}


def stored_rows(database_url, ids):
    with psycopg.connect(database_url) as connection:
        for table, column in TABLES.items():
            query = f"SELECT row_to_json(each) FROM {table} AS each WHERE {column} = ANY(%s)"
            found = [row for (row,) in connection.execute(query, [ids])]
            for row in sorted(found, key=lambda row: row.get("created_at", "")):
                if table == "jobs" and row["parent_id"] not in ids:
                    row["parent_id"] = None  # As when the parent has been deleted.
                data = bytes.fromhex(row.pop("data").removeprefix("\\x")) if "data" in row else None
                yield {"table": table, "row": json.dumps(row), "data": data}


def restore(database_url, file):
    """Gives the ID of the sample's job. Samples that were made together share a dataset."""
    kept = pl.read_parquet(file)
    with psycopg.connect(database_url) as connection:
        for table, text, data in kept.rows():
            row = json.loads(text) | ({} if data is None else {"data": f"\\x{data.hex()}"})
            columns = ", ".join(row)
            connection.execute(
                f"INSERT INTO {table} ({columns}) SELECT {columns} "
                f"FROM json_populate_record(NULL::{table}, %s) ON CONFLICT DO NOTHING",
                [json.dumps(row)],
            )
    return json.loads(kept.filter(table="jobs")["row"][0])["id"]


def keep(service, kinds):
    owner, jobs = Owner(service, PROJECT, []), {}

    def job_of(kind):
        if kind not in jobs:
            model = MODELS[kind] | {"kind": kind}
            if "parent" in model:
                model["parent"] = job_of(model["parent"])["id"]
            if kind == "stan":
                with service.client(service.new_key(PROJECT, programs=True)) as author:
                    model["program"] = author.post(
                        "/v1/programs", json={"name": "a", "code": AWKWARD}
                    ).json()["id"]
            dataset = (
                owner.client.upload([*filter(ROWS[kind], owner.rows)]) if kind in ROWS else owner.dataset
            )
            jobs[kind] = owner.client.fit(dataset, model, sampler=SAMPLER)
        return jobs[kind]

    for kind in kinds:
        job = job_of(kind)
        ids = [job["dataset"], job["id"], job["model"].get("program", "")]
        if "study" in job["links"]:
            ids.append(owner.client.get(job["links"]["study"]).json()["recommended"])
        numbered = (JOBS / f"{kind}-{number}.parquet" for number in count(1))
        file = next(file for file in numbered if not file.exists())
        pl.DataFrame(stored_rows(service.database_url, ids), infer_schema_length=None).write_parquet(file)
        print(f"Wrote {file} ({file.stat().st_size:,} bytes)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, serving(Path(folder, "data")) as running:
        keep(running, sys.argv[1:])
