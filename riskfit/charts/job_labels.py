"""Short names for jobs that are shown together, from what sets each apart."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

# These need no key before them, and are tried first, in this order.
_TELLING = ("kind", "family", "formula", "algorithm")
_PLAIN_KINDS = ("regression", "classifier")
_UNSET = "defaults"
_LONG_FORMULA, _MOST_LISTED = 36, 3


def _text(key: str, value: Any) -> str:
    if value is None or (key == "kind" and value in _PLAIN_KINDS):
        return ""
    if isinstance(value, list) and len(value) > _MOST_LISTED:
        return f"{len(value):,} {key}"
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    return text if key in _TELLING else f"{key}: {text}"


def _settings(model: Mapping[str, Any]) -> dict[str, str]:
    """Writes each setting as text. A prior, or any other that is nested, goes by its own key."""
    settings: dict[str, str] = {}
    for key, value in model.items():
        if key == "labels":
            continue
        inner = value if isinstance(value, Mapping) else {key: value}
        settings |= {
            f"{key} {name}".removesuffix(f" {key}"): _text(name, each) for name, each in inner.items()
        }
    return settings


def _without_shared_terms(formulas: Sequence[str]) -> Sequence[str]:
    """Cuts the start that long formulas share, which would otherwise crowd out where they differ."""
    terms = [[term.strip() for term in formula.split("+")] for formula in formulas]
    # Each keeps its last term, at least.
    starts = zip(*(own[:-1] for own in terms), strict=False)
    shared = len(list(takewhile(lambda same: len(set(same)) == 1, starts)))
    if not shared or max(map(len, formulas)) <= _LONG_FORMULA:
        return formulas
    return [" + ".join(["…", *own[shared:]]) for own in terms]


def job_labels(jobs: Mapping[str, tuple[str | None, Mapping[str, Any]]]) -> dict[str, str]:
    """Takes each job's name and model by its ID. One with no name gets as many settings as tell it apart."""
    settings = [_settings(model) for _, model in jobs.values()]
    parts: list[tuple[str, ...]] = [()] * len(jobs)
    for key in dict.fromkeys([*_TELLING, *sorted(key for each in settings for key in each)]):
        texts: Sequence[str] = [each.get(key, "") for each in settings]
        texts = _without_shared_terms(texts) if key == "formula" else texts
        longer = [(*own, text) for own, text in zip(parts, texts, strict=True)]
        if len(set(longer)) > len(set(parts)):
            parts = longer
    labels = [
        name or "; ".join(filter(None, own)) or _UNSET
        for (name, _), own in zip(jobs.values(), parts, strict=True)
    ]
    return {
        job: label if labels.count(label) == 1 else job if label == _UNSET else f"{label} ({job})"
        for job, label in zip(jobs, labels, strict=True)
    }
