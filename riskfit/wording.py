"""Values, counts and lists, written as text."""

import re
from collections.abc import Iterable

# The null and the private-use characters have no glyph.
_UNPRINTABLE = re.compile("[\0\ue000-\uf8ff]")


def quoted(value: object) -> str:
    """A caller's text in quotation marks, on one line and cut to a length that suits a message."""
    text = " ".join(_UNPRINTABLE.sub("", str(value)[:200]).splitlines())
    text = text.encode(errors="replace").decode()  # JSON can hold half a character
    return f"'{text[:60]}…'" if len(text) > 60 else f"'{text}'"


def capitalised(text: str) -> str:
    """Unlike `str.capitalize`, it leaves the other letters as they are."""
    return text[:1].upper() + text[1:]


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """A count with its noun, such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(values: Iterable[object], most: int = 8, quote: bool = True) -> str:
    """The first values and how many more there are, as in "'a', 'b' and 3 more"."""
    every = list(values)
    words = [quoted(value) if quote else str(value) for value in every[:most]]
    if len(every) > most:
        words.append(f"{len(every) - most:,} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def chance(probability: float) -> str:
    """A probability as a percentage that never claims certainty."""
    return "over 99%" if probability > 0.99 else "under 1%" if probability < 0.01 else f"{probability:.0%}"
