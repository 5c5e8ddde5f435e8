import polars as pl
import pytest
from polars.testing import assert_frame_equal

from harness.real_data import shared_file


def ask(api, dataset, route, **body):
    return api.post(f"/v1/datasets/{dataset['id']}/{route}", json=body)


def derive(api, dataset, *steps):
    response = ask(api, dataset, "derive", steps=steps)
    assert response.status_code == 201, response.text
    return response.json()


def table_of(api, dataset):
    return pl.read_parquet(
        api.get(f"/v1/datasets/{dataset['id']}/export", params={"format": "parquet"}).content
    )


def test_a_derived_dataset_records_its_lineage_and_outlives_its_parent(api):
    parent = api.upload([{"year": 2000 + at // 2, "crashes": at} for at in range(12)])
    child = derive(api, parent, {"op": "filter", "where": "year > 2000"})
    assert (child["parent"], child["steps"][0]["rows_removed"]) == (parent["id"], 2)
    api.delete(f"/v1/datasets/{parent['id']}")
    assert api.get(f"/v1/datasets/{child['id']}").json() == child
    assert api.get(f"/v1/datasets/{child['id']}/profile").json()["columns"][1]["mean"] == 6.5
    first, second, *_ = ask(api, child, "rates", events="crashes", by="year").json()["data"]
    assert (first["group"], first["rate"], second["change"]["difference"]) == ({"year": 2001}, 2.5, 2)
    assert first["trend"]["lower"] < first["trend"]["rate"] < first["trend"]["upper"]


@pytest.mark.parametrize(
    ("step", "mention"),
    [
        ({"op": "filter", "where": "__import__('os').system('id')"}, "position"),
        ({"op": "filter", "where": "yaer > 1"}, "'year'"),
        ({"op": "filter", "wher": "year > 1"}, "'where'"),
        ({"op": "pivot"}, "aggregate"),
        ({"op": "compute", "into": "a\0", "expression": "1"}, "control"),
    ],
)
def test_a_faulty_step_is_a_422_that_says_why(api, step, mention):
    response = ask(api, api.upload([{"year": 2000}]), "derive", steps=[step])
    assert response.status_code == 422
    assert mention in response.json()["detail"]


def test_one_call_prepares_the_air_crashes(api):
    names = {
        "Year": "year",
        "Aircraft Manufacturer": "aircraft_manufacturer",
        "Fatalities (air)": "fatalities",
    }
    expected = pl.read_csv(shared_file("data/aircrashes.csv"))
    prepared = derive(
        api,
        api.upload(shared_file("data/as_published/aircrashdata.csv")),
        {"op": "rename", "columns": names | {"Aboard": "aboard"}},
        {"op": "filter", "where": "aboard > 0 and fatalities <= aboard"},
        {"op": "standardise", "column": "year", "into": "year_scaled"},
        {"op": "filter", "where": "year > 1975"},
        {"op": "keep_groups", "by": "aircraft_manufacturer", "min_rows": 10},
        {"op": "select", "columns": expected.columns},
    )
    assert [step["rows_after"] for step in prepared["steps"]] == [5035, 5013, 5013, 2188, 1766, 1766]
    assert_frame_equal(table_of(api, prepared), expected, check_row_order=False, abs_tol=1e-7)
    by_maker = ask(
        api, prepared, "rates", events="fatalities", trials="aboard", by="aircraft_manufacturer"
    ).json()
    totals = expected.group_by("aircraft_manufacturer").sum().sort("aircraft_manufacturer")
    assert [row["rate"] for row in by_maker["data"]] == pytest.approx(totals["fatalities"] / totals["aboard"])


def test_one_call_grids_the_shipping_accidents_for_a_zero_inflated_model(api):
    accidents = pl.read_csv(shared_file("data/helcom_accidents.csv"), infer_schema_length=None)
    located = accidents.drop_nulls(["latitude", "longitude", "year"])
    grid = derive(
        api,
        api.upload(shared_file("data/helcom_accidents.csv")),
        {"op": "bin", "column": "latitude", "width": 2, "into": "lat"},
        {"op": "bin", "column": "longitude", "width": 4, "into": "lon"},
        {
            "op": "aggregate",
            "by": ["lat", "lon", "year"],
            "columns": {"accidents": "count()"},
            "missing": "drop",
        },
        {"op": "complete", "by": [["lat", "lon"]], "time": "year"},
    )
    cells = located.select(pl.col("latitude") // 2, pl.col("longitude") // 4).n_unique()
    assert (grid["rows"], table_of(api, grid)["accidents"].sum()) == (cells * 35, located.height)
    model = {"formula": "accidents ~ scale(year) + (1 | lat:lon)", "family": "zero_inflated_negbinomial"}
    job = api.fit(grid, model, sampler={"seed": 1})
    assert api.get(f"/v1/jobs/{job['id']}/summary").json()["rows_used"] == grid["rows"]


def test_years_with_no_dates_never_pass_for_months_with_no_accidents(api):
    accidents = api.upload(shared_file("data/helcom_accidents.csv"))
    monthly, count = {"op": "period", "column": "date", "every": "month"}, {"op": "aggregate", "by": "date"}
    for refused in (
        ask(api, accidents, "derive", steps=[monthly, count]),
        ask(api, accidents, "rates", by="date"),
    ):
        assert (refused.status_code, refused.json()["code"]) == (422, "missing_keys")
        assert "1,348 rows" in refused.json()["detail"]
    filled = derive(api, accidents, monthly, count | {"missing": "drop"}, {"op": "complete", "time": "date"})
    assert "had no rows at all" in filled["notes"][1]


CODES = "icd9,cases,age,died\n" + "".join(
    f"{code},{at % 7},{20 + at % 31},{at % 3 // 2}\n"
    for at, code in enumerate(["345.1", "345.10", "812.0", "9"] * 30)
)


def upload_codes(api, **options):
    return api.post("/v1/datasets", content=CODES, params=options).json()


@pytest.mark.parametrize(
    "model",
    [
        {"formula": "cases ~ (1 | icd9)", "family": "poisson"},
        {"formula": "cases ~ (1 | icd9:died)", "family": "poisson"},
        {"formula": "cases ~ factor(icd9)", "family": "poisson"},
        {"kind": "study", "outcome": "cases", "group": "icd9"},
        {"kind": "classifier", "target": "died", "features": ["icd9", "age"], "categorical": ["icd9"]},
    ],
)
def test_codes_that_were_merged_cannot_be_a_group_until_their_type_is_given(api, model):
    def validate(dataset):
        return api.post("/v1/jobs/validate", json={"dataset": dataset["id"], "model": model})

    refused = validate(upload_codes(api))
    assert (refused.status_code, refused.json()["code"]) == (422, "merged_codes")
    assert "types=icd9:text" in refused.json()["detail"]
    assert validate(upload_codes(api, types="icd9:text")).status_code == 200


def test_merged_codes_are_followed_through_derive_and_still_serve_as_numbers(api):
    dataset = upload_codes(api)
    assert dataset["columns"][0]["merged_spellings"] == ["345.1", "345.10"]
    job = {"dataset": dataset["id"], "model": {"formula": "cases ~ icd9", "family": "poisson"}}
    assert api.post("/v1/jobs/validate", json=job).status_code == 200
    kept = derive(
        api,
        dataset,
        {"op": "filter", "where": "age > 20"},
        {"op": "rename", "columns": {"icd9": "code"}},
        {"op": "compute", "into": "label", "expression": "text(code)"},
        {"op": "compute", "into": "chapter", "expression": "floor(code)"},
    )
    for name, status in (("code", 422), ("label", 422), ("chapter", 200)):
        assert ask(api, kept, "rates", by=[name], events="cases").status_code == status
    assert (
        ask(api, kept, "derive", steps=[{"op": "aggregate", "by": "code"}]).json()["code"] == "merged_codes"
    )


def test_a_field_of_another_step_is_not_suggested(api):
    step = {"op": "compute", "into": "x", "expresion": "1", "columns": []}
    detail = ask(api, upload_codes(api), "derive", steps=[step]).json()["detail"]
    assert "Did you mean 'expression'?" in detail
    assert "Did you mean 'columns'?" not in detail
