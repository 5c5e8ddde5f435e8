"""Which rows of a table of figures are the sums of other rows, beyond what chance brings about."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import comb

from riskfit.arrays import Bools, Floats, Ints

_FEWEST_PARTS = 3
_DEEPEST_NESTING = 4
# Subtotals that account for this share of the rows are a pattern, even where each could be chance.
_PATTERN = 0.75
# How many times rarer than one in the table's rows a lone sum must be.
_BEYOND_CHANCE = 100
# For a sum of all other rows. Counts of 4 and 4 have these odds, and so has a lone count of 16.
_LEAST_ODDS = 4


@dataclass(frozen=True)
class Figures:
    """Columns that may add up: none is negative, and each counts in its own smallest step."""

    values: Floats  # rows × columns, with 0 for missing
    rounded: Bools  # for each column, whether it held fractions, whose sums are off by their rounding
    labelled: Bools  # for each row, whether it is called a total

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Ints | slice) -> "Figures":
        return replace(self, values=self.values[rows], labelled=self.labelled[rows])

    @cached_property
    def running_sums(self) -> Floats:
        return np.vstack([np.zeros(len(self.rounded)), self.values.cumsum(axis=0)])

    @cached_property
    def running_counts(self) -> Floats:
        return np.vstack([np.zeros(len(self.rounded)), (self.values > 0).cumsum(axis=0)])

    def agreement(self, rows: Ints, starts: Ints, stops: Ints) -> tuple[Bools, Floats]:
        """For each row and column, whether it sums the others from start to stop, and how many are not 0."""
        totals, inside = self.values[rows], ((starts <= rows) & (rows < stops))[:, None]
        sums = self.running_sums[stops] - self.running_sums[starts] - inside * totals
        parts = self.running_counts[stops] - self.running_counts[starts] - inside * (totals > 0)
        slack = self.rounded * np.minimum(np.sqrt(parts), 0.005 * totals)
        return (totals > 0) & (np.abs(sums - totals) <= slack), parts


@dataclass(frozen=True)
class TotalRow:
    """A row that equals the sum of the others from `start` up to `stop`."""

    row: int
    start: int
    stop: int
    columns: int  # in how many it does
    odds: float  # roughly, against a row's doing so by chance


def as_figures(columns: list[Floats], labelled: Bools) -> Figures:
    """Picks the columns that may add up. A multiple of another is left out, unless it holds shares."""
    kept, rounded, seen = [], [], set()
    for column in columns:
        values = np.nan_to_num(column)
        if not 0 <= values.min() < values.max() < 1e12:
            continue
        thousandths = np.rint(values * 1000).astype(np.int64)
        steps = thousandths // max(np.gcd.reduce(thousandths), 1)
        if (key := (steps.tobytes(), values.max() in (1, 100))) not in seen:
            seen.add(key)
            kept.append(steps)
            rounded.append(bool((values % 1).any()))
    matrix = np.array(kept, dtype=float).reshape(len(kept), len(labelled)).T
    return Figures(matrix, np.array(rounded, dtype=bool), labelled)


def _sums(figures: Figures, rows: Ints, starts: Ints, stops: Ints) -> list[TotalRow]:
    """Those of the candidates that sum three or more rows, the least likely to be chance first."""
    agrees, parts = figures.agreement(rows, starts, stops)
    totals, labelled = figures.values[rows], figures.labelled[rows]
    differing = (~agrees & (parts > 0) & ~figures.rounded).sum(axis=1)
    agrees &= parts > 1
    columns = agrees.sum(axis=1)
    # A sum of counts hits a given value about once in its SD, which is at least its square root.
    spreads = np.where(agrees, np.sqrt(totals) / np.where(figures.rounded, 3, 1), 1)
    # A run of any length may be tried, and one of small figures hits nearly every value in one column.
    freedom = np.where(agrees & (stops == rows)[:, None], parts / spreads, 1).max(axis=1, initial=1)
    odds = spreads.prod(axis=1) / freedom / comb(columns + differing, columns) / (1 + differing)
    kept = np.flatnonzero((agrees & (parts >= _FEWEST_PARTS)).any(axis=1))
    kept = kept[np.lexsort((-odds[kept], ~labelled[kept]))]
    return [
        TotalRow(*each)
        for each in zip(*(x[kept].tolist() for x in (rows, starts, stops, columns, odds)), strict=True)
    ]


def _grand_totals(figures: Figures) -> list[TotalRow]:
    """The rows that sum all the others, in one column or more."""
    rows = np.unique(figures.values.argmax(axis=0))
    return _sums(figures, rows, np.zeros_like(rows), np.full_like(rows, len(figures)))


def _sums_of_rows_above(figures: Figures) -> list[TotalRow]:
    """Subtotals below their rows, of which no two share a row."""
    candidates = []
    for values, running, rounded in zip(
        figures.values.T, figures.running_sums.T, figures.rounded, strict=True
    ):
        wanted, slack = running[:-1] - values, rounded * np.minimum(0.005 * values, 8)
        starts = np.searchsorted(running, wanted - slack)
        is_long = np.arange(len(values)) - starts >= _FEWEST_PARTS
        rows = np.flatnonzero(is_long & (values > 0) & (running[starts] <= wanted + slack))
        candidates.append(rows * len(figures) + starts[rows])
    rows, starts = np.divmod(np.unique(np.concatenate(candidates)), len(figures))
    taken, found = np.zeros(len(figures), dtype=bool), []
    for each in _sums(figures, rows, starts, rows):
        if each.columns < 2 and not figures.labelled[each.row]:
            continue
        # Rows of zeros at the start of a run may be the end of the run before.
        start = each.start + int(figures.values[each.start : each.stop].any(axis=1).argmax())
        if not taken[start : each.row + 1].any():
            taken[start : each.row + 1] = True
            found.append(each)
    return sorted(found, key=lambda each: each.row)


def _short_sums(figures: Figures, found: list[TotalRow]) -> list[TotalRow]:
    """Finds the subtotals of one or two rows, which count only if they stand among longer ones."""
    short, fewest = [], min(each.columns for each in found)
    has_labels = all(figures.labelled[each.row] for each in found)
    gaps = zip(
        [0, *(each.row + 1 for each in found)], [*(each.start for each in found), len(figures)], strict=True
    )
    for start, stop in gaps:
        misses = 0  # totals of a higher level may stand in the gap too
        while misses < _DEEPEST_NESTING and len(
            rows := np.arange(start + 1, min(start + _FEWEST_PARTS + 8, stop))
        ):
            agrees, _ = figures.agreement(rows, np.full_like(rows, start), rows)
            fits = figures.labelled[rows] & agrees.any(axis=1) if has_labels else agrees.sum(axis=1) >= fewest
            if fits.any():
                short.append(TotalRow(int(rows[fits.argmax()]), start, int(rows[fits.argmax()]), fewest, 1))
                start, misses = short[-1].row + 1, 0
            else:
                start, misses = start + 1, misses + 1
    return short


def _subtotals_below(figures: Figures) -> list[TotalRow]:
    if not (found := _sums_of_rows_above(figures)):
        return []
    pattern = found + _short_sums(figures, found)
    is_pattern = sum(each.row + 1 - each.start for each in pattern) >= _PATTERN * len(figures)
    if (
        is_pattern
        and len(pattern) > 1
        and np.log([each.odds for each in found]).sum() > np.log(_BEYOND_CHANCE / 4)
    ):
        return pattern
    # Total is also a grade of damage, and then most rows of that name sum nothing.
    labelled = [each for each in pattern if figures.labelled[each.row]]
    trusted = labelled if 2 * len(labelled) > figures.labelled.sum() else []
    rare = [each for each in found if each.columns > 1 and each.odds > _BEYOND_CHANCE * len(figures)]
    return list({each.row: each for each in trusted + rare}.values())


def _subtotals(figures: Figures) -> Ints:
    """Finds the subtotals, which all stand below their rows or all above them."""
    below = [each.row for each in _subtotals_below(figures)]
    above = [len(figures) - 1 - each.row for each in _subtotals_below(figures.take(slice(None, None, -1)))]
    return np.sort(np.array(max(below, above, key=len), dtype=np.int64))


def _next_totals(figures: Figures) -> Ints:
    if len(figures) <= _FEWEST_PARTS or not figures.values.size:
        return np.array([], dtype=np.int64)
    grand = [
        each.row
        for each in _grand_totals(figures)
        if (each.columns > 1 and each.odds > _LEAST_ODDS) or figures.labelled[each.row]
    ]
    return np.array(grand[:1]) if grand else _subtotals(figures)


def total_rows(figures: Figures) -> list[Ints]:
    """The positions of the totals, by level. Once subtotals are set aside, the totals over them show."""
    rest, levels = np.arange(len(figures)), list[Ints]()
    while len(levels) < _DEEPEST_NESTING and len(found := _next_totals(figures.take(rest))):
        levels.append(rest[found])
        rest = np.delete(rest, found)
    return levels


def possible_totals(figures: Figures) -> list[int]:
    """The rows that sum others on evidence too weak to skip them, and too strong to say nothing."""
    if len(figures) <= _FEWEST_PARTS or not figures.values.size:
        return []
    last, backwards = len(figures) - 1, figures.take(slice(None, None, -1))
    rows = [
        each.row for each in _grand_totals(figures) if each.odds > (_LEAST_ODDS if each.columns < 2 else 1)
    ]
    rows += [each.row for each in _sums_of_rows_above(figures) if each.odds > 3 * len(figures)]
    rows += [last - each.row for each in _sums_of_rows_above(backwards) if each.odds > 3 * len(figures)]
    return sorted(set(rows))


def margin_block(figures: Figures, subtotals: Ints) -> Ints:
    """In a cross-table, the rows of the first or last block, each of which sums its like in the others."""
    steps = np.diff(subtotals)
    if len(subtotals) < 3 or steps.min() != steps.max() or len(subtotals) * steps[0] != len(figures):
        return subtotals[:0]
    blocks = figures.values.reshape(len(subtotals), steps[0], -1)
    for block in (0, len(subtotals) - 1):
        if ((2 * blocks[block] == blocks.sum(axis=0)).all(axis=0) & blocks[block].any(axis=0)).any():
            return block * steps[0] + np.arange(steps[0])
    return subtotals[:0]
