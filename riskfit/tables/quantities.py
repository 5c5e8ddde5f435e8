"""Whether a column of text holds numbers, and which."""

from dataclasses import dataclass, field, replace

import polars as pl

from riskfit.errors import InputError
from riskfit.tables.cells import DASH, MISSING, UNIT, Cells, blanked, distinct_cells, read_as
from riskfit.tables.numbers import Spellings, narrowed, spellings, to_numbers
from riskfit.tables.options import Decimal, Origin, ReadOptions
from riskfit.tables.wording import EXACT, counted, listed

_LEADING_ZERO = "^0[0-9]"
_SHOWS_POINT = r"^[+-]?(?:0?\.|[0-9]{4,}\.|[0-9]+\.(?:[0-9]{1,2}|[0-9]{4,})(?:[eE].*)?$)"
_AMOUNT = rf"^({EXACT}?[+\-−]?[0-9.,][0-9.,' ]*?(?:e-?[0-9]+)?)({UNIT}| \p{{Ll}}[\p{{Ll}}/-]+)$"
_DURATION = r"^([0-9]{1,6}):([0-5][0-9])(?::([0-5][0-9]))?$"
_SAMPLE = 1000


@dataclass(frozen=True)
class Context:
    options: ReadOptions
    origin: Origin


@dataclass(frozen=True)
class Typed:
    values: pl.Series
    remarks: list[str] = field(default_factory=list)
    mark: Decimal | None = None  # the decimal mark, where the column shows one
    merged: list[str] = field(default_factory=list)  # two spellings that became one number


@dataclass(frozen=True)
class Undecided:
    """Numbers such as 1.500, which wait for the other columns to show the decimal mark."""

    cells: Cells
    spelled: Spellings
    declared: bool
    remarks: list[str] = field(default_factory=list)


def stray_remark(cells: Cells, strays: pl.Series, expected: str) -> str:
    others = cells.rows(strays) - 1
    rest = f" (likewise {counted(others, 'more row')})" if others else ""
    fix = "Correct it, or list it under the option missing"
    return f"{cells.first(strays)}, which is not {expected}{rest}. {fix}"


def _unread(raw: pl.Series, values: pl.Series) -> pl.Series:
    return (
        raw.clear() if values.null_count() == raw.null_count() else raw.filter(values.is_null()).drop_nulls()
    )


def _leaves_only_missing(raw: pl.Series, values: pl.Series) -> bool:
    unread = _unread(raw, values).unique()
    return unread.str.contains(MISSING).all() and not unread.str.contains(DASH).any()


def _merged_spellings(texts: pl.Series, values: pl.Series) -> list[str]:
    """The first two texts that are one number. As codes, 345.1 and 345.10 are two diagnoses."""
    padded = texts.str.ends_with("0") | texts.str.contains_any(["e", "E"])
    shared = values.is_in(values.filter(padded & (values != 0)).implode())
    pairs = pl.DataFrame({"text": texts, "value": values}).filter(shared).unique("text", maintain_order=True)
    twins = pairs.filter(pl.col("value").is_duplicated())
    return twins.filter(value=twins["value"][0])["text"].head(2).to_list() if twins.height else []


def plain_numbers(raw: pl.Series, options: ReadOptions, declared: bool) -> Typed | None:
    """The fast path, for numbers as a program writes them. None leaves the column to `written_numbers`."""
    sample = raw.head(_SAMPLE)
    if not _leaves_only_missing(sample, sample.cast(pl.Float64, strict=False)):
        return None
    if not declared and raw.filter(raw.str.starts_with("0")).str.contains(_LEADING_ZERO).any():
        return None
    whole = _leaves_only_missing(sample, sample.cast(pl.Int64, strict=False))
    if not (whole and _leaves_only_missing(raw, values := raw.cast(pl.Int64, strict=False))):
        if options.decimal == "comma" or not any(
            cells.str.contains(_SHOWS_POINT).any() for cells in (sample, raw)
        ):
            return None
        whole, values = False, narrowed(raw.cast(pl.Float64, strict=False))
        if not _leaves_only_missing(raw, values):
            return None
    if values.null_count() == len(values):
        return None
    merged = [] if whole or declared else _merged_spellings(raw, values)
    return Typed(values, read_as(_unread(raw, values), "missing"), None if whole else "point", merged)


