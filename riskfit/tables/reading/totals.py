"""Rows of totals and averages, which are no observations."""

import re
from itertools import takewhile

import numpy as np
import polars as pl

from riskfit.arrays import Bools, Floats, Ints
from riskfit.errors import Doubt, InputError
from riskfit.tables.limits import no_rows
from riskfit.tables.reading.cells import TOTAL
from riskfit.tables.reading.grid import (
    LINES_SEARCHED,
    Grid,
    Line,
    is_value,
    is_word,
    says_total,
    value_columns,
)
from riskfit.tables.reading.numbers import numbers_or_null
from riskfit.tables.reading.options import Decimal, ReadOptions
from riskfit.tables.reading.sums import Figures, as_figures, margin_block, possible_totals, total_rows
from riskfit.wording import counted, quoted

_COLUMNS_SUMMED = 12
_ALWAYS_SEARCHED = 2000
_LONGEST_SEARCHED = 200_000  # for a total that stands at neither end
_AVERAGE = re.compile(r"(?i)(?:average|avg\.?|mean|median):?")
_SUMMARY = re.compile(r"(?i)(?:(?:total|all|overall)\b.*|.* totals?|count):?")
_LABEL = TOTAL + "| (?:sub-?)?totals?:?$|^(?:sub-?)?totals? "


def _against_column(raw: pl.Series, mark: Decimal | None) -> tuple[bool, bool]:
    """Whether the last cell is the sum of those above, and whether it is larger than each."""
    numbers = numbers_or_null(raw, mark)
    total, above = numbers[-1], numbers[:-1].drop_nulls().to_numpy()
    if not total or not len(above):
        return False, False
    rounding = 0 if (above % 1 == 0).all() else 2e-3 * abs(total)
    return bool(abs(above.sum() - total) <= rounding), bool(total > above.max())


def _is_summing_up(line: Line) -> bool:
    first = next(iter(line.cells.values()))
    return bool(says_total(first) or _AVERAGE.fullmatch(first))


def _is_average(raw: pl.Series, rows: int, label: str, mark: Decimal | None) -> bool:
    """Whether the last cell is the mean or median of the first `rows`, but for rounding."""
    numbers = numbers_or_null(raw, mark)
    shown, above = numbers[-1], numbers[:rows].drop_nulls().to_numpy()
    if shown is None or not len(above):
        return False
    actual = np.median(above) if label.lower().startswith("median") else above.mean()
    places = len(f"{shown:f}".rstrip("0").partition(".")[2])
    return bool(abs(actual - shown) <= 0.51 * 10.0**-places)


def _is_totals(body: Grid, options: ReadOptions) -> tuple[bool, bool]:
    """Whether the last line is no observation, and whether its sums show that."""
    *above, last = body.lines(max(len(body) - LINES_SEARCHED, 0))
    start = min(last.cells)
    column, label = next(((at, cell) for at, cell in last.cells.items() if is_word(cell)), (start, ""))
    always_filled, numeric = set.intersection(*(set(line.cells) for line in above)), value_columns(above)
    named, summary = says_total(label), _SUMMARY.fullmatch(label) is not None
    blank = len(above) > 2 and not label and start > min(always_filled, default=start)
    averaged = _AVERAGE.fullmatch(label) is not None
    if not (named or summary or blank or averaged):
        return False, False
    if label and (body.column(column).str.strip_chars() == label).sum() > 1:
        return False, False  # a label that other rows have too, such as total damage
    # A total of 1.234 over 600 and 634 shows its own decimal mark.
    marks: list[Decimal | None] = [options.decimal] if options.decimal else [None, "comma"]
    figures = [at for at, cell in last.cells.items() if is_value(cell) and cell != "0"][:_COLUMNS_SUMMED]
    if averaged:
        rows = len(body) - 1 - len(list(takewhile(_is_summing_up, reversed(above))))
        # Every figure must agree, since Average is also a rating, and may lie between Good and Poor.
        agree = [_is_average(body.column(at), rows, label, options.decimal) for at in figures]
        if rows > 2 and agree and all(agree):
            return True, False
    checks = [max(_against_column(body.column(at), mark) for mark in marks) for at in figures]
    sums, tops = [check[0] for check in checks], any(check[1] for check in checks)
    leads = column == start
    if (named and any(sums) and (tops or leads)) or ((summary or blank) and all(sums) and tops):
        return True, True
    if leads and (
        ((named or summary or averaged) and column in numeric)
        or (named and always_filled - numeric - last.cells.keys())
    ):
        return True, False
    if named and leads and tops and options.totals is None:
        raise InputError(
            "ambiguous_totals",
            f"The last row, in line {last.number}, is labelled {quoted(label)} but is not the sum of "
            "the rows above. Give totals=drop if it is no observation, or totals=keep if it is one.",
            doubt=Doubt(
                f"The last row is labelled {quoted(label)}, but is not the sum of the others. What is it?",
                {"A total: leave it out": {"totals": "drop"}, "An observation: keep it": {"totals": "keep"}},
            ),
        )
    return False, False


def _without_closing_rows(body: Grid, options: ReadOptions, forced: bool) -> tuple[Grid, bool]:
    """Removes closing totals, and says whether they added up. `forced` removes any last row."""
    rows, adds_up = len(body), False
    while len(body) > max(1, rows - 4) and not adds_up:
        found, adds_up = _is_totals(body, options)
        if not (found or (forced and len(body) == rows)):
            break
        body = body.slice(0, -1)
    return body, adds_up


