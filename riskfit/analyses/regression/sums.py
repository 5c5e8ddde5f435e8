"""Expected outcomes summed over sets of rows within each draw. Rows that look alike are worked out once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csc_array

from riskfit.analyses.regression.distributions import distributions
from riskfit.analyses.regression.fitted import FittedModel
from riskfit.analyses.regression.outcome import Outcome
from riskfit.arrays import Floats, Ints
from riskfit.model.matrices import Matrices, distinct_rows, select_rows
from riskfit.posterior.chunks import map_pieces
from riskfit.posterior.stored import stored_draws

# In summed cells: the cost of encoding a row, and of summarising one draw of one quantity.
_ENCODING, _SUMMARISING = 100, 4
_STEPS = 50


@dataclass(frozen=True)
class Sum:
    matrices: Matrices  # the distinct rows
    factors: csc_array  # sets × distinct rows
    sizes: Floats  # each set's trials, exposure or rows
    rows: int

    def as_averages(self) -> "Sum":
        """Returns the plan with each set's sum divided by its size."""
        shares = self.factors.copy()
        shares.data /= self.sizes[shares.indices]
        return replace(self, factors=shares)


def plan_sum(outcome: Outcome, matrices: Matrices, weights: Floats, member: Ints, sets: int) -> Sum:
    """Plans a sum. `member` gives each row's set, or is splits × rows for several ways of splitting."""
    splits, factors = np.atleast_2d(member), weights
    sizes = np.bincount(splits.ravel(), np.tile(weights * outcome.sizes(matrices), len(splits)), sets)
    mean, *extras = matrices.predictors
    if outcome.scales_with == "trials":
        factors, matrices = weights * matrices.trials, replace(matrices, trials=np.ones_like(weights))
    elif outcome.scales_with == "exposure":
        factors = weights * outcome.exposure(mean.offset)
        matrices = replace(matrices, predictors=(replace(mean, offset=np.zeros_like(weights)), *extras))
    first, position = distinct_rows(matrices)
    # In order of set, so that a chunk of rows adds to few sets.
    order = np.argsort(splits[-1, first], kind="stable")
    cells = splits.ravel(), np.tile(np.argsort(order)[position], len(splits))
    by_set = csc_array((np.tile(factors, len(splits)), cells), (sets, len(first)))
    by_set.eliminate_zeros()
    return Sum(select_rows(matrices, first[order]), by_set, np.asarray(sizes, float), len(weights))


def work_of(fitted: FittedModel, outcome: Outcome, plan: Sum, summaries: int) -> int:
    """Estimates the work in cells of the simplest model. Each set has `summaries` quantities."""
    layout = fitted.design.layout
    effort = len(layout.predictors) + len(layout.thresholds) + 3 * (outcome.family.zeros == "hurdle")
    sets, distinct = plan.factors.shape
    # Adding a finished row to a further set is about a tenth of the work.
    per_draw = distinct * effort + (plan.factors.nnz - distinct) // 10 + sets * summaries * _SUMMARISING
    return int(per_draw * fitted.draws + plan.rows * _ENCODING)


def sums(fitted: FittedModel, outcome: Outcome, plans: Iterable[Sum], count: int) -> Iterator[Floats]:
    """Yields sets × draws for each of `count` plans."""
    # One run of progress over all the plans, which are made only as they are needed.
    progress = map_pieces(int, range(count * _STEPS))
    for plan in plans:
        rows = distributions(fitted.design.layout, plan.matrices, stored_draws(fitted.stored), fitted.draws)
        totals, chunks = np.zeros((len(plan.sizes), fitted.draws)), rows.chunks()
        for step in range(_STEPS):
            for chunk in chunks[step::_STEPS]:
                with np.errstate(all="ignore"):
                    add_to_totals(totals, plan.factors, chunk, outcome.expected(rows.at(chunk)))
            next(progress)
        yield totals


def add_to_totals(totals: Floats, factors: csc_array, chunk: slice, values: Floats) -> None:
    edges = factors.indptr[chunk.start : chunk.stop + 1]
    cells = slice(edges[0], edges[-1])
    touched, local = np.unique(factors.indices[cells], return_inverse=True)
    block = csc_array((factors.data[cells], local, edges - edges[0]), (len(touched), len(values)))
    totals[touched] += block @ values
