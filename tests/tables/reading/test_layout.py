import csv
import gzip
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from riskfit.tables.limits import DEFAULT_LIMITS
from riskfit.tables.reading.delimited import delimited_grid
from riskfit.tables.reading.options import ReadOptions
from tests.tables.files import columns, read, refusal

CLEAN = "site,crashes,rate\nSão Paulo,3,0.5\nOslo,12,1.25\nBern,7,2\nRoma,1,4\n"
TABLE = {"site": ["São Paulo", "Oslo", "Bern", "Roma"], "crashes": [3, 12, 7, 1], "rate": [0.5, 1.25, 2, 4]}
HEADER, BODY = CLEAN.split("\n", 1)

PLAIN = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "gzip": gzip.compress(CLEAN.encode()),
    "blank lines at the end": CLEAN + "\n\n",
    "quotes after spaces": CLEAN.replace("Oslo,12", '"Oslo", "12"'),
}
NOTED = {
    "decimal commas": (CLEAN.replace(",", ";").replace(".", ","), "decimal mark"),
    "utf-16": (CLEAN.encode("utf-16"), "utf-16"),
    "utf-16 with no mark": (CLEAN.encode("utf-16-le"), "utf-16"),
    "windows-1252": (CLEAN.encode("cp1252"), "windows-1252"),
    "decomposed accents": (CLEAN.replace("ã", "a\u0303"), "accents"),
    "stray spaces": (CLEAN.replace("Oslo,12", "Oslo\u00a0,12 "), "spaces"),
    "title": ("Crashes\n" + CLEAN, "'Crashes'"),
    "padded title": ("Crashes,,\n,,\n" + CLEAN, "'Crashes'"),
    "title with commas": ("Crashes, by site, 2020\n\n" + CLEAN, "by site"),
    "export details": ("Exported,2021-03-04\nBy,Roads\n" + CLEAN, "Exported"),
    "separator line": ("sep=;\n" + CLEAN.replace(",", ";"), "separator"),
    "units": (f"{HEADER}\n,(n),(%)\n{BODY}", "units"),
    "empty row": (CLEAN.replace("Bern", ",,\n\nBern"), "2 empty lines"),
    "empty column": (CLEAN.replace(",", ",,"), "empty columns"),
    "closing separator": (CLEAN.replace("\n", ",\n"), "empty column"),
    "repeated header": (CLEAN.replace("Bern", HEADER + "\nBern"), "repeated the header"),
    "joined files": (CLEAN.replace("Bern", "\ufeffsite, crashes, rate\nBern"), "repeated the header"),
    "a rule": (f"{HEADER}\n----,-------,----\n{BODY}", "line 2"),
    "averages": (CLEAN + "Average,5.8,1.94\n", "Average"),
    "totals, then averages": (CLEAN + "Total,23,7.75\nMean,5.75,1.9\n", "Total 23"),
    "totals": (CLEAN + "Total,23,7.75\n", "totals"),
    "totals with an average": (CLEAN + "TOTAL:,23,1.94\n", "totals"),
    "unlabelled totals": (CLEAN + ",23,7.75\n", "totals"),
    "totals under another label": (CLEAN + "All sites,23,7.75\n", "totals"),
    "footnotes": (CLEAN + "\nSource: Roads, 2020\n* provisional\n", "2 lines of notes"),
    "a sentence below": (CLEAN + "Figures for the last year are provisional,,\n", "provisional"),
    "code fence": (f"```csv\n{CLEAN}```\n", "```"),
}


@pytest.mark.parametrize("source", PLAIN.values(), ids=PLAIN)
def test_other_ways_of_saving_give_the_same_table(source):
    assert columns(source) == TABLE
    assert read(source).notes == []


@pytest.mark.parametrize(("source", "mention"), NOTED.values(), ids=NOTED)
def test_what_is_skipped_or_converted_is_noted(source, mention):
    assert columns(source) == TABLE
    assert mention in " ".join(read(source).notes)