def _numbers(raw: pl.Series, mark: Decimal | None) -> Floats:
    # If every value has three digits after its point, the sums hold whether or not those part thousands.
    if mark != "point" and raw.str.contains(r"^[0-9]{1,3}(?:\.[0-9]{3})*$").all():
        mark = "comma"
    return numbers_or_null(raw, mark).to_numpy()


def _labels(body: Grid) -> list[pl.Series]:
    """For each of the first columns, whether each row's cell is a word for a total."""
    return [column.str.contains(_LABEL).fill_null(False) for column in body.columns(0, _COLUMNS_SUMMED)]


def _figures(body: Grid, numeric: list[int], mark: Decimal | None) -> Figures:
    labelled = np.logical_or.reduce([labels.to_numpy() for labels in _labels(body)])
    return as_figures([_numbers(body.column(at), mark) for at in numeric], labelled)


def _may_hold_totals(body: Grid, numeric: list[int], mark: Decimal | None) -> bool:
    """A quick look at a long table. Subtotals show in its first rows, and a total dwarfs the other rows."""
    head, tail = (
        _figures(part, numeric, mark)
        for part in (body.slice(0, _ALWAYS_SEARCHED), body.slice(-LINES_SEARCHED))
    )
    if head.labelled.any() or tail.labelled[:-1].any() or total_rows(head):
        return True
    if any((ends.values.max(axis=0) > ends.values.sum(axis=0) * 0.9).sum() > 1 for ends in (head, tail)):
        return True
    if len(body) > _LONGEST_SEARCHED:
        return False
    columns = (body.column(at).cast(pl.Float64, strict=False).abs() for at in numeric)
    return any((values > 0.3 * float(values.sum())).any() for values in columns)


def _set_apart(body: Grid, labelled: Bools) -> Bools:
    """Rows called Total in a column that is otherwise empty, and which lack a cell that all others have.

    That is how CDC WONDER marks them. They need not add up, since it suppresses small counts.
    """
    apart = np.zeros(len(body), dtype=bool)
    if labelled.any() and not labelled.all():
        blank = body.cells.select(pl.all().is_null()).to_numpy()
        lacks_key = blank[:, ~blank[~labelled].any(axis=0)].any(axis=1)
        for at, labels in enumerate(_labels(body)):
            apart |= labels.to_numpy() & lacks_key & blank[~labelled, at].all()
    return apart


def _named_alike(body: Grid, found: Bools) -> tuple[Bools, Bools]:
    """The rows whose label mostly marks totals that were found, and all the rows that are called Total.

    A few subtotals may fail to add up, where figures were suppressed or revised.
    """
    alike, called = np.zeros_like(found), np.zeros_like(found)
    for column, labels in zip(body.columns(), _labels(body), strict=False):
        if labels.any():
            rows = pl.DataFrame({"label": column, "found": found})
            alike |= (labels & rows.select(pl.col("found").mean().over("label") > 0.5).to_series()).to_numpy()
            called |= column.str.contains(TOTAL).fill_null(False).to_numpy()
    return alike, called


def _shown(body: Grid, rows: Ints | list[int]) -> str:
    (first,) = body.lines(int(rows[0]), int(rows[0]) + 1)
    return f"line {first.number}: {quoted(first.text)}"


def _without_sums(body: Grid, options: ReadOptions) -> tuple[Grid, list[str]]:
    """The body without the rows that sum others, and notes on such rows that stay."""
    numeric = sorted(value_columns(body.lines(0, LINES_SEARCHED)))[:_COLUMNS_SUMMED]
    if len(body) > _ALWAYS_SEARCHED and not _may_hold_totals(body, numeric, options.decimal):
        return body, []
    figures = _figures(body, numeric, options.decimal)
    levels = total_rows(figures)
    margin = margin_block(figures, levels[0]) if levels else np.array([], dtype=np.int64)
    skipped = _set_apart(body, figures.labelled)
    skipped[np.concatenate([*levels, margin])] = True
    alike, called = _named_alike(body, skipped)
    skipped |= alike
    # Without some of its totals a cross-table would look clean, and still count each event several times.
    if len(margin) or (skipped.sum() > 2 and (called & ~skipped)[:-1].any()):
        if options.totals is None:
            return body, [
                "Kept the totals, since the table has them in several directions, as levels of its labels "
                f"(as in {_shown(body, np.flatnonzero(skipped))}). Summing or fitting all its rows would "
                "count each event several times: give totals=drop, or filter for the levels that you need."
            ]
        skipped |= called
    if skipped.all():
        raise no_rows()
    if skipped.any() or not (possible := possible_totals(figures)):
        return body.filter(pl.Series(~skipped)), []
    return body, [
        f"Kept {counted(len(possible), 'row')} that may be a total, since it equals the sum of other rows "
        f"({_shown(body, possible)}). If it is one, filter it out."
    ]


def without_totals(body: Grid, options: ReadOptions) -> tuple[Grid, list[str], bool]:
    """The body without its rows of totals or averages, notes, and whether totals added up."""
    if options.totals == "keep":
        return body, [], False
    rest, notes = _without_sums(body, options)
    adds_up = len(rest) < len(body)
    if rest.numbers[-1] == body.numbers[-1]:
        rest, closes = _without_closing_rows(rest, options, forced=options.totals == "drop" and not adds_up)
        adds_up |= closes
    if len(rest) == len(body):
        return body, notes, False
    skipped = (~body.numbers.is_in(rest.numbers.implode())).arg_true().to_list()
    if len(skipped) > 3:
        which = [f"{len(skipped):,} rows of totals, the first in {_shown(body, skipped)}"]
    else:
        which = [f"the totals row in {_shown(body, [row])}" for row in skipped]
    return rest, [f"Skipped {each} (totals=keep keeps it)." for each in which], adds_up
