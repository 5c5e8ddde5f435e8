"""Factors: text, true-or-false columns and `factor(x)`, with a column for each level."""

import re

import polars as pl

from riskfit.errors import InputError, suggestion
from riskfit.expressions.tree import Name, Node, quoted_name, source, unwrapped
from riskfit.expressions.values import looks_numeric
from riskfit.model.design import MAX_COEFFICIENTS, Variable, check_size
from riskfit.model.formula.variables import Variable as Written
from riskfit.model.levels import Levels, distinct, levels_of, position_of
from riskfit.model.rows import Rows, others
from riskfit.model.terms.term import Learning, Scope, TermKind, Values, level_positions

_DATE = r"^\d{1,4}[-/]\d{1,2}[-/]\d{1,4}$"
_CODE = r"^0\d+$"
# So few numbers may well be categories, such as 1, 2 and "3+".
_FEW = 10


def refuse_mistyped_numbers(node: Node, text: pl.Series, rows: Rows) -> None:
    """Numbers with a word among them are read as text, and must not become categories unasked."""
    column = unwrapped(node)
    if not isinstance(column, Name) or text.dtype != pl.String:
        return
    labels, written = text.drop_nulls().unique(), quoted_name(column.name)
    is_date = labels.str.contains(_DATE)
    words = labels.filter(~(looks_numeric(labels) | is_date))
    numbers, kind = len(labels) - len(words), "date" if is_date.any() else "number"
    insist = f"write factor({written}) if these are categories."
    if len(words) and numbers > 1:
        is_word = text.is_in(words.implode()).fill_null(False)
        count, index = int(is_word.sum()), is_word.arg_true()[0]
        if numbers > max(_FEW, 2 * len(words)) or count <= max(1, len(text) / 20):
            where = f"row {rows.number(index)}{others(count)} holds '{text[index][:80]}'"
            detail = f"'{column.name}' is {kind}s, but {where}. Correct or empty that cell, or {insist}"
            raise InputError("stray_text", detail)
    # The word's row may have been filtered out or dropped, leaving the column as text.
    elif numbers > _FEW and not labels.str.contains(_CODE).any():
        detail = f"'{column.name}' is a text column, but these rows hold only {kind}s."
        raise InputError("stray_text", f"{detail} Write {kind}({written}) to use them as such, or {insist}")


def _learn(written: Written, learning: Learning) -> Variable:
    """A bare column or expression that holds numbers or dates stays a number."""
    variable, node, rows = learning.number(written), learning.frozen(written), learning.scope.rows
    values = rows.labels(node)
    if written.form == "plain" and values.dtype not in (pl.String, pl.Boolean):
        return variable
    found = distinct(values)
    # Most labels hold no digit, and polars is slow to compile the patterns that would show as much.
    if written.form == "plain" and (
        len(found) > MAX_COEFFICIENTS or re.search(r"\d", "".join(map(str, found.to_list())))
    ):
        refuse_mistyped_numbers(node, values, rows)
    if not learning.missing_level:
        rows.require_present(node, values)
    advice = f"A group term, such as (1 | {source(written.expression)}), suits a factor with many levels."
    check_size(len(found) - 1, MAX_COEFFICIENTS, f"coefficients for '{written.label}'", advice)
    levels = levels_of(found)
    if levels.type == "boolean":
        levels = Levels(
            type="boolean", labels=("false", "true", None) if values.has_nulls() else ("false", "true")
        )
    if len(levels.labels) < 2:
        detail = f"'{written.label}' is '{levels.names[0]}' in every row, so it has no effect to estimate."
        raise InputError("constant_predictor", f"{detail} Remove it from the formula.")
    return variable.model_copy(update={"levels": _with_reference(levels, written)})


def _with_reference(levels: Levels, written: Written) -> Levels:
    if written.reference is None:
        return levels
    first = position_of(levels, written.reference)
    if first is None:
        detail = f"'{written.label}' has no level '{written.reference[:80]}' to take as its reference."
        raise InputError("unknown_level", detail + suggestion(written.reference, levels.names))
    labels = levels.labels
    return Levels(type=levels.type, labels=(labels[first], *labels[:first], *labels[first + 1 :]))


def _values(variable: Variable, scope: Scope) -> Values:
    assert variable.levels
    rows = scope.rows
    level, unknown = level_positions(variable, rows)
    if unknown:
        unseen = level >= len(variable.levels.labels)
        name = str(unknown[level[unseen.argmax()] - len(variable.levels.labels)])
        raise InputError(
            "unknown_level",
            f"'{variable.label}' is '{name[:80]}' in row {rows.number(unseen.argmax())}"
            f"{others(int(unseen.sum()))}, a level that training never saw."
            + suggestion(name, variable.levels.names),
        )
    return level


def _suffixes(variable: Variable) -> list[str]:
    assert variable.levels
    return [f"[{name}]" for name in variable.levels.names]


FACTOR = TermKind(lambda variable: variable.levels is not None, _learn, _values, _suffixes)
