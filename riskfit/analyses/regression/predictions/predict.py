"""A regression's predictions for new rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from riskfit.analyses.predictions import (
    MOST_ESTIMATES,
    PredictionOptions,
    Predictions,
    check_draws_asked,
    described,
    figures_in_turn,
    prediction_figures,
    row_limits,
    total_limits,
)
from riskfit.analyses.regression.distributions import (
    Distributions,
    distributions,
    in_threads,
    largest_term,
    reading_order,
)
from riskfit.analyses.regression.doubt import at_means
from riskfit.analyses.regression.predictions.levels import exact_figures, is_exact, level_chances
from riskfit.analyses.regression.predictions.population import (
    POPULATION_TOTALS,
    clusters_for,
    with_sampling_doubt,
)
from riskfit.analyses.regression.predictions.quantities import (
    denominators,
    encode_for,
    ordered_levels,
    quantity,
)
from riskfit.analyses.row_groups import RowGroups, check_columns, group_rows, group_sums, row_labels
from riskfit.arrays import Floats, Ints
from riskfit.errors import InputError
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import Call, names_in, walk
from riskfit.findings import Finding
from riskfit.jobs import Stored
from riskfit.model.censoring.follow_up import beyond_follow_up
from riskfit.model.design import Design, stored_design
from riskfit.model.families import FAMILIES
from riskfit.model.inputs import extrapolation
from riskfit.model.matrices import Matrices, distinct_rows, select_rows
from riskfit.model.response import row_weights
from riskfit.model.rows import rows_of
from riskfit.model.survey import Clusters
from riskfit.posterior.estimates import Estimate
from riskfit.posterior.stored import draw_count, fit_findings, stored_draws

MOST_QUANTILES = 26_000_000
MOST_SIMULATED_OBSERVATIONS = 5_000_000
# An SD this many times the mean leaves that of 4,000 independent draws with an error of a sixth.
_UNSTABLE_SPREAD = 10
# Averaging a row's probabilities is so many times quicker than simulating and sorting its outcomes.
_EXACT_GAIN = 8
_WEIGHTED = Finding(
    code="weighted_totals",
    severity="info",
    detail="Each row counts in these totals as many times as its frequency weight says.",
    advice="To count each row once, leave the column of weights out of the rows.",
)


@dataclass(frozen=True)
class PredictionPlan:
    design: Design
    matrices: Matrices
    grouping: RowGroups | None  # for totals
    clusters: Clusters | None  # for totals over a survey's rows
    weights: Floats
    limits: Floats | None  # each row's own threshold


def _weights(design: Design, table: pl.DataFrame, options: PredictionOptions) -> Floats:
    """Frequency weights count in totals, where the rows have them."""
    if options.aggregate and design.response.weights:
        node = parse(design.response.weights)
        columns = [name for name in names_in(node) if name in design.types]
        if set(columns) <= set(table.columns):
            return row_weights(node, rows_of(table, columns, design.types), design.response.is_sampled)
    return np.ones(table.height)


def observation_count(stored: Stored, table: pl.DataFrame, options: PredictionOptions) -> int:
    """How many rows are worked out: each observation of a weighted row has an outcome of its own."""
    design = stored_design(stored)
    if options.type != "outcome":
        # A flexible baseline's mean takes some gamma functions for each of its pieces.
        return table.height * (1 + 4 * len(design.layout.knots) * (options.type in ("mean", "rate")))
    if is_exact(FAMILIES[design.layout.family], options):
        return -(-table.height // _EXACT_GAIN)
    return int(_weights(design, table, options).sum())


def prepare(stored: Stored, table: pl.DataFrame, options: PredictionOptions) -> PredictionPlan:
    """Makes all the checks that `predict` does, without reading any draws."""
    check_columns(table, options)
    design = stored_design(stored)
    clusters = clusters_for(design, table, options)
    matrices, weights = encode_for(design, table, options), _weights(design, table, options)
    grouping = group_rows(table, options.by) if options.aggregate else None
    rows = len(grouping.keys) if grouping else table.height
    if (count := rows * (1 + len(ordered_levels(design)))) > MOST_ESTIMATES:
        detail = f"The answer would hold {count:,} estimates, and the limit is {MOST_ESTIMATES:,}."
        raise InputError("answer_too_large", f"{detail} Ask for fewer rows at a time, or for coarser totals.")
    if (count := rows * len(options.quantiles)) > MOST_QUANTILES:
        detail = f"The answer would hold {count:,} quantiles, and the limit is {MOST_QUANTILES:,}."
        raise InputError("answer_too_large", f"{detail} Ask for fewer.", "/quantiles")
    check_draws_asked(options, rows, draw_count(stored))
    if options.type == "outcome" and weights.sum() > MOST_SIMULATED_OBSERVATIONS:
        detail = f"A total of outcomes takes at most {MOST_SIMULATED_OBSERVATIONS:,} observations."
        raise InputError("answer_too_large", f'{detail} Ask for the type "mean".', "/type")
    if not weights.any():
        raise InputError("no_rows", "There are no rows to predict for, or every one has a weight of zero.")
    return PredictionPlan(design, matrices, grouping, clusters, weights, row_limits(table, options))


def _distributions(
    stored: Stored, prepared: PredictionPlan, options: PredictionOptions, seed: int, rows: Ints
) -> Distributions:
    layout, matrices = prepared.design.layout, select_rows(prepared.matrices, rows)
    group_seed = seed if options.new_groups == "sample" else None
    return distributions(layout, matrices, stored_draws(stored), draw_count(stored), (), group_seed, seed)


def _scaled(
    fitted: Distributions, design: Design, options: PredictionOptions, seed: int, factors: Floats
) -> Callable[[slice], Floats]:
    """For a chunk of rows, layers × rows × draws, with each row multiplied by its factor."""
    of_chunk = quantity(fitted, options.type, ordered_levels(design), seed, options.risk_by)
    return of_chunk if (factors == 1).all() else lambda chunk: of_chunk(chunk) * factors[chunk, None]


def _divisors(prepared: PredictionPlan, options: PredictionOptions) -> Floats:
    """Returns the figure by which each row's mean is divided to give its rate."""
    if options.type != "rate":
        return np.ones_like(prepared.weights)
    return denominators(FAMILIES[prepared.design.layout.family], prepared.matrices)


