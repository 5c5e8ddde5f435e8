"""The fitted rows with one variable set to the same value in all of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from riskfit.analyses.regression.doubt import Averaged
from riskfit.analyses.regression.effects import unobserved
from riskfit.analyses.regression.effects.derived import (
    Derivation,
    derivations,
    following,
    sources_of,
    steps_of,
)
from riskfit.analyses.regression.effects.predictors import moves_mean, terms_over, variables_reading
from riskfit.analyses.regression.effects.shifts import only_shifts, shifts_of, without_terms
from riskfit.analyses.regression.effects.subgroups import Averaging, Subgroups, subgroups
from riskfit.analyses.regression.fitted import FittedModel
from riskfit.analyses.regression.outcome import Outcome, outcome_of
from riskfit.analyses.regression.sums import Sum, plan_fitted_sum, plan_sum, sums
from riskfit.arrays import Bools, Floats
from riskfit.errors import InputError, suggestion
from riskfit.expressions.tree import quoted_name
from riskfit.expressions.values import label
from riskfit.findings import Finding
from riskfit.jobs import Input
from riskfit.model.censoring.follow_up import beyond_follow_up
from riskfit.model.design import Design, Variable
from riskfit.model.encoding import Encoder
from riskfit.model.inputs import as_numbers, extrapolation
from riskfit.model.levels import Value, level_position, position_of
from riskfit.model.matrices import Matrices, equal_rows, select_rows
from riskfit.model.rows import Rows, rows_of
from riskfit.posterior.chunks import chunks, portion
from riskfit.posterior.stored import fit_findings
from riskfit.wording import listed

# The totals that are held at once, and how many of them take the room of one encoded row.
_CELLS_AT_ONCE, _CELLS_A_ROW = 2**22, 32
_WANTED = {
    "date": "a date written as 2020-12-31",
    "text": "a month written as 2020-12",
    "boolean": "true or false",
}


@dataclass(frozen=True)
class Scenario:
    fitted: FittedModel
    outcome: Outcome
    variable: Input
    subgroups: Subgroups
    followers: Sequence[Derivation]  # of the columns that change with the variable
    notices: Sequence[Finding]  # about the question, whatever the values

    @property
    def moved(self) -> set[str]:
        """The variable and the columns that follow it."""
        return {self.variable.name, *(each.column for each in self.followers)}

    @property
    def _has_doubt(self) -> bool:
        return bool(self.fitted.imputations or self.fitted.design.spec.survey)

    def check(self, value: Value, pointer: str) -> None:
        """Refuses a value that the variable cannot take in any row."""
        name, design = self.variable.name, self.fitted.design
        for variable in design.variables.values():
            if variable.levels and variable.expression == quoted_name(name):
                _require_level(variable, value, pointer)
        is_label = self.variable.type == "text" and self.variable.minimum is None
        if not is_label and self.variable.levels is None:
            try:
                as_numbers(self.variable, rows_of(pl.DataFrame({name: [value]}), [name], design.types))
            except InputError:
                wanted = _WANTED.get(self.variable.type, "a number within ±1e100")
                detail = f"'{name}' takes {wanted}, not '{label(value)[:80]}'."
                raise InputError("wrong_type", detail, pointer) from None

    def _rows_with(self, rows: Rows, values: pl.Series) -> Rows:
        design = self.fitted.design
        columns = {each.name: rows.table.get_column(each.name) for each in design.inputs}
        columns[self.variable.name] = values
        for each in self.followers:
            columns[each.column] = each.values(*(columns[name].alias("") for name in each.sources))
        return Rows(pl.DataFrame(columns), rows.positions, design.types)

    def _rows_at(self, value: Value) -> Rows:
        rows = self.subgroups.rows
        return self._rows_with(rows, pl.Series([value]).new_from_index(0, len(rows)))

    def _encoded(self, changed: Rows, unchanged: Rows) -> Matrices:
        design = self.fitted.design
        encoder = Encoder(self.outcome.family, design.variables, changed, True, unchanged)
        return encoder.matrices(design.recipes, design.response.trials)

    def _setting(self, value: Value) -> str:
        return f"'{self.variable.name}' cannot be set to '{label(value)[:80]}'"

    def _matrices(self, value: Value, pointer: str) -> Matrices:
        """Everything made from the variable follows it: transforms, interactions, slopes and offsets.

        Only the terms over time stay put, so that each row keeps its own period's shocks and its season.
        """
        self.check(value, pointer)
        changed, setting = self._rows_at(value), self._setting(value)
        try:
            matrices = self._encoded(changed, self.subgroups.rows)
        except InputError as error:
            raise InputError(error.code, f"{setting}: {error.detail}", pointer) from None
        for group in (group for predictor in matrices.predictors for group in predictor.pooled):
            if group.new_levels:
                detail = (
                    f"{setting}: that makes the group '{group.new_levels[0][:80]}', which was not fitted."
                )
                raise InputError("new_group", f"{detail} To compare groups, see /groups.", pointer)
        return matrices

    def _at(self, value: Value, pointer: str) -> Sum:
        matrices, grouping = self._matrices(value, pointer), self.subgroups.grouping

        def encode(rows: Rows) -> Matrices:
            return replace(self, subgroups=replace(self.subgroups, rows=rows))._matrices(value, pointer)

        positions, weights = self.subgroups.rows.positions, self.subgroups.weights
        own = Averaged(
            self.fitted, self.outcome, positions, weights, grouping.group, len(grouping.keys), encode
        )
        plan = plan_fitted_sum(own, matrices)
        if not plan.sizes.all():
            detail = f"{self._setting(value)}: that leaves no trials or exposure to give a rate."
            raise InputError("no_rows", detail, pointer)
        return plan

    @cached_property
    def _without_variable(self) -> Sum | None:
        """The plan that each value only shifts, if there is one."""
        fitted, chosen, design, moved = self.fitted, self.subgroups, self.fitted.design, self.moved
        # Doubt and the ratios of times are worked out from each value's own rows.
        if (
            self._has_doubt
            or design.response.is_time
            or not self.outcome.is_linear_in_mu(each.parameter for each in design.recipes)
            or not all(moved >= set(each.sources) for each in self.followers)
            or not only_shifts(design, moved)
        ):
            return None
        own, fitted_rows = fitted.observations.matrices, fitted.observations.rows
        if len(chosen.rows) < len(fitted_rows):
            own = select_rows(own, np.searchsorted(fitted_rows, chosen.rows.positions))
        rest, grouping = without_terms(design, own, moved), chosen.grouping
        return plan_sum(self.outcome, rest, chosen.weights, grouping.group, len(grouping.keys))

    def _copies_at(self, count: int, values: Sequence[Value]) -> Matrices | None:
        """Encodes the first `count` rows at each value in turn, in one go.

        Where that cannot be done, `_at` takes the values one at a time, and names any that is at fault.
        """
        if len(set(map(type, values))) > 1:
            return None
        value, row = np.divmod(np.arange(len(values) * count), count)
        rows, names = self.subgroups.rows, [each.name for each in self.fitted.design.inputs]
        copies = Rows(rows.table[names][row], rows.positions[row], rows.types)
        try:
            for each in values:
                self.check(each, "")
            matrices = self._encoded(self._rows_with(copies, pl.Series(values).gather(value)), copies)
        except InputError:
            return None
        has_new = any(term.new_levels for each in matrices.predictors for term in each.pooled)
        return None if has_new else matrices

    def _shifted(self, values: Sequence[Value]) -> list[Sum]:
        if (plan := self._without_variable) and (matrices := self._copies_at(1, values)):
            return [replace(plan, shift=each) for each in shifts_of(self.fitted.design, matrices, self.moved)]
        return []

    def at(self, values: Sequence[Value], pointers: Sequence[str]) -> list[Sum]:
        """Plans each subgroup's total outcome, with the variable set to each of a few values in turn."""
        return self._shifted(values) or list(map(self._at, values, pointers))

    def _stacked(self, values: Sequence[Value]) -> Sum | None:
        """Plans all these values as one sum, whose sets are values × subgroups."""
        chosen, sets = self.subgroups, len(self.subgroups.grouping.keys)
        if len(values) == 1 or self._has_doubt or not (matrices := self._copies_at(len(chosen.rows), values)):
            return None
        member = (np.arange(len(values))[:, None] * sets + chosen.grouping.group).ravel()
        plan = plan_sum(
            self.outcome, matrices, np.tile(chosen.weights, len(values)), member, len(values) * sets
        )
        return plan if plan.sizes.all() else None

    def _batches(self, values: Sequence[Value], pointer: str) -> Iterator[list[Sum]]:
        """Plans as many values together as memory allows, since each plan has a large fixed cost."""
        if shifted := self._shifted(values):
            yield shifted
            return
        merged = self._merged()
        chosen = merged.subgroups
        cells = max(len(chosen.grouping.keys) * self.fitted.draws, len(chosen.rows) * _CELLS_A_ROW)
        for part in chunks(len(values), cells, _CELLS_AT_ONCE):
            stacked = merged._stacked(values[part])
            yield from [[stacked]] if stacked else ([merged._at(value, pointer)] for value in values[part])

    def averages_at(self, values: Sequence[Value], pointer: str) -> Iterator[Floats]:
        """Yields subgroups × draws for each value."""
        sets, done = len(self.subgroups.grouping.keys), 0
        for plans in self._batches(values, pointer):
            count = len(plans) * len(plans[0].sizes) // sets
            totals = sums(self.fitted, self.outcome, plans)
            for plan in plans:
                with portion(done / count, len(values) / count):
                    total = next(totals)
                yield from (total / plan.sizes[:, None]).reshape(-1, sets, self.fitted.draws)
            done += count

    def _merged(self) -> "Scenario":
        """Keeps one of each set of rows that are alike once the variable is set, with all their weight."""
        chosen, design, moved = self.subgroups, self.fitted.design, self.moved
        held = (each for each in design.variables.values() if each.is_over_time or each.areas)
        # Doubt is shared out by row, and a term over time or space reads each row's own value.
        if self._has_doubt or any(moved & set(each.columns) for each in held):
            return self
        others = [chosen.rows.table.get_column(each.name) for each in design.inputs if each.name not in moved]
        halves = np.divmod(pl.DataFrame(others).hash_rows().to_numpy(), 2**32) if others else ()
        first, position = equal_rows([chosen.grouping.group, *halves])
        is_first = np.bincount(first, minlength=len(position)) > 0
        weighted = replace(chosen, weights=np.bincount(position, chosen.weights).astype(float)[position])
        return replace(self, subgroups=weighted.where(is_first))

    def observed(
        self, values: Sequence[Value], pointers: Sequence[str], allow_gaps: bool = False
    ) -> tuple["Scenario", Bools]:
        """Keeps the rows for which the data bear on every value, so that all averages are of the same rows.

        With `allow_gaps`, a value that suits none of a subgroup's rows is passed over there instead. Such
        gaps are marked in the second result, which is values × subgroups.
        """
        group, count = self.subgroups.grouping.group, len(self.subgroups.grouping.keys)
        found = [each for each in unobserved.relations(self.fitted) if self.moved & set(each.columns)]
        kept, gaps, example = np.ones(len(group), bool), np.zeros((len(values), count), bool), ""
        for at, (value, pointer) in enumerate(zip(values, pointers, strict=True) if found else ()):
            is_observed = unobserved.are_observed(self._matrices(value, pointer), found)
            gaps[at] = allow_gaps & (np.bincount(group, is_observed, count) == 0)
            kept &= is_observed | gaps[at, group]
            if not example and not is_observed.all():
                example = unobserved.combination(self._rows_at(value).table, int(is_observed.argmin()), found)
        if not example:
            return self, gaps
        kept &= (gaps.sum(axis=0) < len(values))[group]
        cause = f"Training never saw {example}, so only the priors would set the outcome there."
        if not kept.any():
            detail = f"None of these rows can be compared at these values of '{self.variable.name}'. {cause}"
            raise InputError(unobserved.CODE, f"{detail} {unobserved.REMEDY}", "/variable")
        left_out = (
            f" The figures for '{self.variable.name}' cover the {kept.sum():,} of {len(kept):,} rows that "
            "need no such combination."
        )
        notice = Finding(
            code=unobserved.CODE,
            severity="warning",
            detail=cause + (" Such points are left empty." if kept.all() else left_out),
            advice=f"The answer need not hold for what was left out. {unobserved.REMEDY}",
        )
        narrowed = replace(self, subgroups=self.subgroups.where(kept), notices=[*self.notices, notice])
        return narrowed, gaps[:, np.unique(group[kept])]

    def findings(self, values: Sequence[Value]) -> list[Finding]:
        """Returns the fit's findings and then the question's, such as `extrapolation`."""
        seen, findings = self.variable, [*fit_findings(self.fitted.stored), *self.notices]
        outside = {
            label(value): finding
            for value in values
            for finding in extrapolation(
                self.fitted.design, pl.DataFrame({seen.name: [value]}), self.outcome.label.per != "row"
            )
        }
        if outside:
            first, *others = outside
            detail = (
                f"'{seen.name}' is set to {first}{f' and {len(others)} more' if others else ''}, "
                f"outside its training range, {label(seen.minimum)} to {label(seen.maximum)}."
            )
            findings.append(outside[first].model_copy(update={"detail": detail}))
        return findings


