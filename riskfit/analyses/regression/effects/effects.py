"""What changes, on average over the fitted rows, when one variable goes from one value to another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
from pydantic import Field

from riskfit.analyses.predictions import Cell
from riskfit.analyses.regression.effects.across_levels import AcrossLevels, across_levels, sloped_groups
from riskfit.analyses.regression.effects.predictors import terms_over
from riskfit.analyses.regression.effects.scenario import Scenario, scenario
from riskfit.analyses.regression.effects.subgroups import Averaging, Subgroups
from riskfit.analyses.regression.effects.time_ratios import log_ratios
from riskfit.analyses.regression.fitted import FittedModel
from riskfit.analyses.regression.outcome import OutcomeLabel
from riskfit.analyses.regression.sums import Sum, sums, work_of
from riskfit.arrays import Floats
from riskfit.findings import Finding
from riskfit.model.design import Design
from riskfit.model.inputs import size_columns
from riskfit.model.levels import Value
from riskfit.posterior.contrasts import Contrast, EffectThreshold, Measure, contrast
from riskfit.posterior.estimates import Estimate, Interval, estimate, estimates
from riskfit.posterior.imputations import OWED_TO_GAPS, owed_to_gaps
from riskfit.records import finite
from riskfit.wording import listed

CAUTION = (
    "This is an association, adjusted for the model's other terms. It is the effect of changing the variable "
    "only if that was assigned at random, or the model holds everything that drives both it and the outcome."
)


class EffectOptions(Averaging, Interval):
    from_: Value = Field(alias="from", description="The value to compare with, in the column's own units.")
    to: Value = Field(description="The value whose effect is wanted.")
    threshold: EffectThreshold | None = Field(
        None, description="Adds `p_threshold`, the probability of passing it."
    )


class Effect(Contrast):
    rows: int = Field(description="How many fitted rows were averaged over.")
    at_from: Estimate = Field(description="The average outcome with every row set to `from`.")
    at_to: Estimate = Field(description="The average outcome with every row set to `to`.")
    total_difference: Estimate = Field(description="Summed over the rows, such as events added in all.")
    time_ratio: Estimate | None = Field(
        default=None,
        description="For times to an event: what it multiplies the time by, so above 1 is later.",
    )
    hazard_ratio: Estimate | None = Field(
        default=None,
        description="For the Weibull families: what it multiplies the hazard by, so above 1 is sooner.",
    )
    owed_to_gaps: float | None = Field(None, description=f"Of `difference`. {OWED_TO_GAPS}")


class SubgroupEffect(Effect):
    by: dict[str, Cell] = Field(description="The subgroup's values.")


class Effects(Effect):
    """The effect over all the chosen rows, and in `data` within each subgroup."""

    variable: str = Field(description="The predictor that is changed.")
    from_: Value = Field(alias="from", description="The value compared with.")
    to: Value = Field(description="The value whose effect this is.")
    outcome: OutcomeLabel = Field(description="The outcome that is described.")
    data: list[SubgroupEffect] = Field(description="Sorted by their `by` values. Empty without `by`.")
    across_levels: AcrossLevels | None = Field(
        default=None,
        description="Where the effect has a slope for each level of a group. "
        "The other figures are over these rows, where large levels count for more.",
    )
    caution: str = Field(description="How far the effect may be read as a cause.")
    findings: list[Finding] = Field(description="What to know before relying on this answer.")


@dataclass(frozen=True)
class EffectPlan:
    scenario: Scenario
    options: EffectOptions
    ends: tuple[Sum, Sum]


def plan_effects(fitted: FittedModel, options: EffectOptions) -> EffectPlan:
    return plan_contrast(scenario(fitted, options), options)


def plan_contrast(asked: Scenario, options: EffectOptions) -> EffectPlan:
    """Contrasts of one scenario share what they can of their plans."""
    if options.threshold:
        # Refuses one that the outcome cannot have, before any work is done.
        trial = np.full(2, 0.5)
        contrast(trial, trial, asked.outcome.measure(asked.fitted.observations.response), options.threshold)
    asked, _ = asked.observed([options.from_, options.to], ["/from", "/to"])
    return _planned(asked, options)


def _planned(asked: Scenario, options: EffectOptions) -> EffectPlan:
    start, end = asked.at([options.from_, options.to], ["/from", "/to"])
    return EffectPlan(asked, options, (start, end))


def split_effects(plan: EffectPlan, subgroups: Subgroups) -> EffectPlan:
    """Plans the same contrast for another split of the same rows."""
    options = plan.options.model_copy(update={"by": list(subgroups.grouping.keys[0])})
    return _planned(replace(plan.scenario, subgroups=subgroups), options)


def qualifications(design: Design, variable: str, outcome: OutcomeLabel) -> list[str]:
    """Says where an effect is narrower than its name suggests."""
    sentences = []
    means = [each.means for each in design.variables.values() if each.means and variable in each.columns]
    if groups := {":".join(design.variables[key].label for key in each.group): None for each in means}:
        sentences.append(
            f"The effect of '{variable}' is the one within each level of {listed(groups)}: the level's own "
            f"mean of it is held fixed, so differences between levels play no part."
        )
    if held := terms_over(design, variable):
        sentences.append(
            f"The effect of '{variable}' is the underlying trend. It holds {listed(held)} fixed, so a "
            "period's own shocks and its season play no part."
        )
    if outcome.per != "row" and variable in size_columns(design):
        unit = "trial" if outcome.per == "trial" else "unit of exposure"
        sentences.append(
            f"'{variable}' also sets the {'trials' if outcome.per == 'trial' else 'exposure'}, and its "
            f"effect is on the rate per {unit}. The expected count may move the other way. For that, "
            'ask for the type "mean".'
        )
    return sentences


def effects_work(plan: EffectPlan) -> int:
    passes = 1 + 2 * bool(sloped_groups(plan.scenario)) + plan.scenario.fitted.design.response.is_time
    return passes * sum(work_of(plan.scenario.fitted, plan.scenario.outcome, end, 4) for end in plan.ends)


def _effect(
    totals: Floats,
    averages: Floats,
    rows: int,
    measure: Measure,
    plan: EffectPlan,
    logs: dict[str, Floats],
) -> Effect:
    """Summarises one effect. The arrays are 2 × draws: at `from`, and then at `to`.

    `logs` holds the logarithms of any ratios of times or hazards.
    """
    options, imputations = plan.options, plan.scenario.fitted.imputations
    baseline, changed = averages.clip(0, 1) if measure == "risk" else averages
    at_from, at_to, total = estimates(np.stack([baseline, changed, totals[1] - totals[0]]), options)
    compared = contrast(baseline, changed, measure, options.threshold, options)
    ratios: dict[str, Any] = {name: estimate(np.exp(draws), options) for name, draws in logs.items()}
    owed = None
    if imputations:
        owed = finite(owed_to_gaps((changed - baseline)[None], imputations.of_draws(len(changed)))[0])
    return Effect(
        **vars(compared),
        **ratios,
        rows=rows,
        at_from=at_from,
        at_to=at_to,
        total_difference=total,
        owed_to_gaps=owed,
    )


def _summarised(plan: EffectPlan, totals: Floats) -> Effects:
    """`totals` is subgroups × 2 × draws."""
    asked, options, grouping = plan.scenario, plan.options, plan.scenario.subgroups.grouping
    sizes, rows = np.column_stack([end.sizes for end in plan.ends])[:, :, None], np.bincount(grouping.group)
    growth = np.stack([end.growth(asked.fitted.draws) for end in plan.ends], axis=1)
    averages, totals, sizes = totals / sizes, totals * growth, sizes * growth
    whole = totals.sum(axis=0)
    measure = asked.outcome.measure(asked.fitted.observations.response, averages)
    ratios = log_ratios(asked, plan.ends)
    logs = [{name: each[at] for name, each in ratios.items()} for at in range(len(rows) + 1)]
    return Effects(
        **vars(_effect(whole, whole / sizes.sum(axis=0), int(rows.sum()), measure, plan, logs[-1])),
        **options.model_dump(include={"variable", "from_", "to"}),
        outcome=asked.outcome.label,
        data=[
            SubgroupEffect(
                **vars(_effect(totals[at], averages[at], int(rows[at]), measure, plan, logs[at])), by=key
            )
            for at, key in enumerate(grouping.keys if options.by else ())
        ],
        across_levels=across_levels(asked, plan.ends, measure, options),
        caution=" ".join(
            [*qualifications(asked.fitted.design, options.variable, asked.outcome.label), CAUTION]
        ),
        findings=asked.findings([options.from_, options.to]),
    )


@np.errstate(all="ignore")
def all_effects(fitted: FittedModel, plans: Sequence[EffectPlan]) -> list[Effects]:
    """Works them out from the draws of `fitted`. Neighbours that share their rows take one pass."""
    found = []
    for outcome, alike in groupby(plans, lambda plan: plan.scenario.outcome):
        own = [replace(plan, scenario=replace(plan.scenario, fitted=fitted)) for plan in alike]
        totals = sums(fitted, outcome, [end for plan in own for end in plan.ends])
        found += [_summarised(plan, np.stack([next(totals), next(totals)], axis=1)) for plan in own]
    return found


def effects(plan: EffectPlan) -> Effects:
    return all_effects(plan.scenario.fitted, [plan])[0]
