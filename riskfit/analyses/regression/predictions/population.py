"""Predicted totals and averages over a survey's rows, which are only a sample of the population."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from riskfit.analyses.predictions import PredictionOptions
from riskfit.analyses.regression.doubt import sampling_doubt
from riskfit.analyses.regression.weighing import clusters_digest, stored_shocks, stretches_of, weighing_of
from riskfit.arrays import Floats, Ints
from riskfit.errors import InputError
from riskfit.findings import Finding
from riskfit.jobs import Stored
from riskfit.model.design import Design
from riskfit.model.survey import Clusters, clusters_of, sampling_weights
from riskfit.model.weighting import FEWEST_DEGREES
from riskfit.posterior.stored import draw_count
from riskfit.wording import listed

POPULATION_TOTALS = Finding(
    code="weighted_totals",
    severity="info",
    detail="These totals are for the population: each row counts by its sampling weight, and the intervals "
    "allow for the rows' being a sample.",
    advice="For a total of just these rows, each counted once, leave the column of weights out.",
)


def clusters_for(design: Design, table: pl.DataFrame, options: PredictionOptions) -> Clusters | None:
    """Returns the rows' clusters, if they are to be totalled and come with the survey's weights."""
    survey = design.spec.survey
    if survey is None or not options.aggregate or survey.weights not in table or design.spec.prior_only:
        return None
    alone = f"For a total of just these rows, leave '{survey.weights}' out."
    if options.type == "outcome":
        detail = 'A sample cannot give the outcomes of the whole population. Ask for the type "mean".'
        raise InputError("bad_option", f"{detail} {alone}", "/type")
    if absent := [name for name in survey.columns.values() if name not in table]:
        detail = f"The rows have the survey's weights but lack {listed(absent)}, which the intervals need."
        raise InputError("unknown_column", f"{detail} {alone}")
    try:
        weights, clusters = sampling_weights(table, survey), clusters_of(table, survey)
    except InputError as error:
        raise InputError(error.code, f"{error.detail} {alone}") from None
    if weights.any() and clusters.degrees(np.flatnonzero(weights))[0] < FEWEST_DEGREES:
        detail = "These rows come from too few clusters to show how much another sample would differ."
        raise InputError("too_few_clusters", f"{detail} {alone}")
    return clusters


def _shocks(stored: Stored, clusters: Clusters, weights: Floats, seed: int) -> Floats:
    """The survey's own rows share their luck with the parameters. Any others are taken as a fresh sample."""
    if (weighing := weighing_of(stored)) and weighing.clusters == clusters_digest(clusters, weights):
        return stored_shocks(stored)
    random, count = np.random.default_rng([seed, 3]), draw_count(stored)
    stretches = stretches_of(clusters.degrees(np.flatnonzero(weights))[0], count, random)
    return random.standard_normal((clusters.units, count)) * stretches


def with_sampling_doubt(
    pieces: Iterable[Floats],
    stored: Stored,
    clusters: Clusters,
    weights: Floats,
    values: Floats,
    sizes: Floats | None,
    group: Ints,
    seed: int,
    is_signed: bool,
) -> Iterator[Floats]:
    """Moves consecutive pieces of layers × totals × draws.

    `values` is layers × rows at the posterior's centre. The totals are over `sizes`, or else are plain sums.
    """
    shocks, rows, count = (
        _shocks(stored, clusters, weights, seed),
        np.arange(len(group)),
        int(group.max()) + 1,
    )
    doubts = []
    for layer in values:
        figures = np.stack([layer, np.ones(len(rows)) if sizes is None else sizes]) * weights
        link = "identity" if is_signed else "log"
        doubts.append(sampling_doubt(link, clusters, shocks, rows, figures, group[None], count))
    end = 0
    for piece in pieces:
        sets = slice(end, end := end + piece.shape[1])
        units = 1 if sizes is not None else np.bincount(group, weights, count)[sets, None].clip(1e-300)
        own = [each.of_sets(sets) for each in doubts]
        moved = np.stack([each.moved(layer / units) for each, layer in zip(own, piece, strict=True)])
        yield moved if sizes is not None else moved * units * own[0].growth(piece.shape[2])
