"""Values, counts and lists, written as text."""

import math
from collections.abc import Iterable, Mapping
from datetime import timedelta

# This private-use character marks a fraction that a workbook or JSON holds as a number, and not as text.
# No decimal convention applies to such a cell.
EXACT = "\ue000"
_MOST_NOTES = 200


def cell_text(value: object) -> str | None:
    """A value from a workbook or JSON, as the typing layer takes it."""
    if isinstance(value, timedelta):
        return f"{EXACT}{value / timedelta(hours=1)!r} hours"
    if isinstance(value, float) and math.isfinite(value):
        return str(int(value)) if value.is_integer() and abs(value) < 1e18 else f"{EXACT}{value!r}"
    if isinstance(value, bool):
        return str(value).lower()
    return None if value is None else str(value)


def quoted(value: object) -> str:
    """A caller's text in quotation marks, on one line and cut to a length that suits a message."""
    text = " ".join(str(value)[:200].removeprefix(EXACT).replace("\0", "").splitlines())
    text = text.encode(errors="replace").decode()  # JSON can hold half a character
    return f"'{text[:60]}…'" if len(text) > 60 else f"'{text}'"


def capitalised(text: str) -> str:
    """Unlike `str.capitalize`, it leaves the other letters as they are."""
    return text[:1].upper() + text[1:]


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """A count with its noun, such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(values: Iterable[object], most: int = 8, quote: bool = True) -> str:
    """The first values and how many more there are, as in "'a', 'b' and 3 more"."""
    every = list(values)
    words = [quoted(value) if quote else str(value) for value in every[:most]]
    if len(every) > most:
        words.append(f"{len(every) - most:,} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def column_notes(remarked: Mapping[str, list[str]]) -> list[str]:
    """A note for each remark, which names the columns that it was made of."""
    notes = [
        f"{'Columns' if len(names) > 1 else 'Column'} {listed(names, 20)}: {remark}."
        for remark, names in remarked.items()
    ]
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"{len(notes) - _MOST_NOTES:,} more notes on columns are left out."]
    return notes


def chance(probability: float) -> str:
    """A probability as a percentage that never claims certainty."""
    return "over 99%" if probability > 0.99 else "under 1%" if probability < 0.01 else f"{probability:.0%}"
