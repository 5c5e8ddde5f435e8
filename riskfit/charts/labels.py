"""The caller's own words for columns, which stand for the columns' names in plots and reports."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_labels: ContextVar[Mapping[str, str] | None] = ContextVar("labels", default=None)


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


def called(column: str, most: int = 40) -> str:
    """Gives a column's label, whole, or else its name, shortened. A group such as `a:b` has two columns."""
    labels = _labels.get() or {}
    if column in labels:
        return labels[column]
    parts = column.split(":")
    if any(part in labels for part in parts):
        return ":".join(called(part, most) for part in parts)
    return short(column, most)


def relabelled(text: str) -> str:
    """Puts labels into a sentence that was written without them, where it names a column in quotation marks.

    Findings and verdicts are such sentences. A bare word is left alone, since `year` is also English.
    """
    labels = {name: label for name, label in (_labels.get() or {}).items() if f"'{name}'" in text}
    if not labels:
        return text
    names = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
    return re.sub(f"(?<!\\w)'({names})'(?!\\w)", lambda found: f"'{labels[found[1]]}'", text)