@pytest.mark.parametrize(
    ("source", "code", "options"),
    [
        (CLEAN + "Total,40,9\n", "ambiguous_totals", {"totals": "drop"}),
        (CLEAN + "\nport,ships\nKiel,4\nOulu,2\n", "several_tables", {"range": "A1:C5"}),
        ("".join(f"{line},,{line}\n" for line in CLEAN.split("\n")[:-1]), "several_tables", {"range": "A:C"}),
        ("place,count,count\n" + CLEAN, "several_header_rows", {"header_row": 2}),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(source, code, options):
    error = refusal(source)
    assert error.code == code
    assert all(f"{name}={value}" in error.detail or name in error.detail for name, value in options.items())
    assert columns(source, **options) == TABLE


@pytest.mark.parametrize("row", ["Oslo,12", "Oslo,12,1,25", "Oslo, NO,12,", "Oslo"])
def test_a_ragged_row_is_named(row):
    error = refusal(CLEAN.replace("Oslo,12,1.25", row))
    assert (error.code, error.detail[:14]) == ("ragged_row", "Row 2 (line 3:")


def test_a_file_cut_short_is_refused_unless_padding_is_asked_for():
    assert refusal(CLEAN + "Wien,4").code == refusal(CLEAN + "Wi").code == "ragged_row"
    assert columns(CLEAN + "Wien,4", ragged="pad")["rate"][-1] is None


def test_a_long_file_with_a_title_is_checked_throughout():
    lines = [f'"Site\n{at}",{at},' for at in range(60_000)]
    for title in ("A title", "A title of more length"):
        table = read("\n".join([title, HEADER, *lines, "Source: Roads"])).table
        assert table["crashes"].to_list() == list(range(60_000))
    lines[9_999] = "Oslo,1"
    assert refusal("\n".join(["A title", HEADER, *lines])).detail.startswith("Row 10000 ")


def test_an_unclosed_quote_swallows_no_rows():
    assert refusal(CLEAN.replace("Oslo", '"Oslo')).detail.startswith("Line 3")
    assert refusal('a,b\n1,"Oslo\n2,"Bern\n3,Roma\n').code == "bad_quotes"
    assert refusal('a,b\n1,"Oslo\n2,"Bern"\n3,Roma\n').code == "bad_quotes"


def test_an_inch_mark_is_part_of_its_cell():
    assert columns('a,b\n1,5" pipe\n2,6" pipe\n')["b"] == ['5" pipe', '6" pipe']


def test_duplicate_names_are_refused_or_numbered():
    assert "duplicates=number" in refusal("a,a ,a_2\n1,2,3\n").detail
    assert columns("a,a ,a_2\n1,2,3\n", duplicates="number") == {"a": [1], "a_3": [2], "a_2": [3]}


def test_a_first_row_of_data_is_not_taken_for_names():
    assert "header_row=0" in refusal("A,1\nB,2\n").detail
    assert columns("A,1\nB,2\n", header_row=0) == {"column_1": ["A", "B"], "column_2": [1, 2]}


@pytest.mark.parametrize("source", ["When,What\nyear,n\n2001,3\n", "When,What,\nyear,n,km\n2001,3,4\n"])
def test_names_under_a_line_of_groups_are_not_taken_for_units(source):
    assert refusal(source).code == "several_header_rows"


def test_years_may_be_names():
    assert list(columns("site,2019,2020\nA,1,2\nB,3,4\n")) == ["site", "2019", "2020"]


def test_several_header_lines_are_joined_across_merged_cells():
    joined = columns("site,Men,,Women,\n,n,%,n,%\nA,1,2,3,4\n", header_row=1, header_rows=2)
    assert list(joined) == ["site", "Men / n", "Men / %", "Women / n", "Women / %"]


def test_a_last_row_that_is_an_observation_is_kept():
    for ending in ("Total,2,1", "Middle East,,", "Wien,30,9", ",2,1"):
        assert read(f"{CLEAN}{ending}\n").table.height == 5
    assert columns("damage,cost\nTotal,5\nMinor,1\nTotal,6\n")["cost"] == [5, 1, 6]


@pytest.mark.parametrize("first", ["(blank),-,-", ",-,-", "(unknown),,"])
def test_a_first_row_with_no_figures_is_not_taken_for_units(first):
    assert columns(f"{HEADER}\n{first}\n{BODY}")["crashes"] == [None, *TABLE["crashes"]]


def test_a_first_line_of_dashes_with_no_labels_is_taken_for_units():
    assert columns("site,kind,n,km\n,,-,-\nA,x,1,2\nB,y,3,4\n")["n"] == [1, 3]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.text('a,"\n', max_size=3), min_size=1, max_size=4), min_size=1, max_size=5))