def _each_row(stored: Stored, prepared: PredictionPlan, options: PredictionOptions, seed: int) -> Floats:
    design, exact = prepared.design, is_exact(FAMILIES[prepared.design.layout.family], options)
    own = prepared.limits
    if options.type == "outcome" and not exact:
        rows = position = np.arange(len(prepared.weights))
    else:
        rows, position = distinct_rows(prepared.matrices, *([] if own is None else [own]))
    order = reading_order(prepared.matrices, rows)
    limits = None if own is None else own[rows[order]]
    fitted = _distributions(stored, prepared, options, seed, rows[order])
    if exact:
        figures = exact_figures(level_chances(fitted), list(ordered_levels(design).values()), options, limits)
    else:
        layers = _scaled(fitted, design, options, seed, 1 / _divisors(prepared, options)[rows[order]])

        def of_chunk(chunk: slice) -> Floats:
            return prediction_figures(layers(chunk), options, None if limits is None else limits[chunk])

        figures = np.concatenate(list(in_threads(of_chunk, fitted.chunks())))
    return figures[order.argsort()[position]]


def _totals(
    stored: Stored, prepared: PredictionPlan, grouping: RowGroups, options: PredictionOptions, seed: int
) -> Floats:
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
    rows = rows[np.lexsort((largest_term(prepared.matrices)[rows], group[rows]))]

    fitted = _distributions(stored, prepared, options, seed, rows)
    pieces = in_threads(_scaled(fitted, prepared.design, options, seed, factors[rows]), fitted.chunks())
    limits = total_limits(prepared.limits, group, shares * weights * divisors)
    totals = group_sums(pieces, group[rows])
    if prepared.clusters:
        layout, levels = prepared.design.layout, ordered_levels(prepared.design)
        centre = distributions(layout, prepared.matrices, at_means(stored_draws(stored)), 1)
        values = quantity(centre, options.type, levels, seed)(slice(0, len(group)))[:, :, 0]
        sizes = divisors if options.type == "rate" else None
        if options.aggregate == "mean":
            values, sizes = values / divisors, np.ones(len(group))
        is_signed = (
            options.type == "linear" or centre.family.support == "real" or min(levels.values(), default=0) < 0
        )
        totals = with_sampling_doubt(
            totals, stored, prepared.clusters, weights, values, sizes, group, seed, is_signed
        )
    return figures_in_turn(totals, options, limits)


def _out_of_sight(design: Design, figures: Floats, options: PredictionOptions) -> list[Finding]:
    *_, upper = figures.T[: len(Estimate.model_fields)]
    is_seen = options.type == "median" and (upper <= (design.response.last_limit or np.inf)).all()
    return [] if is_seen or options.type == "linear" else beyond_follow_up(design, options.risk_by)


def _unstable_means(figures: Floats, options: PredictionOptions) -> list[Finding]:
    """Under a log link, one far draw of a vague posterior can outweigh all the others."""
    mean, sd, _, _, upper = figures.T[: len(Estimate.model_fields)]
    is_unstable = (
        (upper > 0)
        & (upper < np.inf)
        & ~(mean <= upper)
        & ~(np.isfinite(sd) & (sd <= _UNSTABLE_SPREAD * mean))
    )
    if options.type == "linear" or not len(unstable := np.flatnonzero(is_unstable) + 1):
        return []
    detail = (
        f"In {len(unstable):,} of {len(figures):,} predictions, of which the first is number "
        f"{unstable[0]:,}, the mean and SD rest on a few extreme draws and would change greatly with "
        "the seed."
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
            figures = _totals(stored, prepared, prepared.grouping, options, seed)
        else:
            figures = _each_row(stored, prepared, options, seed)
    labelled = row_labels(table, options, prepared.grouping)
    data = described(figures, options, labelled, list(ordered_levels(prepared.design)))
    findings = [
        *fit_findings(stored),
        *extrapolation(prepared.design, table, per_unit=options.type == "rate"),
        *_unstable_means(figures, options),
        *_out_of_sight(prepared.design, figures, options),
        *_transformed_totals(prepared.design, options),
    ]
    if prepared.clusters:
        findings.append(POPULATION_TOTALS)
    elif (prepared.weights != 1).any():
        findings.append(_WEIGHTED)
    return Predictions(type=options.type, data=data, findings=findings)
