"""Cells and notes as text. The child process that opens a workbook needs these, and not polars."""

import math
from collections.abc import Mapping
from datetime import timedelta

from riskfit.wording import listed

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


def column_notes(remarked: Mapping[str, list[str]]) -> list[str]:
    """A note for each remark, which names the columns that it was made of."""
    notes = [
        f"{'Columns' if len(names) > 1 else 'Column'} {listed(names, 20)}: {remark}."
        for remark, names in remarked.items()
    ]
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"{len(notes) - _MOST_NOTES:,} more notes on columns are left out."]
    return notes
