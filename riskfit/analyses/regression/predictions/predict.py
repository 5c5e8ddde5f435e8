"""A regression's predictions for new rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from riskfit.analyses.predictions import Prediction, PredictionOptions, Predictions, described
from riskfit.analyses.regression.distributions import distributions
from riskfit.analyses.regression.predictions.quantities import (
    denominators,
    encode_for,
    ordered_levels,
    quantity,
)
from riskfit.arrays import Floats, Ints
from riskfit.errors import InputError
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import Call, names_in, walk
from riskfit.findings import Finding
from riskfit.jobs import Stored
from riskfit.model.design import Design, stored_design
from riskfit.model.families import FAMILIES
from riskfit.model.inputs import extrapolation
from riskfit.model.matrices import Matrices, distinct_rows, select_rows
from riskfit.model.response import frequency_weights
from riskfit.model.rows import rows_of
from riskfit.posterior.chunks import map_pieces
from riskfit.posterior.stored import draw_count, fit_findings, stored_draws
from riskfit.tables.roles import any_column

MOST_ESTIMATES = 250_000
MOST_SIMULATED_OBSERVATIONS = 5_000_000
# An SD this many times the mean leaves that of 4,000 independent draws with an error of a sixth.
_UNSTABLE_SPREAD = 10
_WEIGHTED = Finding(
    code="weighted_totals",
    severity="info",
    detail="Each row counts in these totals as many times as its frequency weight says.",
    advice="To count each row once, leave the column of weights out of the rows.",
)


@dataclass(frozen=True)
class RowGroups:
    keys: list[dict[str, Any]]  # sorted, with missing values last
    group: Ints  # each row's position in `keys`


def group_rows(table: pl.DataFrame, by: Sequence[str]) -> RowGroups:
    """Groups the rows by their values in the columns of `by`. With no columns, all rows are one group."""
    group = np.zeros(table.height, dtype=np.int64)
    first = group[:1]
    for name in by:
        rank = table.get_column(name).alias("key").rank("dense").fill_null(table.height + 1).to_numpy()
        _, first, group = np.unique(group * (table.height + 2) + rank, return_index=True, return_inverse=True)
    return RowGroups(labels(table[first], by), group)


def labels(table: pl.DataFrame, names: Sequence[str]) -> list[dict[str, Any]]:
    columns = {name: table.get_column(name).to_list() for name in names}
    return [{name: values[row] for name, values in columns.items()} for row in range(table.height)]


def group_sums(pieces: Iterable[Floats], group: Ints) -> Iterator[Floats]:
    """From chunks of … × rows × draws, with each group's rows together, to chunks of … × groups × draws.

    A group is handed on as soon as it is whole, so memory does not grow with the number of groups.
    """
    start, unfinished = 0, None
    for piece in pieces:
        end = start + piece.shape[-2]
        edges = np.flatnonzero(np.diff(group[start:end])) + 1
        sums = np.stack([part.sum(axis=-2) for part in np.split(piece, edges, axis=-2)], axis=-2)
        if unfinished is not None:
            sums[..., 0, :] += unfinished
        goes_on = end < len(group) and group[end] == group[end - 1]
        unfinished = sums[..., -1, :] if goes_on else None
        if whole := sums.shape[-2] - goes_on:
            yield sums[..., :whole, :]
        start = end


@dataclass(frozen=True)
class PredictionPlan:
    design: Design
    matrices: Matrices
    grouping: RowGroups | None  # for totals
    weights: Floats


def _weights(design: Design, table: pl.DataFrame, options: PredictionOptions) -> Floats:
    """Frequency weights count in totals, where the rows have them."""
    if options.aggregate and design.response.weights:
        node = parse(design.response.weights)
        columns = [name for name in names_in(node) if name in design.types]
        if set(columns) <= set(table.columns):
            return frequency_weights(node, rows_of(table, columns, design.types))
    return np.ones(table.height)


def observation_count(stored: Stored, table: pl.DataFrame, options: PredictionOptions) -> int:
    """How many rows are worked out: each observation of a weighted row has an outcome of its own."""
    if options.type != "outcome":
        return table.height
    return int(_weights(stored_design(stored), table, options).sum())


def prepare(stored: Stored, table: pl.DataFrame, options: PredictionOptions) -> PredictionPlan:
    """Makes all the checks that `predict` does, without reading any draws."""
    for field, names in (("keep", options.keep), ("by", options.by)):
        for name in names:
            any_column(table, name, f"/{field}")
    design = stored_design(stored)
    matrices, weights = encode_for(design, table, options), _weights(design, table, options)
    grouping = group_rows(table, options.by) if options.aggregate else None
    count = (len(grouping.keys) if grouping else table.height) * (1 + len(ordered_levels(design)))
    if count > MOST_ESTIMATES:
        detail = f"The answer would hold {count:,} estimates, and the limit is {MOST_ESTIMATES:,}."
        raise InputError("answer_too_large", f"{detail} Ask for fewer rows at a time, or for coarser totals.")
    if options.type == "outcome" and weights.sum() > MOST_SIMULATED_OBSERVATIONS:
        detail = f"A total of outcomes takes at most {MOST_SIMULATED_OBSERVATIONS:,} observations."
        raise InputError("answer_too_large", f'{detail} Ask for the type "mean".', "/type")
    if not weights.any():
        raise InputError("no_rows", "There are no rows to predict for, or every one has a weight of zero.")
    return PredictionPlan(design, matrices, grouping, weights)


def _pieces(
    stored: Stored,
    prepared: PredictionPlan,
    options: PredictionOptions,
    seed: int,
    rows: Ints,
    factors: Floats,
) -> Iterator[Floats]:
    """Chunks of layers × rows × draws for these rows, each multiplied by its factor."""
    design, matrices = prepared.design, select_rows(prepared.matrices, rows)
    group_seed = seed if options.new_groups == "sample" else None
    fitted = distributions(
        design.layout, matrices, stored_draws(stored), draw_count(stored), (), group_seed, seed
    )
    of_chunk = quantity(fitted, options.type, ordered_levels(design), seed)
    return map_pieces(lambda chunk: of_chunk(chunk) * factors[rows[chunk], None], fitted.chunks())


def _divisors(prepared: PredictionPlan, options: PredictionOptions) -> Floats:
    """Returns the figure by which each row's mean is divided to give its rate."""
    if options.type != "rate":
        return np.ones_like(prepared.weights)
    return denominators(FAMILIES[prepared.design.layout.family], prepared.matrices)


