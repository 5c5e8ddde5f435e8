"""The share still without the event over time: the model's for the fitted rows, beside the data's own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from riskfit.analyses.predictions import Cell
from riskfit.analyses.regression.distributions import distributions
from riskfit.analyses.regression.doubt import Averaged
from riskfit.analyses.regression.effects.averages import Observed
from riskfit.analyses.regression.effects.predictors import Bands, bands
from riskfit.analyses.regression.fitted import (
    Abridged,
    FittedModel,
    affordable,
    cached,
    fitted_to,
    require_regression,
)
from riskfit.analyses.regression.outcome import outcome_of
from riskfit.analyses.regression.sample import thinned
from riskfit.analyses.regression.sums import plan_sum, totals_of
from riskfit.arrays import Floats, Ints, evenly_spaced
from riskfit.errors import InputError
from riskfit.findings import Finding
from riskfit.jobs import Parent
from riskfit.model.censoring.bounds import RIGHT, Bounds
from riskfit.model.censoring.follow_up import beyond_follow_up, shares_up_to
from riskfit.model.matrices import select_rows
from riskfit.model.rows import Rows
from riskfit.posterior.estimates import DEFAULT_INTERVAL, Estimate, Interval, estimates
from riskfit.posterior.stored import fit_findings
from riskfit.records import Record, finite
from riskfit.tables.roles import any_column

MOST_TIMES = 24
Time = Annotated[float, Field(gt=0, le=1e100)]

_MOST_ROWS, _FEWEST_ROWS, _MOST_RANGES = 1500, 100, 3
_STEPS, _MOST_OWN_STEPS, _ORDERING_DRAWS = 12, 200, 16
# A median is looked for this far on either side of the times that were seen.
_BEYOND = np.array([1.5, 2.5, 5, 15, 100])
# In summed cells, so that a curve rests on about a thousand draws of a few hundred rows.
_CELL_COST = 40


class SurvivalPoint(Record):
    time: float = Field(description="In the response's own unit.")
    at_risk: float = Field(description="How many had been followed this long without the event before it.")
    survival: Estimate = Field(description="The model's share without the event by then, over these rows.")
    risk: Estimate = Field(description="The model's risk of the event by then, which is the rest.")
    kaplan_meier: Observed | None = Field(description="The data's own survival. Null where they cannot tell.")


class Step(Record):
    time: float = Field(description="In the response's own unit.")
    survival: float = Field(description="The data's own share without the event, from this time on.")


class SurvivalCurve(Record):
    band: Cell = Field(description='A level of `by`, or a range such as "18 to 35". Null for all the rows.')
    observations: float = Field(description="Rows, each counted as its weight says.")
    events: float = Field(description="How many of them are known to have had the event.")
    median: Estimate = Field(
        description="When the model's curve falls to a half. Null if it is out of sight."
    )
    observed_median: float | None = Field(description="When the data's own does. Null if it never does.")
    times: list[SurvivalPoint] = Field(description="At the times that were asked for.")
    points: list[SurvivalPoint] = Field(description="Along the whole of follow-up.")
    kaplan_meier: list[Step] = Field(
        description="Turnbull's estimate, where times are left or interval censored."
    )


class Survival(Record):
    response: str = Field(description="The time to the event.")
    by: str | None = Field(
        description="The column whose values each have a curve, unadjusted for the others."
    )
    data: list[SurvivalCurve] = Field(description="Sorted by `band`.")
    notes: list[str] = Field(description="What was left out to keep the work short.")
    findings: list[Finding] = Field(description="What to know before relying on this answer.")


def _representatives(fitted: FittedModel, member: Ints) -> tuple[Ints, Floats]:
    """Picks rows evenly through each band's range of risk, and weighs them to stand for the band."""
    seen = fitted.observations
    if len(member) <= _MOST_ROWS:
        return np.arange(len(member)), seen.weights
    count = min(_ORDERING_DRAWS, fitted.draws)
    rows = distributions(fitted.design.layout, seen.matrices, thinned(fitted.read, count), count)
    order = np.lexsort((np.concatenate([rows.at(each).eta.mean(axis=1) for each in rows.chunks()]), member))
    sizes = np.bincount(member, seen.weights)
    each = max(_MOST_ROWS // len(sizes), _FEWEST_ROWS)
    places = (sizes.cumsum() - sizes)[:, None] + sizes[:, None] * (np.arange(each) + 0.5) / each
    return order[np.searchsorted(seen.weights[order].cumsum(), places.ravel())], np.repeat(sizes / each, each)


def _risks(fitted: FittedModel, member: Ints, times: Floats) -> Abridged[Floats]:
    """Returns bands × times × draws."""
    chosen, weights = _representatives(fitted, member)
    seen, outcome = fitted.observations, outcome_of(fitted.design, None, risk_by=1)
    matrices = select_rows(seen.matrices, chosen)
    plan = plan_sum(outcome, matrices, weights, member[chosen], member.max() + 1).as_averages()
    fewer = affordable(fitted, plan.factors.shape[1] * len(times) * fitted.draws * _CELL_COST)
    rows = distributions(fitted.design.layout, plan.matrices, fewer.answer.read, fewer.answer.draws)

    def by(time: Floats) -> Floats:
        risk = outcome_of(fitted.design, None, risk_by=float(time))
        doubt = Averaged(fitted, risk, seen.rows, seen.weights, member, len(plan.sizes)).doubt(seen.matrices)
        return totals_of(
            replace(plan, doubt=doubt), rows, lambda chunk: rows.family.cdf(time, rows.at(chunk))
        )

    risks = list(map(by, times))
    note = (
        f"The model's curves are from {len(chosen):,} rows, "
        "spread evenly from the lowest risk to the highest."
    )
    return Abridged(np.stack(risks, axis=1), [*fewer.notes, *([note] if len(member) > _MOST_ROWS else [])])


def _median_times(times: Floats, risks: Floats) -> Floats:
    """Interpolates times × draws on the scales where a Weibull's curve is straight."""
    heights, draws = np.log(-np.log2(1 - risks.clip(1e-300, 1 - 1e-16))), np.arange(risks.shape[1])
    after = (heights < 0).sum(axis=0).clip(1, len(times) - 1)
    low, high = heights[after - 1, draws], heights[after, draws]
    return times[after - 1] * (times[after] / times[after - 1]) ** (low / (low - high).clip(max=-1e-300))


def _points(
    times: Floats, risks: Floats, bounds: Bounds, weights: Floats, interval: Interval, is_sampled: bool
) -> list[SurvivalPoint]:
    """The data's own limits take the weights for counts, so a survey has none."""
    own = 1 - shares_up_to(bounds, weights, times)
    if is_sampled:
        own[1:] = np.nan
    return [
        SurvivalPoint(
            time=time,
            at_risk=weights @ (bounds.lower >= time),
            survival=survival,
            risk=risk,
            kaplan_meier=None
            if np.isnan(value)
            else Observed(value=value, lower=finite(lower), upper=finite(upper)),
        )
        for time, survival, risk, (value, upper, lower) in zip(
            times, estimates(1 - risks, interval), estimates(risks, interval), own.T, strict=True
        )
    ]


def _own_curve(bounds: Bounds, weights: Floats) -> tuple[list[Step], float | None]:
    """Gives some of the steps of the data's own curve, and its median."""
    times = np.unique(np.append(bounds.upper[bounds.upper < np.inf], bounds.limit.max()))
    above = 1 - shares_up_to(bounds, weights, times, with_limits=False)[0]
    times, above = times[~np.isnan(above)], above[~np.isnan(above)]
    shown = evenly_spaced(len(times), min(len(times), _MOST_OWN_STEPS))
    past_half = times[above <= 0.5 + 1e-12]
    return [Step(time=times[at], survival=above[at]) for at in shown], past_half[0] if len(
        past_half
    ) else None


@np.errstate(all="ignore")
def _survival(fitted: FittedModel, by: str | None, asked: Sequence[float], interval: Interval) -> Survival:
    design, seen = fitted.design, fitted.observations
    if not design.response.is_time or design.response.horizon is None:
        detail = (
            "Survival is for times to an event. Fit the family weibull, or lognormal or gamma with cens()."
        )
        raise InputError("not_a_time", detail)
    split = Bands([None], np.zeros_like(seen.rows))
    if by is not None:
        any_column(fitted.table, by, "/by")
        known = fitted.known(Rows(fitted.table, np.arange(fitted.table.height))).table
        split = bands(design, known.get_column(by)[seen.rows], seen.weights, _MOST_RANGES)
    present, member = np.unique(split.member, return_inverse=True)
    ends, shares = seen.stand_ins(is_discrete=False), np.arange(1, _STEPS + 1) / _STEPS
    grid = np.unique([shares * ends.max(), np.quantile(ends, shares - shares[0], method="inverted_cdf")])
    wanted = np.array(asked or [design.response.horizon], dtype=float)
    times = np.unique(np.concatenate([grid[0] / _BEYOND[2:], grid, wanted, grid[-1] * _BEYOND]))
    risks, curves = _risks(fitted, member, times), []
    for band, own in enumerate(risks.answer):
        bounds, weights = seen.known[member == band], seen.weights[member == band]
        steps, median = _own_curve(bounds, weights)
        at_wanted, along = (
            _points(
                each, own[times.searchsorted(each)], bounds, weights, interval, design.response.is_sampled
            )
            for each in (wanted, grid)
        )
        medians = np.where(own[-1] < 0.5, np.inf, _median_times(times, own))
        curves.append(
            SurvivalCurve(
                band=split.names[present[band]],
                observations=weights.sum(),
                events=weights @ (bounds.kind != RIGHT),
                median=estimates(medians[None], interval)[0],
                observed_median=median,
                times=at_wanted,
                points=along,
                kaplan_meier=steps,
            )
        )
    is_late = any((each.median.median or np.inf) > ends.max() for each in curves)
    findings = [*(beyond_follow_up(design, None) if is_late else ()), *beyond_follow_up(design, wanted.max())]
    findings = [*fit_findings(fitted.stored), *findings]
    return Survival(
        response=design.response.label, by=by, data=curves, notes=list(risks.notes), findings=findings
    )


def survival(
    job: Parent, by: str | None = None, times: Sequence[float] = (), interval: Interval = DEFAULT_INTERVAL
) -> Survival:
    """Its cost is bounded for any fit. Without `times`, risks are by the response's horizon."""
    require_regression(job)

    def work_out() -> Abridged[Survival]:
        return Abridged(_survival(fitted_to(job.results, job.table()), by, times, interval))

    return cached(job, f"survival {by!r} {list(times)} {interval!r}", work_out).answer
