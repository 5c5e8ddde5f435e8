"""The record that each kind of term fills in, and the rows that a term is learnt from and worked out in."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

import numpy as np

from riskfit.arrays import Floats, Ints, renumbered
from riskfit.draws import DrawReader
from riskfit.errors import InputError, suggestion
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import Node, names_in, source
from riskfit.model.defaults import Scale
from riskfit.model.design import Variable
from riskfit.model.formula.terms import Side
from riskfit.model.formula.variables import Variable as Written
from riskfit.model.layout import PenalisedTerm
from riskfit.model.levels import MISSING, positions
from riskfit.model.matrices import PooledColumns
from riskfit.model.neighbours import Neighbours
from riskfit.model.priors import Register
from riskfit.model.rows import Rows, others

# A factor's value is the position of its level; any other's is rows × columns.
Values = Ints | Floats


@dataclass(frozen=True)
class Scope:
    """Some rows. Each variable and group is worked out once for them, however many terms use it."""

    variables: Mapping[str, Variable]
    rows: Rows
    # The same rows before a question changed them. Periods and seasons are read from these, and so stay put.
    unchanged: Rows | None = None
    values: dict[str, Values] = field(default_factory=dict)
    groups: dict[tuple[str, ...], tuple[Ints, list[str]]] = field(default_factory=dict)

    @property
    def timed_rows(self) -> Rows:
        return self.rows if self.unchanged is None else self.unchanged

    def members(self, keys: tuple[str, ...]) -> tuple[Ints, list[str]]:
        """Each row's position among the groups that these variables make here, and the groups' names."""
        if keys not in self.groups:
            self.groups[keys] = _memberships([self.variables[key] for key in keys], self.rows)
        return self.groups[keys]

    def levels(
        self, keys: tuple[str, ...], fitted: tuple[str, ...], allow_new: bool
    ) -> tuple[Ints, tuple[str, ...]]:
        """Finds each row's group among the fitted ones. New ones are numbered on, and their names follow."""
        group, names = self.members(keys)
        if len(names) == len(fitted) and tuple(names) == fitted:
            return group, ()
        known = {name: position for position, name in enumerate(fitted)}
        new = tuple(name for name in names if name not in known)
        known.update({name: position for position, name in enumerate(new, len(known))})
        level = np.array([known[name] for name in names], dtype=np.int64)[group]
        if new and not allow_new:
            refuse_new(":".join(self.variables[key].label for key in keys), level, fitted, new, self.rows)
        return level, new


def refuse_new(label: str, level: Ints, fitted: Sequence[str], new: Sequence[str], rows: Rows) -> NoReturn:
    unseen = level >= len(fitted)
    name = new[level[unseen.argmax()] - len(fitted)]
    raise InputError(
        "new_group",
        f"'{label}' is '{name[:80]}' in row {rows.number(unseen.argmax())}"
        f"{others(int(unseen.sum()))}, a group that training never saw. "
        'If it is new, set new_groups to "sample" or "typical".' + suggestion(name, fitted[:2000]),
    )


@dataclass(frozen=True)
class Learning:
    """The training rows, with the variables learnt so far, and the formula that is being read."""

    scope: Scope
    side: Side
    weights: Floats  # the frequencies, but zero in rows that add nothing
    sizes: Floats  # in proportion to the rows' trials or exposure
    missing_level: bool
    neighbours: Neighbours | None = None  # from the dataset that the spec names

    def number(self, written: Written) -> Variable:
        """The variable as a plain number, with training constants written into its expression."""
        rows = self.scope.rows
        columns = tuple(name for name in names_in(written.expression) if name in rows.table)
        return Variable(label=written.label, expression=source(self.frozen(written)), columns=columns)

    def frozen(self, written: Written) -> Node:
        return self.scope.rows.frozen(written.expression, self.weights)

    def curve_points(self, written: Written, needed: int) -> tuple[Floats, Floats]:
        """The values and weights of the rows that count, for a curve that needs so many distinct values."""
        x = self.scope.rows.numbers(self.frozen(written))[self.weights > 0]
        if (count := len(distinct_values(x))) < needed:
            detail = f"'{written.key[:80]}' needs at least {needed} distinct values, and there are {count}."
            raise InputError("too_few_values", f"{detail} Ask for a simpler curve, or use factor().")
        return x, self.weights[self.weights > 0]


