"""Which observations are left out together. Nothing here depends on the model or on its seed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field
from scipy import sparse

from riskfit.arrays import Floats, Ints, numbered
from riskfit.errors import InputError
from riskfit.jobs import JobSpec
from riskfit.model.matrices import Observations
from riskfit.model.rows import others
from riskfit.posterior.loo import digest
from riskfit.records import Request
from riskfit.tables.roles import any_column
from riskfit.tables.timeline import as_times

MOST_FOLDS = 500
FEWEST_PERIODS = 6
MOST_REPAIR_REFITS = 1000
# Rows × refits, so that by default a large table gets about as much time for repairs as a small one.
_REPAIR_ROWS = 1_500_000
_LEAST_REPAIR_REFITS = 4


class CrossValidationOptions(Request):
    folds: Annotated[int, Field(ge=2, le=MOST_FOLDS)] | Literal["loo"] = Field(
        default=10,
        description="A number of folds, or `loo`: repair the rows with a high Pareto k or, with `by`, leave "
        "out each group in turn.",
    )
    by: str | None = Field(default=None, description="A column whose groups are left out whole.")
    time: str | None = Field(
        default=None,
        description="A column of times. The last third of its periods are each predicted from earlier ones "
        "alone, in up to `folds` runs of periods.",
    )
    blocks: bool = Field(
        default=False, description="Leave out blocks of neighbouring areas, for a model that knows its areas."
    )
    seed: int = Field(default=0, ge=0, lt=2**53, description="Deals the folds. Compared jobs need the same.")
    max_refits: int | None = Field(
        default=None,
        ge=0,
        le=10 * MOST_REPAIR_REFITS,
        description="The most refits to spend on doubtful rows, beyond one for each fold. By default "
        f"{_REPAIR_ROWS:,} / rows, from {_LEAST_REPAIR_REFITS} to {MOST_REPAIR_REFITS:,}.",
    )


class CrossValidationSpec(CrossValidationOptions, JobSpec):
    kind: Literal["cross_validation"] = Field(
        "cross_validation", description="Scores a regression on rows that it was refitted without."
    )
    parent: str = Field(description="The regression job to score.")

    def refit_budget(self, rows: int) -> int:
        if self.max_refits is not None:
            return self.max_refits
        return min(max(_REPAIR_ROWS // rows, _LEAST_REPAIR_REFITS), MOST_REPAIR_REFITS)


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
    # Whether the folds follow each other in time. The rows before the first then have the fold -1.
    is_forward: bool = False

    def training(self, fold: int) -> Floats:
        """Returns how many of each row's observations this fold is predicted from."""
        if self.is_forward and self.of_row is not None:
            return self.weights * (self.of_row < fold)
        return self.weights - self.held_out(fold)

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


def deal(
    table: pl.DataFrame, observations: Observations, spec: CrossValidationSpec, blocks: Ints | None = None
) -> Folds | None:
    """Deals the folds. Returns None where each observation is left out alone, as in the parent's LOO.

    `blocks` holds each row's block of areas, where the spec asks for those.
    """
    if spec.blocks and (spec.by is not None or spec.time is not None):
        raise InputError("bad_option", "Give only one of `blocks`, `by` and `time`.", "/blocks")
    weights, random = observations.weights, np.random.default_rng(spec.seed)
    if spec.time is not None:
        return _forward(any_column(table, spec.time, "/time"), observations, spec)
    if blocks is not None:
        return _by_group(blocks, "blocks of areas", weights, spec)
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
    return _by_group(group, f"groups in '{spec.by}'", weights, spec)


def _by_group(group: Ints, what: str, weights: Floats, spec: CrossValidationSpec) -> Folds:
    groups = int(group.max()) + 1
    count = groups if spec.folds == "loo" else spec.folds
    _require_enough(count, groups, what)
    if count > MOST_FOLDS:
        detail = f"Leaving out each of the {groups:,} {what} passes the limit of {MOST_FOLDS}"
        raise InputError("too_many_folds", f"{detail} folds. Set folds to a number, such as 10.", "/folds")
    # With a fold for each group there is nothing to chance, so the seed must not tell two such jobs apart.
    order = np.arange(groups) if count == groups else np.random.default_rng(spec.seed).permutation(groups)
    return Folds(count, weights, spec.seed, order[group] % count, group)


def deal_clusters(
    table: pl.DataFrame,
    observations: Observations,
    spec: CrossValidationSpec,
    blocks: Ints | None,
    cluster: Ints,
) -> Folds:
    """Deals a survey's folds. A cluster's rows are alike, so they are always left out together."""
    cluster, weights = numbered(cluster), observations.weights
    if spec.by is None and spec.time is None and blocks is None:
        # The scores know their clusters already, so the folds need no group.
        return replace(_by_group(cluster, "clusters", weights, spec), group=None)
    folds = deal(table, observations, spec, blocks)
    assert folds
    assert folds.group is not None
    if len(np.unique(cluster * (folds.group.max() + 1) + folds.group)) > cluster.max() + 1:
        option = "by" if spec.by else "time" if spec.time else "blocks"
        detail = (
            f"`{option}` splits the survey's clusters, so rows would be predicted from others like them. "
            "Leave it out, and whole clusters are dealt into the folds."
        )
        raise InputError("splits_clusters", detail, f"/{option}")
    return folds


def _forward(times: pl.Series, observations: Observations, spec: CrossValidationSpec) -> Folds:
    """The period is the unit of the standard errors, since its rows share their shocks."""
    if spec.by is not None:
        raise InputError("bad_option", "Give `time` or `by`, but not both.", "/by")
    try:
        used = as_times(times.name, times.alias("").gather(observations.rows))
    except InputError as error:
        raise InputError(error.code, error.detail, "/time") from None
    period = used.alias("").rank("dense").to_numpy().astype(np.int64) - 1
    if (periods := int(period.max()) + 1) < FEWEST_PERIODS:
        detail = f"'{times.name}' has only {periods} periods, and at least {FEWEST_PERIODS} are needed."
        raise InputError("too_many_folds", detail, "/time")
    scored = periods // 3
    count = min(scored, MOST_FOLDS if spec.folds == "loo" else spec.folds)
    fold = np.maximum((period - (periods - scored)) * count // scored, -1)
    return Folds(count, observations.weights, spec.seed, fold, period, is_forward=True)


def _groups(values: pl.Series, rows: Ints) -> Ints:
    # A Series' methods take a name such as `^a$` for a pattern.
    used = values.alias("").gather(rows)
    if used.has_nulls():
        where = f"in row {rows[used.is_null().arg_true()[0]] + 1}{others(used.null_count())}"
        detail = f"'{values.name}' is missing {where}. Every row needs a group: fill it in."
        raise InputError("missing_values", detail, "/by")
    return numbered(used.rank("dense").to_numpy())


def _require_enough(folds: int, units: int, what: str) -> None:
    if units < 2:
        raise InputError("too_many_folds", f"Cross-validation needs at least two {what}.", "/folds")
    if folds > units:
        detail = f'There are only {units:,} {what}, too few for {folds} folds. Ask for fewer, or for "loo".'
        raise InputError("too_many_folds", detail, "/folds")
