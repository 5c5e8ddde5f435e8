"""Rows with missing values: refusing them, or dropping them and saying what that cost."""

from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl
from scipy.special import bdtrc

from riskfit.arrays import Bools
from riskfit.errors import InputError
from riskfit.expressions.tree import Call, Node, names_in, walk
from riskfit.findings import Finding
from riskfit.model.levels import levels_of, positions
from riskfit.model.rows import Rows, others
from riskfit.wording import listed

_GUARDS = ("is_missing", "is.na", "coalesce")
_FALSE_ALARMS = 0.01


def gaps_in(rows: Rows, expressions: Iterable[Node]) -> dict[str, Bools]:
    """The rows that each column leaves empty. An expression that tests for a gap is taken to fill it."""
    needed: dict[str, None] = {}
    for node in expressions:
        guards = [part for part in walk(node) if isinstance(part, Call) and part.function in _GUARDS]
        guarded = {name for guard in guards for name in names_in(guard)}
        needed.update({name: None for name in names_in(node) if name not in guarded and name in rows.table})
    columns = {name: rows.table.get_column(name).alias("") for name in needed}
    return {name: values.is_null().to_numpy() for name, values in columns.items() if values.has_nulls()}


def incomplete(rows: Rows, gaps: Mapping[str, Bools]) -> Bools:
    lost = np.zeros(len(rows), dtype=bool)
    for gap in gaps.values():
        lost |= gap
    return lost


def refusal(rows: Rows, gaps: Mapping[str, Bools], mode: str) -> InputError:
    places = [
        f"'{name}' in row {rows.number(gap.argmax())}{others(int(gap.sum()))}" for name, gap in gaps.items()
    ]
    advice = (
        'Only a factor or a group can have a missing level. Fill these in, or set missing to "drop".'
        if mode == "level"
        else 'Fill them in, or set missing to "drop" (leave the rows out) or "level" (for categories).'
    )
    return InputError(
        "missing_values", f"Values are missing: {listed(places, quote=False)}. {advice}", "/missing"
    )


def loss_findings(
    gaps: Mapping[str, Bools], lost: Bools, categories: Mapping[str, pl.Series]
) -> list[Finding]:
    """`categories` holds the outcome, groups and factors, over all the rows, to compare the losses across."""
    by_column = listed(
        [f"{int(gap.sum()):,} lack '{name}'" for name, gap in gaps.items()], quote=False, most=50
    )
    findings = [
        Finding(
            code="rows_dropped",
            severity="warning" if lost.mean() > 0.1 else "info",
            detail=f"{int(lost.sum()):,} of {len(lost):,} rows were dropped for missing values: {by_column}.",
            advice="The results describe the complete rows. Consider whether the others differ from them.",
        )
    ]
    uneven = [
        f"where '{name}' is {excess}"
        for name, values in categories.items()
        if (excess := _excess(values, lost, _FALSE_ALARMS / len(categories)))
    ]
    if uneven:
        findings.append(
            Finding(
                code="uneven_missingness",
                severity="warning",
                detail=f"Rows were dropped unevenly: {'; '.join(uneven[:5])}.",
                advice="The remaining rows may give a biased picture. Fill in the gaps, leave out the column "
                'that has them, or, for a category, set missing to "level".',
            )
        )
    return findings


def outcome_bands(values: pl.Series) -> pl.Series:
    """Cuts an outcome into a few categories."""
    if not values.dtype.is_numeric() or values.drop_nulls().n_unique() <= 5:
        return values
    middle = float(np.nanmedian(values.cast(pl.Float64).to_numpy()))
    bands = {True: f"above {middle:.4g}", False: f"at most {middle:.4g}"}
    return (values > middle).replace_strict(bands, default=None, return_dtype=pl.String)


def _excess(values: pl.Series, lost: Bools, false_alarms: float) -> str | None:
    """Describes the level that lost the least likely share, if chance does not explain it."""
    lost, values = lost[values.is_not_null().to_numpy()], values.drop_nulls()
    levels = levels_of(values)
    if len(levels.labels) < 2:
        return None
    level, _ = positions(levels, values)
    sizes, losses = np.bincount(level), np.bincount(level[lost], minlength=len(levels.labels))
    chance = bdtrc(losses - 1, lost.sum(), sizes / len(level))
    worst = chance.argmin()
    if chance[worst] * len(sizes) > false_alarms:
        return None
    elsewhere = (lost.sum() - losses[worst]) / (len(level) - sizes[worst])
    share = losses[worst] / sizes[worst]
    return f"{levels.names[worst]}, {share:.0%} were lost, against {elsewhere:.0%} elsewhere"
