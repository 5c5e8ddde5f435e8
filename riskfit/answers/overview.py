"""The answers that plots and reports show unasked, each at a bounded cost however large the fit."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Generic, TypeVar

import numpy as np
import polars as pl

from riskfit.answers.effects import EffectOptions, EffectPlan, Effects, effects, effects_work, plan_effects
from riskfit.answers.fitted import Fitted, fitted_to
from riskfit.answers.group_records import GroupOptions, Groups
from riskfit.answers.groups import groups, groups_work, plan_groups
from riskfit.answers.outcome import outcome_of
from riskfit.answers.sums import plan_sum, sums, work_of
from riskfit.answers.values import Value
from riskfit.checks.records import Checks
from riskfit.checks.report import run_checks
from riskfit.design.design import Design, Recipe
from riskfit.design.layout import POOLED_CLASSES
from riskfit.design.wording import listed
from riskfit.errors import InputError
from riskfit.estimates import Estimate, estimate
from riskfit.expressions.tree import quoted_name
from riskfit.jobs import Input, Parent, Stored
from riskfit.posterior.stored import draw_count, stored_design
from riskfit.sensitivity.records import Sensitivity
from riskfit.sensitivity.report import sensitivity, sensitivity_cells

MOST_ROWS = 50_000
MOST_CONTRASTS = 24
FEWEST_DRAWS = 400
# In summed cells, about three seconds.
_WORK = 400_000_000
_LEVELS_CONTRASTED = 6
_BYTES_PER_CHARACTER = 8
# The other families' means are the same whatever their spread.
_SPREAD_MOVES_MEAN = ("lognormal", "hurdle_negbinomial")

Answer = TypeVar("Answer")
Shown = TypeVar("Shown", covariant=True)


@dataclass(frozen=True)
class Noted(Generic[Shown]):
    answer: Shown
    notes: Sequence[str] = ()  # on what was left out to bound the cost
    omission: str | None = None  # the one of those without which the answer in words would mislead


@dataclass(frozen=True)
class _Thinned:
    """A job's results as if it had kept only `count` draws, spread evenly."""

    whole: Stored
    count: int

    def document(self, name: str) -> Any:
        document = self.whole.document(name)
        return document | {"draws": self.count} if name == "diagnostics" else document

    def frame(self, name: str, columns: Sequence[str] | None = None) -> pl.DataFrame:
        frame = self.whole.frame(name, columns)
        if name != "draws" or not frame.width:
            return frame
        return frame[np.arange(self.count) * frame.height // self.count]

    def remember(self, name: str, build: Callable[[], tuple[Answer, float]]) -> Answer:
        return self.whole.remember(name, build) if name == "design" else build()[0]


def _thinned(stored: Stored, share: float, fewest: int = FEWEST_DRAWS) -> Noted[Stored]:
    available = draw_count(stored)
    if (count := max(int(available * share), fewest)) >= available:
        return Noted(stored)
    return Noted(_Thinned(stored, count), [f"From {count:,} of the {available:,} draws."])


def affordable(fitted: Fitted, work: int) -> Noted[Fitted]:
    """With fewer draws, where `work` is too much for all of them."""
    thinned = _thinned(fitted.stored, _WORK / max(work, 1))
    return Noted(replace(fitted, stored=thinned.answer, draws=draw_count(thinned.answer)), thinned.notes)


def few_rows(table: pl.DataFrame, seed: int, most: int = MOST_ROWS) -> Noted[pl.DataFrame]:
    if table.height <= most:
        return Noted(table)
    chosen = np.sort(np.random.default_rng(seed).choice(table.height, most, replace=False))
    return Noted(table[chosen], [f"From {most:,} of the {table.height:,} rows, taken at random."])


def _kept(job: Parent, name: str, work_out: Callable[[], Noted[Answer]]) -> Noted[Answer]:
    def build() -> tuple[Noted[Answer], int]:
        noted = work_out()
        return noted, _BYTES_PER_CHARACTER * len(repr(noted))

    return job.results.remember(f"overview of {name}", build)


def league(job: Parent, group: str) -> Noted[Groups]:
    def work_out() -> Noted[Groups]:
        plan = plan_groups(fitted_to(job.results, job.table()), GroupOptions(group=group))
        fitted = affordable(plan.fitted, groups_work(plan))
        return Noted(groups(replace(plan, fitted=fitted.answer)), fitted.notes)

    return _kept(job, f"group {group}", work_out)


def checks(job: Parent) -> Noted[Checks]:
    def work_out() -> Noted[Checks]:
        table = few_rows(job.table(), job.sampler.seed)
        return Noted(run_checks(job.results, table.answer, None, job.sampler.seed), table.notes)

    return _kept(job, "checks", work_out)


def top_level_classes(design: Design) -> list[str]:
    return sorted(set(design.layout.classes().values()) - set(POOLED_CLASSES))


def prior_sensitivity(job: Parent) -> Noted[Sensitivity]:
    def work_out() -> Noted[Sensitivity]:
        classes, table = top_level_classes(stored_design(job.results)), job.table()
        share = _WORK / 12 / max(sensitivity_cells(job.results, table, classes), 1)
        # With fewer, chance alone takes a sensitivity past the threshold.
        stored = _thinned(job.results, share, 2000)
        return Noted(sensitivity(stored.answer, table, classes), stored.notes)

    return _kept(job, "sensitivity", work_out)


def average(job: Parent) -> Noted[tuple[int, float, Estimate]]:
    """How many observations were fitted, and their outcome's average: the data's own, and the model's."""

    @np.errstate(all="ignore")
    def work_out() -> Noted[tuple[int, float, Estimate]]:
        whole = fitted_to(job.results, job.table())
        seen, outcome = whole.observations, outcome_of(whole.design, None)
        plan = plan_sum(outcome, seen.matrices, seen.weights, np.zeros_like(seen.rows), 1).as_averages()
        fitted = affordable(whole, work_of(whole, outcome, plan, 1))
        raw = float(seen.weights @ outcome.observed(seen.response) / plan.sizes[0])
        modelled = estimate(next(sums(fitted.answer, outcome, [plan], 1)))
        return Noted((int(seen.weights.sum()), raw, modelled), fitted.notes)

    return _kept(job, "average", work_out)


def _recipes_of_mean(design: Design) -> list[Recipe]:
    """A term in any other can have no effect on the average outcome, whatever the data say."""
    label = outcome_of(design, None).label
    moves = design.layout.family in _SPREAD_MOVES_MEAN or (label.fitted_as and label.statistic == "mean")
    return [each for each in design.recipes if moves or each.parameter in ("mu", "zi", "hu")]


def compared_groups(design: Design) -> list[str]:
    """Those whose levels can differ in their average outcome."""
    return list({each.name: None for recipe in _recipes_of_mean(design) for each in recipe.groupings})


def predictors(design: Design) -> list[Input]:
    """The columns that move the average outcome, and not those that only name a group or give a size."""
    used = set()
    for recipe in _recipes_of_mean(design):
        terms = [*recipe.terms, *(term for grouping in recipe.groupings for term in grouping.terms)]
        used |= {column for term in terms for column in term.columns}
        used |= {column for smooth in recipe.smooths for column in design.variables[smooth].columns}
    return [each for each in design.inputs if each.name in used]


def _contrasts(fitted: Fitted, column: Input) -> Iterator[tuple[Value, Value]]:
    """Other levels against the reference, or a number's higher quantiles against its lower."""
    variables = [each for each in fitted.design.variables.values() if column.name in each.columns]
    for variable in variables:
        if variable.levels and variable.expression == quoted_name(column.name):
            column = column.model_copy(update={"levels": [name for name in variable.levels.labels if name]})
    # Such as months written as text, which enter as a trend.
    is_time = all(not each.levels and "date(" in each.expression for each in variables)
    if column.levels and not is_time:
        yield from ((column.levels[0], level) for level in column.levels[1:])
        return
    values = fitted.table.get_column(column.name).gather(fitted.observations.rows)
    weights = fitted.observations.weights[values.is_not_null().to_numpy()]
    if (column.type == "text" and not is_time) or not len(values := values.drop_nulls()):
        return
    order = values.arg_sort().to_numpy()
    running = np.cumsum(weights[order])
    # The quartiles can lie level on either side of a peak, or both short of a step.
    is_bent = any(
        each.polynomial or each.spline or each.levels or "^" in each.expression for each in variables
    )
    shares = np.array([0.1, 0.5, 0.9] if is_bent else [0.25, 0.75])
    stops = values.gather(order[np.searchsorted(running, shares * running[-1])]).unique(maintain_order=True)
    if len(stops) == 1:
        stops = values.gather(order[[0, -1]]).unique(maintain_order=True)
    for low, high in pairwise(stops):
        yield (str(low), str(high)) if column.type == "date" else (low, high)


def main_effects(job: Parent) -> Noted[list[Effects]]:
    def work_out() -> Noted[list[Effects]]:
        table = few_rows(job.table(), job.sampler.seed)
        whole, left_out = fitted_to(job.results, table.answer), list[str]()
        plans: list[EffectPlan] = []
        for column in predictors(whole.design):
            for position, (start, end) in enumerate(_contrasts(whole, column)):
                options = EffectOptions.model_validate({"variable": column.name, "from": start, "to": end})
                try:
                    if position < _LEVELS_CONTRASTED and len(plans) < MOST_CONTRASTS:
                        plans.append(plan_effects(whole, options))
                        continue
                except InputError:
                    pass  # such as a column that also names a group
                left_out.append(column.name)
        fitted = affordable(whole, sum(map(effects_work, plans)))
        found = [
            effects(replace(plan, scenario=replace(plan.scenario, fitted=fitted.answer))) for plan in plans
        ]
        if not left_out:
            return Noted(found, [*table.notes, *fitted.notes])
        omission = (
            f"Not every contrast of {listed(dict.fromkeys(left_out))} was tried. Those left out "
            f"({len(left_out):,}) may be larger; ask /effects for any of them."
        )
        return Noted(found, [*table.notes, *fitted.notes, omission], omission)

    return _kept(job, "effects", work_out)
