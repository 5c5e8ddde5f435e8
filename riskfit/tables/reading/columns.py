"""Type inference: columns from any format become integers, numbers, booleans, dates or labels."""

import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

import polars as pl

from riskfit.errors import InputError, suggestion
from riskfit.expressions.values import DTYPES, ValueType
from riskfit.tables.reading.cells import MISSING, TOTAL, Cells, distinct_cells, unpacked, with_nulls
from riskfit.tables.reading.dates import coded_dates, read_dates
from riskfit.tables.reading.numbers import (
    AmbiguousColumn,
    Context,
    TypedColumn,
    choose_decimal_mark,
    integers_if_whole,
    invalid_cell_remark,
    plain_numbers,
    without_unit,
    written_numbers,
)
from riskfit.tables.reading.options import Decimal, Origin, Reading, ReadOptions
from riskfit.tables.reading.texts import column_notes
from riskfit.wording import counted, listed, quoted

_TRUE = ("true", "t", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
_FALSE = ("false", "f", "falsch", "faux", "falso", "onwaar")
_BOOLEANS = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)
# Labels unless the caller asks for booleans, so that a model's parameter is `b_mined[yes]`.
_ANSWERS = dict.fromkeys(("yes", "y", "1", "ja", "sim", "sí", "si", "oui"), True) | dict.fromkeys(
    ("no", "n", "0", "nein", "não", "non"), False
)
_NAMED_LIKE_A_DATE = re.compile(r"(?i)date|datum|fecha|^(?:day|dia|data|when)$")
# How a spreadsheet saves a number of twelve digits or more.
_ROUNDED = r"^[1-9](?:[.,][0-9]{1,5})?E\+(?:1[1-9]|2[0-9])$"


@dataclass(frozen=True)
class RawTable:
    """Named columns before type inference. Those that are not text were typed by their file format."""

    columns: Mapping[str, pl.Series]
    notes: list[str] = field(default_factory=list)
    origin: Origin = field(default_factory=Origin)


def _booleans(cells: Cells, declared: bool) -> TypedColumn | None:
    words = _BOOLEANS | _ANSWERS if declared else _BOOLEANS
    if not declared and not cells.suggests(f"(?i)^(?:{'|'.join(words)})$"):
        return None
    lower = cells.texts.str.to_lowercase()
    values = lower.replace_strict(words, default=None, return_dtype=pl.Boolean)
    unread = values.is_null() & cells.texts.is_not_null()
    if not declared and set(lower.filter(~unread).drop_nulls()) in (set(), {"t"}, {"f"}):
        return None
    absent = cells.matching(MISSING)
    if (invalid := unread & ~absent).any():
        if declared:
            raise InputError("wrong_type", invalid_cell_remark(cells, invalid, "true or false"))
        return None
    respelled = values.is_not_null() & ~lower.is_in(["true", "false"]).fill_null(True)
    remarks = cells.reading_as(respelled, "true or false") + cells.reading_as(absent, "missing")
    return TypedColumn(cells.per_row(values), remarks)


def _dates(cells: Cells, context: Context, declared: bool) -> TypedColumn | None:
    found = read_dates(cells, context.options)
    if found is None and not declared:
        return None
    values, remarks = found or (pl.Series([None] * len(cells.texts), dtype=pl.Date), [])
    if declared and (coded := coded_dates(cells.texts, context.origin.counts_from_1904)).count():
        remarks.append(f"{cells.first(coded.is_not_null())}, read as {coded.drop_nulls()[0]}, and so on")
        values = values.fill_null(coded)
    absent = cells.matching(MISSING)
    if (invalid := values.is_null() & cells.texts.is_not_null() & ~absent).any():
        if declared:
            raise InputError("wrong_type", invalid_cell_remark(cells, invalid, "a date"))
        if cells.rows(invalid) > cells.rows(values.is_not_null()):
            return None
        return TypedColumn(
            cells.per_row(cells.labels), ["kept as text: " + invalid_cell_remark(cells, invalid, "a date")]
        )
    return TypedColumn(cells.per_row(values), remarks + cells.reading_as(absent, "missing"))


