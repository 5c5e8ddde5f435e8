"""Which priors a diagnosis may blame: the caller's, and any default that is doing more than its job.

A default is meant to bound what the data leave open, such as the shape of counts that are nearly Poisson, or
an SD near zero. Such a parameter is sensitive to its prior in any sound fit, and no answer depends on it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from riskfit.analyses.regression.sensitivity.power_scaling import PriorTerm, prior_terms
from riskfit.draws import DrawReader
from riskfit.model.build import build_design
from riskfit.model.design import Design

# The SD of a prior's log density over the draws bounds how many SDs it can move any parameter's mean. Where
# the data say nothing, that is about 1 for any default. It is more only where they push against the prior.
_STRAINED = 2.0
# Below this SD, a prior cannot bring any parameter's sensitivity to the threshold.
_IDLE = 0.02
# A coefficient's posterior SD over its prior's scale, from which the data have added little.
_UNINFORMED = 0.4


@dataclass(frozen=True)
class Suspects:
    scaled: Sequence[PriorTerm] = ()  # the caller's, and the defaults that the data contradict
    deciding: Sequence[PriorTerm] = ()  # the defaults of the mean's coefficients that the data leave open


def _is_strained(term: PriorTerm, read: DrawReader) -> bool:
    """A density depends on its scale, so a positive parameter must be strained as a logarithm too."""
    if not term.log_density.std() >= _STRAINED:
        return False
    values = read([term.key])[0]
    is_positive = not term.key.startswith("b_") and (values > 0).all()
    return not is_positive or bool((term.log_density + np.log(values)).std() >= _STRAINED)


def suspect_priors(
    design: Design, table: pl.DataFrame, terms: Sequence[PriorTerm], read: DrawReader
) -> Suspects:
    """Finds the priors that may be blamed. A stored spec includes the defaults, so they are remade."""
    if sum(term.log_density.std() for term in terms) < _IDLE:
        return Suspects()
    plain = build_design(table, design.spec.model_copy(update={"priors": {}})).design.layout
    defaults = {term.key: term.prior for term in prior_terms(plain, read)}
    slopes = {each.name for each in design.layout.predictors[0].coefficients}
    scaled, deciding = [], []
    for term in terms:
        if term.prior != defaults.get(term.key) or _is_strained(term, read):
            scaled.append(term)
        elif term.key in slopes and read([term.key]).std() >= _UNINFORMED * term.prior.arguments[-1]:
            deciding.append(term)
    return Suspects(scaled, deciding)
