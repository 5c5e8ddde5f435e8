"""Which rows and columns of the training table a model uses, and what becomes of rows with missing values."""

from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl
from scipy.special import bdtrc

from riskfit.arrays import Bools
from riskfit.errors import InputError, pointing, suggestion
from riskfit.expressions.tree import Call, Name, Node, fault, names_in, unwrapped, walk
from riskfit.expressions.values import are_months
from riskfit.findings import Finding
from riskfit.model.formula.formula import Formula
from riskfit.model.formula.terms import Side
from riskfit.model.formula.variables import STRUCTURED_FORMS
from riskfit.model.gaps import first_filling
from riskfit.model.levels import levels_of, positions
from riskfit.model.response import row_weights
from riskfit.model.rows import Rows, others, rows_of
from riskfit.model.spec import formula_path
from riskfit.wording import listed

_GUARDS = ("is_missing", "is.na", "coalesce")
_FALSE_ALARMS = 0.01


def side_expressions(side: Side) -> list[Node]:
    return [part.expression for part in (*side.variables(), *side.offsets, *side.groups())]


def rows_to_fit(
    table: pl.DataFrame, formula: Formula, sides: Mapping[str, Side], missing: str
) -> tuple[Rows, list[Finding]]:
    left = formula.left
    _check_columns(left, table)
    for parameter, side in sides.items():
        with pointing(*formula_path(parameter)):
            _check_columns(side_expressions(side), table)
            _refuse_leaks(formula.response, side, table)
    expressions = [*left, *(node for side in sides.values() for node in side_expressions(side))]
    rows = rows_of(table, [name for node in expressions for name in names_in(node) if name in table], {})
    categories = _categories(sides, table)
    if missing == "level":
        numbers = [part for side in sides.values() for part in (*side.variables(), *side.offsets)]
        expressions = [
            *left,
            *(
                part.expression
                for part in numbers
                if part.form in STRUCTURED_FORMS
                or (part.form != "factor" and not _is_label(part.expression, table))
            ),
        ]
    findings = []
    # A row with no outcome says nothing of the parameters, so imputing one would only add noise.
    if gaps := gaps_in(rows, left if missing == "impute" else expressions):
        if missing not in ("drop", "impute"):
            raise refusal(rows, gaps, missing)
        lost = incomplete(rows, gaps)
        if lost.all():
            detail = (
                f"Every row lacks a value in one of {listed(gaps)}. Leave the emptiest out of the formula."
            )
            raise InputError("no_rows", detail, "/missing")
        compared = {
            name: outcome_bands(rows.labels(Name(name)))
            for name in names_in(formula.response)
            if name in table
        }
        findings = loss_findings(
            gaps, lost, compared | {name: rows.labels(Name(name)) for name in categories}
        )
        rows = rows.where(~lost)
    if formula.weights and len(rows):
        rows = rows.where(row_weights(rows.frozen(formula.weights, None), rows, formula.is_sampled) > 0)
    if not len(rows):
        raise InputError("no_rows", "There are no rows to fit: the table is empty, or every weight is zero.")
    if missing == "impute" and (gaps := gaps_in(rows, expressions)):
        offsets = [part.expression for side in sides.values() for part in side.offsets]
        rows = first_filling(rows, gaps, expressions, offsets)
    return rows, findings


def _check_columns(expressions: list[Node], table: pl.DataFrame) -> None:
    for node in (part for expression in expressions for part in walk(expression)):
        if isinstance(node, Name) and node.name not in table and (node.name != "pi" or node in expressions):
            hint = suggestion(node.name, table.columns)
            if node.name == "Intercept":
                hint = " The intercept is written 1. To give it a prior where x is zero, centre x there."
            raise fault("unknown_column", node, f"is not a column of the dataset.{hint}")


def _refuse_leaks(response: Node, side: Side, table: pl.DataFrame) -> None:
    """Refuses a model whose predictors hold its response, since it would win any comparison.

    A response worked out from a date, a text or several columns may share a column with an honest predictor.
    """
    response = unwrapped(response)
    columns = [name for name in names_in(response) if name in table]
    is_revealing = len(columns) == 1 and (
        isinstance(response, Name) or table.get_column(columns[0]).dtype.is_numeric()
    )
    for node in side_expressions(side):
        if unwrapped(node) == response:
            raise fault("bad_term", node, "is the response, so it cannot be a predictor too.")
        if is_revealing and columns[0] in names_in(node):
            raise fault("bad_term", node, f"uses '{columns[0]}', which gives the response away. Remove it.")


def _is_label(node: Node, table: pl.DataFrame) -> bool:
    if not isinstance(node, Name):
        return False
    values = table.get_column(node.name)
    return values.dtype in (pl.String, pl.Boolean) and not are_months(values)


def _categories(sides: Mapping[str, Side], table: pl.DataFrame) -> list[str]:
    """The columns that are themselves a group or a factor."""
    parts = [part for side in sides.values() for part in side.groups()]
    for side in sides.values():
        parts += [
            part
            for part in side.variables()
            if part.form == "factor"
            or (part.form not in STRUCTURED_FORMS and _is_label(part.expression, table))
        ]
    return [part.expression.name for part in parts if isinstance(part.expression, Name)]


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
        'Only a factor or a group can have a missing level. Set missing to "impute" or "drop".'
        if mode == "level"
        else 'Set missing to "impute" (estimate them, and carry that doubt), "drop" (leave the rows out) or '
        '"level" (for categories), or fill them in.'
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
                advice="The remaining rows may give a biased picture. For gaps in a predictor, set missing "
                'to "impute" or, for a category, "level". Gaps in the outcome can only be filled in.',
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