# From a chunk of rows to what their new levels add to the linear predictor, as rows × draws.
NewEffects = Callable[[slice], Floats]


class Seeds(NamedTuple):
    """From which the effects of new groups and of new periods are drawn. None gives their expected values."""

    groups: int | None
    periods: int | None


def seeded(*key: object) -> np.random.Generator:
    """A new level's own generator, so that its effects are the same in any batch."""
    return np.random.default_rng(int.from_bytes(hashlib.sha256(json.dumps(key).encode()).digest()))


@dataclass(frozen=True)
class Penalty:
    """The pooled weights that a term has beside its coefficients."""

    shape: Callable[[Variable], tuple[int, int]]  # its levels, and the weights of each
    columns: Callable[[Variable, Scope, bool], PooledColumns]  # the last argument allows new groups
    # Names its parameters and gives their priors. The last argument is a tag such as "_zi", or empty.
    lay_out: Callable[[Variable, Register, Scale, str], PenalisedTerm]
    # Its rule for levels or times that training never saw.
    new_effects: Callable[[PenalisedTerm, PooledColumns, DrawReader, Seeds], NewEffects] | None = None


@dataclass(frozen=True)
class TermKind:
    """A kind of term. Main effects, interactions, varying slopes and cs() are all made from these."""

    holds: Callable[[Variable], bool]  # whether a stored variable is of this kind
    learn: Callable[[Written, Learning], Variable]
    values: Callable[[Variable, Scope], Values]
    # What follows the label in each column's name. A factor's first is its reference level's.
    suffixes: Callable[[Variable], list[str]] = lambda variable: [""]
    penalty: Penalty | None = None


def without_coefficients(
    holds: Callable[[Variable], bool], learn: Callable[[Written, Learning], Variable], penalty: Penalty
) -> TermKind:
    """A kind that has pooled weights alone."""
    return TermKind(holds, learn, lambda _, scope: np.empty((len(scope.rows), 0)), lambda _: [], penalty)


NUMBER = TermKind(
    holds=lambda variable: True,
    learn=lambda written, learning: learning.number(written),
    values=lambda variable, scope: scope.rows.numbers(parse(variable.expression))[:, None],
)


def group_key(written: Written) -> str:
    """Returns a key that no predictor has, since one column can be both a number and a group."""
    return f"|{written.key}"


def distinct_values(x: Floats) -> Floats:
    """Sorts the distinct values. Those that differ only by rounding, as 0.3 and 0.1 + 0.2, count as one."""
    ordered = np.unique(x)
    return ordered[np.diff(ordered, prepend=-np.inf) > max(1e-9 * np.ptp(ordered), 1e-100)]


def level_positions(variable: Variable, rows: Rows) -> tuple[Ints, list[str | None]]:
    assert variable.levels
    node = parse(variable.expression)
    values = rows.labels(node)
    if None not in variable.levels.labels:
        rows.require_present(node, values)
    return positions(variable.levels, values)


def _memberships(parts: Sequence[Variable], rows: Rows) -> tuple[Ints, list[str]]:
    group: Ints = np.zeros(len(rows), dtype=np.int64)
    names = [""]
    for depth, part in enumerate(parts):
        assert part.levels
        level, unknown = level_positions(part, rows)
        labels = [*part.levels.labels, *unknown]
        pairs, group = renumbered(group * len(labels) + level)
        has_missing = None in part.levels.labels
        if len(parts) == 1 and not has_missing and None not in unknown:
            return group, [labels[pair] or "" for pair in pairs.tolist()]
        names = [
            names[pair // len(labels)]
            + (":" if depth else "")
            + _written(labels[pair % len(labels)], len(parts) > 1, has_missing)
            for pair in pairs.tolist()
        ]
    return group, names


def _written(name: str | None, is_nested: bool, has_missing: bool) -> str:
    """Quotes a label that could be taken for another: ("a:b", "c") and ("a", "b:c") are two groups."""
    if name is None:
        return MISSING
    is_unclear = (is_nested and (":" in name or '"' in name)) or (has_missing and MISSING in name)
    return json.dumps(name, ensure_ascii=False) if is_unclear else name
