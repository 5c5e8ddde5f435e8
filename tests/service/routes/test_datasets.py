import gzip
import io

import polars as pl
import pytest

from harness.real_data import shared_file
from tests.tables.files import parquet, workbook

CSV = "site,crashes\n=SUM(A1),3\nZürich,\n".encode()
ROWS = [{"site": "=SUM(A1)", "crashes": 3}, {"site": "Zürich", "crashes": None}]


def rows_of(api, dataset):
    return api.get(f"/v1/datasets/{dataset['id']}/rows").json()["data"]


def test_every_way_of_uploading_gives_the_same_dataset(api):
    book = workbook(data=[list(ROWS[0]), *(list(row.values()) for row in ROWS)])
    ways = [
        {"json": {"rows": ROWS}},
        {"files": {"file": ("a.xlsx", book)}},
        {"content": parquet(pl.DataFrame(ROWS))},
    ]
    ways += [
        {"content": gzip.compress(CSV), "headers": {"Content-Encoding": "gzip"}},
        {"content": iter([CSV[:9], CSV[9:]])},
    ]
    media = ("text/csv", "application/x-www-form-urlencoded", "application/json")
    for way in ways + [{"content": CSV, "headers": {"Content-Type": each}} for each in media]:
        response = api.post("/v1/datasets", **way)
        assert response.status_code == 201, response.text
        assert response.json()["columns"][1] == {"name": "crashes", "type": "integer", "missing": 1}
        assert rows_of(api, response.json()) == ROWS
        assert api.get(response.headers["Location"]).json() == response.json()


def test_a_dataset_is_named_by_the_query_the_body_or_the_file(api):
    assert api.upload(CSV, name="given")["name"] == "given"
    assert api.post("/v1/datasets", json={"rows": ROWS, "name": "body"}).json()["name"] == "body"
    assert api.post("/v1/datasets", files={"file": ("a.csv", CSV)}).json()["name"] == "a.csv"


def test_options_settle_what_a_problem_names(api):
    source = b"id;x;day\n7;1.500;03/04/2020\n"
    refused = api.post("/v1/datasets", content=source, params={"decimal": "comma"})
    assert (refused.status_code, refused.json()["code"]) == (422, "ambiguous_date")
    for types in ("id:text", '{"id": "text"}', ["id:text", "x:number"]):
        dataset = api.upload(source, decimal=",", date_order="dmy", types=types)
        assert rows_of(api, dataset) == [{"id": "7", "x": 1500, "day": "2020-04-03"}]


@pytest.mark.parametrize(
    "way",
    [
        {"content": CSV, "params": {"decimel": "comma"}},
        {"content": CSV, "params": {"types": "site"}},
        {"content": CSV, "params": {"encoding": "a\0b"}},
        {"files": {"other": ("a.csv", CSV)}},
        {"files": {"file": ("a.csv", CSV)}, "data": {"decimal": "comma"}},
        {"content": b""},
    ],
)
def test_a_faulty_upload_is_a_422(api, way):
    assert api.post("/v1/datasets", **way).status_code == 422


def test_bombs_are_a_413_and_the_service_lives_on(api):
    sparse = workbook(lambda sheet: sheet.write("XFD1048576", 1), data=[["a"], [1]])
    for bomb in (gzip.compress(b"0" * 2**20) * 300, sparse):
        assert api.post("/v1/datasets", content=bomb).status_code == 413
    assert api.get("/healthz").status_code == 200


def test_rows_come_in_pages(api):
    path, seen, after = f"/v1/datasets/{api.upload([{'a': at} for at in range(5)])['id']}/rows", [], {}
    for _ in range(3):
        page = api.get(path, params={"limit": 2} | after).json()
        seen, after = seen + [row["a"] for row in page["data"]], {"after": page["next"]}
    assert (seen, page["next"]) == ([0, 1, 2, 3, 4], None)
    assert api.get(path, params={"after": "-1"}).status_code == 422


def test_exports_keep_a_formula_as_text(api):
    path = f"/v1/datasets/{api.upload(CSV)['id']}/export"
    assert api.get(path).content.decode("utf-8-sig") == "site,crashes\n'=SUM(A1),3\nZürich,\n"
    assert api.get(path, params={"format": "json"}).json() == ROWS
    assert pl.read_parquet(io.BytesIO(api.get(path, params={"format": "parquet"}).content)).to_dicts() == ROWS


def test_a_repeated_upload_with_one_key_is_stored_once(api):
    first, again = (
        api.post(
            "/v1/datasets", files={"file": ("a.csv", CSV)}, headers={"Idempotency-Key": "upload-once"}
        ).json()
        for _ in range(2)
    )
    assert first["id"] == again["id"]


