"""A meta-analysis's answer: published estimates pooled, their spread, and what a new study may find."""

import re

import numpy as np
from pydantic import Field
from scipy.special import ndtri

from riskfit.analyses.regression.distributions import distributions
from riskfit.analyses.regression.doubt import Averaged
from riskfit.analyses.regression.effects.across_levels import typical_and_new
from riskfit.analyses.regression.effects.averages import Observed
from riskfit.analyses.regression.fitted import Abridged, FittedModel, cached, fitted_to, require_regression
from riskfit.analyses.regression.groups.icc import term_variance
from riskfit.analyses.regression.outcome import Outcome, outcome_of
from riskfit.analyses.regression.sums import plan_fitted_sum
from riskfit.arrays import Floats
from riskfit.errors import InputError
from riskfit.findings import Finding
from riskfit.jobs import Parent
from riskfit.posterior.estimates import DEFAULT_INTERVAL, Estimate, Interval, estimate, estimates
from riskfit.posterior.stored import fit_findings
from riskfit.records import Record

MOST_ESTIMATES = 5000
# Such as log_rr, lnOR and log(risk_ratio), but not log10(rr), logit or log_rate.
_LOG_RATIO = re.compile(
    r"(?i)(log|ln)(?!10|2|it)[_. (]*((rr|or|hr|irr|cmf|rom)(\b|_)|.*(ratio(\b|_)|rel\w*.?risk))"
)


class StudyEstimate(Record):
    row: int = Field(description="Its row in the dataset, from 1.")
    name: str = Field(description="Its level of the model's finest group, or else its row.")
    published: Observed = Field(description="The estimate as given, with the interval of its standard error.")
    shrunken: Estimate = Field(description="Its true effect, in the light of the other studies.")
    weight: float = Field(
        description="Its share of all the precision, the spread between studies allowed for."
    )


class Ratios(Record):
    pooled: Estimate = Field(description="The exponential of `pooled`.")
    new_study: Estimate | None = Field(description="The exponential of `new_study`.")


class Pooled(Record):
    response: str = Field(description="What the estimates are of.")
    pooled: Estimate = Field(description="The typical true effect, averaged over these studies' predictors.")
    p_above_zero: float = Field(description="The probability that the pooled effect is above zero.")
    between_sd: Estimate | None = Field(
        description="Tau: the SD of true effects that no predictor explains. Null with no group."
    )
    i_squared: Estimate | None = Field(
        description="The share of a typical study's variance that is due to tau."
    )
    new_study: Estimate | None = Field(description="The true effect in a new study with average predictors.")
    ratio: Ratios | None = Field(description="The same as ratios, where the estimates are logarithms.")
    data: list[StudyEstimate] = Field(description="In the order of the rows.")
    findings: list[Finding] = Field(description="What to know before relying on this answer.")


def _studies(fitted: FittedModel, errors: Floats, between: float, interval: Interval) -> list[StudyEstimate]:
    seen, layout = fitted.observations, fitted.design.layout
    names = [f"Row {row + 1}" for row in seen.rows]
    if groups := list(zip(layout.predictors[0].groups, seen.matrices.predictors[0].groups, strict=True)):
        term, columns = max(groups, key=lambda pair: len(pair[0].levels))
        names = [term.levels[level] for level in columns.level]
    rows = distributions(layout, seen.matrices, fitted.read, fitted.draws)
    shrunken = [each for chunk in rows.chunks() for each in estimates(rows.at(chunk).mu, interval)]
    margins, precisions = ndtri((1 + interval.level) / 2) * errors, seen.weights / (errors**2 + between)
    return [
        StudyEstimate(
            row=row + 1,
            name=name,
            published=Observed(value=y, lower=y - margin, upper=y + margin),
            shrunken=own,
            weight=weight,
        )
        for row, name, y, margin, own, weight in zip(
            seen.rows, names, seen.response, margins, shrunken, precisions / precisions.sum(), strict=True
        )
    ]


def _typical_variance(errors: Floats, weights: Floats) -> float:
    """Of a study's own error, as Higgins and Thompson (2002) define it."""
    total = weights @ errors**-2
    spread = total**2 - weights @ errors**-4
    return float((weights.sum() - 1) * total / spread if spread > 0 else 1 / total)


@np.errstate(all="ignore")
def _pooled(fitted: FittedModel, is_log: bool | None, interval: Interval) -> Pooled:
    design, seen = fitted.design, fitted.observations
    if not design.response.errors:
        detail = "This is for published estimates, fitted as in 'estimate | se(error) ~ 1 + (1 | study)'."
        raise InputError("no_standard_errors", f"{detail} For trials given as arms, see /effects.")
    if len(seen.rows) > MOST_ESTIMATES:
        detail = (
            f"This lists at most {MOST_ESTIMATES:,} estimates. See /summary, "
            "and /predictions for a new group."
        )
        raise InputError("answer_too_large", detail)
    terms, (columns, sigma) = design.layout.predictors[0].groups, seen.matrices.predictors
    usual, errors = outcome_of(design, None), np.exp(sigma.offset)
    outcome = Outcome(usual.family, usual.label.model_copy(update={"per": "row"}), None, ())
    plan = plan_fitted_sum(
        Averaged(fitted, outcome, seen.rows, seen.weights, np.zeros_like(seen.rows), 1), seen.matrices
    )
    typical, new = typical_and_new(fitted, outcome, plan, {term.group for term in terms})
    variances = (
        term_variance(term, each.values, seen.weights, fitted.read)
        for term, each in zip(terms, columns.groups, strict=True)
    )
    # Under a log link the groups' SDs are relative to the effect.
    between = sum(variances, np.zeros(fitted.draws)) * (typical**2 if design.layout.link == "log" else 1)

    def with_groups(draws: Floats) -> Estimate | None:
        return estimate(draws, interval) if terms else None

    is_log = bool(_LOG_RATIO.match(design.response.label)) if is_log is None else is_log
    return Pooled(
        response=design.response.label,
        pooled=estimate(typical, interval),
        p_above_zero=float((typical > 0).mean()),
        between_sd=with_groups(np.sqrt(between)),
        i_squared=with_groups(between / (between + _typical_variance(errors, seen.weights))),
        new_study=with_groups(new),
        ratio=Ratios(pooled=estimate(np.exp(typical), interval), new_study=with_groups(np.exp(new)))
        if is_log
        else None,
        data=_studies(fitted, errors, float(np.median(between)), interval),
        findings=fit_findings(fitted.stored),
    )


def pooled(job: Parent, is_log: bool | None = None, interval: Interval = DEFAULT_INTERVAL) -> Pooled:
    """`is_log` says whether the estimates are logarithms of ratios. By default their name decides."""
    require_regression(job)

    def work_out() -> Abridged[Pooled]:
        return Abridged(_pooled(fitted_to(job.results, job.table()), is_log, interval))

    return cached(job, f"pooled {is_log} {interval!r}", work_out).answer
