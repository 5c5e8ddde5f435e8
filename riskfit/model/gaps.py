"""The first filling of the gaps that are to be imputed, from which a design learns its scales and priors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from riskfit.arrays import Bools
from riskfit.errors import InputError
from riskfit.expressions.evaluation import is_defined
from riskfit.expressions.tree import Node, names_in
from riskfit.model.rows import Rows
from riskfit.wording import counted, listed

FEWEST_KNOWN = 10
_MOST_TRIES = 50


def donors(values: pl.Series, is_in_offset: bool) -> pl.Series:
    """Returns the known values that a gap may take.

    An exposure of zero would take the row out of the fit.
    """
    known = values.alias("").drop_nulls()
    is_exposure = is_in_offset and known.dtype.is_numeric() and (known >= 0).all() and (known > 0).any()
    return known.filter(known > 0) if is_exposure else known


def joint_expressions(expressions: Iterable[Node], columns: Iterable[str]) -> list[Node]:
    """Picks those that join one of the columns with another, and so may be undefined, as log(a - b) is."""
    wanted = set(columns)
    return [node for node in expressions if len(names := set(names_in(node))) > 1 and names & wanted]


def are_defined(expressions: Sequence[Node], table: pl.DataFrame) -> Bools:
    defined = np.ones(table.height, dtype=bool)
    for node in expressions:
        defined &= is_defined(node, table).to_numpy()
    return defined


def first_filling(
    rows: Rows, gaps: Mapping[str, Bools], expressions: Sequence[Node], offsets: Sequence[Node]
) -> Rows:
    """Fills each gap with a known value at random. No seed enters, so a table always gets the same design."""
    in_offsets = {name for node in offsets for name in names_in(node)}
    pools = {name: donors(rows.table.get_column(name), name in in_offsets) for name in gaps}
    for name, pool in pools.items():
        if len(pool) < FEWEST_KNOWN:
            detail = (
                f"'{name}' is known in only {counted(len(pool), 'row')}, and imputing takes {FEWEST_KNOWN}."
            )
            raise InputError("cannot_impute", f"{detail} Leave it out of the formula.", "/missing")
    random, table, waiting = np.random.default_rng(0), rows.table, np.ones(len(rows), dtype=bool)
    joint = [rows.frozen(node, None) for node in joint_expressions(expressions, gaps)]
    for _ in range(_MOST_TRIES):
        for name, pool in pools.items():
            at = np.flatnonzero(gaps[name] & waiting)
            drawn = pool.gather(random.integers(len(pool), size=len(at)))
            table = table.with_columns(table.get_column(name).clone().scatter(at, drawn))
        waiting = ~are_defined(joint, table) & np.any([*gaps.values()], axis=0)
        if not waiting.any():
            return replace(rows, table=table)
    detail = (
        f"No known value of {listed(name for name in gaps if gaps[name][waiting.argmax()])} suits row "
        f"{rows.number(waiting.argmax())}, where a term of the formula would be undefined. Fill it in."
    )
    raise InputError("cannot_impute", detail, "/missing")