def _each_row(
    stored: Stored, prepared: PredictionPlan, options: PredictionOptions, seed: int
) -> list[Prediction]:
    if options.type == "outcome":
        rows = position = np.arange(len(prepared.weights))
    else:
        rows, position = distinct_rows(prepared.matrices)
    pieces = _pieces(stored, prepared, options, seed, rows, 1 / _divisors(prepared, options))
    levels = list(ordered_levels(prepared.design))
    found = [prediction for piece in pieces for prediction in described(piece, options, levels)]
    return [found[at] for at in position]


def _totals(
    stored: Stored, prepared: PredictionPlan, grouping: RowGroups, options: PredictionOptions, seed: int
) -> list[Prediction]:
    group, weights, divisors = grouping.group, prepared.weights, _divisors(prepared, options)
    if options.aggregate == "mean":
        shares = 1 / (divisors * np.bincount(group, weights)[group])
    elif options.type == "rate":
        shares = 1 / np.bincount(group, weights * divisors)[group]
    else:
        shares = np.ones_like(weights)

    if options.type == "outcome":
        # A row of weight zero is drawn once and multiplied away, so that its group still has a total.
        rows, factors = np.repeat(np.arange(len(group)), weights.clip(1).astype(int)), shares * (weights > 0)
    else:
        rows, position = distinct_rows(prepared.matrices, group.astype(float))
        factors = np.asarray(np.bincount(position, shares * weights), dtype=float)[position]
    rows = rows[np.argsort(group[rows], kind="stable")]

    sums = group_sums(_pieces(stored, prepared, options, seed, rows, factors), group[rows])
    levels = list(ordered_levels(prepared.design))
    found = (prediction for piece in sums for prediction in described(piece, options, levels))
    return [
        prediction.model_copy(update={"by": key or None, "rows": count})
        for prediction, key, count in zip(found, grouping.keys, np.bincount(group).tolist(), strict=True)
    ]


def _unstable_means(data: list[Prediction], options: PredictionOptions) -> list[Finding]:
    """Under a log link, one far draw of a vague posterior can outweigh all the others."""
    unstable = [
        position
        for position, each in enumerate(data, 1)
        if each.upper and each.upper > 0 and (each.mean is None or each.mean > each.upper)
        if each.sd is None or each.sd > _UNSTABLE_SPREAD * (each.mean or 0)
    ]
    if options.type == "linear" or not unstable:
        return []
    detail = (
        f"In {len(unstable):,} of {len(data):,} predictions, of which the first is number {unstable[0]:,}, "
        "the mean and SD rest on a few extreme draws and would change greatly with the seed."
    )
    advice = "Use the median and the interval. The data say little of such rows; tighter priors would help."
    return [Finding(code="unstable_mean", severity="warning", detail=detail, advice=advice)]


def _transformed_totals(design: Design, options: PredictionOptions) -> list[Finding]:
    if options.aggregate != "sum" or FAMILIES[design.layout.family].is_discrete:
        return []
    functions = [part.function for part in walk(parse(design.response.expression)) if isinstance(part, Call)]
    if not any(name.startswith(("log", "sqrt")) for name in functions):
        return []
    detail = (
        f"These add up values of '{design.response.label}', which says nothing of the amount's own total."
    )
    advice = "For a total, fit the amount as it is, with the family lognormal or gamma."
    return [Finding(code="transformed_total", severity="warning", detail=detail, advice=advice)]


def predict(stored: Stored, table: pl.DataFrame, options: PredictionOptions, seed: int) -> Predictions:
    """`seed` is the job's, used where the options give none."""
    prepared, seed = prepare(stored, table, options), seed if options.seed is None else options.seed
    # A rate with no exposure, or a mean that overflows, comes out as null.
    with np.errstate(all="ignore"):
        if prepared.grouping:
            data = _totals(stored, prepared, prepared.grouping, options, seed)
        else:
            data = _each_row(stored, prepared, options, seed)
    if options.keep:
        kept = zip(data, labels(table, options.keep), strict=True)
        data = [prediction.model_copy(update={"keep": values}) for prediction, values in kept]
    findings = [
        *fit_findings(stored),
        *extrapolation(prepared.design, table, per_unit=options.type == "rate"),
        *_unstable_means(data, options),
        *_transformed_totals(prepared.design, options),
    ]
    if (prepared.weights != 1).any():
        findings.append(_WEIGHTED)
    return Predictions(type=options.type, data=data, findings=findings)
