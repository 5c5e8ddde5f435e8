"""Runs every predictive check of a finished fit, for the answer of `/checks`."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from riskfit.analyses.regression.checks import groups, patterns, remedies
from riskfit.analyses.regression.checks.loo_pit import loo_pit, pit_values
from riskfit.analyses.regression.checks.records import (
    CalibrationBin,
    CheckedStatistic,
    Checks,
    EcdfPoint,
    GroupCheck,
)
from riskfit.analyses.regression.checks.remedies import CheckedModel, finding
from riskfit.analyses.regression.checks.replication import Batch, Replicated, Statistic, compare
from riskfit.analyses.regression.checks.shapes import TAIL, is_shifted
from riskfit.analyses.regression.checks.statistics import at_upper_bound, plain_statistics, shape_statistics
from riskfit.analyses.regression.predictions.quantities import ordered_levels
from riskfit.analyses.regression.sample import frequencies, sample_of, thinned
from riskfit.analyses.regression.weighing import weighing_of
from riskfit.arrays import Floats, Ints
from riskfit.jobs import Stored
from riskfit.model.design import stored_design
from riskfit.model.encoding import observe
from riskfit.model.families import FAMILIES
from riskfit.model.survey import without_covered
from riskfit.posterior.estimates import estimates
from riskfit.posterior.imputations import stored_imputations
from riskfit.posterior.stored import draw_count, fit_findings, stored_draws
from riskfit.records import finite

# Frequency weights are spelt out up to this many observations, or one for each row if that is more.
_MOST_EXPANDED = 100_000
_FEWEST_DRAWS, _MOST_DRAWS, _CELLS = 200, 1000, 2_000_000
_PIT_OBSERVATIONS, _PIT_CELLS = 2000, 2_000_000
_ECDF_POINTS = 101


def _replicates(observations: int, available: int) -> int:
    return min(available, int(np.clip(_CELLS // observations, _FEWEST_DRAWS, _MOST_DRAWS)))


def check_cells(stored: Stored, table: pl.DataFrame) -> int:
    """Returns an upper bound on the work of `run_checks`, in cells."""
    rows = max(table.height, _MOST_EXPANDED) if stored_design(stored).response.weights else table.height
    return rows * _replicates(rows, draw_count(stored))


def _ecdf(grid: Floats) -> Statistic:
    return lambda batch, y: np.stack([np.searchsorted(row, grid, "right") for row in np.sort(y)]) / y.shape[1]


def _ecdf_grid(y: Floats, levels: int) -> Floats:
    distinct = np.arange(float(levels)) if levels else np.unique(y)
    if len(distinct) <= _ECDF_POINTS:
        return distinct
    return np.unique(np.quantile(y, np.linspace(0, 1, _ECDF_POINTS), method="inverted_cdf"))


def _rates_by_rate(batch: Batch, y: Floats) -> Floats:
    return patterns.totals_by_rate(batch, y) / patterns.totals_by_rate(batch, batch.predicted.trials)


def _checked(names: Sequence[str], figures: Replicated) -> list[CheckedStatistic]:
    observed, p = np.median(figures.observed, axis=0).ravel().tolist(), figures.p.ravel()
    replicated = estimates(figures.replicated.reshape(-1, len(names)).T)
    return [
        CheckedStatistic(name=name, observed=finite(value), replicated=each, p=share)
        for name, value, each, share in zip(names, observed, replicated, p, strict=True)
    ]


def _ecdf_points(grid: Floats, levels: Mapping[str, float], shares: Replicated) -> list[EcdfPoint]:
    places = levels.items() or [(None, value) for value in grid]
    return [
        EcdfPoint(value=value, level=level, observed=observed, replicated=replicated)
        for (level, value), observed, replicated in zip(
            places, np.median(shares.observed, axis=0), estimates(shares.replicated.T), strict=True
        )
    ]


def _calibration(rates: Replicated, expected: Replicated) -> list[CalibrationBin]:
    columns = (expected.observed.mean(axis=0), rates.observed.mean(axis=0), estimates(rates.replicated.T))
    return [
        CalibrationBin(predicted=predicted, observed=observed, replicated=replicated)
        for predicted, observed, replicated in zip(*columns, strict=True)
    ]


def _group_checks(division: groups.Division, figures: Replicated) -> list[GroupCheck]:
    width = len(groups.GROUP_STATISTICS)
    checked = _checked(groups.GROUP_STATISTICS * len(division.levels), figures)
    return [
        GroupCheck(level=level, observations=size, statistics=checked[at * width : (at + 1) * width])
        for at, (level, size) in enumerate(zip(division.levels, np.bincount(division.labels), strict=True))
    ]


def _differs_by_group(figures: Mapping[str, Replicated]) -> bool:
    """Overdispersed rows make any groups differ, so the replicates' differences are scaled up to match."""
    excess = max(np.median(figures["dispersion"].observed), 1.0) if "dispersion" in figures else 1.0
    shifts = figures["shifts"]
    return is_shifted(Replicated(shifts.observed[:, 0], excess * shifts.replicated[:, 0]), TAIL)


