import numpy as np
import pytest

from tests.tables.files import columns, read

SIZES = [4, 1, 3, 6, 2]


def text(rows, separator=","):
    return "\n".join(separator.join(map(str, row)) for row in [("place", "crashes", "hurt"), *rows])


def places(count, rng, mean=30):
    return [(f"p{rng.integers(10**9)}", *rng.poisson([mean, 2 * mean]).tolist()) for _ in range(count)]


def total(name, rows):
    return (name, *(sum(row[at] for row in rows) for at in (1, 2)))


def assert_reads_as(source, rows):
    reading = read(source)
    assert reading.table.rows() == rows
    assert "totals=keep" in " ".join(reading.notes)


@pytest.mark.parametrize(("count", "at"), [(3, 0), (7, 0), (7, 3), (7, 7), (3000, 0), (3000, 2500)])
def test_a_total_is_skipped_wherever_it_stands_and_whatever_it_is_called(count, at):
    rows = places(count, np.random.default_rng(1))
    source = text([*rows[:at], total("Ruritania", rows), *rows[at:]])
    assert_reads_as(source, rows)
    assert read(source, totals="keep").table.height == count + 1


@pytest.mark.parametrize("name", ["Subtotal", "Region {}", "R{} Total"])
@pytest.mark.parametrize("above", [False, True])
@pytest.mark.parametrize("grand", ["none", "first", "last"])
def test_subtotals_and_the_total_over_them_are_skipped(name, above, grand):
    rng = np.random.default_rng(2)
    blocks, lines = [places(size, rng) for size in SIZES], []
    for at, block in enumerate(blocks):
        subtotal = total(name.format(at), block)
        lines += [subtotal, *block] if above else [*block, subtotal]
    rows = [row for block in blocks for row in block]
    overall = [total("Total", rows)]
    assert_reads_as(text({"none": lines, "first": overall + lines, "last": lines + overall}[grand]), rows)


def test_a_lone_subtotal_of_large_figures_is_skipped():
    rows = places(12, np.random.default_rng(3), mean=3000)
    assert_reads_as(text([*rows[:5], total("England", rows[2:5]), *rows[5:]]), rows)


def test_a_total_is_found_through_thousands_separators_and_rounded_shares():
    source = "k;n;share\nAll;1.500;100,0\nA;500;33,3\nB;501;33,4\nC;499;33,2\n"
    assert columns(source)["n"] == [500, 501, 499]


def test_on_weaker_evidence_a_row_stays_with_a_note():
    one_column = read("place,year,n\nA,2020,10\nB,2020,20\nUK,2020,42\nC,2020,5\nD,2020,7\n")
    assert one_column.table.height == 5
    assert "may be a total" in one_column.notes[0]
    two_rows = read("sex,a,b\nMale,1,2\nFemale,3,5\nTotal,4,7\nMale,2,9\nFemale,6,1\nTotal,8,10\n")
    assert two_rows.table.height == 6
    assert "row 3 holds 'Total'" in two_rows.notes[0]


@pytest.mark.parametrize("source", ["k,n\nA,1\nB,1\nC,1\nD,1\nE,4\n", "k,x,y\nA,1,2\nB,2,4\nC,3,6\nD,6,12\n"])
def test_a_small_or_repeated_sum_is_no_evidence(source):
    assert (read(source).table.height, read(source).notes) == (source.count("\n") - 1, [])


@pytest.mark.parametrize("mean", [0.3, 2, 20, 500])
def test_chance_sums_among_skewed_counts_lose_no_row(mean):
    rng = np.random.default_rng(4)
    for count in [15, 40, 300] * 8:
        figures = rng.poisson(mean * rng.lognormal(0, 1, (count, 1)) * [1, 2])
        assert read(text((f"p{at}", *row) for at, row in enumerate(figures))).table.height == count


def test_an_export_loses_its_marked_subtotals_and_pages_of_notes():
    lines = ['"Notes"\t"State"\t"Sex"\tDeaths']
    for state in "ABC":  # a suppressed count keeps the subtotal from adding up
        lines += [f'\t"{state}"\t"F"\t12', f'\t"{state}"\t"M"\t30', f'"Total"\t"{state}"\t\t45']
    lines += ['"Total"\t\t\t135', '"---"', *(f'"Caveat {at}: see above."' for at in range(150))]
    assert columns("\n".join(lines))["Deaths"] == [12, 30] * 3


@pytest.mark.parametrize("margin", ["Total", "UK"])
def test_a_cross_table_keeps_all_its_totals_or_none(margin):
    cells = np.random.default_rng(5).poisson(50, (3, 3, 2))
    cells = np.concatenate([cells, cells.sum(axis=0, keepdims=True)])
    cells = np.concatenate([cells, cells.sum(axis=1, keepdims=True)], axis=1)
    source = "place,mode,a,b\n" + "".join(
        f"{place},{mode},{a},{b}\n"
        for place, block in zip(["N", "S", "W", margin], cells, strict=True)
        for mode, (a, b) in zip(["car", "bus", "foot", "Total"], block, strict=True)
    )
    assert read(source).table.height == 16
    assert "several directions" in read(source).notes[0]
    assert columns(source, totals="drop")["a"] == cells[:3, :3, 0].ravel().tolist()