def _in_one_unit(plain: pl.Series, spelled: Spellings) -> pl.Series:
    """Leaves unread what is in another unit than most: 5 beside 12% may be 5 or 5%."""
    parts = spelled.parts
    if parts["negated"].filter(plain.is_not_null()).all():  # (1), (2) and (3) are labels
        return plain.clear(len(plain))
    unit = parts["unit"].fill_null("")
    bound = (plain.cast(pl.Float64, strict=False) != 0).fill_null(False)
    if not (unit == "%").any():
        bound &= unit != ""  # only some amounts need carry their currency
    units = unit.filter(bound)
    return blanked(plain, bound & (unit != units.mode().sort()[0])) if units.n_unique() > 1 else plain


def _conversions(cells: Cells, spelled: Spellings, read: pl.Series, mark: Decimal) -> list[str]:
    parts = spelled.parts.filter(read)
    digits, units = parts["digits"], parts["unit"].drop_nulls()
    changes = {
        "read the comma as the decimal mark": mark == "comma" and digits.str.contains(",").any(),
        "removed thousands separators": digits.str.contains("[, ']" if mark == "point" else "[. ']").any(),
        "read percentages as fractions, 12% as 0.12": (units == "%").any(),
        "removed currency signs": (units != "%").any(),
        "read brackets or a closing minus as negative": parts["negated"].any(),
        "read typographic digits or signs as plain ones": (read & cells.matching("[−–\uff01-\uff19]")).any(),
    }
    return [remark for remark, happened in changes.items() if happened]


def _with_dashes(cells: Cells, plain: pl.Series, context: Context) -> tuple[pl.Series, list[str]]:
    """A statistical table writes a dash for zero. It shows by having counts that add up and never a 0."""
    dashes = cells.matching(DASH)
    if not dashes.any():
        return plain, []
    counts = plain.drop_nulls().str.contains("^[1-9][0-9]*$").all()
    if context.options.dash == "zero" or (
        context.options.dash is None and context.origin.totalled and counts
    ):
        return plain.set(dashes, "0"), ["read '-' as zero (dash=missing reads it as missing)"]
    return plain, ["read '-' as missing (dash=zero reads it as zero)"]


def _with_strays(cells: Cells, read: pl.Series, remark: str) -> Typed:
    labels, remarks = cells.labels, [f"kept as text: {remark}"]
    if read.sum() > 10:  # among a few numbers, None may be a label beside 1, 2 and 3+
        absent = cells.matching(MISSING)
        labels, remarks = blanked(labels, absent), remarks + cells.reading_as(absent, "missing")
    return Typed(cells.spread(labels), remarks)


def _under(mark: Decimal, cells: Cells, spelled: Spellings, context: Context, declared: bool) -> Typed | None:
    plain = _in_one_unit(spelled.parts[mark], spelled)
    plain = blanked(plain, ~plain.cast(pl.Float64, strict=False).is_finite().fill_null(False))
    read, absent = plain.is_not_null(), cells.matching(MISSING)
    if not declared and not read.any():
        dashes_alone = cells.texts.drop_nulls().str.contains(DASH).all()
        if not (dashes_alone and (context.origin.totalled or context.options.dash)):
            return None
    if (strays := ~read & ~absent & cells.texts.is_not_null()).any():
        has_digits = spelled.parts["digits"].filter(strays)[0] is not None
        remark = stray_remark(
            cells, strays, "a number written as the others are" if has_digits else "a number"
        )
        if declared:
            raise InputError("wrong_type", remark)
        return _with_strays(cells, read, remark) if cells.rows(strays) <= cells.rows(read) else None
    plain, dash_remarks = _with_dashes(cells, plain, context)
    values = to_numbers(plain)
    if not declared and values.dtype == pl.Float64 and plain.str.contains("^-?[0-9]+$").all():
        return Typed(cells.spread(cells.labels), ["kept as text, since its digits are too many for a number"])
    remarks = _conversions(cells, spelled, read, mark) + dash_remarks
    remarks += cells.reading_as(absent & ~cells.matching(DASH), "missing")
    merged = [] if declared else _merged_spellings(plain, values)
    written = [cells.labels[plain.index_of(text) or 0] for text in merged]
    return Typed(cells.spread(values), remarks, spelled.mark, written)


def _as_hours(cells: Cells, present: pl.Series) -> Cells | None:
    """A spreadsheet saves durations as 37:30:00. They differ from times of day by running past 24 hours."""
    parts = cells.texts.str.extract_groups(_DURATION).struct.unnest().cast(pl.Float64)
    hours, minutes, seconds = parts
    # Without seconds, 70:30 may be a ratio, or minutes.
    if (present & hours.is_null()).any() or not (hours >= (100 if seconds.is_null().all() else 25)).any():
        return None
    exact = EXACT + (hours + minutes / 60 + seconds.fill_null(0) / 3600).cast(pl.String)
    return replace(cells, texts=exact.zip_with(present, cells.texts))