def run_checks(
    stored: Stored, table: pl.DataFrame, by: str | None, seed: int, chosen: Ints | None = None
) -> Checks:
    """Runs the checks. `table` is the job's dataset, and `chosen` may pick some of its rows."""
    design, read, available = stored_design(stored), stored_draws(stored), draw_count(stored)
    given = table = table if chosen is None else table[chosen]
    if imputations := stored_imputations(stored):
        table, (read, available) = imputations.completed(table, chosen), imputations.own_draws(read)
    by, family = groups.choose_division(design, table, by), FAMILIES[design.layout.family]
    observations, levels = observe(design, table), ordered_levels(design)
    if weighing := weighing_of(stored):
        observations = weighing.for_checks(observations)
    sample = sample_of(observations, max(table.height, _MOST_EXPANDED), seed)
    marks = sample.bounds.limit if sample.bounds else sample.response
    scores, grid = np.array([*levels.values()], dtype=float), _ecdf_grid(marks, len(levels))

    single = plain_statistics(scores) | shape_statistics(family, sample.matrices.trials)
    others: dict[str, Statistic] = {"ecdf": _ecdf(grid)}
    if family.support in ("binary", "successes"):
        single["at_upper_bound"] = at_upper_bound
        others |= {"rates": _rates_by_rate, "expected": lambda batch, y: _rates_by_rate(batch, batch.mean)}
    division = None if by is None else groups.divide(design, table, sample, by)
    if by is not None and division:
        others["groups"] = groups.group_statistics(division, scores)
        if len(division.levels) > 1 and groups.could_be_added(design, table, by):
            others["shifts"] = patterns.shifts_by([division.labels])
    replicates = _replicates(len(sample), available)
    figures = compare(design.layout, sample, thinned(read, replicates), replicates, single | others, seed)

    findings, pit = fit_findings(stored), None
    if not design.spec.prior_only:
        few = sample_of(observations, _PIT_OBSERVATIONS, seed)
        pit = loo_pit(*pit_values(design.layout, few, read, min(available, _PIT_CELLS // len(few)), seed))
        is_known = any(each.code == "group_differences" and f"'{by}'" in each.detail for each in findings)
        if by and "shifts" in figures and not is_known and _differs_by_group(figures):
            detail = f"The outcomes differ by '{by}' more than the model explains."
            remedy = remedies.grouped(CheckedModel(design, table, observations, given=given), by)
            findings.append(finding("group_differences", detail, remedy))
    return Checks(
        prior_only=design.spec.prior_only,
        observations=int(frequencies(observations).sum()),
        observations_checked=len(sample),
        replicates=replicates,
        censored=int(np.isnan(sample.response).sum()),
        statistics=[each for name in single for each in _checked([name], figures[name])],
        ecdf=_ecdf_points(grid, levels, figures["ecdf"]),
        by=by,
        groups=_group_checks(division, figures["groups"]) if division else [],
        calibration=_calibration(figures["rates"], figures["expected"]) if "rates" in figures else None,
        loo_pit=pit,
        findings=without_covered(design.spec.survey, findings),
    )
