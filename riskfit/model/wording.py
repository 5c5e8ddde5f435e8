"""Phrases that messages share."""

from collections.abc import Iterable

from riskfit.model.families.family import specific_threshold


def listed(items: Iterable[str], quote: bool = True, most: int = 8) -> str:
    """'a', 'b' and 3 more"""
    words = [f"'{item[:80]}'" if quote else item for item in items]
    if len(words) > most:
        words[most:] = [f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def chance(probability: float) -> str:
    return "over 99%" if probability > 0.99 else "under 1%" if probability < 0.01 else f"{probability:.0%}"


def owned(parameter: str) -> str:
    if specific_threshold(parameter) is not None:
        return " in cs()"
    return "" if parameter == "mu" else f" in the formula for {parameter}"