def _require_level(factor: Variable, value: Value, pointer: str) -> None:
    levels, [name] = factor.levels, factor.columns
    assert levels
    if levels.type in ("integer", "number") and position_of(levels, value) is None:
        detail = (
            f"'{name}' has no level '{label(value)[:80]}'. The model takes it as categories, {factor.label}, "
            f"and knows nothing between or beyond them. Choose from {listed(levels.names, most=20)}, or fit "
            f"it as a curve, s({factor.expression})."
        )
        raise InputError("unknown_level", detail, pointer)
    level_position(name, levels, value, pointer)


def _notices(fitted: FittedModel, variable: Input, followers: Sequence[Derivation]) -> Iterator[Finding]:
    design, name, moved = fitted.design, variable.name, [each.column for each in followers]
    is_ordered = variable.minimum is not None and variables_reading(design, name)
    if is_ordered and (steps := [each for each in steps_of(fitted, name) if each not in moved]):
        yield Finding(
            code="steps_held_fixed",
            severity="info",
            detail=f"In the fitted rows '{name}' decides {listed(steps)}, which the effect of '{name}' holds "
            "fixed. So it is only the trend within those bands, without the steps between them.",
            advice="That is right for a separate cause, such as a law from some year on. For bands of the "
            "same thing, write them in the formula, as in I(age >= 65), or fit a curve, as in s(age).",
        )
    if moved:
        yield Finding(
            code="derived_columns",
            severity="info",
            detail=f"In every fitted row {listed(moved)} can be worked out from '{name}', alone or with "
            "another column, so the answer changes them together.",
            advice=f"The figures are for '{name}' and these columns as one, and do not tell them apart.",
        )
    if any(moves_mean(design, each) for each in (name, *moved)):
        return
    if held := terms_over(design, name):
        yield Finding(
            code="no_effect_by_design",
            severity="warning",
            detail=f"In this model '{name}' has no trend of its own. It enters through {listed(held)}, which "
            "an effect holds fixed, so the answer is no change whatever the data say.",
            advice=f"For the trend, add '{name}' to the formula too. For a period's own level, predict it.",
        )
    else:
        yield Finding(
            code="no_effect_by_design",
            severity="warning",
            detail=f"In this model '{name}' sets only the spread or a group's mean, so changing it in a row "
            "cannot move the average outcome, whatever the data say.",
            advice="To learn its effect on the average, add it to the main formula as a term of its own.",
        )


