"""What a change in a predictor multiplies the time to an event by, and its hazard."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from riskfit.analyses.regression.distributions import distributions
from riskfit.analyses.regression.effects.scenario import Scenario
from riskfit.analyses.regression.sums import Sum, totals_of
from riskfit.arrays import Floats


def _moves_shape(asked: Scenario) -> bool:
    design = asked.fitted.design
    moved = {asked.variable.name, *(each.column for each in asked.followers)}
    groups = [grouping for recipe in design.recipes[1:] for grouping in recipe.groupings]
    terms = [*(each.terms for each in design.recipes[1:]), *(each.terms for each in groups)]
    read = [*(term.columns for each in terms for term in each), *(each.columns for each in groups)]
    return any(map(moved.intersection, read))


def _averages(asked: Scenario, plan: Sum, name: str) -> Floats:
    """Averages the log of a row's time or hazard, less what does not depend on eta, as subgroups × draws."""
    fitted, log_ratio = asked.fitted, asked.outcome.family.log_hazard_ratio
    rows = distributions(fitted.design.layout, plan.matrices, fitted.read, fitted.draws)

    def of_chunk(chunk: slice) -> Floats:
        predicted = rows.at(chunk)
        return predicted.eta * log_ratio(predicted) if log_ratio and name == "hazard_ratio" else predicted.eta

    return totals_of(replace(plan, doubt=None).as_averages(), rows, of_chunk)


def log_ratios(asked: Scenario, ends: Sequence[Sum]) -> dict[str, Floats]:
    """Gives the ratios that are the same at all times, as subgroups × draws and then a row for all together.

    Where a ratio differs from row to row, this is its geometric mean.
    """
    family = asked.outcome.family
    if not asked.fitted.design.response.is_time or _moves_shape(asked):
        return {}
    exists = {"time_ratio": not family.has_baseline, "hazard_ratio": family.log_hazard_ratio}
    found, shares = {}, ends[0].sizes / ends[0].sizes.sum()
    for name in filter(exists.get, exists):
        change = _averages(asked, ends[1], name) - _averages(asked, ends[0], name)
        found[name] = np.vstack([change, shares @ change])
    return found
