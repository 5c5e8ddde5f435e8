"""The doubt in an average that comes from the rows themselves, beyond that of the parameters.

Another sample from a survey's design would hold other rows, and another imputation other values. Each draw
therefore moves an average by its own shocks to the clusters, or to that draw's own imputation.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from riskfit.analyses.regression.distributions import distributions
from riskfit.analyses.regression.fitted import FittedModel
from riskfit.analyses.regression.outcome import Outcome
from riskfit.arrays import Floats, Ints
from riskfit.draws import DrawReader, thinning
from riskfit.model.encoding import observe
from riskfit.model.families.links import LINKS
from riskfit.model.matrices import Matrices
from riskfit.model.rows import Rows, rows_of
from riskfit.model.survey import Clusters
from riskfit.posterior.chunks import chunks
from riskfit.posterior.imputations import Imputations

_STEP, _LEAST_GROWTH = 1e-4, 0.01
_ROWS_AT_ONCE, _NAMES_AT_ONCE = 2**17, 1024


@dataclass(frozen=True)
class Doubt:
    link: str  # on which averages move, so that they stay in range
    of_averages: Floats  # sets × units
    of_sizes: Floats  # likewise, as shares
    shocks: Floats  # units × all the job's draws

    def of_sets(self, sets: Ints | slice) -> "Doubt":
        return replace(self, of_averages=self.of_averages[sets], of_sizes=self.of_sizes[sets])

    def of_all(self, sizes: Floats) -> "Doubt":
        """Returns, roughly, the doubt in the average over all the sets."""
        shares = sizes[None] / sizes.sum()
        return replace(self, of_averages=shares @ self.of_averages, of_sizes=shares @ self.of_sizes)

    def _under(self, loadings: Floats, draws: int) -> Floats:
        return loadings @ self.shocks[:, thinning(self.shocks.shape[1], draws)]

    @np.errstate(all="ignore")
    def moved(self, averages: Floats) -> Floats:
        """Takes and returns sets × draws."""
        link = LINKS[self.link]
        free = link.forward(averages.clip(*link.limits))
        return link.inverse(free + self._under(self.of_averages, averages.shape[1]))

    def growth(self, draws: int) -> Floats:
        """Returns the factor by which each draw multiplies each set's size."""
        return np.maximum(1 + self._under(self.of_sizes, draws), _LEAST_GROWTH)


@np.errstate(all="ignore")
def _doubt(link: str, totals: Floats, sizes: Floats, changes: Floats, shocks: Floats, step: float) -> Doubt:
    """`changes` is 2 × sets × units: what each unit adds to the totals and to the sizes, per `step`."""
    before = LINKS[link].forward(totals / sizes)[:, None]
    after = LINKS[link].forward((totals[:, None] + step * changes[0]) / (sizes[:, None] + step * changes[1]))
    of_averages, of_sizes = np.nan_to_num(
        [(after - before) / step, changes[1] / sizes[:, None]], posinf=0, neginf=0
    )
    return Doubt(link, of_averages, of_sizes, shocks)


def sampling_doubt(
    link: str, clusters: Clusters, shocks: Floats, rows: Ints, figures: Floats, member: Ints, sets: int
) -> Doubt:
    """`figures` holds each row's weighted outcome and size. `member` is splits × rows."""
    tiled = np.tile(rows, len(member))
    own = [clusters.totals(tiled, np.tile(each, len(member)), member.ravel(), sets) for each in figures]
    totals, sizes = (each.sum(axis=0) for each in own)
    return _doubt(link, totals, sizes, np.stack([clusters.by_unit(each).T for each in own]), shocks, _STEP)


def at_means(read: DrawReader) -> DrawReader:
    """Reads one draw, which holds each parameter's mean."""
    return lambda names: np.concatenate(
        [read(names[part]).mean(axis=1, keepdims=True) for part in chunks(len(names), 1, _NAMES_AT_ONCE)]
    )


@dataclass(frozen=True)
class Averaged:
    """Some of a fit's rows, as a question has set them, in the sets that it averages over."""

    fitted: FittedModel
    outcome: Outcome
    rows: Ints  # positions in the fit's table, in order
    weights: Floats
    member: Ints  # of each row, or splits × rows
    sets: int
    # From other values of the same rows to their matrices, where the question changes them.
    encode: Callable[[Rows], Matrices] | None = None
    without: Collection[str] = ()  # groups whose effects are taken as zero

    @np.errstate(all="ignore")
    def _figures(self, matrices: Matrices, weights: Floats) -> Floats:
        """Returns each row's weighted outcome and size. The posterior's centre serves for so small a part."""
        rows = distributions(self.fitted.design.layout, matrices, at_means(self.fitted.read), 1, self.without)
        values = self.outcome.expected(rows.at(slice(0, len(weights))))[:, 0]
        return np.stack([values, self.outcome.sizes(matrices)]) * weights

    def doubt(self, matrices: Matrices) -> Doubt | None:
        """Returns None for a fit that has neither a survey's design nor imputed values."""
        imputations, design = self.fitted.imputations, self.fitted.survey
        if not (imputations or design):
            return None
        figures, member = self._figures(matrices, self.weights), np.atleast_2d(self.member)
        is_real = self.outcome.family.support == "real" and not self.outcome.logarithm
        link = "logit" if self.outcome.label.is_risk else "identity" if is_real else "log"
        if design:
            return sampling_doubt(link, *design, self.fitted.positions[self.rows], figures, member, self.sets)
        assert imputations
        totals, sizes = self._summed(figures, member, self.sets)
        changes = self._by_imputation(imputations, figures, member)
        return _doubt(link, totals, sizes, changes, np.eye(imputations.count)[:, imputations.of_draw], 1)

    @staticmethod
    def _summed(figures: Floats, member: Ints, sets: int) -> Floats:
        return np.stack([np.bincount(member.ravel(), np.tile(each, len(member)), sets) for each in figures])

    def _by_imputation(self, imputations: Imputations, figures: Floats, member: Ints) -> Floats:
        places, count = self.fitted.positions[self.rows], imputations.count
        gappy = np.flatnonzero(np.isin(places, imputations.rows))
        changes, design = np.zeros((2, self.sets * count)), self.fitted.design
        table = rows_of(self.fitted.table, design.types, {}).table
        for part in chunks(count - 1, len(gappy), _ROWS_AT_ONCE) if len(gappy) else ():
            numbers = np.arange(1, count)[part]
            at, number = np.tile(gappy, len(numbers)), np.repeat(numbers, len(gappy))
            rows = Rows(
                imputations.completed(table[self.rows[at]], places[at], number), places[at], design.types
            )
            matrices = self.encode(rows) if self.encode else observe(design, rows.table).matrices
            gained = self._figures(matrices, self.weights[at]) - figures[:, at]
            changes += self._summed(gained, member[:, at] * count + number, self.sets * count)
        return changes.reshape(2, self.sets, count)