def scenario(fitted: FittedModel, options: Averaging) -> Scenario:
    variable = _input(fitted.design, options.variable, fitted.table)
    outcome = outcome_of(fitted.design, options.event, options.type, variable.name, options.risk_by)
    # An exposure or a number of trials can be changed alone, however it was worked out.
    derived = derivations(fitted) if variables_reading(fitted.design, variable.name) else []
    if sources := sources_of(derived, variable.name):
        detail = (
            f"In every fitted row '{variable.name}' follows from {listed(sources)}, so it cannot change "
            f"alone. Ask about '{sources[0]}', which it then follows."
        )
        if any(each.name == sources[0] and each.levels for each in fitted.design.inputs):
            detail += f" For its own effect, fit '{sources[0]}' as a group: (1 | {quoted_name(sources[0])})."
        raise InputError("derived_column", detail, "/variable")
    followers = following(derived, variable.name)
    notices = list(_notices(fitted, variable, followers))
    notices += beyond_follow_up(fitted.design, outcome.label.risk_by)
    return Scenario(fitted, outcome, variable, subgroups(fitted, options), followers, notices)


def _input(design: Design, name: str, table: pl.DataFrame) -> Input:
    inputs = {each.name: each for each in design.inputs}
    if name in inputs:
        return inputs[name]
    made_from = [each.columns for each in design.variables.values() if each.label == name and each.columns]
    if made_from:
        detail = (
            f"'{name[:80]}' is a term. Name its column, '{made_from[0][0]}', with values in its own units."
        )
    elif name in design.response.columns:
        detail = f"'{name}' is the response. Name a predictor.{suggestion('', inputs)}"
    elif name in table:
        detail = (
            f"'{name}' is not in the model, which so says nothing of it. Fit again with it in the formula."
        )
    else:
        detail = f"'{name[:80]}' is not a column that the model reads.{suggestion(name, inputs)}"
    raise InputError("unknown_variable", detail, "/variable")
