"""A change-point job's predictions for any times, averaged over all the explanations that it weighed."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from riskfit.analyses.change_points.changes import StoredChanges
from riskfit.analyses.change_points.model import predicted
from riskfit.analyses.change_points.paths import Paths
from riskfit.analyses.change_points.series import ChangePointSpec
from riskfit.analyses.predictions import (
    MOST_ESTIMATES,
    PredictionOptions,
    Predictions,
    check_draws_asked,
    described,
    figures_in_turn,
    row_limits,
    total_limits,
)
from riskfit.analyses.row_groups import group_rows, group_sums, row_labels
from riskfit.arrays import Floats, Ints
from riskfit.errors import InputError
from riskfit.findings import Finding
from riskfit.jobs import Stored
from riskfit.model.families import FAMILIES
from riskfit.posterior.chunks import chunks, map_pieces
from riskfit.posterior.stored import fit_findings
from riskfit.tables.roles import amounts, named_column, positions, refuse_rows, times

_LARGEST_TRIALS = 1e15


def _present(table: pl.DataFrame, name: str) -> pl.Series:
    values = named_column(table, name, "/rows")
    fix = "Fill it in, or leave such rows out."
    refuse_rows(values.is_null().to_numpy(), "missing_values", f"'{name}' is missing", fix, "/rows")
    return values


def _row_times(table: pl.DataFrame, name: str, fitted: pl.Series) -> Floats:
    values = times(_present(table, name), "/rows")
    if (values.dtype == pl.Date) != (fitted.dtype == pl.Date):
        detail = f"'{name}' must hold times like {fitted[0]}, as it did in training, but holds {values[0]}."
        raise InputError("wrong_type", detail, "/rows")
    return positions(values)


def _row_sizes(table: pl.DataFrame, spec: ChangePointSpec, options: PredictionOptions) -> Floats:
    """Returns each row's trials or exposure, or ones if the prediction does not depend on them."""
    name = spec.trials or spec.exposure
    if options.type in ("median", "risk"):
        raise InputError(
            "bad_option", f'The type "{options.type}" is for regressions. Ask for "mean".', "/type"
        )
    if name is None and options.type == "rate":
        detail = 'This model has no exposure to give a rate per unit of. Ask for the type "mean".'
        raise InputError("no_rate", detail, "/type")
    cancels = options.type == "rate" and options.aggregate != "sum"
    if name is None or cancels or (options.type == "linear" and spec.trials):
        return np.ones(table.height)
    sizes = amounts(_present(table, name), "/rows", whole=spec.trials is not None)
    if spec.trials:
        fault = f"'{name}' is above {_LARGEST_TRIALS:.0e}"
        refuse_rows(sizes > _LARGEST_TRIALS, "invalid_value", fault, "Correct it.", "/rows")
    return sizes


def _extrapolation(name: str, when: Floats, fitted: pl.Series) -> list[Finding]:
    first, last = positions(fitted)[[0, -1]]
    outside = np.flatnonzero((when < first) | (when > last))
    if not outside.size:
        return []
    detail = (
        f"'{name}' is outside its training range, {fitted[0]} to {fitted[-1]}, in {outside.size:,} of "
        f"{when.size:,} rows. The first is row {outside[0] + 1}."
    )
    advice = (
        "There the nearest rate or trend carries on, with any season and wandering. The intervals do not "
        "allow for a further abrupt change."
    )
    return [Finding(code="extrapolation", severity="warning", detail=detail, advice=advice)]


def predict(stored: Stored, table: pl.DataFrame, options: PredictionOptions, seed: int) -> Predictions:
    spec = ChangePointSpec.model_validate(stored.document("spec"))
    kept = StoredChanges.model_validate(stored.document("changes"))
    fitted, seed = pl.Series(kept.times), seed if options.seed is None else options.seed
    when, sizes = _row_times(table, spec.time, fitted), _row_sizes(table, spec, options)
    for field in ("keep", "by"):
        for name in getattr(options, field):
            named_column(table, name, f"/{field}")
    grouping = group_rows(table, options.by) if options.aggregate else None
    if (count := len(grouping.keys) if grouping else table.height) > MOST_ESTIMATES:
        detail = f"The limit is {MOST_ESTIMATES:,} estimates. Ask for fewer rows at a time, or for totals."
        raise InputError("answer_too_large", detail)
    paths, family = Paths.from_frame(stored.frame("paths")), FAMILIES[str(spec.family)]
    check_draws_asked(options, count, len(paths.levels))
    limits = row_limits(table, options)
    course = paths.course(positions(fitted), kept.cycles, when, np.random.default_rng([seed, 0, 1]))

    @np.errstate(all="ignore")
    def draws_of(rows: Ints) -> Floats:
        distribution = predicted(family, course(when[rows]), sizes[rows, None], paths.log_dispersion[:, 0])
        if options.type == "outcome":
            rng = np.random.default_rng([seed, rows[0]])
            return family.sample(rng, distribution)[None]
        return (distribution.eta if options.type == "linear" else family.mean(distribution))[None]

    def pieces(rows: Ints, factors: Floats) -> Iterator[Floats]:
        parts = [rows[chunk] for chunk in chunks(len(rows), len(paths.levels))]
        return map_pieces(lambda part: draws_of(part) * factors[part, None], parts)

    if grouping:
        group, counts = grouping.group, np.bincount(grouping.group)
        pooled = np.bincount(group, sizes) if options.type == "rate" else np.ones(len(counts))
        with np.errstate(divide="ignore"):
            factors = 1 / (counts if options.aggregate == "mean" else pooled)[group]
        order = np.argsort(group, kind="stable")
        found = group_sums(pieces(order, factors), group[order])
        is_pooled = options.type == "rate" and options.aggregate == "sum"
        limits = total_limits(limits, group, factors * sizes if is_pooled else factors)
    else:
        found = pieces(np.arange(table.height), np.ones(table.height))
    figures = figures_in_turn(found, options, limits)
    return Predictions(
        type=options.type,
        data=described(figures, options, row_labels(table, options, grouping)),
        findings=[*fit_findings(stored), *_extrapolation(spec.time, when, fitted)],
    )