def test_lines_of_any_length_are_split_as_the_csv_module_wrote_them(rows):
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    grid = delimited_grid(text.getvalue(), ReadOptions(separator="comma"), DEFAULT_LIMITS, None)
    width = max(map(len, rows))
    assert grid.cells.rows() == [
        (*(cell or None for cell in row), *[None] * (width - len(row))) for row in rows
    ]
    assert [line.fields for line in grid.lines(0)] == list(map(len, rows))


def test_a_label_such_as_average_is_kept_where_it_is_no_average():
    assert columns("rating,n\nGood,10\nPoor,4\nAverage,25\n")["n"] == [10, 4, 25]


def test_subtotals_are_pointed_out():
    assert "row 3 holds 'North Total'" in read("area,n\nA,1\nB,2\nNorth Total,3\nC,1\n").notes[0]


def test_letters_are_never_replaced():
    source = "town,n\nMünster,1\nKöln,2\n".encode("cp850")
    assert refusal(source, encoding="utf-8").code == "bad_encoding"
    assert columns(source, encoding="cp850")["town"] == ["Münster", "Köln"]


@pytest.mark.parametrize(
    ("encoding", "places"),
    [
        ("cp1252", "Tromsø Bodø Ålesund"),
        ("cp1252", "Isère Rhône"),
        ("cp1250", "Łódź Kraków"),
        ("cp1254", "İstanbul Muğla"),
        ("cp1251", "Москва Тверь"),
        ("cp1253", "Αθήνα Πάτρα"),
        ("cp949", "서울 부산"),
        ("gb18030", "北京 上海"),
        ("cp932", "東京都 大阪府"),
    ],
)
def test_the_usual_encodings_are_told_apart(encoding, places):
    source = "place,n\n" + "".join(f"{place},1\n" for place in places.split())
    assert columns(source.encode(encoding))["place"] == places.split()


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        *(("cp1252", name) for name in ("año", "Unfälle", "døde", "città", "vítimas", "cost (£)", "°C")),
        ("cp1251", "год"),
    ],
)
def test_one_accented_name_is_read_above_many_plain_rows(encoding, name):
    source = f"{name};road\n" + "".join(f"{2000 + at};North\n" for at in range(300))
    assert next(iter(columns(source.encode(encoding)))) == name


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(encoding):
    assert columns(("a,b\n" + "x,1\n" * 60_000 + "São Paulo,2\n").encode(encoding))["a"][-1] == "São Paulo"


def test_pound_signs_alone_are_not_taken_for_letters():
    assert columns("k,cost\na,£5\nb,£70\n".encode("cp1252"))["cost"] == [5, 70]


def test_rows_that_ditto_marks_swallow_are_pointed_out():
    assert "line 3 seems to have swallowed" in read('a,b,c\n1,Oslo,0\n2,",1\n3,",1\n4,Bern,0\n').notes[0]
    assert "2 rows lost" in read('a;b\n1;Oslo\n2;"\n3;Bern\n4;"\n').notes[0]
    assert read('a,b,c\n1,"Main St, 4\nOslo",0\n2,"two\nlines",1\n').notes == []


@pytest.mark.parametrize("years", ["(2010),(2011)", "2010,2015,2020"])
def test_a_line_of_years_under_the_names_is_not_taken_for_figures(years):
    count = years.count(",") + 1
    source = f"kind{',Deaths' * count}\n,{years}\n" + "".join(f"{kind}{',4' * count}\n" for kind in "ABC")
    assert "header_row=1 with header_rows=2" in refusal(source).detail
    assert read(source, header_row=1, header_rows=2).table.height == 3
    assert read("k,opened,closed,n\nA,2010,2011,2012\nB,2001,2005,2003\nC,1999,2000,7\n").table.height == 3


def test_one_column_of_decimal_commas_is_one_column():
    assert columns("x\n1,5\n2\n3,25\n") == {"x": [1.5, 2, 3.25]}
    assert "separator=none" in refusal("name\nSmith, A\nDoe, B\n").detail


@pytest.mark.parametrize("source", ["", "\n \n", "a,b\n", ",,\n,,\n", '{"rows": []}', "[{}]"])
def test_a_file_with_no_rows_is_refused(source):
    assert refusal(source).code == "no_rows"


def test_a_named_encoding_is_used_or_refused():
    assert columns("a\n1 Юг".encode("cp1251"), encoding="cp1251") == {"a": ["1 Юг"]}
    assert refusal("a\nã\n".encode("cp1252"), encoding="utf-8").code == "bad_encoding"
    assert refusal("a\nb\n", encoding="klingon").code == "bad_encoding"
