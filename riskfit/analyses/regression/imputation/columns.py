"""The columns that are imputed, and the numbers that stand for any column in the others' models."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from riskfit.arrays import Bools, Floats, Ints
from riskfit.errors import InputError, suggestion
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import Call, Name, Node, names_in, quoted_name, walk
from riskfit.expressions.values import are_months
from riskfit.findings import Finding
from riskfit.model.build import Built
from riskfit.model.design import Design
from riskfit.model.gaps import are_defined, donors
from riskfit.model.levels import level_position, levels_of
from riskfit.model.rows import others, rows_of
from riskfit.model.selection import gaps_in
from riskfit.wording import listed

MOST_COLUMNS, MOST_LEVELS = 50, 50
# A number with so few values is as a rule a flag or a grade.
_FEW_VALUES = 5
_MOST_SDS = 3
_POWERS = (1, 1 / 2, 1 / 3, 1 / 6, 0)
_SDS_BEYOND, _VALUES_BEYOND, _PILE = 3, 60, 0.02


@dataclass(frozen=True)
class Column:
    name: str
    values: pl.Series  # the distinct ones, in order
    codes: Ints  # each row's position among those, and -1 for a gap
    is_category: bool
    barred: int = 0  # how many of the first values no gap may take
    power: float = 1  # of the values, which is what is modelled; 0 stands for their logarithm

    @property
    def gaps(self) -> Bools:
        return self.codes < 0

    def _numbers(self) -> Floats:
        values = self.values
        return (values.rank() if values.dtype == pl.String else values.to_physical()).to_numpy().astype(float)

    def _standardised(self, x: Floats) -> Floats:
        known = x[self.codes[~self.gaps]]
        return np.asarray((x - known.mean()) / (known.std() or 1))

    def on_best_scale(self, is_logged: bool) -> "Column":
        """Takes the formula's logarithm, or else the least skewed power.

        A logarithm that went too far would impute wild high values, which only a logged term can bear.
        """
        lowest = self._numbers()[0]
        if self.is_category or lowest < 0:
            return self
        if is_logged and lowest > 0:
            return replace(self, power=0)
        scales = [replace(self, power=power) for power in _POWERS if power or lowest > 0]
        return min(scales, key=lambda each: abs(np.mean(each.scores()[self.codes[~self.gaps]] ** 3)))

    def _powered(self) -> Floats:
        return np.asarray(self._numbers() ** self.power if self.power else np.log(self._numbers()))

    def scores(self) -> Floats:
        return self._standardised(self._powered())

    def beyond(self) -> tuple[pl.Series, pl.Series]:
        """Returns values below and above the known ones, but none past zero or a pile of rows."""
        x, powered, counts = self._numbers(), self._powered(), np.bincount(self.codes[~self.gaps])
        steps = np.linspace(0, _SDS_BEYOND, _VALUES_BEYOND + 1)[1:] * powered[self.codes[~self.gaps]].std()
        ends = np.stack([powered[0] - steps, powered[-1] + steps])
        if self.power != 1:
            ends = ends.clip(0) ** (1 / self.power) if self.power else np.exp(ends)
        below, above = (np.unique(each.round() if (x % 1 == 0).all() else each) for each in ends)
        is_open = counts[[0, -1]] <= max(_PILE * counts.sum(), 1)
        below = below[(below < x[0]) & ((below > 0) | (x[0] < 0)) & is_open[0]]
        above = above[(above > x[-1]) & is_open[1]]
        first, last = (pl.Series(each).cast(self.values.dtype, strict=False) for each in (below, above))
        return first.drop_nulls(), last.drop_nulls()

    def features(self) -> Floats:
        """Returns values × features: a column for each level, or a line and a bend."""
        if self.is_category:
            return np.eye(len(self.values))[:, 1:]
        scores = self.scores()
        return np.column_stack([scores, (np.minimum(scores**2, _MOST_SDS**2) - 1) / _MOST_SDS])


def offsets_of(design: Design) -> list[Node]:
    return [parse(text) for recipe in design.recipes for text in recipe.offsets]


def expressions_of(design: Design) -> list[Node]:
    return [*(parse(each.expression) for each in design.variables.values()), *offsets_of(design)]


def with_any_gap(columns: Sequence[Column]) -> Bools:
    return np.asarray(np.any([each.gaps for each in columns], axis=0))


def _is_factor(design: Design, name: str) -> bool:
    return any(each.levels and each.expression == quoted_name(name) for each in design.variables.values())


def column_of(design: Design, given: pl.Series) -> Column:
    offsets = {name for node in offsets_of(design) for name in names_in(node)}
    cells = given.alias("")
    values = cells.drop_nulls().unique().sort()
    barred = len(values) - len(donors(values, given.name in offsets))
    is_label = values.dtype == pl.String and not are_months(values)
    is_category = is_label or _is_factor(design, given.name) or len(values) <= _FEW_VALUES
    codes = cells.rank("dense").fill_null(0).to_numpy().astype(np.int64) - 1
    calls = (part for node in expressions_of(design) for part in walk(node) if isinstance(part, Call))
    is_logged = any(
        each.function.startswith("log") and each.operands[:1] == (Name(given.name),) for each in calls
    )
    return Column(given.name, values, codes, is_category, barred).on_best_scale(is_logged)


def _widened(design: Design, column: Column) -> Column:
    """Lets gaps take values past the known ones, wherever the formula is defined.

    The rows with the most extreme values may be the very ones that lack them.
    """
    is_banded = any(
        each.levels and each.levels.type != "boolean" and column.name in each.columns
        for each in design.variables.values()
    )
    if column.is_category or is_banded or not column.values.dtype.is_numeric():
        return column
    own = [node for node in expressions_of(design) if set(names_in(node)) == {column.name}]
    below, above = (
        x.filter(are_defined(own, x.to_frame(column.name))) if len(x) else x for x in column.beyond()
    )
    codes = np.where(column.gaps, -1, column.codes + len(below))
    return replace(column, values=pl.concat([below, column.values, above]), codes=codes)


def gappy_columns(built: Built, table: pl.DataFrame) -> list[Column]:
    """Returns the columns to impute, the fullest first.

    Raises InputError for any that cannot be imputed, and for a `missing_shift` that does not suit them.
    """
    design, seen = built.design, built.observations
    if design.spec.missing != "impute":
        if design.spec.missing_shift:
            detail = 'Only imputed values can be moved. Set missing to "impute".'
            raise InputError("bad_option", detail, "/missing_shift")
        return []
    fitted = rows_of(table, design.types, {}).table[seen.rows]
    gaps = gaps_in(rows_of(fitted, design.types, {}), expressions_of(design))
    if gaps and design.spec.prior_only:
        detail = (
            'Imputing uses the outcome, which `prior_only` ignores. To see the priors, set missing to "drop".'
        )
        raise InputError("cannot_impute", detail, "/missing")
    if len(gaps) > MOST_COLUMNS:
        detail = f"{len(gaps):,} columns have gaps, and at most {MOST_COLUMNS} can be imputed. Use fewer."
        raise InputError("cannot_impute", detail, "/missing")
    columns = [
        column_of(design, fitted.get_column(name)) for name in sorted(gaps, key=lambda n: gaps[n].sum())
    ]
    for column in columns:
        if reason := _refusal(design, column, seen.weights, seen.rows):
            detail = f"'{column.name}' has gaps but cannot be imputed: {reason}"
            raise InputError("cannot_impute", f'{detail} Fill them in, or set missing to "drop".', "/missing")
    for name in design.spec.missing_shift:
        _check_shift(design, name, {each.name: each for each in columns})
    return [_widened(design, each) for each in columns]


def _refusal(design: Design, column: Column, weights: Floats, rows: Ints) -> str | None:
    if any(
        (each.is_over_time or each.areas) and column.name in each.columns
        for each in design.variables.values()
    ):
        return "it places its rows in a term over time or space."
    if column.is_category and len(column.values) > MOST_LEVELS:
        return f"it has {len(column.values):,} levels, and the limit is {MOST_LEVELS}."
    if (heavy := column.gaps & (weights > 1)).any():
        return (
            f"row {rows[heavy.argmax()] + 1}{others(int(heavy.sum()))} has a weight above 1, and its "
            "observations need not share one value. Give each such observation a row of its own."
        )
    return None


def _check_shift(design: Design, name: str, columns: Mapping[str, Column]) -> None:
    pointer, shift = "/missing_shift", design.spec.missing_shift[name]
    if name not in columns:
        cause = f"'{name[:80]}' is not a predictor with gaps, so it has no imputed values to move."
        raise InputError("bad_option", cause + suggestion(name, columns), pointer)
    column = columns[name]
    if isinstance(shift, dict):
        if not column.is_category:
            raise InputError("bad_option", f"'{name}' is a number. Give the amount to add to it.", pointer)
        log_odds(design, column)
    elif not column.values.dtype.is_numeric() or _is_factor(design, name):
        example = f'{{"{name}": {{"{levels_of(column.values).names[-1]}": 0.7}}}}'
        advice = f"Name a level and the change in its log odds, as in {example}, which doubles them."
        detail = advice if column.is_category else "Derive a column of numbers from it."
        raise InputError("bad_option", f"Nothing can be added to '{name}'. {detail}", pointer)


def log_odds(design: Design, column: Column) -> Floats:
    """Returns what `missing_shift` adds to the log odds of each of the column's levels."""
    tilt, shift = np.zeros(len(column.values)), design.spec.missing_shift.get(column.name)
    for level, amount in shift.items() if isinstance(shift, dict) else ():
        tilt[level_position(column.name, levels_of(column.values), level, "/missing_shift")] = amount
    return tilt


def imputation_findings(design: Design, columns: list[Column]) -> Iterator[Finding]:
    if not columns:
        return
    lacking = with_any_gap(columns)
    counts = listed([f"{int(each.gaps.sum()):,} lack '{each.name}'" for each in columns], 50, quote=False)
    yield Finding(
        code="imputed",
        severity="info",
        detail=f"Values were imputed {design.spec.imputations} times in {int(lacking.sum()):,} of "
        f"{len(lacking):,} rows: {counts}.",
        advice="That takes a missing value to be like the known ones in rows that are otherwise alike, "
        "outcome included. No data can confirm it: `missing_shift` shows what follows if they are worse.",
    )
    if shifts := design.spec.missing_shift:
        moves = (
            f"the log odds of '{name}' being {listed([f'{k} by {v:+g}' for k, v in by.items()], quote=False)}"
            if isinstance(by, dict)
            else f"'{name}' by {by:+g}"
            for name, by in shifts.items()
        )
        yield Finding(
            code="missing_shifted",
            severity="info",
            detail=f"This is a what-if. Where values were imputed, it moves {listed(moves, quote=False)}.",
            advice="Compare it with the same model and seed with no shift. A conclusion that holds in both "
            "does not hang on the gaps.",
        )
