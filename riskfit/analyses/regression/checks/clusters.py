"""Checks for clusters of rows that the model treats as independent or as equally spread."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import polars as pl

from riskfit.analyses.regression.checks import remedies
from riskfit.analyses.regression.checks.patterns import between_levels
from riskfit.analyses.regression.checks.predictors import Covariate
from riskfit.analyses.regression.checks.remedies import CheckedModel, finding
from riskfit.analyses.regression.checks.scores import FittedColumns
from riskfit.analyses.regression.checks.structure import FALSE_ALARMS
from riskfit.analyses.regression.sample import Sample
from riskfit.arrays import Ints
from riskfit.codes import FindingCode
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import names_in
from riskfit.findings import Finding
from riskfit.model.design import MAX_EFFECTS
from riskfit.model.families import FAMILIES
from riskfit.wording import listed

_MOST_COLUMNS, _MOST_MISSING = 50, 0.25
_FEWEST_LEVELS, _MANY_LEVELS = 6, 20
# A column may be a consequence of the outcome, and so no group at all. It counts only where it decides this
# share of a predictor's variance: nearly all of it, unless it is text with many levels, as sites are.
_DECIDED, _PARTLY_DECIDED = 0.99, 0.3
# The true variance of a coefficient over the one that the model gives.
_LEAST_DESIGN_EFFECT = 1.7
# With fewer rows in a level, its own fitted effect makes their errors alike in size.
_FEWEST_ROWS = 8
_LEAST_SD = 0.3


def _unread_columns(
    model: CheckedModel, sample: Sample, times: Collection[str]
) -> Iterator[tuple[pl.Series, Ints]]:
    design, response = model.design, model.design.response
    read = {each.name for each in design.inputs} | set(response.columns) | set(times)
    read |= {name for text in response.expressions for name in names_in(parse(text))}
    columns = [
        each
        for each in model.table
        if each.name not in read and (each.dtype == pl.String or each.dtype.is_integer())
    ]
    for column in columns[:_MOST_COLUMNS]:
        if column.name not in model.ranks:
            is_group = _FEWEST_LEVELS <= column.n_unique() <= min(MAX_EFFECTS, len(column) / 1.5)
            is_group &= column.null_count() <= _MOST_MISSING * len(column)
            model.ranks[column.name] = (
                column.alias("").rank("dense").fill_null(0).to_numpy() if is_group else None
            )
        if (ranks := model.ranks[column.name]) is not None:
            ranks = ranks[sample.rows]
            yield column, (np.bincount(ranks).astype(bool).cumsum() - 1)[ranks]


def possible_clusters(
    model: CheckedModel, sample: Sample, predictors: Sequence[Covariate] = ()
) -> list[Ints]:
    """Divides the observations by each unread column that has enough levels to measure their scatter.

    Where no column names the sites, their rows may still share one of `predictors`, such as their length.
    """
    unread = (levels for _, levels in _unread_columns(model, sample, ()))
    shared = (each.position for each in predictors if not each.levels)
    return [levels for levels in (*unread, *shared) if levels.max() + 1 >= _MANY_LEVELS]


def _missing_group(
    model: CheckedModel,
    sample: Sample,
    predictors: Sequence[Covariate],
    fitted: FittedColumns,
    times: Collection[str],
) -> Iterator[Finding]:
    scores, information = fitted.scores.observed["mu"], fitted.scores.information["mu", "mu"]
    columns, found = list(_unread_columns(model, sample, times)), []
    for column, levels in columns:
        chance, variance = between_levels(levels, scores, information)
        if chance * len(columns) > FALSE_ALARMS:
            continue
        sizes = np.bincount(levels)
        least = _PARTLY_DECIDED if column.dtype == pl.String and len(sizes) >= _MANY_LEVELS else _DECIDED
        for each in predictors:
            between = sum((np.bincount(levels, x) ** 2 / sizes).sum() for x in each.line.T)
            # A predictor with a level of its own for each of the column's is that column by another name.
            if each.key and between >= least * (each.line**2).sum() and len(each.levels) < len(sizes):
                for x in each.line.T:
                    x = x - information @ x / information.sum()
                    shared = (np.bincount(levels, information * x) ** 2).sum() - (
                        (information * x) ** 2
                    ).sum()
                    own = fitted.scores.dispersion("mu") * information @ x**2
                    found.append((1 + variance * shared / own, column.name, each.label))
    if found and (worst := max(found))[0] >= _LEAST_DESIGN_EFFECT:
        effect, name, label = worst
        detail = (
            f"Rows with the same {listed([name])} are alike, but the model counts each as fresh evidence. "
            f"The interval for {listed([label])} should be about {np.sqrt(effect):.1f} times as wide."
        )
        yield finding("group_differences", detail, remedies.grouped(model, name))


def _uneven_groups(model: CheckedModel, sample: Sample, fitted: FittedColumns) -> Iterator[Finding]:
    design = model.design
    extras = [
        each
        for each in FAMILIES[design.layout.family].extras
        if each.takes_formula and not design.response.errors
    ]
    groups = list(zip(design.recipes[0].groupings, sample.matrices.predictors[0].groups, strict=True))
    for extra in extras:
        taken = {
            each.name
            for recipe in design.recipes
            if recipe.parameter == extra.name
            for each in recipe.groupings
        }
        scores, information = (
            fitted.scores.observed[extra.name],
            fitted.scores.information[extra.name, extra.name],
        )
        for grouping, group in groups:
            fewest = 2 if extra.role == "mixing" else _FEWEST_ROWS
            if grouping.name in taken or len(sample) < fewest * len(grouping.levels):
                continue
            chance, variance = between_levels(group.level, scores, information)
            if chance * len(groups) * len(extras) <= FALSE_ALARMS and variance >= _LEAST_SD**2:
                code: FindingCode
                code, what = (
                    ("uneven_zeros", "How often the outcome is at its limit")
                    if extra.role == "mixing"
                    else ("unequal_spread", "How widely the outcomes scatter")
                )
                detail = f"{what} differs by {listed([grouping.name])}, which the model does not allow."
                term = f"(1 | {remedies.group_text(grouping)})"
                yield finding(code, detail, remedies.in_parameters(model, {extra.name: [term]}))
                break


def cluster_findings(
    model: CheckedModel,
    sample: Sample,
    predictors: Sequence[Covariate],
    fitted: FittedColumns,
    times: Collection[str],
) -> list[Finding]:
    """The columns `times` are passed over, since periods have checks of their own."""
    return [*_missing_group(model, sample, predictors, fitted, times), *_uneven_groups(model, sample, fitted)]
