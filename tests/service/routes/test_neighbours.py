from datetime import timedelta

import polars as pl
import pytest

from service.store import deletion
from service.store.database import connect

MODEL = {"formula": "y ~ 1 + (1 | zone)", "family": "poisson"}


@pytest.fixture
def given(api):
    table = api.upload(pl.DataFrame({"y": [3, 5, 2, 8, 4, 6], "zone": ["1", "2", "3", "4", "5", "6"]}))
    return table["id"], api.upload(pl.DataFrame({"a": [1, 2, 3, 4, 6], "b": [2, 3, 4, 5, None]}))["id"]


def test_neighbours_stay_for_as_long_as_a_job_names_them(api, service, given):
    table, pairs = given
    job = api.fit(table, MODEL | {"neighbours": pairs})
    refit = api.wait(api.post(f"/v1/jobs/{job['id']}/refits").json())
    assert (refit["status"], refit["model"]["neighbours"]) == ("succeeded", pairs)
    refused = api.delete(f"/v1/datasets/{pairs}")
    assert (refused.status_code, refused.json()["code"]) == (409, "in_use")
    database = connect(service.database_url)
    with database.write() as connection:
        connection.exec_driver_sql(f"UPDATE datasets SET created_at = '2000-01-01' WHERE id = '{pairs}'")
        deletion.delete_old(connection, timedelta(days=7))
    database.close()
    assert api.delete(f"/v1/datasets/{pairs}", params={"cascade": True}).status_code == 204
    assert api.get(job["links"]["self"]).status_code == 404
    assert api.get(f"/v1/datasets/{table}").status_code == 200


def test_another_projects_neighbours_are_not_found(service, given):
    with service.client(service.new_key("next door")) as other:
        table = other.upload(pl.DataFrame({"y": [3, 5], "zone": [1, 2]}))["id"]
        response = other.post("/v1/jobs", json={"dataset": table, "model": MODEL | {"neighbours": given[1]}})
    assert response.status_code == 404


def test_a_label_for_a_column_called_neighbours_does_not_pass_for_the_dataset(api, given):
    table = api.upload(pl.DataFrame({"y": [3, 5, 2, 8], "zone": [1, 2, 3, 4], "neighbours": [1, 2, 2, 2]}))
    api.fit(table, MODEL | {"neighbours": given[1], "labels": {"neighbours": given[0]}})
    assert [api.delete(f"/v1/datasets/{each}").status_code for each in given] == [204, 409]
