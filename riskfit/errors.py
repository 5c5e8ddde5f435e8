"""Faults in what a caller sent."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import NamedTuple

from riskfit.codes import ProblemCode


class Doubt(NamedTuple):
    """A question for a person. Each answer's words map to the options that give that reading."""

    question: str
    answers: dict[str, dict[str, str]]


class InputError(Exception):
    """`detail` names the column, row or term and says what to do. The API answers 422.

    `pointer` is a JSON pointer into the spec or question at fault, such as `/formula`.
    """

    def __init__(self, code: ProblemCode, detail: str, pointer: str = "", doubt: Doubt | None = None) -> None:
        super().__init__(detail)
        self.code, self.detail, self.pointer, self.doubt = code, detail, pointer, doubt


class TooLargeError(InputError):
    """A file or body is past a stated limit of size. The API answers 413."""


def json_pointer(path: Iterable[str | int]) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


@contextmanager
def pointing(*path: str) -> Iterator[None]:
    """Blames this part of the request for any InputError that does not already blame another."""
    try:
        yield
    except InputError as error:
        error.pointer = error.pointer or json_pointer(path)
        raise


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, offering the nearest known name or else listing a few."""
    names = list(known)
    by_folded = {candidate.casefold(): candidate for candidate in names}
    if nearest := get_close_matches(name[:200].casefold(), by_folded, n=1):
        return f" Did you mean '{by_folded[nearest[0]]}'?"
    listed = ", ".join(f"'{candidate}'" for candidate in names[:12])
    return f" Choose from {listed}{', …' if len(names) > 12 else '.'}" if names else ""
