"""The standard answers that go into a regression's plots and report. Their cost is bounded for any fit."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from riskfit.answers.averages import averages_by
from riskfit.answers.budget import MOST_WORK, Noted, affordable, cached, few_rows, thinned
from riskfit.answers.effects import EffectOptions, EffectPlan, Effects, effects, effects_work, plan_effects
from riskfit.answers.fitted import Fitted, fitted_to
from riskfit.answers.group_records import GroupOptions, Groups
from riskfit.answers.groups import groups, groups_work, plan_groups
from riskfit.answers.predictors import compared_groups, predictors
from riskfit.answers.values import Value
from riskfit.checks.records import Checks
from riskfit.checks.report import run_checks
from riskfit.design.design import Design
from riskfit.design.layout import POOLED_CLASSES
from riskfit.design.wording import listed
from riskfit.errors import InputError
from riskfit.estimates import Estimate
from riskfit.expressions.tree import quoted_name
from riskfit.jobs import Input, Parent
from riskfit.posterior.stored import stored_design
from riskfit.sensitivity.records import Sensitivity
from riskfit.sensitivity.report import sensitivity, sensitivity_cells

__all__ = [
    "Noted",
    "affordable",
    "average",
    "checks",
    "compared_groups",
    "few_rows",
    "league",
    "main_effects",
    "predictors",
    "prior_sensitivity",
    "top_level_classes",
]

MOST_CONTRASTS = 24
_LEVELS_CONTRASTED = 6


def league(job: Parent, group: str) -> Noted[Groups]:
    def work_out() -> Noted[Groups]:
        plan = plan_groups(fitted_to(job.results, job.table()), GroupOptions(group=group))
        fitted = affordable(plan.fitted, groups_work(plan))
        return Noted(groups(replace(plan, fitted=fitted.answer)), fitted.notes)

    return cached(job, f"group {group}", work_out)


def checks(job: Parent) -> Noted[Checks]:
    def work_out() -> Noted[Checks]:
        table = few_rows(job.table(), job.sampler.seed)
        return Noted(run_checks(job.results, table.answer, None, job.sampler.seed), table.notes)

    return cached(job, "checks", work_out)


def top_level_classes(design: Design) -> list[str]:
    return sorted(set(design.layout.classes().values()) - set(POOLED_CLASSES))


def prior_sensitivity(job: Parent) -> Noted[Sensitivity]:
    def work_out() -> Noted[Sensitivity]:
        classes, table = top_level_classes(stored_design(job.results)), job.table()
        share = MOST_WORK / 12 / max(sensitivity_cells(job.results, table, classes), 1)
        # With fewer, chance alone takes a sensitivity past the threshold.
        stored = thinned(job.results, share, 2000)
        return Noted(sensitivity(stored.answer, table, classes), stored.notes)

    return cached(job, "sensitivity", work_out)


def average(job: Parent) -> Noted[tuple[int, float, Estimate]]:
    """Returns the number of observations, the data's own average outcome, and the model's."""
    found = averages_by(job, ())
    [overall] = found.answer
    return Noted((overall.observations, overall.observed.value, overall.modelled), found.notes)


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

    return cached(job, "effects", work_out)