def test_datasets_belong_to_their_project_until_deleted(api, service):
    with service.client(service.new_key("dataset-owner")) as owner:
        dataset = owner.upload(CSV)
        path = f"/v1/datasets/{dataset['id']}"
        assert owner.get("/v1/datasets").json() == {"data": [dataset], "next": None}
        assert owner.get(f"{path}/profile").status_code == 200
        parts = ("", "/rows", "/export", "/profile")
        assert {api.get(path + part).status_code for part in parts} | {api.delete(path).status_code} == {404}
        join = {"steps": [{"op": "join", "dataset": dataset["id"], "on": "site"}]}
        assert api.post(f"/v1/datasets/{api.upload(CSV)['id']}/derive", json=join).status_code == 404
        with service.client(service.new_key("dataset-owner", read_only=True)) as reader:
            assert reader.post(f"{path}/rates", json={"by": "site"}).status_code == 200
            writes = (
                reader.delete(path),
                reader.post("/v1/datasets", content=CSV),
                reader.post(f"{path}/derive", json=join),
            )
            assert {response.status_code for response in writes} == {403}
        assert owner.delete(path).status_code == 204
        assert {owner.get(path + part).status_code for part in parts} == {404}


def test_a_stray_word_is_named_by_the_fit_and_a_used_dataset_is_kept(api):
    lines = [f"{at % 5};{at},5" for at in range(300)]
    model = {"formula": "y ~ x", "family": "poisson"}
    stray = api.upload("\n".join(["y;x", *lines, "1;NA", "2;about 3"]).encode())
    assert (
        "row 302"
        in api.post(
            "/v1/jobs", json={"dataset": stray["id"], "model": model | {"missing": "drop"}}
        ).text.lower()
    )
    clean = api.upload("\n".join(["y;x", *lines]).encode())
    job = api.post("/v1/jobs", json={"dataset": clean["id"], "model": model}).json()
    assert api.delete(f"/v1/datasets/{clean['id']}").status_code == 409
    assert api.delete(f"/v1/datasets/{clean['id']}", params={"cascade": True}).status_code == 204
    assert api.get(f"/v1/jobs/{job['id']}").status_code == 404


@pytest.mark.parametrize(
    ("name", "options", "shape", "cells"),
    [
        ("aircrashdata.csv", {}, (5035, 12), {"Year": 1970, "Fatalities (air)": 8, "Country/Region": None}),
        ("aircraft_crashes.xlsx", {}, (100, 3), {"year": 1944, "num_crashes": 944}),
        ("aircraft_crashes.xlsx", {"sheet": "deaths"}, (100, 3), {"fatalities": 4660}),
        (
            "cenipa_ocorrencia.csv",
            {},
            (14626, 22),
            {"ocorrencia_dia": "2026-04-19", "divulgacao_relatorio_numero": None},
        ),
        (
            "cenipa_aeronave.csv",
            {},
            (14822, 20),
            {"aeronave_tipo_equipamento": "AVIÃO", "aeronave_assentos": 0},
        ),
        ("demostrativo_acidentes_ecoponte.csv", {}, (3129, 24), {"data": "2015-06-01", "km": 327}),
        ("datasus_tabnet_suicide_2018.csv", {}, (3202, 14), {"Março": 0, "Total": 1}),
        ("destatis_46241-0011.csv", {"header_row": 7, "header_rows": 5}, (2240, 100), {"column_1": 2015}),
    ],
)
def test_published_files_read_rightly(api, name, options, shape, cells):
    dataset = api.upload(shared_file(f"data/as_published/{name}"), **options)
    assert (dataset["rows"], len(dataset["columns"])) == shape
    assert rows_of(api, dataset)[0].items() >= cells.items()


@pytest.mark.parametrize(
    ("name", "options", "code"),
    [
        ("destatis_46241-0011.csv", {}, "several_header_rows"),
        ("Accidentes-laborales-fatales-2007-2016.xlsx", {}, "several_sheets"),
        ("Accidentes-laborales-fatales-2007-2016.xlsx", {"sheet": "Tabla0"}, "several_header_rows"),
        (
            "Accidentes-laborales-fatales-2007-2016.xlsx",
            {"sheet": "Tabla0", "header_row": 7, "header_rows": 2},
            "several_tables",
        ),
    ],
)
def test_published_reports_get_a_message_that_names_the_cause(api, name, options, code):
    content = shared_file(f"data/as_published/{name}").read_bytes()
    assert api.post("/v1/datasets", content=content, params=options).json()["code"] == code
