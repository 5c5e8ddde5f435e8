"""The models that a study starts with: from one rate for all to slopes that differ by group."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np
import polars as pl

from riskfit.analyses.regression.checks.missing_codes import missing_codes
from riskfit.analyses.regression.checks.periods import periods_of
from riskfit.analyses.regression.cross_validation.folds import FEWEST_PERIODS
from riskfit.analyses.study.spec import StudySpec, censoring_code, plainest_family
from riskfit.errors import pointing
from riskfit.expressions.tree import quoted_name
from riskfit.findings import Finding
from riskfit.model.formula import editing
from riskfit.tables.periods import check_not_coded
from riskfit.tables.roles import times
from riskfit.wording import listed, quoted

# Past this, a coefficient for each level costs more than all the other fits, and pooling does better.
MOST_UNPOOLED_LEVELS = 100
# The spread of slopes cannot be learnt from fewer.
FEWEST_LEVELS_FOR_SLOPES = 4
MOST_SLOPES = 4
# Nor where less than this share of the column's variance lies within groups.
_LEAST_WITHIN = 0.05


class Pooling(IntEnum):
    """How groups share information, in the order that a study prefers to recommend."""

    PARTIAL = 1
    NONE = 2
    COMPLETE = 3


@dataclass(frozen=True)
class Structure:
    """How a model treats the groups."""

    pooling: Pooling
    slopes: tuple[str, ...] = ()  # the columns whose effect varies by group, with partial pooling

    @property
    def label(self) -> str:
        if self.slopes:
            return f"varying slopes for {listed(self.slopes, quote=False)}"
        return "no pooling" if self.pooling == Pooling.NONE else f"{self.pooling.name.lower()} pooling"


@dataclass(frozen=True)
class Plan:
    spec: StudySpec  # with its family
    terms: dict[str, str]  # by column, for the time and the predictors
    base: dict[str, Any]  # the plainest model that keeps the design
    structures: list[Structure]
    findings: list[Finding]
    is_over_time: bool
    group_has_gaps: bool = False
    slope_terms: dict[str, str] = field(default_factory=dict)  # by column, as they stand before the bar

    def restructured(self, model: Mapping[str, Any], structure: Structure) -> dict[str, Any]:
        """Gives a model that has partial pooling another group structure."""
        if self.spec.group is None:
            return dict(model)
        group, formula = quoted_name(self.spec.group), model["formula"]
        if structure.pooling == Pooling.PARTIAL:
            varying = " + ".join(["1", *(self.slope_terms[column] for column in structure.slopes)])
            return {**model, "formula": editing.with_group(formula, group, varying=varying)}
        formula, time = editing.without_groups(formula), self.spec.time
        if structure.pooling == Pooling.NONE:
            has_trends = time and any(time in each.slopes for each in self.structures)
            trends = [f"factor({group}):{self.terms[time]}"] if time and has_trends else []
            formula = editing.with_terms(formula, [f"factor({group})", *trends])
        elif self.group_has_gaps:
            # It never reads the group, yet has to lose the rows that its rivals lose.
            formula = editing.only_where(formula, f"not is_missing({group})")
        return {**model, "formula": formula}


def _time_expression(values: pl.Series) -> str:
    if times(values, "/time").dtype.is_integer() and values.count():
        with pointing("time"):
            check_not_coded(values.name, values.alias("").drop_nulls().unique().sort())
    name = quoted_name(values.name)
    return f"date({name})" if values.dtype == pl.String else name


def _terms_over_time(values: pl.Series) -> list[str]:
    """Time is part of the design, as a group is: periods always get their own shocks, and any season."""
    periods = periods_of((values.name,), quoted_name(values.name), values)
    if periods is None or len(np.unique(periods.positions)) < FEWEST_PERIODS:
        return []
    return [*periods.seasons, f"ar1({periods.expression})"]


def _unspaced(values: pl.Series) -> Finding:
    return Finding(
        code="irregular_times",
        severity="warning",
        detail=f"The times in {quoted(values.name)} fall into no regular periods, so no model allows for a "
        "season or for a level that wanders. The trend's interval may be too narrow.",
        advice="Give the times as dates, or round them to periods of which most have rows, such as years.",
    )


def _changing_groups(table: pl.DataFrame, group: str, column: str) -> int:
    """How many groups see more than one value of the column."""
    pairs = pl.DataFrame({"group": table.get_column(group), "value": table.get_column(column)}).drop_nulls()
    return int(pairs.group_by("group").agg(pl.col("value").n_unique() > 1)["value"].sum())


def _varies_within(table: pl.DataFrame, group: str, column: str) -> bool:
    if not table.get_column(column).dtype.is_numeric():
        return True
    pairs = pl.DataFrame({"group": table.get_column(group), "value": table.get_column(column)}).drop_nulls()
    value = pl.col("value").cast(pl.Float64)
    return bool(
        pairs.select((value - value.mean().over("group")).var() >= _LEAST_WITHIN * value.var()).item()
    )


def _slope_term(values: pl.Series, term: str) -> str:
    """Scales a number, since far from zero a group's slope and intercept are nearly collinear."""
    is_plain_number = values.dtype.is_numeric() and term == quoted_name(values.name)
    return f"scale({term})" if is_plain_number and values.drop_nulls().n_unique() > 2 else term


