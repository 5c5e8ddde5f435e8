"""Numbers as people write them: with either decimal mark, thousands separators, currencies or units."""

from dataclasses import dataclass, field, replace

import polars as pl

from riskfit.errors import Doubt, InputError
from riskfit.tables.reading.cells import (
    DASH,
    MISSING,
    UNIT,
    Cells,
    distinct_cells,
    read_as,
    tidied,
    with_nulls,
)
from riskfit.tables.reading.options import Decimal, Origin, ReadOptions
from riskfit.tables.reading.texts import EXACT
from riskfit.wording import counted, listed

# Reads as a fraction under one decimal mark and as thousands under the other.
_TWO_WAYS = r"^[1-9][0-9]{0,2}[.,][0-9]{3}$"
_LOOKALIKES = {chr(ord(plain) + 0xFEE0): plain for plain in "0123456789.,+-%"} | {
    "−": "-",
    "–": "-",
    "\u2019": "'",
    "\u2009": " ",
}
_CURRENCY = "[$€£¥₹]|R\\$|US\\$"
_PARTS = (
    rf"^(?<open>\()?(?<sign>[+-])?(?:(?<before>{_CURRENCY}) ?(?<inner_sign>-)?)?"
    r"(?<digits>[0-9.,](?:[0-9.,' ]*[0-9.,])?)(?<exponent>[eE][+-]?[0-9]{1,3})?"
    rf"(?: ?(?<after>%|{_CURRENCY}))?(?<close>[)-])?$"
)
_GRAMMARS: dict[Decimal, str] = {
    "point": r"^(?:(?:[0-9]+|[1-9][0-9]{0,2}(?:[, '][0-9]{3})+|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3})"
    r"(?:\.[0-9]*)?|\.[0-9]+)$",
    "comma": r"^(?:(?:[0-9]+|[1-9][0-9]{0,2}(?:[. '][0-9]{3})+)(?:,[0-9]+)?|,[0-9]+)$",
}
_LEADING_ZERO = "^0[0-9]"
_SHOWS_POINT = r"^[+-]?(?:0?\.|[0-9]{4,}\.|[0-9]+\.(?:[0-9]{1,2}|[0-9]{4,})(?:[eE].*)?$)"
_AMOUNT = rf"^({EXACT}?[+\-−]?[0-9.,][0-9.,' ]*?(?:e-?[0-9]+)?)({UNIT}| \p{{Ll}}[\p{{Ll}}/-]+)$"
_DURATION = r"^([0-9]{1,6}):([0-5][0-9])(?::([0-5][0-9]))?$"
_SAMPLE = 1000


@dataclass(frozen=True)
class Spellings:
    """Texts taken apart as numbers. `parts` has a row for each text."""

    # point, comma: the number in plain spelling under that mark, else null.
    # digits, unit, negated: as written.
    parts: pl.DataFrame

    def only_under(self, mark: Decimal) -> int:
        other = "comma" if mark == "point" else "point"
        return int((self.parts[mark].is_not_null() & self.parts[other].is_null()).sum())

    @property
    def mark(self) -> Decimal | None:
        """The decimal mark that the texts themselves show."""
        point, comma = self.only_under("point"), self.only_under("comma")
        return None if point == comma == 0 else "point" if point >= comma else "comma"

    @property
    def two_ways(self) -> pl.Series:
        """Which texts depend on the decimal mark."""
        return (self.parts["point"] != self.parts["comma"]).fill_null(False)

    def point_is_plausible(self) -> bool:
        """Whether texts such as 1.125 and 1,125 look like those of a program that writes decimal points.

        It writes 1.500 only if it pads every value, and 1,500 beside whole numbers such as 950.
        """
        digits = self.parts["digits"].drop_nulls()
        doubtful = digits.filter(digits.str.contains(_TWO_WAYS))
        whole = digits.filter(digits.str.contains(r"^[0-9]+$"))
        if doubtful.str.contains(",").any():
            return len(whole) > 0 and not doubtful.str.contains(".", literal=True).any()
        if whole.is_empty():
            return True
        padded = doubtful.str.ends_with("0")
        typical_whole, typical_fraction = (
            texts.cast(pl.Float64).to_numpy().mean() for texts in (whole, doubtful)
        )
        return not padded.any() and typical_whole < 10 * typical_fraction


