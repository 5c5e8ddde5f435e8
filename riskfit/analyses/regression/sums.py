"""Expected outcomes summed over sets of rows within each draw. Rows that look alike are worked out once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csc_array

from riskfit.analyses.regression.distributions import (
    Distributions,
    distributions,
    in_threads,
    largest_term,
    touched_sets,
)
from riskfit.analyses.regression.doubt import Averaged, Doubt
from riskfit.analyses.regression.fitted import FittedModel
from riskfit.analyses.regression.link_sums import link_sums
from riskfit.analyses.regression.outcome import Outcome
from riskfit.arrays import Floats, Ints
from riskfit.model.families.family import Predicted
from riskfit.model.matrices import Matrices, distinct_rows, select_rows
from riskfit.posterior.chunks import chunks, portion

# In summed cells: the cost of encoding a row, and of summarising one draw of one quantity.
_ENCODING, _SUMMARISING = 100, 4
_MANY_LEVELS = 2000
_SETS_A_SHARED_ROW, _SHARED_CELLS = 8, 2**19
# The compiled kernel takes this share of the time, and as much again for so many columns in a row.
_KERNEL_EFFORT, _COLUMNS_AN_EFFORT = 1 / 7, 25
_MOST_TOTALS = 2**22

Shift = tuple[tuple[str, float], ...]


@dataclass(frozen=True)
class Sum:
    matrices: Matrices  # the distinct rows
    factors: csc_array  # sets × distinct rows
    sizes: Floats  # each set's trials, exposure or rows
    rows: int
    doubt: Doubt | None = None  # where the rows are a sample, or have imputed values
    is_averaged: bool = False
    # Multiples of parameters that are added to every row's mean, on the scale of its link. Plans that differ
    # in nothing else are summed in one pass. It is only for an outcome that `is_linear_in_mu`.
    shift: Shift = ()

    def as_averages(self) -> "Sum":
        """Returns the plan with each set's sum divided by its size."""
        shares = self.factors.copy()
        shares.data /= self.sizes[shares.indices]
        return replace(self, factors=shares, is_averaged=True)

    def of_sets(self, sets: Ints) -> "Sum":
        """Returns the plan for some of the sets, with only their rows."""
        factors = self.factors[sets]
        rows = np.flatnonzero(np.diff(factors.indptr))
        matrices, doubt = select_rows(self.matrices, rows), self.doubt and self.doubt.of_sets(sets)
        return replace(self, matrices=matrices, factors=factors[:, rows], sizes=self.sizes[sets], doubt=doubt)

    def growth(self, draws: int) -> Floats:
        """Returns sets × draws or × 1: each draw's size for each set, over `sizes`. Sums leave this out."""
        return self.doubt.growth(draws) if self.doubt else np.ones((len(self.sizes), 1))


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
    # A chunk of rows should add to few sets and read few effects. Where effects are many, they come first.
    # The narrowest type that holds a key sorts soonest.
    keys = [
        each.astype(np.min_scalar_type(each.max()))
        for each in (largest_term(matrices)[first], splits[-1, first])
    ]
    order, place = np.lexsort(keys[::-1] if keys[0].max() >= _MANY_LEVELS else keys), np.empty_like(first)
    place[order] = np.arange(len(order))
    cells = splits.ravel(), np.tile(place[position], len(splits))
    by_set = csc_array((np.tile(factors, len(splits)), cells), (sets, len(first)))
    by_set.eliminate_zeros()
    return Sum(select_rows(matrices, first[order]), by_set, np.asarray(sizes, float), len(weights))


def plan_fitted_sum(rows: Averaged, matrices: Matrices) -> Sum:
    """Plans a sum over a fit's own rows, with the doubt that comes of their being sampled or imputed."""
    plan = plan_sum(rows.outcome, matrices, rows.weights, rows.member, rows.sets)
    return replace(plan, doubt=rows.doubt(matrices))


def work_of(fitted: FittedModel, outcome: Outcome, plan: Sum, summaries: int) -> int:
    """Estimates the work in cells of the simplest model. Each set has `summaries` quantities."""
    layout, (sets, distinct) = fitted.design.layout, plan.factors.shape
    effort: float = len(layout.predictors) + len(layout.thresholds) + 3 * (outcome.family.zeros == "hurdle")
    # A risk takes a special function, and a flexible baseline's mean some for each of its pieces.
    effort += 100 * len(layout.knots) if outcome.label.risk_by is None else 4
    if outcome.is_linear_in_mu([each.parameter for each in layout.predictors]) and layout.link != "probit":
        columns = plan.matrices.predictors[0].population.nnz / max(distinct, 1)
        effort = _KERNEL_EFFORT * (1 + columns / _COLUMNS_AN_EFFORT)
    # Adding a finished row to a further set is about a tenth of the work.
    per_draw = distinct * effort + (plan.factors.nnz - distinct) // 10 + sets * summaries * _SUMMARISING
    return int(per_draw * fitted.draws + plan.rows * _ENCODING)


