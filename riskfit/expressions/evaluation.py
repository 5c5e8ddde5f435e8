"""The value of an expression in each row of a table."""

import re

import polars as pl

from riskfit.arrays import Ints
from riskfit.errors import suggestion
from riskfit.expressions.functions import ARITHMETIC, COMPARISONS, FUNCTIONS, SYNONYMS
from riskfit.expressions.scope import Operand, Scope
from riskfit.expressions.tree import Brackets, Call, Chain, Constant, Name, Node, Prefix, fault, source
from riskfit.expressions.values import (
    CLOCK,
    ValueType,
    as_dates,
    as_text,
    clock_seconds,
    periods_as_days,
    type_of,
)
from riskfit.wording import counted

_AND, _OR, _IN = ("and", "&", "&&"), ("or", "|", "||"), ("in", "not in", "%in%")
EQUALITIES = ("==", "!=", *_IN)
_TIME_OF_DAY = "a time of day such as 18:30"


def evaluate(
    node: Node, table: pl.DataFrame, *, rows: Ints | None = None, infinite: bool = False
) -> pl.Series:
    """Returns a value for each row, which is null where a value that it needs is missing.

    NaN is an InputError that names the row, and so is infinity unless `infinite`. Where the table is part of
    a larger one, `rows` holds the positions there, from 0.
    """
    return _value(node, Scope(table, rows, infinite))


def evaluate_as(
    wanted: ValueType, node: Node, table: pl.DataFrame, *, rows: Ints | None = None, infinite: bool = False
) -> pl.Series:
    """As `evaluate`, for a caller that needs one type, such as "boolean" for a filter."""
    return _typed(wanted, node, Scope(table, rows, infinite))


def is_defined(node: Node, table: pl.DataFrame) -> pl.Series:
    """Marks the rows in which the expression has a finite value."""
    scope = Scope(table, None, False)
    return _value(node, scope.only(scope.constant(False))).is_not_null()


def _typed(wanted: ValueType, node: Node, scope: Scope) -> pl.Series:
    return scope.expect(wanted, node, _value(node, scope))


def _value(node: Node, scope: Scope) -> pl.Series:
    match node:
        case Constant(value=value):
            return scope.constant(value)
        case Name():
            return scope.column(node)
        case Brackets(operands=(inner,)):
            return _value(inner, scope)
        case Prefix(operator="+" | "-" as sign, operand=operand):
            return ARITHMETIC[sign](scope.constant(0), _typed("number", operand, scope))
        case Prefix(operator="not" | "!", operand=operand):
            return ~_typed("boolean", operand, scope)
        case Call():
            return _call(node, scope)
        case Chain(operators=(first, *_)) if first in _AND + _OR:
            return _logical(node, scope)
        case Chain(operators=(first, *_)) if first not in ("~", ":"):
            return _chain(node, scope)
        case Brackets():
            raise fault("misplaced", node, "is a list, which can only follow 'in'. Decimals take a point.")
    raise fault(
        "misplaced", node, "cannot be computed: ~, : and named arguments belong to a formula's terms."
    )


def _logical(node: Chain, scope: Scope) -> pl.Series:
    result = _typed("boolean", node.operands[0], scope)
    for operand in node.operands[1:]:
        if node.operators[0] in _AND:
            result &= _typed("boolean", operand, scope.only(result.fill_null(True)))
        else:
            result |= _typed("boolean", operand, scope.only(~result.fill_null(False)))
    return result


def _chain(node: Chain, scope: Scope) -> pl.Series:
    left_node = node.operands[0]
    left = _value(left_node, scope)
    for operator, right_node in zip(node.operators, node.operands[1:], strict=True):
        if operator in _IN:
            found = _is_among((left_node, left), right_node, scope)
            left = ~found if operator == "not in" else found
        else:
            operands = [(left_node, left), (right_node, _value(right_node, scope))]
            if operator in COMPARISONS:
                left = _compared(operator, operands, scope)
            else:
                left = _arithmetic(node, operator, operands, scope)
        left_node = node
    return left


def _is_clock_time(node: Node) -> bool:
    return isinstance(node, Constant) and re.fullmatch(CLOCK, str(node.value), re.IGNORECASE) is not None


def _compared(operator: str, operands: list[Operand], scope: Scope) -> pl.Series:
    """Two times of day compare by the clock, since as text 6:49 would come after 18:00."""
    compare, values = COMPARISONS[operator], scope.alike(operands)
    names_a_time, orders = any(_is_clock_time(node) for node, _ in operands), operator not in ("==", "!=")
    if values[0].dtype != pl.String or not (names_a_time or orders):
        return compare(*values)
    times = [clock_seconds(each) for each in values]
    if names_a_time and orders:
        for (node, _), text, seconds in zip(operands, values, times, strict=True):
            scope.converted(node, text, seconds, _TIME_OF_DAY)
    by_clock = compare(*times)
    return by_clock.zip_with(by_clock.is_not_null(), compare(*values))


