"""The figures that a map shows for each area: its own rate, the model's, and the chance that it is high."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from riskfit.analyses.regression.doubt import Averaged
from riskfit.analyses.regression.fitted import Abridged, FittedModel, affordable
from riskfit.analyses.regression.groups.areas import borrowed_rates, spatial_groups
from riskfit.analyses.regression.groups.comparison import adjusted_rates
from riskfit.analyses.regression.groups.league import groups_work, plan_groups, raw_figures
from riskfit.analyses.regression.groups.level_sums import level_sums
from riskfit.analyses.regression.groups.ranks import level_blocks
from riskfit.analyses.regression.groups.table import GroupOptions
from riskfit.analyses.regression.outcome import OutcomeLabel, outcome_of, usual_risk_by
from riskfit.analyses.regression.sums import expected_sums, plan_fitted_sum, work_of
from riskfit.arrays import Floats, Ints
from riskfit.errors import InputError
from riskfit.model.areas import fitted_areas, is_of_areas
from riskfit.model.design import Design
from riskfit.model.neighbours import Neighbours
from riskfit.posterior.estimates import DEFAULT_INTERVAL, Estimate, estimate_figures

# An estimate and a probability cost about this many summaries.
_SUMMARIES = 5


@dataclass(frozen=True)
class AreaRates:
    """Each array has a figure for each area, or NaN."""

    outcome: OutcomeLabel
    overall: float
    threshold: float
    raw: Floats
    smoothed: Floats  # the median
    lower: Floats
    upper: Floats
    p_above: Floats

    def estimate(self, at: int) -> Estimate:
        return Estimate(
            mean=None, sd=None, median=self.smoothed[at], lower=self.lower[at], upper=self.upper[at]
        )


def group_of_areas(design: Design, areas: Neighbours) -> str | None:
    """The name of the areas as a group, if they have effects."""
    groupings = (each for recipe in design.recipes for each in recipe.groupings)
    alike = (each.name for each in groupings if is_of_areas(each, areas))
    return next(iter([*spatial_groups(design), *alike]), None)


@np.errstate(all="ignore")
def area_rates(
    fitted: FittedModel, areas: Neighbours, threshold: float | None, is_adjusted: bool
) -> Abridged[AreaRates]:
    """The rates are a league table's `predicted`, or its `estimate` if they are adjusted."""
    design, seen = fitted.design, fitted.observations
    group, outcome = group_of_areas(design, areas), outcome_of(design, None, risk_by=usual_risk_by(design))
    if is_adjusted and group is None:
        detail = "The model gives the areas no effects of their own, so there is nothing left once adjusted."
        raise InputError("bad_option", detail, "/adjusted")
    row_area = fitted_areas(design, areas, fitted.table, seen)
    # The sets are the group's levels, or else the areas that have rows. Rows in no area make one more.
    if plan := plan_groups(fitted, GroupOptions(group=group)) if group else None:
        fitted, member, own = plan.fitted, plan.member, plan.predicted.as_averages()
    else:
        found, member = np.unique(row_area, return_inverse=True)
        rows = Averaged(fitted, outcome, seen.rows, seen.weights, member, len(found))
        own = plan_fitted_sum(rows, seen.matrices).as_averages()
    area = row_area[np.unique(member, return_index=True)[1]]
    _, of_sets, overall = raw_figures(fitted, outcome, member, own.sizes)
    threshold = overall if threshold is None else threshold
    adjusted = partial(adjusted_rates, overall=overall, measure=outcome.measure(seen.response))
    # From the same draws as the report's league table, so that both give one figure to its last digit.
    fewer = affordable(fitted, groups_work(plan) if plan else work_of(fitted, outcome, own, _SUMMARIES))
    fitted, filled = fewer.answer, np.flatnonzero((own.sizes > 0) & (area >= 0))
    empty = np.setdiff1d(np.arange(len(areas.areas)), area[filled])
    raw, smoothed, lower, upper, p_above = np.full((5, len(areas.areas)), np.nan)
    raw[area[filled]] = of_sets[filled]

    def keep(at: Ints, rates: Floats) -> None:
        *_, smoothed[at], lower[at], upper[at] = estimate_figures(rates, DEFAULT_INTERVAL).T
        p_above[at] = (rates > threshold).mean(axis=1)

    blocks = [filled[part] for part in level_blocks(len(filled), fitted.draws)]
    if plan and is_adjusted:
        sums_of = level_sums(fitted, outcome, own, plan.expected.as_averages(), plan.names)
        for block in blocks:
            predicted, expected = sums_of(block)
            keep(area[block], adjusted(predicted, expected))
            raw[area[block]] = adjusted(of_sets[block], np.median(expected, axis=1))
    else:
        for block in blocks:
            keep(area[block], expected_sums(fitted, outcome, own.of_sets(block)))
    if plan and plan.areas:
        # An area with no rows has no predictors, so only an adjusted rate, unless all rows are alike anyway.
        has_own_rate = not is_adjusted and plan.expected.factors.shape[1] == 1
        borrowed = borrowed_rates(plan.areas, fitted, outcome, plan.expected.as_averages(), empty)
        for part, predicted, expected in borrowed:
            keep(empty[part], predicted if has_own_rate else adjusted(predicted, expected))
    rates = AreaRates(outcome.label, overall, threshold, raw, smoothed, lower, upper, p_above)
    return Abridged(rates, fewer.notes)
