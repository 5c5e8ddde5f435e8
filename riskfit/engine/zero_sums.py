"""Weights that sum to zero, which the sampler sees as their running totals.

A run of n weights has n - 1 free totals, since the last is zero. A weight is its total less the one before,
so a row reads two totals, and a banded precision matrix stays banded. The constraint is exact.
"""

from collections.abc import Mapping

import numpy as np
from scipy.sparse import coo_array, eye_array, kron, tril

from riskfit.arrays import Floats, Ints
from riskfit.model.layout import PenalisedTerm, PooledTerm, Powers, Precision, PrecisionPart


def run_of(term: PooledTerm) -> int | None:
    """Returns how many of the term's weights in a row sum to zero, if any do."""
    return term.precision.zero_sum if isinstance(term, PenalisedTerm) and term.precision else None


def of_totals(term: PenalisedTerm) -> PenalisedTerm:
    """Returns the term as the sampler sees it. Each total takes the name of its last weight."""
    if not (term.precision and (run := run_of(term))):
        return term
    count, parts = len(term.weights), term.precision.parts
    differences = kron(
        eye_array(count // run), eye_array(run, run - 1) - eye_array(run, run - 1, k=-1), "csr"
    )

    def part(powers: Powers) -> PrecisionPart:
        alike = [each for each in parts if each.powers == powers]
        lower = sum(coo_array((each.values, (each.rows, each.columns)), (count, count)) for each in alike)
        # The entries go row by row, so that their large terms cancel as they are summed.
        entries = tril(differences.T @ (lower + tril(lower, -1).T) @ differences, format="csr").tocoo()
        return PrecisionPart(
            rows=entries.row.tolist(),
            columns=entries.col.tolist(),
            values=entries.data.tolist(),
            powers=powers,
        )

    precision: Precision = term.precision.model_copy(
        update={"parts": tuple(map(part, dict.fromkeys(each.powers for each in parts))), "zero_sum": None}
    )
    names = tuple(name for at, name in enumerate(term.weights, 1) if at % run)
    return term.model_copy(update={"weights": names, "levels": len(names), "precision": precision})


def total_positions(term: PooledTerm, positions: Mapping[str, int], end: int) -> tuple[Ints, Ints]:
    """Finds each weight's total and the one before it. A total that is always zero is at `end`."""
    own = np.array([positions.get(name, end) for name in term.effects[0]])
    return own, np.roll(own, 1)


def to_weights(totals: Floats, run: int) -> Floats:
    """Turns weights × draws of totals into weights. A run's last place is not read."""
    by_run = totals.reshape(-1, run, totals.shape[1])[:, :-1]
    return np.diff(by_run, axis=1, prepend=0, append=0).reshape(totals.shape)
