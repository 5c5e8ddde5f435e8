"""A column of text cells, held as its distinct texts so that each is judged once."""

from dataclasses import dataclass

import polars as pl

from riskfit.tables.reading.texts import EXACT
from riskfit.wording import counted, listed, quoted

DASH = r"^[-–—−]$"
# These mean a missing value only among numbers, dates and booleans: among labels, NA is Namibia.
MISSING = (
    r"(?i)^(?:n[./]? ?[ad]\.?|[+-]?nan|nat|<na>|\(?null\)?|none|missing|\(?blank\)?|\\N"
    r"|[+-]?(?:inf|infinity|∞)|[-–—−]+|\.+|…|\?+|\*+|#(?:N/A|NV|[A-Z/0]+[!?]))$"
)
TOTAL = (
    r"(?i)^(?:(?:grand |sub-?)?totals?(?: geral| general| général)?|totale|totaal|sum|summe|soma|suma"
    r"|gesamt|insgesamt|gesamtergebnis|zusammen|итого|всего|"
    r"[合小总總]?[计計]|総[計数]|[합소총]?계|ogółem|razem|celkem|toplam|σύνολο)\s*(?:\(.*\))?[:*]*$"
)
# A unit of one letter needs a space before it, since 3m and 5t are as often codes.
UNIT = (
    r" ?(?:[kcm]m[²³23]?|m[²³]|km/?h|kph|m/s|mph|mi|(?:mile"
    r"|(?:kilo)?met(?:re|er)|yard|knot|tonne|ton|lb|lit(?:re|er)"
    r"|hour|hr|minute|min|second|sec|day|week|month|year|yr)s?|ft|feet|[kmµ]g|m[lL]|mg/d?[lL]|ha|°[CF]?|dB|kW|ppm)"
    r"| [mhsgtlL]"
)
_SAMPLE = 1000
_NO_BREAK_SPACES = "[\u00a0\u202f]"
_INVISIBLE = "[\\x00\u200b\ufeff]"


def unpacked(column: pl.Series) -> pl.Series:
    """A large file's text waits as categories, in a quarter of the memory, until its column is read."""
    return column.cast(pl.String) if column.dtype == pl.Categorical else column


def tidied(texts: pl.Series) -> pl.Series:
    """Without stray spaces and invisible marks, and with accents in one form. An empty text becomes null."""
    if not texts.str.contains(r"^\s|\s$|^$|[^\x01-\x7f]").any():
        return texts
    text = pl.first().str.replace_all(_NO_BREAK_SPACES, " ").str.replace_all(_INVISIBLE, "")
    text = text.str.strip_chars().str.normalize("NFC")
    return pl.DataFrame({"text": texts}).select(text=pl.when(text != "").then(text)).to_series()


def read_as(cells: pl.Series, meaning: str) -> list[str]:
    """The remark that these cells were given a meaning, if there are any."""
    if cells.is_empty():
        return []
    texts = cells.unique(maintain_order=True).head(50).to_list()
    return [f"read {listed(texts)} as {meaning} in {counted(len(cells), 'row')}"]


@dataclass(frozen=True)
class Cells:
    raw: pl.Series  # one for each row
    keys: pl.Series  # the distinct raw cells in order of appearance, or all of them where few repeat
    texts: pl.Series  # the keys tidied: null where that leaves nothing

    def per_row(self, values: pl.Series) -> pl.Series:
        """A value for each row, from a value for each key."""
        if len(self.keys) == len(self.raw):
            return values
        if values.dtype == pl.String and values.equals(self.keys):
            return self.raw
        if (
            values.dtype == pl.Boolean
            and len(values) == 2
            and values[0] is (not values[1])
            and not values.has_nulls()
        ):
            return self.raw == self.keys.filter(values)[0]
        return self.raw.replace_strict(self.keys, values, default=None, return_dtype=values.dtype)

    def _holds(self, chosen: pl.Series) -> pl.Series:
        return self.raw.is_in(self.keys.filter(chosen).implode())

    def rows(self, chosen: pl.Series) -> int:
        """How many rows hold one of the chosen keys."""
        return int(self._holds(chosen).sum())

    def first(self, chosen: pl.Series) -> str:
        """Names the first row that holds one of the chosen keys."""
        position = chosen.arg_true()[0]
        row = (self.raw == self.keys[position]).arg_true()[0]
        return f"row {row + 1} holds {quoted(self.texts[position])}"

    def matching(self, pattern: str) -> pl.Series:
        return self.texts.str.contains(pattern).fill_null(False)

    def suggests(self, pattern: str) -> bool:
        """Whether any of a spread of the texts matches, and so a closer look is worth its time."""
        return self.texts.gather_every(len(self.texts) // _SAMPLE + 1).str.contains(pattern).any()

    def reading_as(self, chosen: pl.Series, meaning: str) -> list[str]:
        return read_as(self.raw.filter(self._holds(chosen)), meaning) if chosen.any() else []

    @property
    def labels(self) -> pl.Series:
        return self.texts.str.strip_prefix(EXACT) if self.texts.str.starts_with(EXACT).any() else self.texts


def distinct_cells(raw: pl.Series, missing: list[str]) -> tuple[Cells, list[str]]:
    """The cells with the caller's spellings of missing removed, and remarks on what changed."""
    sample = raw.head(10 * _SAMPLE)
    seldom_repeats = not raw.has_nulls() and sample.n_unique() > 0.99 * len(sample)
    keys = raw if seldom_repeats else raw.drop_nulls().unique(maintain_order=True)
    cells = Cells(raw, keys, tidied(keys))
    remarks = []
    if cells.texts is not keys and (changed := cells.texts.ne_missing(keys) & (keys != "")).any():
        remarks.append(
            f"tidied stray spaces, invisible marks or accents in {counted(cells.rows(changed), 'row')}"
        )
    if missing:
        declared = cells.labels.is_in(missing).fill_null(False)
        remarks += cells.reading_as(declared, "missing")
        cells = Cells(raw, keys, with_nulls(cells.texts, declared))
    return cells, remarks


def with_nulls(values: pl.Series, chosen: pl.Series) -> pl.Series:
    return values.zip_with(~chosen, values.clear(len(values))) if chosen.any() else values
