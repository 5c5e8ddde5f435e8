"""Which rows and columns of the training table a model uses."""

from collections.abc import Mapping

import polars as pl

from riskfit.errors import InputError, suggestion
from riskfit.expressions.tree import Name, Node, fault, names_in, unwrapped, walk
from riskfit.findings import Finding
from riskfit.model.formula.formula import Formula
from riskfit.model.formula.terms import Side
from riskfit.model.missing import gaps_in, incomplete, loss_findings, outcome_bands, refusal
from riskfit.model.response import frequency_weights
from riskfit.model.rows import Rows, rows_of
from riskfit.model.spec import formula_path, pointing
from riskfit.wording import listed


def side_expressions(side: Side) -> list[Node]:
    return [part.expression for part in (*side.variables(), *side.offsets, *side.groups())]


def select_rows(
    table: pl.DataFrame, formula: Formula, sides: Mapping[str, Side], missing: str
) -> tuple[Rows, list[Finding]]:
    left = [node for node in (formula.response, formula.trials, formula.weights) if node]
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
                if part.form != "factor" and not _is_label(part.expression, table)
            ),
        ]
    findings = []
    if gaps := gaps_in(rows, expressions):
        if missing != "drop":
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
        rows = rows.where(frequency_weights(rows.frozen(formula.weights, None), rows) > 0)
    if not len(rows):
        raise InputError("no_rows", "There are no rows to fit: the table is empty, or every weight is zero.")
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
    return isinstance(node, Name) and table.get_column(node.name).dtype in (pl.String, pl.Boolean)


def _categories(sides: Mapping[str, Side], table: pl.DataFrame) -> list[str]:
    """The columns that are themselves a group or a factor."""
    parts = [part for side in sides.values() for part in side.groups()]
    for side in sides.values():
        parts += [
            part for part in side.variables() if part.form == "factor" or _is_label(part.expression, table)
        ]
    return [part.expression.name for part in parts if isinstance(part.expression, Name)]
