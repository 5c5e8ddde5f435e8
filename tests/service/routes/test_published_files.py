"""Files as agencies publish them and as spreadsheets spoil them, from the upload to the stored rows."""

from datetime import date, timedelta

import pandas as pd
import pyreadstat
import pytest

from tests.tables.files import workbook, zipped

DEATHS = [2210, 375, 4108, 1593]
REGISTRY_EXPORT = "\n".join(
    [
        '"Notes"\t"State"\tDeaths',
        *(f'\t"S{at}"\t{count}' for at, count in enumerate(DEATHS)),
        f'"Total"\t\t{sum(DEATHS)}',
        '"---"',
        *(f'"Query parameter {at}: all"' for at in range(60)),
    ]
)
LEADING_TOTAL = f"day,deaths,hurt\n합계,{sum(DEATHS)},{3 * sum(DEATHS) + 6}\n" + "".join(
    f"d{at},{count},{3 * count + at}\n" for at, count in enumerate(DEATHS)
)
WEATHER = ["맑음", "흐림", "안개", "기타"]
KOREAN = "기상상태,사고건수\n" + "".join(f"{label},{at}\n" for at, label in enumerate(WEATHER))
MARCH = [date(2021, 3, day) for day in range(1, 32)]
HALF_CONVERTED = [date(2021, day.day, 3) if day.day <= 12 else f"{day:%d/%m/%Y}" for day in MARCH]
THREE_HEADER_LINES = [
    ["Region", "Deaths", None, "Injuries", None],
    [None, "Heisei 30", "Reiwa 1", "Heisei 30", "Reiwa 1"],
    [None, "(2018)", "(2019)", "(2018)", "(2019)"],
    *([f"R{at}", count, count + 7, 5 * count, 4 * count] for at, count in enumerate(DEATHS)),
]


def upload(api, source, **options):
    return api.post("/v1/datasets", content=source, params=options)


def values(api, dataset, name):
    return [row[name] for row in api.get(f"/v1/datasets/{dataset['id']}/rows").json()["data"]]


def derive(api, dataset, *steps):
    return api.post(f"/v1/datasets/{dataset['id']}/derive", json={"steps": steps}).raise_for_status().json()


def durations(sheet):
    elapsed = sheet.book.add_format({"num_format": "[h]:mm"})
    for row, hours in enumerate([1885.25, 7.5], 1):
        sheet.write_datetime(row, 0, timedelta(hours=hours), elapsed)


NOTED = {
    "notes and a total": (REGISTRY_EXPORT, "Deaths", DEATHS, "lines of notes"),
    "leading total": (LEADING_TOTAL, "deaths", DEATHS, "totals row in line 2"),
    "cp949": (KOREAN.encode("cp949"), "기상상태", WEATHER, "cp949"),
    "durations": (workbook(durations, data=[["flown"]]), "flown", [1885.25, 7.5], "'hours'"),
    "units": ("length,n\n0.7 km,1\n12 km,2\n", "length", [0.7, 12], "'km'"),
    "merged codes": ("code,n\n345.1,1\n345.10,2\n", "code", [345.1, 345.1], "as one number"),
    "rounded IDs": ("id,n\n2.01901E+12,1\n2.01901E+12,2\n", "n", [1, 2], "rounded"),
    "ditto marks": ('id,place,n\n1,York,0\n2,",1\n3,",1\n4,Hull,2\n', "id", [1, 2, 4], "swallowed"),
    "zip": (zipped({"README.txt": "About", "a.csv": "site,n\nA,1\nB,2\n"}), "n", [1, 2], "a.csv"),
}


@pytest.mark.parametrize("case", NOTED)
def test_a_file_gives_the_right_values_and_a_note(api, case):
    source, column, expected, mention = NOTED[case]
    dataset = upload(api, source).raise_for_status().json()
    assert values(api, dataset, column) == expected
    assert mention in " ".join(dataset["notes"])


@pytest.mark.parametrize(
    ("source", "advice", "expected"),
    [
        ("day\n21/03/15\n21/03/16\n", {"date_order": "ymd"}, ["2021-03-15", "2021-03-16"]),
        (
            workbook(data=[["day"], *([day] for day in HALF_CONVERTED)]),
            {"swapped_dates": "restore"},
            [day.isoformat() for day in MARCH],
        ),
        (workbook(data=THREE_HEADER_LINES), {"header_row": 1, "header_rows": 3}, ["R0", "R1", "R2", "R3"]),
    ],
    ids=["year first", "half converted dates", "three header lines"],
)
def test_an_ambiguous_file_is_refused_with_advice_that_leads_to_the_right_table(
    api, source, advice, expected
):
    refused = upload(api, source)
    assert refused.status_code == 422
    assert all(f"{option}={value}" in refused.json()["detail"] for option, value in advice.items())
    dataset = upload(api, source, **advice).raise_for_status().json()
    assert values(api, dataset, dataset["columns"][0]["name"]) == expected


def test_a_date_order_that_does_not_fit_is_refused(api):
    assert upload(api, "day\n21/03/15\n", date_order="mdy").json()["code"] == "wrong_date_order"


def test_serial_numbers_in_a_1904_workbook_count_from_1904(api):
    book = workbook(data=[["day"], [42383]], settings={"date_1904": True})
    assert values(api, upload(api, book, types="day:date").json(), "day") == ["2020-01-15"]


def test_clock_times_compare_by_the_clock(api):
    dataset = upload(api, "Year,Month,Time\n2023,7,6:49\n2023,8,18:00\n2023,9,9:05\n2023,10,21:30\n").json()
    evening = derive(
        api,
        dataset,
        {"op": "filter", "where": 'Time >= "18:00"'},
        {"op": "compute", "into": "hour", "expression": "hour(Time)"},
        {"op": "compute", "into": "start", "expression": "date(Year, Month, 1)"},
    )
    assert values(api, evening, "hour") == [18, 21]
    assert values(api, evening, "start") == ["2023-08-01", "2023-10-01"]


@pytest.mark.parametrize("write", [pyreadstat.write_dta, pyreadstat.write_sav], ids=["Stata", "SPSS"])
def test_a_labelled_file_with_a_column_for_each_year_is_read_and_unpivoted(api, tmp_path, write):
    frame = pd.DataFrame({"road": [1, 2], "n_2019": [3, 4], "n_2020": [5, 6]})
    write(frame, tmp_path / "file", variable_value_labels={"road": {1: "urban", 2: "rural"}})
    dataset = upload(api, (tmp_path / "file").read_bytes()).json()
    stacked = derive(api, dataset, {"op": "unpivot", "prefix": "n_"})
    assert sorted(zip(*(values(api, stacked, name) for name in ("road", "year", "value")), strict=True)) == [
        ("rural", 2019, 4),
        ("rural", 2020, 6),
        ("urban", 2019, 3),
        ("urban", 2020, 5),
    ]
