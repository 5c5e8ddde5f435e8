"""The caller's own words for columns, which stand for the columns' names in plots and reports."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from riskfit.model.families import FAMILIES

_EXTRAS = sorted({extra.name for family in FAMILIES.values() for extra in family.extras})
_labels: ContextVar[Mapping[str, str] | None] = ContextVar("labels", default=None)
_OPERATORS = r"-+*/^:,)|<>=!&"
# Such as the `b_` of a coefficient, or the `sd_zi_` of the spread in a chance of zeros.
_CLASS = re.compile(rf"(?:b|r|u|sds?|cor|rho)_(?:(?:{'|'.join(_EXTRAS)})_)?")
_QUOTED_TERM = re.compile(r"(?<!\w)'(\w+\([^']*)'(?!\w)")


@contextmanager
def labelled(model: Mapping[str, Any]) -> Iterator[None]:
    """Inside, columns go by this model's `labels`."""
    token = _labels.set(model.get("labels"))
    try:
        yield
    finally:
        _labels.reset(token)


def short(text: str, most: int = 40) -> str:
    """Shortens text by cutting its middle, since names that start alike differ at the end."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def _within(term: str) -> str:
    """Puts labels into a term such as `log(x)`, `a:b` or `kind[B]`, but not for a function or a level."""
    labels = {name: label for name, label in (_labels.get() or {}).items() if name in term}
    if not labels:
        return term
    names = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
    column = rf"(^|__|[{_OPERATORS}(] ?)`?({names})`?(?=$|__|\[| ?[{_OPERATORS}])"
    return re.sub(rf"{column}|\[.*?\]", lambda at: at[1] + labels[at[2]] if at[2] else at[0], term)


def called(column: str, most: int = 40) -> str:
    """Gives a column's label, whole, or else its name, shortened. A term may hold several columns."""
    if (labelled_term := _within(column)) != column or column in (_labels.get() or {}):
        return labelled_term
    return short(column, most)


def parameter_called(name: str) -> str:
    """Gives a parameter's name with labels for its columns, as in `b_log(daily traffic)`."""
    if (whole := _within(name)) != name and not _CLASS.match(whole):
        return whole
    start = found.end() if (found := _CLASS.match(name)) else 0
    return name[:start] + _within(name[start:])


def relabelled(text: str) -> str:
    """Puts labels into a sentence that was written without them, where it names a column in quotation marks.

    Findings and verdicts are such sentences. A bare word is left alone, since `year` is also English.
    """
    text = _QUOTED_TERM.sub(lambda found: f"'{_within(found[1])}'", text)
    labels = {name: label for name, label in (_labels.get() or {}).items() if f"'{name}'" in text}
    if not labels:
        return text
    names = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
    return re.sub(f"(?<!\\w)'({names})'(?!\\w)", lambda found: f"'{labels[found[1]]}'", text)