def without_unit(cells: Cells) -> tuple[Cells | None, list[str]]:
    """The bare numbers, where every cell gives an amount in one unit, and remarks."""
    if not cells.suggests(f"{_AMOUNT}|{_DURATION}"):
        return None, []
    present = cells.texts.is_not_null() & ~cells.matching(MISSING) & ~cells.matching("^0$")
    if hours := _as_hours(cells, present):
        return hours, ["read durations as numbers of hours"]
    amounts, written = cells.texts.str.extract_groups(_AMOUNT).struct.unnest()
    # Any other word is a unit only after more numbers than a list of labels would have.
    is_unit = written.str.contains(f"^(?:{UNIT})$") | (amounts.n_unique() > 12)
    units = blanked(written.str.strip_chars(), ~is_unit.fill_null(False))
    if not (carried := units.is_not_null()).any():
        return None, []
    singular = units.str.replace(r"^(..+)s$", "${1}")
    usual = singular == singular.drop_nulls().mode().sort()[0]
    unit = listed(units.filter(usual).head(1).to_list())
    if not (strays := present & ~usual.fill_null(False)).any():
        return replace(cells, texts=amounts.zip_with(carried, cells.texts)), [f"read as numbers of {unit}"]
    is_measure = carried.sum() > max(10, present.sum() / 2)
    return None, ["kept as text: " + stray_remark(cells, strays, f"a number of {unit}")] if is_measure else []


def written_numbers(cells: Cells, context: Context, declared: bool) -> Typed | Undecided | None:
    """None where the column does not hold numbers. `declared` says that the caller asked for them."""
    if not declared and not cells.suggests(r"^(?:R\$|US\$)?\P{L}*(?:[eE][+-]?[0-9]+)?$"):
        return None
    if not declared and cells.matching(_LEADING_ZERO + "[0-9.]*$").any():
        coded = cells.matching(r"^[0-9]+(?:\.[0-9]+)?$") | cells.matching(MISSING) | cells.texts.is_null()
        if coded.all():
            return Typed(
                cells.spread(cells.labels), ["kept as text, since values begin with zeros, as IDs do"]
            )
    spelled = spellings(cells.texts)
    if mark := context.options.decimal or spelled.mark:
        return _under(mark, cells, spelled, context, declared)
    as_point = _under("point", cells, spelled, context, declared)
    if as_point is None or as_point.values.dtype == pl.String or not spelled.two_ways.any():
        return as_point
    return Undecided(cells, spelled, declared)


def settle(column: Undecided, marks: set[Decimal], context: Context) -> Typed:
    """`marks` holds the decimal marks that the other columns show."""
    cells, spelled = column.cells, column.spelled
    example = cells.first(spelled.two_ways)
    readings = spelled.parts.filter(spelled.two_ways).row(0, named=True)
    point, comma = (f"{float(readings[mark]):g} (decimal={mark})" for mark in ("point", "comma"))
    if len(marks) == 1:
        (mark,) = marks
    elif not marks and context.origin.expects_point and spelled.point_is_plausible():
        mark = "point"
    else:
        raise InputError(
            "ambiguous_number",
            f"{example}, which may be {point} or {comma}, and nothing in the file settles it. Say which",
        )
    typed = _under(mark, cells, spelled, context, column.declared)
    assert typed is not None  # both marks read the same cells
    chosen, other = (point, comma) if mark == "point" else (comma, point)
    choice = f"{example}, read as {chosen} and not {other}"
    return Typed(typed.values, [*column.remarks, choice, *typed.remarks], merged=typed.merged)


def loose_numbers(raw: pl.Series, mark: Decimal | None) -> pl.Series:
    """Whatever cells read as numbers, as floats, for judging a sheet's layout."""
    plain = raw.cast(pl.Float64, strict=False)
    if plain.null_count() == raw.null_count() and (
        mark != "comma" or not raw.str.contains(".", literal=True).any()
    ):
        return plain
    cells, _ = distinct_cells(raw.alias("cell"), [])
    spelled = spellings(cells.texts)
    return cells.spread(spelled.parts[mark or spelled.mark or "point"].cast(pl.Float64, strict=False))
