import io
import zipfile

import pytest

from riskfit.errors import TooLargeError
from riskfit.tables.limits import Limits
from tests.tables.files import columns, read, refusal, workbook, zipped

CSV, TABLE = "a,b\n1,2\n", {"a": [1], "b": [2]}
CLUTTER = {"__MACOSX/._data.csv": "\0", ".DS_Store": "\0", "d/": "", "d/Thumbs.db": "\0", "~$data.xlsx": "\0"}


@pytest.mark.parametrize(
    "members",
    [
        {"data": CSV},
        {"d/data.csv": CSV} | CLUTTER,
        {"README.txt": "About", "guide.pdf": "%PDF-", "data.txt": CSV},
        {"data.xlsx": workbook(data=[["a", "b"], [1, 2]])},
    ],
)
def test_the_one_table_in_a_zip_is_read_and_named(members):
    assert columns(zipped(members)) == TABLE
    assert "from the zip archive" in read(zipped(members)).notes[0]


def test_several_tables_in_a_zip_are_a_choice():
    archive = zipped({"2019.csv": "a\n9\n", "2020.csv": CSV})
    assert "member=2019.csv" in refusal(archive).detail
    assert columns(archive, member="2020.csv") == TABLE
    assert "Did you mean '2020.csv'" in refusal(archive, member="2020.cs").detail
    assert refusal(CSV, member="2020.csv").code == "unknown_member"


def test_a_zip_that_unpacks_past_the_limit_is_not_opened():
    assert isinstance(refusal(zipped({"a.csv": "0" * 2**21}), limits=Limits(max_upload_mb=1)), TooLargeError)


def test_a_zip_that_cannot_be_opened_gets_a_message():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("a.csv", CSV)
    whole = zipped({"a.csv": CSV * 50})
    for source in (buffer.getvalue(), whole[:-12], whole[:37] + b"\xff" * 4 + whole[41:]):
        assert refusal(source).code == "unreadable_file"
    assert refusal(zipped(CLUTTER)).code == refusal(zipped({})).code == "no_rows"
