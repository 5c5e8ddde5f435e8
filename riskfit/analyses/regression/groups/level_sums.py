"""What a group's levels expect with their own effects and with an average level's, a few levels at a time."""

from collections.abc import Callable, Collection

import numpy as np

from riskfit.analyses.regression.distributions import distributions
from riskfit.analyses.regression.fitted import FittedModel
from riskfit.analyses.regression.groups.average_level import (
    average_sums,
    effect_distributions,
    is_factor,
    level_effects,
    own_values,
)
from riskfit.analyses.regression.outcome import Outcome
from riskfit.analyses.regression.sums import Sum, expected_sums, expected_totals
from riskfit.arrays import Floats, Ints
from riskfit.model.layout import GroupTerm
from riskfit.posterior.chunks import portion

# From some levels to their own sums and the average level's, both as levels × draws.
LevelSums = Callable[[Ints], tuple[Floats, Floats]]


def _lone_factor(
    fitted: FittedModel, outcome: Outcome, average: Sum, names: Collection[str]
) -> GroupTerm | None:
    """Finds the group's term, if all that a level does is to multiply each of its rows by one number."""
    design, layout = fitted.design, fitted.design.layout
    values = own_values(layout, average.matrices, names)
    is_intercept = list(values) == ["mu"] and values["mu"].shape[1] == 1 and (values["mu"] == 1).all()
    if not (is_intercept and is_factor(outcome, layout.link)) or any(
        v.means for v in design.variables.values()
    ):
        return None
    return next(term for term in layout.predictors[0].groups if term.group in names)


def _by_factors(fitted: FittedModel, outcome: Outcome, average: Sum, term: GroupTerm) -> LevelSums:
    """One pass over the rows gives both sums, and the average level needs no quadrature."""
    total = sum(np.exp(effects[0]).sum(axis=0) for effects in level_effects([term], fitted.read))

    def of_levels(levels: Ints) -> tuple[Floats, Floats]:
        plan = average.of_sets(levels)
        rows = distributions(fitted.design.layout, plan.matrices, fitted.read, fitted.draws, [term.group])
        bare = expected_totals(plan, rows, outcome)
        own = np.exp(fitted.read([term.effects[0][level] for level in levels.tolist()]))
        own *= bare
        bare *= total / len(term.levels)
        return own, bare

    return of_levels


def level_sums(
    fitted: FittedModel, outcome: Outcome, own: Sum, average: Sum, names: Collection[str]
) -> LevelSums:
    """`average` is the same plan as `own`, of `anonymous_rows`."""
    if not average.doubt and (term := _lone_factor(fitted, outcome, average, names)):
        return _by_factors(fitted, outcome, average, term)
    spreads = effect_distributions(fitted, outcome, average, names)

    def of_levels(levels: Ints) -> tuple[Floats, Floats]:
        with portion(0, 2):
            expected = average_sums(fitted, outcome, average.of_sets(levels), names, spreads)
        with portion(1, 2):
            return expected_sums(fitted, outcome, own.of_sets(levels)), expected

    return of_levels
