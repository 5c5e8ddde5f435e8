"""Averages over rows as if they all came from a typical level of their groups, or from one new level."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from pydantic import Field

from riskfit.analyses.regression.distributions import distributions
from riskfit.analyses.regression.effects.scenario import Scenario
from riskfit.analyses.regression.fitted import FittedModel
from riskfit.analyses.regression.outcome import Outcome
from riskfit.analyses.regression.sums import Sum, expected_totals, plan_sum
from riskfit.arrays import Floats
from riskfit.posterior.contrasts import Contrast, Measure, contrast
from riskfit.posterior.estimates import Interval
from riskfit.records import Record

# The draws are a sample already, so a new level's effects need no seed of the caller's.
_SEED = 0


class AcrossLevels(Record):
    """An effect that differs between the levels of a group, such as trials or sites."""

    groups: list[str] = Field(description="Those whose levels each have an effect of their own.")
    pooled: Contrast = Field(
        description="In a typical level. This is a random-effects meta-analysis's answer."
    )
    new_level: Contrast = Field(
        description="In one new level. Its interval holds the spread between levels too."
    )


def typical_and_new(fitted: FittedModel, outcome: Outcome, plan: Sum, groups: Collection[str]) -> Floats:
    """Averages the plan's rows in a typical level and in a new one, as 2 × draws."""
    layout, predictors = fitted.design.layout, []
    for predictor, columns in zip(layout.predictors, plan.matrices.predictors, strict=True):
        moved = tuple(
            replace(each, level=np.full_like(each.level, len(term.levels)), new_levels=("new",))
            if term.group in groups
            else each
            for term, each in zip(predictor.groups, columns.groups, strict=True)
        )
        predictors.append(replace(columns, groups=moved))
    weights = plan.factors.sum(axis=0) / plan.sizes.sum()
    matrices = replace(plan.matrices, predictors=tuple(predictors))
    whole = plan_sum(outcome, matrices, weights, np.zeros(len(weights), np.int64), 1)
    whole = replace(whole, doubt=plan.doubt and plan.doubt.of_all(plan.sizes))

    def average(without: Collection[str]) -> Floats:
        rows = distributions(layout, whole.matrices, fitted.read, fitted.draws, without, _SEED)
        return expected_totals(whole, rows, outcome)

    return np.vstack([average(groups), average(())])


def sloped_groups(asked: Scenario) -> list[str]:
    """Names the groups in which the variable has a slope for each level."""
    groupings = asked.fitted.design.recipes[0].groupings
    return list(
        {each.name: None for each in groupings for term in each.terms if asked.variable.name in term.columns}
    )


def across_levels(
    asked: Scenario, ends: Sequence[Sum], measure: Measure, interval: Interval
) -> AcrossLevels | None:
    if not (groups := sloped_groups(asked)):
        return None
    averages = np.stack([typical_and_new(asked.fitted, asked.outcome, end, groups) for end in ends], axis=1)
    averages = averages.clip(0, 1) if measure == "risk" else averages
    if measure == "rate" and (averages < 0).any():
        measure = "real"
    pooled, new_level = (contrast(before, after, measure, None, interval) for before, after in averages)
    return AcrossLevels(groups=groups, pooled=pooled, new_level=new_level)