def _arithmetic(node: Chain, operator: str, operands: list[Operand], scope: Scope) -> pl.Series:
    if operator == "-" and any(values.dtype == pl.Date for _, values in operands):
        arguments = [dates.cast(pl.Int64) for dates in scope.alike(operands)]
    else:
        arguments = [scope.expect("number", *operand) for operand in operands]
    return scope.finite(node, ARITHMETIC[operator](*arguments), arguments)


def _is_among(sought: Operand, options: Node, scope: Scope) -> pl.Series:
    is_list = isinstance(options, Brackets) or (isinstance(options, Call) and options.function == "c")
    items = options.operands if is_list and isinstance(options, Brackets | Call) else (options,)
    found = scope.constant(False)
    # A long list of constants of the column's own type takes one pass.
    own = {"text": str, "integer": int}.get(type_of(sought[1]))
    plain = [item.value for item in items if isinstance(item, Constant) and type(item.value) is own]
    if len(plain) == len(items) and not any(map(_is_clock_time, items)):
        return sought[1].is_in(plain)
    for item in items:
        found |= _compared("==", [sought, (item, _value(item, scope))], scope)
    return found


def _call(node: Call, scope: Scope) -> pl.Series:
    name = SYNONYMS.get(node.function, node.function)
    if name in _CHECKED_CALLS:
        return _CHECKED_CALLS[name](node, scope)
    if name not in FUNCTIONS:
        similar = [column for column in scope.table.columns if column.startswith(f"{name}(")]
        hint = suggestion(source(node), similar) or suggestion(name, [*FUNCTIONS, *_CHECKED_CALLS])
        raise fault("unknown_function", node, f"calls '{name[:80]}', which is not a function here.{hint}")
    function = FUNCTIONS[name]
    check_count(node, function.fewest, function.most)
    if function.takes == "alike":
        arguments = scope.alike([(operand, _value(operand, scope)) for operand in node.operands])
    else:
        arguments = [_typed(function.takes, operand, scope) for operand in node.operands]
    return scope.finite(node, function.apply(*arguments), arguments)


def check_count(node: Call, fewest: int, most: int) -> None:
    if not fewest <= len(node.operands) <= most:
        count = f"{fewest} to {most} arguments" if fewest < most else counted(most, "argument")
        raise fault("wrong_arguments", node, f"takes {count}, not {len(node.operands)}.")


def _if_else(node: Call, scope: Scope) -> pl.Series:
    check_count(node, 3, 3)
    test, yes, no = node.operands
    condition = _typed("boolean", test, scope)
    taken, passed = condition.fill_null(False), (~condition).fill_null(False)
    first, second = scope.alike([(yes, _value(yes, scope.only(taken))), (no, _value(no, scope.only(passed)))])
    return pl.select(pl.when(taken).then(first).when(passed).then(second)).to_series().alias("")


def _date(node: Call, scope: Scope) -> pl.Series:
    """Reads a date. Only here is 2020-03 that month's first day: beside `<=` it could mean its last."""
    if len(node.operands) == 3:
        return _date_from_parts(node, scope)
    if len(node.operands) != 1:
        raise fault("wrong_arguments", node, "takes one argument, or a year, a month and a day.")
    values = _value(node.operands[0], scope)
    if values.dtype == pl.String:
        values = periods_as_days(values)
    return scope.expect("date", node.operands[0], values)


def _date_from_parts(node: Call, scope: Scope) -> pl.Series:
    year, month, day = (as_text(_typed("number", operand, scope)) for operand in node.operands)
    text = year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2)
    return scope.converted(node, text, as_dates(text), "a day of the calendar, with a year of four digits")


def _clock_part(node: Call, scope: Scope) -> pl.Series:
    """The hour or minute of a time of day, which may follow a date."""
    check_count(node, 1, 1)
    (operand,) = node.operands
    values = _value(operand, scope)
    if values.dtype != pl.String:
        hint = (
            "Upload it with the type text to keep its time"
            if values.dtype == pl.Date
            else "For 1830, use x %/% 100"
        )
        raise fault("wrong_type", operand, f"must be {_TIME_OF_DAY}. {hint}.")
    times = values.str.replace(r"^[0-9]+[-/.][0-9]+[-/.][0-9]+[T ](.+?)(?:Z|[+-][0-9:]{2,5})?$", "${1}")
    seconds = scope.converted(operand, values, clock_seconds(times), _TIME_OF_DAY).cast(pl.Int64)
    return seconds // 3600 % 24 if node.function == "hour" else seconds // 60 % 60


def _number(node: Call, scope: Scope) -> pl.Series:
    check_count(node, 1, 1)
    values = _value(node.operands[0], scope)
    if values.dtype != pl.String:
        return values if values.dtype.is_numeric() else values.cast(pl.Int64)
    numbers = values.str.strip_chars().cast(pl.Float64, strict=False)
    return scope.finite(node, scope.converted(node.operands[0], values, numbers, "a number"), [values])


# These see their operands' trees, to evaluate them lazily or to name the row at fault.
_CHECKED_CALLS = {
    "if_else": _if_else,
    "number": _number,
    "date": _date,
    "hour": _clock_part,
    "minute": _clock_part,
}
