"""What a frontend asks so that it can question a person, and understand the reply."""

import io
import zipfile

import pytest
import xlsxwriter


def test_a_key_is_told_its_project_and_rights(api, service):
    with service.client(service.new_key("viewers", read_only=True)) as reader:
        assert reader.get("/v1/key").json() == {"project": "viewers", "read_only": True}
    assert api.get("/v1/key").json()["read_only"] is False


def test_typed_numbers_are_read_alone_and_doubt_gives_null(api):
    plain = {"0,43": 0.43, "0.125": 0.125, "1 500": 1500, "1.234,5": 1234.5, "12%": 0.12, " -3 ": -3}
    cases = plain | dict.fromkeys(["1,500", "1.500", "12k", "30 mph", "1e999", "many", ""])
    assert api.post("/v1/numbers", json={"texts": list(cases)}).json()["numbers"] == list(cases.values())


def workbook():
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        for name, rows in (("Notes", 2), ("Crashes", 9)):
            sheet = book.add_worksheet(name)
            sheet.write_column(0, 0, ["site", *"abcdefghi"[:rows]])
            sheet.write_column(0, 1, ["n", *[3] * rows])
    return file.getvalue()


def archive():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as zipped:
        for name in ("a.csv", "b.csv"):
            zipped.writestr(name, f"file,n\n{name},1\n")
    return file.getvalue()


FILES = {
    "dates": (b"day,n\n03/04/2020,1\n05/04/2020,2\n", "3 April 2020"),
    "numbers": (b"site;km\na;1.500\nb;2.250\n", "1500"),
    "no names": (b"1,2\n3,4\n5,7\n", "Data"),
    "total": (b"site,n\na,1\nb,2\nc,4\nTotal,90\n", "A total"),
    "sheets": (workbook(), "Crashes"),
    "members": (archive(), "b.csv"),
}


@pytest.mark.parametrize("name", FILES)
def test_each_answer_to_a_files_question_reads_it_in_another_way(api, name):
    file, words = FILES[name]
    answers = api.post("/v1/datasets", content=file).json()["question"]["answers"]
    assert any(words in each["text"] for each in answers)
    ids = [api.post("/v1/datasets", content=file, params=each["options"]).json()["id"] for each in answers]
    assert len({api.get(f"/v1/datasets/{each}/export").text for each in ids}) == len(answers) == 2