def _plain(mark: Decimal) -> pl.Expr:
    digits = pl.col("digits")
    bare = digits.str.replace_all("[, ']" if mark == "point" else "[. ']", "").str.replace(",", ".")
    # A percentage moves the exponent, where a division would round.
    shift = pl.col("exponent").str.slice(1).cast(pl.Int64).fill_null(0) - 2
    exponent = (
        pl.when(pl.col("unit") == "%")
        .then("e" + shift.cast(pl.String))
        .otherwise(pl.col("exponent").fill_null(""))
    )
    minus = pl.col("negated") | pl.col("sign").eq_missing("-") | pl.col("inner_sign").is_not_null()
    written = pl.when(minus).then(pl.lit("-")).otherwise(pl.lit("")) + bare + exponent
    return pl.coalesce("exact", pl.when(digits.str.contains(_GRAMMARS[mark]) & pl.col("sound")).then(written))


def spellings(texts: pl.Series) -> Spellings:
    text = pl.col("text")
    bracketed = pl.col("open").is_not_null() & pl.col("close").eq_missing(")")
    # "65-" is a band of ages, and "65.00-" an accountant's negative.
    minus_last = (
        pl.col("open").is_null() & pl.col("close").eq_missing("-") & pl.col("digits").str.contains("[.,]")
    )
    negated = (bracketed | minus_last) & pl.col("sign").is_null()
    parts = (
        pl.LazyFrame({"text": texts})
        .select(
            text.str.replace_many(_LOOKALIKES).str.extract_groups(_PARTS).struct.unnest(),
            exact=pl.when(text.str.starts_with(EXACT)).then(text.str.strip_prefix(EXACT)),
        )
        .with_columns(
            unit=pl.coalesce("after", "before"),
            negated=negated,
            sound=negated | (pl.col("open").is_null() & pl.col("close").is_null()),
        )
        .select("digits", "unit", "negated", point=_plain("point"), comma=_plain("comma"))
        .collect()
    )
    return Spellings(parts)


def to_numbers(plain: pl.Series) -> pl.Series:
    """Plainly spelled numbers, as integers where all are whole. What is not a finite number becomes null."""
    integers = plain.cast(pl.Int64, strict=False)
    return (
        integers
        if integers.null_count() == plain.null_count()
        else integers_if_whole(plain.cast(pl.Float64, strict=False))
    )


def integers_if_whole(floats: pl.Series) -> pl.Series:
    """Integers where all are whole, since a workbook cannot tell 12 from 12.0 and formats must agree."""
    if not floats.is_finite().all():
        floats = floats.set(floats.is_finite().not_().fill_null(False), None)
    whole = (floats.floor() == floats).all() and (floats.abs() < 2**53).all()
    return floats.cast(pl.Int64) if whole else floats


@dataclass(frozen=True)
class Context:
    options: ReadOptions
    origin: Origin


@dataclass(frozen=True)
class TypedColumn:
    values: pl.Series
    remarks: list[str] = field(default_factory=list)
    mark: Decimal | None = None  # the decimal mark, where the column shows one
    merged: list[str] = field(default_factory=list)  # two spellings that became one number


@dataclass(frozen=True)
class AmbiguousColumn:
    """Numbers such as 1.500, which wait for the other columns to show the decimal mark."""

    cells: Cells
    spelled: Spellings
    declared: bool
    remarks: list[str] = field(default_factory=list)


def invalid_cell_remark(cells: Cells, invalid: pl.Series, expected: str) -> str:
    others = cells.rows(invalid) - 1
    rest = f" (likewise {counted(others, 'more row')})" if others else ""
    fix = "Correct it, or list it under the option missing"
    return f"{cells.first(invalid)}, which is not {expected}{rest}. {fix}"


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
    duplicates = pairs.filter(pl.col("value").is_duplicated())
    return (
        duplicates.filter(value=duplicates["value"][0])["text"].head(2).to_list() if duplicates.height else []
    )


