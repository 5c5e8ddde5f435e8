"""Which observations are left out together. Nothing here depends on the model or on its seed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy import sparse

from riskfit.analyses.regression.cross_validation.spec import MOST_FOLDS, CrossValidationSpec
from riskfit.arrays import Floats, Ints
from riskfit.errors import InputError
from riskfit.model.matrices import Observations
from riskfit.model.rows import others
from riskfit.posterior.loo import digest
from riskfit.tables.roles import any_column

# NumPy's limit for exact dealing. Past it, folds of independent observations are all but even anyway.
_MOST_DEALT_EVENLY = 10**9


@dataclass(frozen=True)
class Folds:
    count: int
    weights: Floats
    seed: int
    # The fold of each row. It is None where rows stand for several observations, which are dealt singly.
    of_row: Ints | None
    # Each row's group, numbered in order of appearance, where groups are left out whole.
    group: Ints | None = None

    def held_out(self, fold: int) -> Floats:
        """Returns how many of each row's observations are in this fold."""
        if self.of_row is not None:
            return self.weights * (self.of_row == fold)
        return self._shares[[fold]].toarray()[0]

    @property
    def first(self) -> Ints:
        """The first fold that holds any of each row's observations."""
        if self.of_row is not None:
            return self.of_row
        return np.asarray((self._shares > 0).argmax(axis=0), dtype=np.int64)

    def digest(self) -> str:
        if self.of_row is None:
            return digest(np.concatenate([self._shares.indptr, self._shares.indices, self._shares.data]))
        return digest(np.concatenate([[self.count], self.of_row, [] if self.group is None else self.group]))

    @cached_property
    def _shares(self) -> sparse.csr_array:
        """Deals the observations as if they were written out and shuffled, into folds × rows.

        An even split of each row would make every fold a copy of the rest, which rewards overfitting.
        """
        random, left, shares = np.random.default_rng(self.seed), self.weights.astype(np.int64), []
        for folds_left in range(self.count, 0, -1):
            if self.weights.sum() < _MOST_DEALT_EVENLY:
                held = random.multivariate_hypergeometric(left, int(left.sum()) // folds_left)
            else:
                held = random.binomial(left, 1 / folds_left)
            left = left - held
            shares.append(sparse.csr_array(held[None], dtype=float))
        return sparse.vstack(shares, format="csr")


def deal(table: pl.DataFrame, observations: Observations, spec: CrossValidationSpec) -> Folds | None:
    """None where each observation is left out alone, for which the parent has done most of the work."""
    weights, random = observations.weights, np.random.default_rng(spec.seed)
    if spec.by is None:
        if spec.folds == "loo":
            return None
        _require_enough(spec.folds, int(weights.sum()), "observations")
        if (weights > 1).any():
            return Folds(spec.folds, weights, spec.seed, None)
        return Folds(
            spec.folds, weights, spec.seed, np.argsort(random.permutation(len(weights))) % spec.folds
        )

    group = _groups(any_column(table, spec.by, "/by"), observations.rows)
    groups = int(group.max()) + 1
    count = groups if spec.folds == "loo" else spec.folds
    _require_enough(count, groups, f"groups in '{spec.by}'")
    if count > MOST_FOLDS:
        detail = f"Leaving out each of the {groups:,} groups in '{spec.by}' passes the limit of {MOST_FOLDS}"
        raise InputError("too_many_folds", f"{detail} folds. Set folds to a number, such as 10.", "/folds")
    # With a fold for each group there is nothing to chance, so the seed must not tell two such jobs apart.
    order = np.arange(groups) if count == groups else random.permutation(groups)
    return Folds(count, weights, spec.seed, order[group] % count, group)


def _groups(values: pl.Series, rows: Ints) -> Ints:
    # A Series' methods take a name such as `^a$` for a pattern.
    used = values.alias("").gather(rows)
    if used.has_nulls():
        where = f"in row {rows[used.is_null().arg_true()[0]] + 1}{others(used.null_count())}"
        detail = f"'{values.name}' is missing {where}. Every row needs a group: fill it in."
        raise InputError("missing_values", detail, "/by")
    _, first, group = np.unique(used.rank("dense").to_numpy(), return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[group]


def _require_enough(folds: int, units: int, what: str) -> None:
    if units < 2:
        raise InputError("too_many_folds", f"Cross-validation needs at least two {what}.", "/folds")
    if folds > units:
        detail = f'There are only {units:,} {what}, too few for {folds} folds. Ask for fewer, or for "loo".'
        raise InputError("too_many_folds", detail, "/folds")
