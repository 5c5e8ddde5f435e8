"""Every function and arithmetic operator. Their arguments arrive checked and of one length."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np
import polars as pl
from scipy import special

from riskfit.arrays import Floats
from riskfit.expressions.values import as_text, as_type, sort_key

# "alike" is any one type, shared by all the arguments.
Takes = Literal["number", "text", "date", "alike"]


@dataclass(frozen=True)
class Function:
    takes: Takes
    apply: Callable[..., pl.Series]
    fewest: int = 1
    most: int = 1


def _real(function: Callable[..., Floats]) -> Callable[..., pl.Series]:
    def apply(*arguments: pl.Series) -> pl.Series:
        with np.errstate(all="ignore"):
            result = pl.Series(function(*(as_type(values, "number").to_numpy() for values in arguments)))
        return _missing_with(result, arguments)

    return apply


def _missing_with(result: pl.Series, arguments: tuple[pl.Series, ...]) -> pl.Series:
    for values in arguments:
        result = result.set(values.is_null(), None) if values.has_nulls() else result
    return result


def _fits_integer(values: pl.Series) -> bool:
    return bool((np.abs((values.drop_nulls() if values.has_nulls() else values).to_numpy()) < 2.0**62).all())


def _exact(function: Callable[..., pl.Series], real: Callable[..., Floats]) -> Callable[..., pl.Series]:
    """Integers stay integers, unless one would overflow: then all become numbers."""

    def apply(*arguments: pl.Series) -> pl.Series:
        result = _real(real)(*arguments)
        is_whole = all(values.dtype.is_integer() for values in arguments) and _fits_integer(result)
        return function(*arguments) if is_whole else result

    return apply


def _whole(function: Callable[[Floats], Floats]) -> Callable[[pl.Series], pl.Series]:
    def apply(values: pl.Series) -> pl.Series:
        result = values if values.dtype.is_integer() else _real(function)(values)
        return result.cast(pl.Int64) if _fits_integer(result) else result

    return apply


def _round(values: pl.Series, digits: pl.Series | None = None) -> pl.Series:
    def to_digits(x: Floats, places: Floats) -> Floats:
        factor = 10 ** np.abs(np.rint(places))
        return np.where(places < 0, np.rint(x / factor) * factor, np.rint(x * factor) / factor)

    return _whole(np.rint)(values) if digits is None else _real(to_digits)(values, digits)


def _keys(first: pl.Series, second: pl.Series) -> tuple[pl.Series, pl.Series]:
    keys = sort_key(first), sort_key(second)
    return keys if keys[0].dtype == keys[1].dtype else (first, second)


def _extreme(keeps: Callable[[pl.Series, pl.Series], pl.Series]) -> Function:
    def apply(*arguments: pl.Series) -> pl.Series:
        result = reduce(lambda a, b: a.zip_with(keeps(*_keys(a, b)).fill_null(False), b), arguments)
        return _missing_with(result, arguments)

    return Function("alike", apply, 2, 100)


def _log(x: Floats, base: Floats | None = None) -> Floats:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _coalesce(*arguments: pl.Series) -> pl.Series:
    return reduce(lambda a, b: a.zip_with(a.is_not_null(), b), arguments)


def _date_part(part: str) -> Function:
    return Function("date", lambda dates: getattr(dates.dt, part)().cast(pl.Int64))


def _text_test(test: Callable[[pl.Expr, pl.Expr], pl.Expr]) -> Function:
    return Function("text", lambda text, part: pl.select(test(pl.lit(text), pl.lit(part))).to_series(), 2, 2)


ARITHMETIC: dict[str, Callable[..., pl.Series]] = {
    "+": _exact(operator.add, np.add),
    "-": _exact(operator.sub, np.subtract),
    "*": _exact(operator.mul, np.multiply),
    "/": _real(np.divide),
    "^": _real(np.power),
    "**": _real(np.power),
    "%%": _exact(operator.mod, np.mod),
    "%/%": _exact(operator.floordiv, np.floor_divide),
}
COMPARISONS: dict[str, Callable[[pl.Series, pl.Series], pl.Series]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_REAL_FUNCTIONS: dict[str, Callable[..., Floats]] = {
    "log1p": np.log1p,
    "log10": np.log10,
    "log2": np.log2,
    "exp": np.exp,
    "expm1": np.expm1,
    "sqrt": np.sqrt,
    "sin": np.sin,
    "cos": np.cos,
    "logit": special.logit,
    "inv_logit": special.expit,
}
FUNCTIONS = {
    **{name: Function("number", _real(function)) for name, function in _REAL_FUNCTIONS.items()},
    "log": Function("number", _real(_log), 1, 2),
    "abs": Function("number", _exact(pl.Series.abs, np.abs)),
    "sign": Function("number", _whole(np.sign)),
    "floor": Function("number", _whole(np.floor)),
    "ceiling": Function("number", _whole(np.ceil)),
    "round": Function("number", _round, 1, 2),
    "min": _extreme(operator.le),
    "max": _extreme(operator.ge),
    "is_missing": Function("alike", pl.Series.is_null),
    "coalesce": Function("alike", _coalesce, 2, 100),
    "I": Function("alike", lambda values: values),
    "text": Function("alike", as_text),
    **{part: _date_part(part) for part in ("year", "quarter", "month", "day", "weekday")},
    "day_of_year": _date_part("ordinal_day"),
    "lower": Function("text", lambda text: text.str.to_lowercase()),
    "upper": Function("text", lambda text: text.str.to_uppercase()),
    "trim": Function("text", lambda text: text.str.strip_chars()),
    "contains": _text_test(lambda text, part: text.str.contains(part, literal=True)),
    "starts_with": _text_test(lambda text, part: text.str.starts_with(part)),
    "ends_with": _text_test(lambda text, part: text.str.ends_with(part)),
}
# What R calls them.
SYNONYMS = {
    "ifelse": "if_else",
    "is.na": "is_missing",
    "pmin": "min",
    "pmax": "max",
    "plogis": "inv_logit",
    "qlogis": "logit",
    "as.Date": "date",
    "as.character": "text",
    "as.numeric": "number",
}