def left_out(detail: str, advice: str) -> Finding:
    return Finding(code="models_left_out", severity="info", detail=detail, advice=advice)


def _why_not_unpooled(table: pl.DataFrame, group: str, changing: Mapping[str, int]) -> str | None:
    levels = table.get_column(group).drop_nulls().n_unique()
    if levels > MOST_UNPOOLED_LEVELS or 2 * levels > table.height:
        return (
            f"'{group[:80]}' has {levels:,} levels in {table.height:,} rows, and it is tried for at most "
            f"{MOST_UNPOOLED_LEVELS} levels with two rows each on average"
        )
    if fixed := [column for column, count in changing.items() if not count]:
        return f"it could not tell {listed(fixed)} from '{group[:80]}', within which that never changes"
    return None


def _group_structures(
    table: pl.DataFrame, spec: StudySpec, group: str, columns: Sequence[str]
) -> tuple[list[Structure], list[Finding]]:
    changing = {column: _changing_groups(table, group, column) for column in columns}
    texts = [column for column in spec.predictors if table.schema[column] == pl.String]
    categories = {*texts, *spec.categorical}
    # A slope needs a column with one coefficient.
    slopes = [
        column
        for column, values in zip(columns, map(table.get_column, columns), strict=True)
        if changing[column] >= FEWEST_LEVELS_FOR_SLOPES
        and _varies_within(table, group, column)
        and (column not in categories or values.drop_nulls().n_unique() == 2)
    ]
    structures, findings = [Structure(Pooling.COMPLETE)], []
    if reason := _why_not_unpooled(table, group, changing):
        advice = "Nothing need be done: partial pooling suits such groups."
        findings.append(left_out(f"No pooling was not fitted: {reason}.", advice))
    else:
        structures.append(Structure(Pooling.NONE))
    structures.append(Structure(Pooling.PARTIAL))
    structures += [Structure(Pooling.PARTIAL, (column,)) for column in slopes[:MOST_SLOPES]]
    if untried := slopes[MOST_SLOPES:]:
        detail = (
            f"Varying slopes were tried for the first {MOST_SLOPES} columns, and not for {listed(untried)}."
        )
        findings.append(left_out(detail, "List first the predictors whose effect may differ by group."))
    return structures, findings


def build_plan(table: pl.DataFrame, spec: StudySpec) -> Plan:
    is_named = spec.levels is not None or spec.event is not None
    amounts = [column for column in spec.predictors if column not in spec.categorical]
    numbers = [*amounts, spec.exposure, spec.trials, None if is_named else spec.outcome]
    coded = list(missing_codes(table, [each for each in numbers if each and each not in spec.real_values]))
    known = (
        table[np.delete(np.arange(table.height), [row for each in coded for row in each.rows])]
        if coded
        else table
    )
    spec = spec.model_copy(update={"family": spec.family or plainest_family(known, spec)})

    time = None if spec.time is None else table.get_column(spec.time)
    # Scaled, so that a group's intercept is its level in mid-period and not in the year 0.
    terms = {} if time is None else {time.name: f"scale({_time_expression(time)})"}
    over_time = [] if time is None else _terms_over_time(time)
    terms |= {column: quoted_name(column) for column in spec.predictors}
    terms |= {column: f"factor({quoted_name(column)})" for column in spec.categorical}
    right = [*terms.values(), *over_time]
    right += [] if spec.exposure is None else [f"offset(log({quoted_name(spec.exposure)}))"]
    right += [] if spec.group is None else [f"(1 | {quoted_name(spec.group)})"]
    added = [
        f"{role}({quoted_name(name)})"
        for role, name in (("trials", spec.trials), ("se", spec.se))
        if name is not None
    ]
    if spec.censored is not None:
        added.append(f"cens({censoring_code(table, spec.censored)})")
    left = " | ".join(filter(None, [quoted_name(spec.outcome), " + ".join(added)]))
    formula = f"{left} ~ {' + '.join(right or ['1'])}"
    if coded:
        formula = editing.only_where(formula, " and ".join(each.condition for each in coded))
    options = spec.model_dump(
        mode="json",
        include={"family", "event", "levels", "missing", "missing_shift", "survey", "real_values", "labels"},
        exclude_defaults=True,
    )
    base = {"kind": "regression", "formula": formula, **options}

    advice = "Every model leaves those rows out. If they are real, name the column in `real_values`."
    findings = [
        Finding(code="missing_code", severity="warning", detail=each.detail, advice=advice) for each in coded
    ]
    if time is not None and not over_time and time.alias("").drop_nulls().n_unique() >= FEWEST_PERIODS:
        findings.append(_unspaced(time))
    if spec.group is None:
        return Plan(spec, terms, base, [Structure(Pooling.COMPLETE)], findings, bool(over_time))
    structures, untried = _group_structures(known, spec, spec.group, list(terms))
    has_gaps = spec.missing == "drop" and table.get_column(spec.group).has_nulls()
    slopes = {column: _slope_term(table.get_column(column), term) for column, term in terms.items()}
    return Plan(spec, terms, base, structures, findings + untried, bool(over_time), has_gaps, slopes)