def plain_numbers(raw: pl.Series, options: ReadOptions, declared: bool) -> TypedColumn | None:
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
        whole, values = False, integers_if_whole(raw.cast(pl.Float64, strict=False))
        if not _leaves_only_missing(raw, values):
            return None
    if values.null_count() == len(values):
        return None
    merged = [] if whole or declared else _merged_spellings(raw, values)
    return TypedColumn(values, read_as(_unread(raw, values), "missing"), None if whole else "point", merged)


def _in_one_unit(plain: pl.Series, spelled: Spellings) -> pl.Series:
    """Blanks the values whose unit is not the commonest, since 5 beside 12% may be 5 or 5%."""
    parts = spelled.parts
    if parts["negated"].filter(plain.is_not_null()).all():  # (1), (2) and (3) are labels
        return plain.clear(len(plain))
    unit = parts["unit"].fill_null("")
    bound = (plain.cast(pl.Float64, strict=False) != 0).fill_null(False)
    if not (unit == "%").any():
        bound &= unit != ""  # only some amounts need carry their currency
    units = unit.filter(bound)
    return with_nulls(plain, bound & (unit != units.mode().sort()[0])) if units.n_unique() > 1 else plain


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
    """Reads dashes as zero where the counts add up and never include a 0, and otherwise as missing."""
    dashes = cells.matching(DASH)
    if not dashes.any():
        return plain, []
    counts = plain.drop_nulls().str.contains("^[1-9][0-9]*$").all()
    if context.options.dash == "zero" or (
        context.options.dash is None and context.origin.totalled and counts
    ):
        return plain.set(dashes, "0"), ["read '-' as zero (dash=missing reads it as missing)"]
    return plain, ["read '-' as missing (dash=zero reads it as zero)"]


def _kept_as_text(cells: Cells, read: pl.Series, remark: str) -> TypedColumn:
    labels, remarks = cells.labels, [f"kept as text: {remark}"]
    if read.sum() > 10:  # among a few numbers, None may be a label beside 1, 2 and 3+
        absent = cells.matching(MISSING)
        labels, remarks = with_nulls(labels, absent), remarks + cells.reading_as(absent, "missing")
    return TypedColumn(cells.per_row(labels), remarks)


def _read_with_mark(
    mark: Decimal, cells: Cells, spelled: Spellings, context: Context, declared: bool
) -> TypedColumn | None:
    plain = _in_one_unit(spelled.parts[mark], spelled)
    plain = with_nulls(plain, ~plain.cast(pl.Float64, strict=False).is_finite().fill_null(False))
    read, absent = plain.is_not_null(), cells.matching(MISSING)
    if not declared and not read.any():
        dashes_alone = cells.texts.drop_nulls().str.contains(DASH).all()
        if not (dashes_alone and (context.origin.totalled or context.options.dash)):
            return None
    if (invalid := ~read & ~absent & cells.texts.is_not_null()).any():
        has_digits = spelled.parts["digits"].filter(invalid)[0] is not None
        remark = invalid_cell_remark(
            cells, invalid, "a number written as the others are" if has_digits else "a number"
        )
        if declared:
            raise InputError("wrong_type", remark)
        return _kept_as_text(cells, read, remark) if cells.rows(invalid) <= cells.rows(read) else None
    plain, dash_remarks = _with_dashes(cells, plain, context)
    values = to_numbers(plain)
    if not declared and values.dtype == pl.Float64 and plain.str.contains("^-?[0-9]+$").all():
        return TypedColumn(
            cells.per_row(cells.labels), ["kept as text, since its digits are too many for a number"]
        )
    remarks = _conversions(cells, spelled, read, mark) + dash_remarks
    remarks += cells.reading_as(absent & ~cells.matching(DASH), "missing")
    merged = [] if declared else _merged_spellings(plain, values)
    written = [cells.labels[plain.index_of(text) or 0] for text in merged]
    return TypedColumn(cells.per_row(values), remarks, spelled.mark, written)