def _near_duplicate_remarks(labels: pl.Series) -> list[str]:
    if len(labels) < 2:
        return []
    has_spaces = labels.str.contains(r"\s").any()
    folded = (labels.str.replace_all(r"\s+", "") if has_spaces else labels).str.to_lowercase()
    if folded.hash().n_unique() == len(folded):
        return []
    pairs = pl.DataFrame({"label": labels, "folded": folded}).unique("label", maintain_order=True)
    duplicates = pairs.filter(pl.col("folded").is_duplicated())
    sets = duplicates.group_by("folded", maintain_order=True).agg("label")["label"]
    more = f" and {len(sets) - 3:,} more sets" if len(sets) > 3 else ""
    shown = "; ".join(listed(each.to_list()) for each in sets.head(3))
    return (
        [f"some labels differ only in case or spacing and were kept apart ({shown}{more})"] if shown else []
    )


def _labels(cells: Cells, declared: bool) -> TypedColumn:
    labels, remarks = cells.labels, []
    # What databases and spreadsheets write for nothing. Stars are a rating where one or two are common.
    if not declared and (absent := cells.matching(r"^(?:NULL|\\N|#N/A|\*+)$")).any():
        stars = cells.matching(r"^\*+$")
        if 10 * cells.rows(cells.matching(r"^\*\*?$")) > cells.rows(stars):
            absent &= ~stars
        labels, remarks = with_nulls(labels, absent), cells.reading_as(absent, "missing")
    remarks += _near_duplicate_remarks(labels)
    if (totals := cells.matching(TOTAL + "| (?:sub-?)?total$")).any():
        remarks.append(f"{cells.first(totals)} and was kept. If it sums other rows, filter it out")
    return TypedColumn(cells.per_row(labels), remarks)


def _plain_dates(raw: pl.Series) -> TypedColumn | None:
    if not raw.head(100).str.contains("^[1-9][0-9]{3}-[0-9]{2}-[0-9]{2}$").all():
        return None
    values = raw.str.to_date("%Y-%m-%d", strict=False)
    plain = values.null_count() == raw.null_count() and (raw.str.len_bytes() == 10).all()
    return TypedColumn(values) if plain else None


def _from_text(raw: pl.Series, wanted: ValueType | None, context: Context) -> TypedColumn | AmbiguousColumn:
    options, numeric = context.options, wanted in ("integer", "number")
    if raw.null_count() == len(raw):
        return TypedColumn(raw.cast(DTYPES[wanted or "text"]))
    if not options.missing:
        if (numeric or not wanted) and (numbers := plain_numbers(raw, options, numeric)):
            return numbers
        if wanted in (None, "date") and (dates := _plain_dates(raw)):
            return dates
    cells, remarks = distinct_cells(raw, options.missing)
    found: TypedColumn | AmbiguousColumn | None = None
    if numeric or not wanted:
        bare, about_unit = without_unit(cells) if context.origin.drops_units else (None, [])
        found = written_numbers(bare or cells, context, numeric)
        if bare and isinstance(found, TypedColumn) and found.values.dtype == pl.String:
            found = None  # its labels have lost their unit
        remarks += about_unit if found or not bare else []
    if not found and (wanted == "date" or (not wanted and cells.suggests("[0-9]"))):
        found = _dates(cells, context, wanted == "date")
    if not found and wanted in (None, "boolean"):
        found = _booleans(cells, wanted == "boolean")
    found = found or _labels(cells, wanted == "text")
    found.remarks[:0] = remarks
    return found


def _from_values(
    values: pl.Series, wanted: ValueType | None, context: Context
) -> TypedColumn | AmbiguousColumn:
    """Types a column that its file format has typed already."""
    remarks = []
    if values.dtype == pl.Float64:
        finite = integers_if_whole(values)
        if lost := finite.null_count() - values.null_count():
            remarks.append(f"read {lost:,} NaN or infinite values as missing")
        values = finite
    if values.dtype.is_numeric() and (codes := context.options.missing):
        coded = values.cast(pl.Float64).is_in(pl.Series(codes).cast(pl.Float64, strict=False).implode())
        if coded.any():
            values = with_nulls(values, coded.fill_null(False))
            remarks.append(f"read {listed(codes)} as missing in {coded.sum():,} rows")
    if (
        wanted is None
        or values.dtype == DTYPES[wanted]
        or (values.dtype.is_numeric() and wanted in ("integer", "number"))
    ):
        return TypedColumn(values, remarks)
    if values.dtype == pl.Boolean and wanted in ("integer", "number"):
        return TypedColumn(values.cast(pl.Int64), remarks)
    texts = values.cast(pl.String)
    return _from_text(texts.str.strip_suffix(".0") if values.dtype == pl.Float64 else texts, wanted, context)