def _passes(plans: Iterable[Sum], draws: int) -> Iterator[list[Sum]]:
    """Gathers the neighbours that differ only in their shifts, as far as their totals fit in memory."""
    alike: list[Sum] = []
    for plan in plans:
        is_full = len(alike) * len(plan.sizes) * draws > _MOST_TOTALS
        if alike and (
            is_full or plan.factors is not alike[0].factors or plan.matrices is not alike[0].matrices
        ):
            yield alike
            alike = []
        alike.append(plan)
    yield from filter(None, [alike])


def sums(fitted: FittedModel, outcome: Outcome, plans: Sequence[Sum]) -> Iterator[Floats]:
    """Yields sets × draws for each plan."""
    done = 0
    for alike in _passes(plans, fitted.draws):
        rows = distributions(fitted.design.layout, alike[0].matrices, fitted.read, fitted.draws)
        with portion(done / len(alike), len(plans) / len(alike)):
            totals = _shifted_totals(alike, rows, outcome)
        done += len(alike)
        yield from totals


def expected_sums(fitted: FittedModel, outcome: Outcome, plan: Sum) -> Floats:
    return next(sums(fitted, outcome, [plan]))


def expected_totals(plan: Sum, rows: Distributions, outcome: Outcome) -> Floats:
    return _shifted_totals([plan], rows, outcome)[0]


def _shifted_totals(alike: Sequence[Sum], rows: Distributions, outcome: Outcome) -> list[Floats]:
    """Sums the rows' expected outcomes into sets × draws, by the compiled kernel wherever that applies."""
    plan, mean = alike[0], rows.predictors["mu"]
    if mean.new_levels or not outcome.is_linear_in_mu(rows.predictors):
        assert not any(each.shift for each in alike)
        return [totals_of(plan, rows, lambda chunk: outcome.expected(rows.at(chunk)))] * len(alike)
    distinct = list(dict.fromkeys(each.shift for each in alike))
    names = list({name: None for shift in distinct for name, _ in shift})
    draws, zero = dict(zip(names, mean.draws_of(names), strict=True)), np.zeros(rows.draws)
    shifts = np.array([sum((value * draws[name] for name, value in shift), zero) for shift in distinct])
    totals = dict(zip(distinct, linear_totals(plan, rows, outcome, shifts), strict=True))
    return [totals[each.shift] for each in alike]


def linear_totals(
    plan: Sum, rows: Distributions, outcome: Outcome, shifts: Floats, weights: Floats | None = None
) -> list[Floats]:
    """Does as `link_sums` for the expected outcome, which must be linear in mu. `weights` must sum to one."""
    totals = link_sums(rows, plan.factors, shifts, weights)
    if outcome.family.zeros == "inflated":
        at_zero, at_one = outcome.expected(Predicted("identity", np.array([[0.0], [1]]), rows.constants))
        totals = totals * (at_one - at_zero) + plan.factors.sum(axis=1)[:, None] * at_zero
    return [_with_doubt(plan, each) for each in totals]


def totals_of(plan: Sum, rows: Distributions, values: Callable[[slice], Floats]) -> Floats:
    """Sums each chunk's rows × draws into sets × draws."""
    factors, totals = plan.factors, np.zeros((len(plan.sizes), rows.draws))
    # Where a row is in many sets, adding a small chunk to them all would cost more than working it out.
    is_shared = factors.nnz > _SETS_A_SHARED_ROW * factors.shape[1]
    pieces = chunks(factors.shape[1], rows.draws, _SHARED_CELLS) if is_shared else rows.chunks()

    def of_chunk(chunk: slice) -> tuple[Ints, Floats]:
        edges = factors.indptr[chunk.start : chunk.stop + 1]
        sets, shares = factors.indices[edges[0] : edges[-1]], factors.data[edges[0] : edges[-1]]
        if (np.diff(edges) == 1).all() and (sets == sets[0]).all():
            return sets[:1], shares @ values(chunk)
        touched, block = touched_sets(factors, chunk)
        return touched, block @ values(chunk)

    for touched, added in in_threads(of_chunk, pieces):
        totals[touched] += added
    return _with_doubt(plan, totals)


def _with_doubt(plan: Sum, totals: Floats) -> Floats:
    if not plan.doubt:
        return totals
    sizes = 1 if plan.is_averaged else plan.sizes[:, None].clip(1e-300)
    return plan.doubt.moved(totals / sizes) * sizes
