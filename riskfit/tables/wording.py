"""Values, counts and lists, written as text."""

import math
from collections.abc import Mapping, Sequence
from datetime import timedelta

# Opens a fraction that a workbook or JSON holds as a number, to which no decimal convention applies.
EXACT = "\ue000"
_MOST_NOTES = 200


def cell_text(value: object) -> str | None:
    """A value from a workbook or JSON, as the typing layer takes it."""
    if isinstance(value, timedelta):
        return f"{EXACT}{value / timedelta(hours=1)!r} hours"
    if isinstance(value, float) and math.isfinite(value):
        return str(int(value)) if value.is_integer() and abs(value) < 1e18 else f"{EXACT}{value!r}"
    return None if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def quoted(value: object) -> str:
    text = " ".join(str(value)[:200].removeprefix(EXACT).replace("\0", "").splitlines())
    text = text.encode(errors="replace").decode()  # JSON can hold half a character
    return f"'{text[:60]}…'" if len(text) > 60 else f"'{text}'"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(values: Sequence[object], most: int = 6) -> str:
    rest = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(quoted, values[:most])) + rest


def column_notes(remarked: Mapping[str, list[str]]) -> list[str]:
    """A note for each remark, which names the columns that it was made of."""
    notes = [
        f"{'Columns' if len(names) > 1 else 'Column'} {listed(names, 20)}: {remark}."
        for remark, names in remarked.items()
    ]
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"{len(notes) - _MOST_NOTES:,} more notes on columns are left out."]
    return notes