def _as_hours(cells: Cells, present: pl.Series) -> Cells | None:
    """Reads durations such as 37:30:00 as hours. Unlike times of day, they run past 24 hours."""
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
    units = with_nulls(written.str.strip_chars(), ~is_unit.fill_null(False))
    if not (carried := units.is_not_null()).any():
        return None, []
    singular = units.str.replace(r"^(..+)s$", "${1}")
    usual = singular == singular.drop_nulls().mode().sort()[0]
    unit = listed(units.filter(usual).head(1).to_list())
    if not (invalid := present & ~usual.fill_null(False)).any():
        return replace(cells, texts=amounts.zip_with(carried, cells.texts)), [f"read as numbers of {unit}"]
    if carried.sum() <= max(10, present.sum() / 2):
        return None, []
    return None, ["kept as text: " + invalid_cell_remark(cells, invalid, f"a number of {unit}")]


def written_numbers(cells: Cells, context: Context, declared: bool) -> TypedColumn | AmbiguousColumn | None:
    """Reads numbers as people write them, or gives None. `declared` means the caller asked for numbers."""
    if not declared and not cells.suggests(r"^(?:R\$|US\$)?\P{L}*(?:[eE][+-]?[0-9]+)?$"):
        return None
    if not declared and cells.matching(_LEADING_ZERO + "[0-9.]*$").any():
        coded = cells.matching(r"^[0-9]+(?:\.[0-9]+)?$") | cells.matching(MISSING) | cells.texts.is_null()
        if coded.all():
            return TypedColumn(
                cells.per_row(cells.labels), ["kept as text, since values begin with zeros, as IDs do"]
            )
    spelled = spellings(cells.texts)
    if mark := context.options.decimal or spelled.mark:
        return _read_with_mark(mark, cells, spelled, context, declared)
    as_point = _read_with_mark("point", cells, spelled, context, declared)
    if as_point is None or as_point.values.dtype == pl.String or not spelled.two_ways.any():
        return as_point
    return AmbiguousColumn(cells, spelled, declared)


def choose_decimal_mark(column: AmbiguousColumn, marks: set[Decimal], context: Context) -> TypedColumn:
    """Chooses the decimal mark of an ambiguous column. `marks` holds those that the other columns show."""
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
            doubt=Doubt(
                f"{example}. Which number is that?",
                {f"{float(readings[each]):g}": {"decimal": each} for each in ("point", "comma")},
            ),
        )
    typed = _read_with_mark(mark, cells, spelled, context, column.declared)
    assert typed is not None  # both marks read the same cells
    chosen, other = (point, comma) if mark == "point" else (comma, point)
    choice = f"{example}, read as {chosen} and not {other}"
    return TypedColumn(typed.values, [*column.remarks, choice, *typed.remarks], merged=typed.merged)


def numbers_or_null(raw: pl.Series, mark: Decimal | None) -> pl.Series:
    """Whatever cells read as numbers, as floats, for judging a sheet's layout."""
    plain = raw.cast(pl.Float64, strict=False)
    if plain.null_count() == raw.null_count() and (
        mark != "comma" or not raw.str.contains(".", literal=True).any()
    ):
        return plain
    cells, _ = distinct_cells(raw.alias("cell"), [])
    spelled = spellings(cells.texts)
    return cells.per_row(spelled.parts[mark or spelled.mark or "point"].cast(pl.Float64, strict=False))


def typed_numbers(texts: list[str]) -> list[float | None]:
    """Numbers as a person typed them. No column settles a decimal mark or a unit, so doubt gives None."""
    point, comma = (pl.col(mark).cast(pl.Float64, strict=False) for mark in ("point", "comma"))
    value = pl.coalesce(point, comma)
    is_plain = (point == comma).fill_null(True) & (pl.col("unit").fill_null("%") == "%") & value.is_finite()
    parts = spellings(tidied(pl.Series(texts, dtype=pl.String))).parts
    return parts.select(pl.when(is_plain).then(value)).to_series().to_list()
