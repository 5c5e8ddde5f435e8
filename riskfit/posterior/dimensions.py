"""Gathers parameters such as `r_site[A,Intercept]` into arrays with named dimensions, by their names."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

# As in `u_ar1(year,by=state)` and `u_zi_bym2(tract)`.
_OVER_TIME_OR_SPACE = re.compile(r"u_(?:\w+_)?(?:ar1|rw1|bym2)\((.+?)(?:,by=(.+))?\)", re.DOTALL)


@dataclass(frozen=True)
class Array:
    name: str
    dimensions: tuple[str, ...]
    labels: tuple[list[Any], ...]  # along each dimension
    parameters: NDArray[np.object_]  # the name of the parameter in each cell

    def narrowed(self, wanted: Collection[str]) -> "Array | None":
        """Returns the part that holds just the wanted parameters, if they make a whole block."""
        is_wanted = np.array([name in wanted for name in self.parameters.flat]).reshape(self.parameters.shape)
        kept = [np.unique(along) for along in is_wanted.nonzero()]
        if not is_wanted.any() or not is_wanted[np.ix_(*kept)].all():
            return None
        labels = tuple([along[at] for at in own] for along, own in zip(self.labels, kept, strict=True))
        return Array(self.name, self.dimensions, labels, self.parameters[np.ix_(*kept)])


def _crossed(cells: Sequence[str], count: int) -> list[list[str]] | None:
    """Finds `count` lists of labels whose combinations, joined by commas, are the cells.

    A label may hold commas of its own, so each comma of the first cell is tried, from the last.
    """
    if count == 1:
        return [list(cells)]
    first = cells[0]
    for at in reversed([at for at, letter in enumerate(first) if letter == ","]):
        head, tail = first[: at + 1], first[at:]
        if tail.count("(") != tail.count(")"):  # inside a term such as `poly(x,2)`
            continue
        heads = [cell.removesuffix(tail) for cell in cells if cell.endswith(tail)]
        tails = [cell.removeprefix(head) for cell in cells if cell.startswith(head)]
        if len(heads) * len(tails) != len(cells) or {f"{a},{b}" for a in heads for b in tails} != set(cells):
            continue
        if before := _crossed(heads, count - 1):
            return [*before, tails]
    return None


def _dimensions(stem: str, kind: str, cell: str) -> list[str]:
    if stem == kind:
        return [f"{stem}_dim_{axis}" for axis in range(cell.count(",") + 1)]
    if kind == "r":
        return [re.sub(r"__[a-z]+\d*$", "", stem[2:]), f"{stem[2:]}_coefficient"]
    if found := _OVER_TIME_OR_SPACE.fullmatch(stem):
        return [each.strip("`") for each in (found[2], found[1]) if each]
    return [f"{stem}_weight"]


def _cell(name: str) -> str:
    return name.partition("[")[2][:-1]


def arrays_of(parameters: Sequence[Mapping[str, Any]]) -> Iterator[Array]:
    """Takes a summary's parameters. Pooled effects make arrays, as do `theta[1]`, `theta[2]` and so on.

    Coefficients stay apart, under the names that the summary gives them.
    """
    members = defaultdict[tuple[str, str], list[Mapping[str, Any]]](list)
    for each in parameters:
        stem, kind = each["name"].partition("[")[0], each["class"]
        if each["name"].endswith("]") and kind in (stem, "r", "s", "u"):
            members[stem, kind].append(each)
    for (stem, kind), own in members.items():
        names = {_cell(each.get("label") or each["name"]): each["name"] for each in own}
        dimensions = _dimensions(stem, kind, _cell(own[0]["name"]))
        if len(names) < len(own):
            continue
        if (labels := _crossed(list(names), len(dimensions))) is None:
            dimensions, labels = [f"{stem}_element"], [list(names)]
        cells = [names[",".join(cell)] for cell in product(*labels)]
        # Stan's indices are numbers. A group's labels are text, even where they are digits.
        is_index = [stem == kind and along == [str(at + 1) for at in range(len(along))] for along in labels]
        yield Array(
            stem,
            tuple(dimensions),
            tuple(
                list(map(int, along)) if flag else along for along, flag in zip(labels, is_index, strict=True)
            ),
            np.array(cells, dtype=object).reshape([len(along) for along in labels]),
        )
