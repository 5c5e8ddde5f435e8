"""Reads which outcomes are censored: from `cens()`, coded as in brms, or from text such as "5+"."""

from typing import Final

import numpy as np
import polars as pl

from riskfit.arrays import Floats, Ints
from riskfit.errors import InputError
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import Node, shown, source
from riskfit.expressions.values import as_text
from riskfit.model.censoring.bounds import INTERVAL, LEFT, NONE, RIGHT, Bounds
from riskfit.model.families.family import Family
from riskfit.model.rows import Rows, others

CODE: Final = "bad_censoring"
# A count's tails are sums, which take longer the larger it is.
LARGEST_CENSORED_COUNT = 100_000
# These differ from RIGHT and LEFT only for a count, whose limit they take in and leave out.
AT_LEAST, BELOW = 4, 5
WORDS = {"none": NONE, "left": LEFT, "right": RIGHT, "interval": INTERVAL, "at_least": AT_LEAST}
_CODES = WORDS | {"0": NONE, "-1": LEFT, "1": RIGHT, "2": INTERVAL, "false": NONE, "true": RIGHT}
_NUMBER = r"-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_MARKED = (
    rf"^(?<before>[^\d.-]*?)\s*(?<first>{_NUMBER})\s*(?:(?:-|–|to)\s*(?<second>{_NUMBER}))?\s*(?<after>\D*)$"
)
# By what stands before the number and after it.
_MARKS = {
    "_": NONE,
    **dict.fromkeys((">_", "over_", "above_", "more than_"), RIGHT),
    **dict.fromkeys((">=_", "≥_", "at least_", "_+"), AT_LEAST),
    **{f"_{join} {word}": AT_LEAST for join in ("or", "and") for word in ("more", "over", "above")},
    **dict.fromkeys(("<_", "under_", "below_", "less than_", "fewer than_"), BELOW),
    **dict.fromkeys(("<=_", "≤_", "at most_", "up to_"), LEFT),
    **{f"_{join} {word}": LEFT for join in ("or", "and") for word in ("less", "fewer", "under", "below")},
}


def _marks(values: pl.Series) -> pl.DataFrame:
    """Gives each text's code, which is null where it cannot be read, and its one or two numbers."""
    parts = values.alias("text").str.strip_chars().str.to_lowercase().str.extract_groups(_MARKED)
    mark = (pl.col("before") + "_" + pl.col("after")).replace_strict(_MARKS, default=None)
    code = pl.when(pl.col("second").is_null()).then(mark).when(mark == NONE).then(INTERVAL)
    return parts.struct.unnest().select(code.alias("code"), pl.col("first", "second").cast(pl.Float64))


def is_marked(values: pl.Series) -> bool:
    """Tells whether a column is text in which some numbers are given as limits or ranges."""
    return values.dtype == pl.String and bool((_marks(values.unique())["code"] != NONE).any())


def marked_numbers(values: pl.Series) -> pl.Series:
    return _marks(values)["first"].drop_nulls()


def _refuse_text(faulty: pl.Series, values: pl.Series, node: Node, rows: Rows, advice: str) -> None:
    if faulty.any():
        index = faulty.arg_true()[0]
        where = f"in row {rows.number(index)}{others(int(faulty.sum()))}"
        raise InputError(CODE, f"{shown(node)} is '{as_text(values)[index][:80]}' {where}. {advice}")


def marked_values(node: Node, rows: Rows) -> tuple[Floats, Ints, Floats]:
    """Returns the numbers in a column of text, their codes, and the ends of any ranges."""
    values = rows.labels(node)
    rows.require_present(node, values)
    parts = _marks(as_text(values))
    advice = "Write a number, a limit such as 5+, >5 or <5, or a range such as 2-4."
    is_huge = parts.select(pl.max_horizontal(pl.col("first", "second").abs()) > 1e100).to_series()
    _refuse_text(parts["code"].is_null() | is_huge, values, node, rows, advice)
    return (
        parts["first"].to_numpy(),
        parts["code"].to_numpy(),
        parts["second"].fill_null(parts["first"]).to_numpy(),
    )


def codes_of(node: Node, rows: Rows, has_ends: bool = True) -> Ints:
    values = rows.labels(node)
    rows.require_present(node, values)
    text = as_text(values).alias("").str.strip_chars().str.to_lowercase()
    codes = text.replace_strict(_CODES, default=None, return_dtype=pl.Int64)
    reversal = (
        "In cens(), 1 or true means that the event had not happened when follow-up ended, and 0 that it had. "
        f"Say which rows lack the event, as in cens({source(node)} != 1) where 1 marks the event."
    )
    advice = "The codes are none (0), right (1), left (-1), interval (2) and at_least."
    _refuse_text(codes.is_null(), values, node, rows, f"{advice} {reversal}")
    if not has_ends:
        advice = "That marks an interval, which needs its end: cens(c, end)."
        _refuse_text(codes == INTERVAL, values, node, rows, f"{advice} {reversal}")
    return codes.to_numpy()


def coded_values(node: Node, code: str, end: str | None, rows: Rows) -> tuple[Floats, Ints, Floats]:
    """Does as `marked_values`, for an outcome whose codes and ends are given in cens()."""
    y = rows.numbers(node)
    return y, codes_of(parse(code), rows, end is not None), rows.numbers(parse(end)) if end else y


def is_cap(y: Floats, codes: Ints, ends: Floats) -> bool:
    """Tells whether counts that are right-censored at 5 mean "5 or more": they do if no other row reaches 5.

    Should they mean more than 5 after all, then 5 itself is rare, and taking it in changes little.
    """
    is_right, highest = codes == RIGHT, np.where(codes == INTERVAL, ends, y)
    return bool(0 < is_right.sum() < len(y) and highest[~is_right].max() < y[is_right].min())


def bounds_of(
    y: Floats, codes: Ints, ends: Floats, family: Family, node: Node, rows: Rows, is_closed: bool
) -> Bounds | None:
    """`is_closed` says that a range takes in its first value, as "2-4" does and brms's does not."""
    step, is_range = family.is_discrete, codes == INTERVAL
    lower = np.where(
        np.isin(codes, (LEFT, BELOW)), -np.inf, y - step * ((codes == AT_LEAST) | is_range & is_closed)
    )
    upper = np.select(
        [np.isin(codes, (RIGHT, AT_LEAST)), is_range], [np.inf, ends], y - step * (codes == BELOW)
    )
    advice = "The end of an interval must be given, and be above its start."
    rows.refuse(is_range & (upper <= lower), CODE, node, y, advice)
    if family.support != "real":
        least = -1 if step else 0
        lower[(codes != NONE) & (lower == least)] = -np.inf
        advice = f"A {family.name} outcome is never below that limit. Correct the row."
        rows.refuse(upper <= least, CODE, node, y, advice)
        advice = "Every outcome is at least that, so the row says nothing. Filter such rows out."
        rows.refuse((lower == -np.inf) & (upper == np.inf), CODE, node, y, advice)
    if step:
        advice = f"A censored count's limits must be whole numbers up to {LARGEST_CENSORED_COUNT:,}."
        last = np.where(is_range, ends, y)
        rows.refuse(
            (codes != NONE) & ((last > LARGEST_CENSORED_COUNT) | (last % 1 != 0)), CODE, node, y, advice
        )
    return Bounds(lower, upper) if codes.any() else None
