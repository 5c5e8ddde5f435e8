"""Effects for groups that training never saw, drawn from the fitted population of groups."""

import hashlib
import json
from collections.abc import Callable

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.layout import GroupTerm
from riskfit.design.matrices import GroupColumns
from riskfit.posterior.stored import DrawReader


def _covariance_roots(term: GroupTerm, read: DrawReader) -> Floats:
    """coefficients × coefficients × draws: for each draw, a matrix A whose A A' is the scale matrix."""
    sds = read([sd.name for sd in term.sds])
    if not term.correlations:
        return np.eye(len(sds))[:, :, None] * sds
    correlation = np.tile(np.eye(len(sds)), (sds.shape[1], 1, 1))
    correlation[:, *np.tril_indices(len(sds), -1)] = read(term.correlations).T
    # Unlike a Cholesky factor, this survives a correlation that rounds to 1.
    values, vectors = np.linalg.eigh(correlation, UPLO="L")
    return sds[:, None] * (vectors * np.sqrt(values.clip(0))[:, None]).transpose(1, 2, 0)


def sampled_effects(
    term: GroupTerm, columns: GroupColumns, read: DrawReader, seed: int
) -> Callable[[slice], Floats]:
    """For a chunk of rows, what their new groups add to the linear predictor: rows × draws.

    A group's effects follow from the seed, the term and its label alone. So they are the same in any batch,
    and can be drawn again for each chunk and not kept.
    """
    roots, df = _covariance_roots(term, read), read([term.df.name])[0] if term.df else None

    def of_group(label: str) -> Floats:
        key = hashlib.sha256(json.dumps([seed, term.sds[0].name, label]).encode()).digest()
        rng = np.random.default_rng(int.from_bytes(key))
        noise = rng.standard_normal(roots.shape[1:])
        if df is not None:
            noise *= np.sqrt(df / rng.chisquare(df))
        return (roots * noise).sum(axis=1)

    def of_rows(rows: slice) -> Floats:
        new, values = columns.level[rows] - len(term.levels), columns.values[rows]
        added = np.zeros((len(new), roots.shape[2]))
        for level in np.unique(new[new >= 0]):
            members = new == level
            added[members] = (values[members, :, None] * of_group(columns.new_levels[level])).sum(axis=1)
        return added

    return of_rows