def _as_declared(values: pl.Series, wanted: ValueType | None) -> pl.Series:
    if wanted == "integer" and values.dtype == pl.Float64:
        unfit = values.cast(pl.Int64, strict=False).cast(pl.Float64).ne_missing(values)
        if unfit.any():
            row = unfit.arg_true()[0]
            raise InputError(
                "wrong_type", f"row {row + 1} holds {values[row]}, which is not an integer. Correct it"
            )
    return values.cast(DTYPES[wanted]) if wanted else values


def _serial_remarks(name: str, values: pl.Series) -> list[str]:
    if values.dtype == pl.Int64 and _NAMED_LIKE_A_DATE.search(name) and len(present := values.drop_nulls()):
        for lowest, highest in ((15_000, 60_000), (18_000_101, 22_001_231)):
            if present.is_between(lowest, highest).all():
                return [
                    f"read as integers; if values such as {present[0]} stand for dates, give the type date"
                ]
    return []


def _rounding_remarks(raw: pl.Series, values: pl.Series) -> list[str]:
    may_be_long = values.dtype == pl.String or (values.dtype.is_numeric() and (values >= 10**11).any())
    if (
        not may_be_long
        or (raw := unpacked(raw)).dtype != pl.String
        or not (scientific := raw.str.contains("E+", literal=True)).any()
    ):
        return []
    texts = raw.filter(scientific)
    rounded = texts.filter(texts.str.contains(_ROUNDED))
    if 2 * len(rounded) <= len(texts):  # a program that writes small numbers in this way too
        return []
    return [
        f"a spreadsheet seems to have rounded long numbers to the likes of {quoted(rounded[0])} in "
        f"{counted(len(rounded), 'row')}. If they are IDs, different ones now look the same: "
        "take them from the original file, as text"
    ]


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        doubt = error.doubt and error.doubt._replace(question=f"In {quoted(name)}, {error.doubt.question}")
        raise InputError(error.code, f"Column {quoted(name)}: {error.detail}.", doubt=doubt) from None


def typed_table(raw_table: RawTable, options: ReadOptions) -> Reading:
    if unknown := [name for name in options.types if name not in raw_table.columns]:
        hint = suggestion(unknown[0], raw_table.columns)
        detail = f"types names {quoted(unknown[0])}, which is not a column.{hint}"
        raise InputError("unknown_column", detail, "/types")
    context = Context(options, raw_table.origin)

    def first_reading(name: str) -> TypedColumn | AmbiguousColumn:
        column = unpacked(raw_table.columns[name]).alias("cell")  # polars takes some names for patterns
        with _naming(name):
            return (_from_text if column.dtype == pl.String else _from_values)(
                column, options.types.get(name), context
            )

    # polars works on one column in one thread, and releases the interpreter meanwhile.
    with ThreadPoolExecutor(min(pl.thread_pool_size(), 4)) as pool:
        # The longest go singly again, since each takes several times its size while it is read.
        is_long = any(20_000 < len(column) < 3_000_000 for column in raw_table.columns.values())
        found = list((pool.map if is_long else map)(first_reading, raw_table.columns))
    marks: set[Decimal] = {each.mark for each in found if isinstance(each, TypedColumn) and each.mark}
    columns, remarked, merged = [], dict[str, list[str]](), {}
    for name, each in zip(raw_table.columns, found, strict=True):
        wanted = options.types.get(name)
        with _naming(name):
            typed = choose_decimal_mark(each, marks, context) if isinstance(each, AmbiguousColumn) else each
            columns.append(_as_declared(typed.values, wanted).alias(name))
        remarks = typed.remarks + _rounding_remarks(raw_table.columns[name].alias("cell"), typed.values)
        if typed.merged:
            merged[name] = typed.merged
            remarks.append(
                f"read the spellings {listed(typed.merged)} as one number. If they are different codes, "
                "give the type text in the option types"
            )
        for remark in remarks + ([] if wanted else _serial_remarks(name, typed.values)):
            remarked.setdefault(remark, []).append(name)
    return Reading(pl.DataFrame(columns), raw_table.notes + column_notes(remarked), merged_spellings=merged)
