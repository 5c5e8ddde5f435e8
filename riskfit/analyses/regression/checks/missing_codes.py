"""Numbers such as 999 or -1, which registries write where a value is unknown."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from riskfit.arrays import Floats, Ints
from riskfit.expressions.tree import quoted_name
from riskfit.expressions.values import label
from riskfit.wording import listed

# 9, 99, 998, 9997, 99.9, 88, 777, and below zero also -1 and the other single digits.
_CODE = re.compile(r"-?(9+(\.9+)?|9+[678]|88+|77+)|-[1-9]")
_NEIGHBOURS = 5


@dataclass(frozen=True)
class MissingCodes:
    column: str
    codes: tuple[float, ...]
    rows: Ints  # positions in the table
    ordinary: tuple[float, float]  # the range of the other values

    @property
    def condition(self) -> str:
        """An expression that is true of the rows that hold none of the codes."""
        return " and ".join(f"{quoted_name(self.column)} != {label(code)}" for code in self.codes)

    @property
    def detail(self) -> str:
        rows = listed((f"{row + 1:,}" for row in self.rows[:3]), quote=False)
        return (
            f"{listed([self.column])} is {' or '.join(map(label, self.codes))} in {len(self.rows):,} "
            f"{'rows, first in' if len(self.rows) > 3 else 'of the rows:'} {rows}. Its other values run from "
            f"{label(self.ordinary[0])} to {label(self.ordinary[1])}, so this looks like a code for unknown."
        )


def _stands_apart(values: Floats, counts: Ints, coded: int) -> bool:
    """Whether the last `coded` of these rising values lie far beyond the rest, or are a spike there."""
    rest, first, count = values[:-coded], values[-coded], counts[-coded:].sum()
    if len(rest) < 2:
        return False
    distance, reach = first - rest[-1], np.ptp(rest)
    # One or two of 99 may be a real disaster.
    if distance >= 3 * reach and (first > 99 or (first > 9 and count >= 3)):
        return True
    # These are codes less often than they are real, unless 99 is there too.
    if abs(values[-1]) in (77, 88):
        return False
    # Real values thin out before they end, so a heap after a gap is not one of them.
    if count >= 3 and distance >= max(reach / 2, 3 * np.diff(rest).min()):
        return True
    # Such as -1 among speed limits, where there is no zero to lead up to it.
    if count >= 3 and len(rest) >= 3 and first > 0 > rest[-1] and not (rest % 1).any():
        return True
    return len(rest) >= 4 * _NEIGHBOURS and bool(count >= 10 + 4 * counts[:-coded][-_NEIGHBOURS:].max())


def _codes_at_the_top(values: Floats, counts: Ints, sign: int) -> Floats:
    run = 0
    while run < min(len(values) - 1, 4) and _CODE.fullmatch(label(float(sign * values[-1 - run]))):
        run += 1
    for coded in range(run, 0, -1):
        # A code below zero is one only among values that never are, and a low code is never above zero.
        is_placed = (
            values[-coded] > 0
            if sign > 0
            else values[-coded] > 0 >= values[-coded - 1] or values[-coded] >= 77
        )
        if is_placed and _stands_apart(values, counts, coded):
            return sign * values[-coded:]
    return values[:0]


def missing_codes(
    table: pl.DataFrame, columns: Iterable[str], rows: Ints | None = None
) -> Iterator[MissingCodes]:
    """Finds such codes in the columns, among the given rows or else in the whole table."""
    rows = np.arange(table.height) if rows is None else rows
    for name in dict.fromkeys(columns):
        if not (column := table.get_column(name)).dtype.is_numeric():
            continue
        x = column.cast(pl.Float64).to_numpy()[rows]
        present = x[~np.isnan(x)]
        if not (
            len(present) and any(_CODE.fullmatch(label(float(end))) for end in (present.min(), present.max()))
        ):
            continue
        values, counts = np.unique(present, return_counts=True)
        high = _codes_at_the_top(values, counts, 1)
        kept = len(values) - len(high)
        low = _codes_at_the_top(-values[:kept][::-1], counts[:kept][::-1], -1)
        if len(codes := np.sort([*low, *high])):
            ordinary = (float(values[len(low)]), float(values[kept - 1]))
            yield MissingCodes(name, tuple(codes.tolist()), rows[np.isin(x, codes)], ordinary)
