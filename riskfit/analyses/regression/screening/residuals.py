"""Each fitted row's residual, and what those add up to: overall, and along each covariate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from riskfit.analyses.regression.checks.calibration import CalibrationFactor, calibration_factor
from riskfit.analyses.regression.checks.cure import FEWEST_VALUES, Curve, curve
from riskfit.analyses.regression.distributions import distributions, in_threads, reading_order
from riskfit.analyses.regression.fitted import FittedModel
from riskfit.analyses.regression.sample import frequencies
from riskfit.analyses.regression.screening.sites import Sites, sites_in
from riskfit.arrays import Floats, Ints
from riskfit.errors import InputError
from riskfit.findings import Finding
from riskfit.listing import Listing, frame_of, listing_of
from riskfit.model.design import Design
from riskfit.model.families import FAMILIES
from riskfit.model.matrices import distinct_rows, select_rows
from riskfit.posterior.stored import fit_findings
from riskfit.records import Record, Request

_MOST_CURVES = 11
# In summed cells: for each row, and for each draw of a distinct one.
_ROW_COST, _DRAW_COST = 200, 2


class ResidualOptions(Request):
    site: str | None = Field(
        None,
        max_length=2000,
        description="A column of sites, whose label each row then has. The rows of one site count as one in "
        "the interval of `calibration`.",
    )


class Residual(Record):
    row: int = Field(description="Its number in the dataset, from 1.")
    site: str | None = Field(description="Its label in the column `site`, if one was named.")
    observed: float = Field(description="Its outcome, on the scale of the formula's response.")
    fitted: float | None = Field(description="The model's mean for it, with the effects of its own groups.")
    residual: float | None = Field(description="`observed` minus `fitted`.")
    pearson: float | None = Field(description="`residual` over the SD that the model gives the outcome.")
    weight: float = Field(description="How many observations it stands for. Zero if it has no exposure.")


class CureSummary(Record):
    variable: str | None = Field(description="The column that the rows are ordered by. Null for `fitted`.")
    share_outside: float = Field(description="The share of the rows at which the curve is outside its band.")
    largest: float = Field(description="The cumulative residual that is furthest from zero.")
    at: float = Field(description="The column's value there.")


class Residuals(Record):
    response: str = Field(description="What `observed` is of.")
    rows: int = Field(description="How many rows there are on all pages.")
    calibration: CalibrationFactor | None = Field(
        description="All the observed events against the fitted ones. Null for a measurement."
    )
    cure: list[CureSummary] = Field(description="The curves of the plot `cure`, in figures.")
    data: Annotated[Sequence[Residual], listing_of(Residual)] = Field(
        description="In the dataset's order, unless `sort` is given."
    )
    findings: list[Finding] = Field(description="What to know before relying on this answer.")


@dataclass(frozen=True)
class ResidualPlan:
    fitted: FittedModel
    sites: Sites | None
    distinct: Ints  # one of each set of equal rows
    position: Ints  # of each row among those


def has_residuals(design: Design) -> bool:
    family = FAMILIES[design.layout.family]
    is_whole = not (design.spec.prior_only or design.spec.survey or design.response.is_censored)
    return is_whole and family.support != "ordered" and not family.has_baseline


def plan_residuals(fitted: FittedModel, options: ResidualOptions) -> ResidualPlan:
    if not has_residuals(fitted.design):
        detail = "A fit of ordered, censored or sampled rows, or of the priors alone, has no residuals."
        raise InputError("no_residuals", detail)
    sites = None if options.site is None else sites_in(fitted, options.site)
    matrices = fitted.observations.matrices
    first, position = distinct_rows(matrices)
    order = reading_order(matrices, first)
    return ResidualPlan(fitted, sites, first[order], np.argsort(order)[position])


def residuals_work(plan: ResidualPlan) -> int:
    cost = _DRAW_COST * len(plan.fitted.design.layout.predictors)
    return _ROW_COST * len(plan.position) + cost * len(plan.distinct) * plan.fitted.draws


def row_moments(plan: ResidualPlan) -> Floats:
    """Returns each row's mean and variance, averaged over the draws."""
    fitted, matrices = plan.fitted, select_rows(plan.fitted.observations.matrices, plan.distinct)
    rows = distributions(fitted.design.layout, matrices, fitted.read, fitted.draws)

    def of_chunk(chunk: slice) -> Floats:
        predicted = rows.at(chunk)
        moments = rows.family.mean(predicted), rows.family.variance(predicted)
        return np.stack([np.broadcast_to(each, predicted.eta.shape).mean(axis=1) for each in moments])

    return np.concatenate(list(in_threads(of_chunk, rows.chunks())), axis=1)[:, plan.position]


def covariates(fitted: FittedModel) -> list[str]:
    """Lists the model's columns of numbers that have enough values to draw a curve along."""
    columns = [fitted.table[each.name] for each in fitted.design.inputs if each.levels is None]
    numbers = [each for each in columns if each.dtype.is_numeric() and each.n_unique() >= FEWEST_VALUES]
    return [each.name for each in numbers[:_MOST_CURVES]]


def curve_along(fitted: FittedModel, means: Floats, variable: str | None) -> tuple[Floats, Curve]:
    """Returns the distinct values of a column, or else of the means, and the curve along them."""
    seen, weights = fitted.observations, frequencies(fitted.observations)
    values = means if variable is None else fitted.table[variable].cast(pl.Float64).to_numpy()[seen.rows]
    used = np.isfinite(values) & np.isfinite(means) & (weights > 0)
    if not used.any():
        raise InputError("missing_values", f"No fitted row has a finite {variable or 'mean'}.", "/variable")
    distinct, position = np.unique(values[used], return_inverse=True)
    return distinct, curve(position, (seen.response - means)[used], weights[used])


def _summary(fitted: FittedModel, means: Floats, variable: str | None) -> CureSummary:
    values, found = curve_along(fitted, means, variable)
    at = found.furthest
    return CureSummary(
        variable=variable, share_outside=found.share_outside, largest=found.totals[at], at=values[at]
    )


@np.errstate(all="ignore")
def residuals(plan: ResidualPlan) -> Residuals:
    fitted, sites, seen = plan.fitted, plan.sites, plan.fitted.observations
    (means, variances), weights = row_moments(plan), frequencies(seen)
    labels = pl.Series(sites.labels).gather(sites.member) if sites else [None] * len(means)
    columns = {
        "row": seen.rows + 1,
        "site": pl.Series(labels, dtype=pl.String),
        "observed": seen.response,
        "fitted": means,
        "residual": seen.response - means,
        "pearson": (seen.response - means) / np.sqrt(variances),
        "weight": weights,
    }
    if not FAMILIES[fitted.design.layout.family].is_discrete:
        factor = None
    elif sites:
        factor = calibration_factor(sites.totals(weights * seen.response), sites.totals(weights * means))
    else:
        factor = calibration_factor(seen.response, means, weights=weights)
    return Residuals(
        response=fitted.design.response.label,
        rows=len(means),
        calibration=factor,
        cure=[_summary(fitted, means, each) for each in (*covariates(fitted), None)],
        data=Listing(Residual, frame_of(columns)),
        findings=fit_findings(fitted.stored),
    )
