"""The explanations' probabilities as a job stores them, and what they come to in words."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from riskfit.analyses.change_points.explanations import CLEAR_TREND, WANDERING, Explanation, Weighing
from riskfit.analyses.change_points.model import ChangeModel
from riskfit.arrays import Floats
from riskfit.charts.figures import value_names
from riskfit.expressions.values import label
from riskfit.records import Record
from riskfit.wording import chance, counted, listed


class CountProbability(Record):
    changes: int = Field(description="A number of changes.")
    probability: float = Field(description="That the series has exactly that many.")


class Weights(Record):
    explanation: Explanation = Field(description="The one that the estimates and the summary describe.")
    verdict: str = Field(description="The answer in plain words.")
    counts: list[CountProbability] = Field(
        description="They add up to 1: a trend and a level that merely wanders count as 0 changes."
    )
    trend_probability: float = Field(
        description="With a fixed number of changes, it is weighed against that number at even odds."
    )
    wandering_probability: float | None = Field(
        None, description="That the level wanders, with no change or trend. Null where that was not weighed."
    )
    season_probability: float | None = Field(
        None, description="That there is a season, whatever else there is. Null where none was weighed."
    )


def _period_names(model: ChangeModel) -> list[str]:
    return value_names(*map(label, model.series.times))


def _finding(model: ChangeModel, weighing: Weighing) -> str:
    counts, changes = weighing.count_probabilities, counted(weighing.changes, "change")
    trend, any_change = chance(weighing.trend_probability), chance(1 - counts[0])
    if model.spec.changes != "auto":
        return f"The estimates assume {changes}, as asked. Against that, a trend's probability is {trend}."
    if weighing.step_on_trend is not None:
        last = _period_names(model)[weighing.step_on_trend - 1]
        return (
            f"The rate seems to have stepped abruptly after {last}, on top of a trend. "
            "The estimates and probabilities do not allow for both at once."
        )
    if weighing.explanation == "changes":
        return (
            f"The rate changed abruptly (probability {any_change}). "
            f"The estimates are for {changes}, the most likely number ({chance(counts[weighing.changes])})."
        )
    constant, wandering = weighing.posterior[:WANDERING, 0].sum(), weighing.posterior[WANDERING, 0]
    of_wandering = f", of a level that merely wanders {chance(wandering)}" if model.spec.wander else ""
    chances = (
        f"the probability of a constant rate is {chance(constant)}{of_wandering}, "
        f"of a steady trend {trend} and of abrupt changes {any_change}"
    )
    if weighing.explanation == "trend" and weighing.trend_probability >= CLEAR_TREND:
        return f"The rate follows a steady trend: {chances}."
    if weighing.explanation == "constant":
        if weighing.unchanged_probability < 0.5:
            return f"The data do not settle whether the rate changed: {chances}."
        return f"The data do not show a change: {chances}."
    if weighing.explanation == "wandering" and weighing.unchanged_probability >= 0.5:
        return f"The rate drifts up and down, with no clear turning point or trend: {chances}."
    return f"The rate seems to have moved, but the data do not settle how: {chances}."


def _allowances(weighing: Weighing) -> Iterator[str]:
    if weighing.explanation != "wandering" and weighing.reported[WANDERING].sum() > 0.5:
        yield "The level also drifts up and down, and the estimates allow for that."
    if weighing.season_probability > CLEAR_TREND:
        yield "The rate also rises and falls in a regular cycle, and the estimates are adjusted for it."


def lone_periods(model: ChangeModel, locations: Floats) -> list[str]:
    """Lists the periods that have a rate to themselves, each change being at its likeliest time."""
    ends = np.r_[-1, locations.argmax(axis=1), model.series.periods - 1]
    return [_period_names(model)[int(end)] for end in ends[1:][np.diff(ends) == 1]]


def weights(model: ChangeModel, weighing: Weighing, lone: list[str]) -> Weights:
    alone = (
        [f"The rate of {listed(lone, quote=False)} stands alone, and may be no lasting change."]
        if lone
        else []
    )
    is_weighed = model.spec.wander and model.spec.changes in ("auto", 0)
    return Weights(
        explanation=weighing.explanation,
        verdict=" ".join([_finding(model, weighing), *alone, *_allowances(weighing)]),
        counts=[
            CountProbability(changes=changes, probability=probability)
            for changes, probability in enumerate(weighing.count_probabilities)
            if model.spec.changes in ("auto", changes)
        ],
        trend_probability=weighing.trend_probability,
        wandering_probability=weighing.posterior[WANDERING, 0] if is_weighed else None,
        season_probability=weighing.season_probability if model.cycles else None,
    )
