"""The answer of a change-point job: when and how much the rate changed, and signs that it may mislead."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import Field

from riskfit.analyses.change_points.explanations import CLEAR_TREND, PLAIN, Weighing
from riskfit.analyses.change_points.model import ChangeModel, predicted
from riskfit.analyses.change_points.paths import Paths
from riskfit.analyses.change_points.seasons import Cycle, cycles_of
from riskfit.analyses.change_points.series import MAX_CHANGES, ChangePriors
from riskfit.analyses.change_points.verdict import Weights
from riskfit.arrays import Floats
from riskfit.expressions.values import label
from riskfit.findings import Finding, gravest_first
from riskfit.jobs import Stored
from riskfit.posterior.estimates import DEFAULT_INTERVAL, Estimate, Interval, estimates
from riskfit.posterior.stored import fit_findings, stored_draws
from riskfit.records import Record
from riskfit.tables.roles import Time, positions
from riskfit.wording import listed

# Standard errors by which a check must be off.
_SURPRISE = 3


class TimeProbability(Record):
    time: Time = Field(description="A time in the series.")
    probability: float = Field(description="That this is the last time of the old rate.")


class RateChange(Record):
    before: Estimate = Field(description="The earlier rate.")
    after: Estimate = Field(description="The later rate.")
    ratio: Estimate = Field(description="After over before.")


class Change(RateChange):
    """Its time is the last time of the old rate."""

    mode: Time = Field(description="Its most probable time.")
    lower: Time = Field(description="The earliest time in its interval.")
    upper: Time = Field(description="The latest time in its interval.")
    probabilities: list[TimeProbability] = Field(description="How probable each time is.")


class StoredChanges(Record):
    """The document that a job stores beside its draws."""

    weights: Weights
    times: list[Time]
    locations: list[list[float]]  # changes × periods
    cycles: tuple[Cycle, ...] = ()


class Changes(Weights):
    data: list[Change] = Field(description="The changes, in order of time.")
    trend: RateChange | None = Field(
        description="From the first period to the last, where a trend is reported."
    )
    rate: Estimate | None = Field(
        description="Where a constant rate is reported, or the average of a wandering one."
    )
    findings: list[Finding] = Field(description="What to know before relying on this answer.")


def _limits(probabilities: Floats, interval: Interval) -> tuple[int, int]:
    running = np.cumulative_sum(probabilities, include_initial=True)
    running /= running[-1]
    if interval.interval == "eti":
        tail = (1 - interval.level) / 2
        lower, upper = np.searchsorted(running[1:], [tail, 1 - tail])
        return lower, upper
    ends = np.searchsorted(running, running + interval.level)
    starts = np.flatnonzero(ends < len(running))
    # The shortest run of periods that holds enough, and of those the one that holds most.
    best = starts[np.argmin(ends[starts] - starts - (running[ends[starts]] - running[starts]) / 2)]
    return best, ends[best] - 1


def read_changes(stored: Stored, interval: Interval = DEFAULT_INTERVAL) -> Changes:
    kept, read = StoredChanges.model_validate(stored.document("changes")), stored_draws(stored)
    times, explanation = kept.times, kept.weights.explanation

    def rate_change(*names: str) -> RateChange:
        before, after, ratio = estimates(read(names), interval)
        return RateChange(before=before, after=after, ratio=ratio)

    def change(number: int, probabilities: list[float]) -> Change:
        lower, upper = _limits(np.array(probabilities), interval)
        return Change(
            **dict(rate_change(f"rate[{number}]", f"rate[{number + 1}]", f"ratio[{number}]")),
            mode=times[np.argmax(probabilities)],
            lower=times[lower],
            upper=times[upper],
            # The last period cannot be followed by a change.
            probabilities=[
                TimeProbability(time=time, probability=probability)
                for time, probability in zip(times[:-1], probabilities[:-1], strict=True)
            ],
        )

    return Changes(
        **dict(kept.weights),
        data=[change(number, probabilities) for number, probabilities in enumerate(kept.locations, 1)],
        trend=rate_change("rate[first]", "rate[last]", "ratio[trend]") if explanation == "trend" else None,
        rate=estimates(read(["rate[1]"]), interval)[0] if explanation in ("constant", "wandering") else None,
        findings=fit_findings(stored),
    )


def _variant(model: ChangeModel, **edits: Any) -> dict[str, Any]:
    return model.spec.model_copy(update=edits).model_dump(mode="json", exclude_none=True)


def _fitted_eta(model: ChangeModel, weighing: Weighing, paths: Paths, stored: Paths) -> Floats:
    """Returns the mean path, or for plain steps the pooled rates of the segmentation drawn most often."""
    series, times = model.series, positions(model.series.times)
    if weighing.reported[PLAIN].sum() < 0.5:
        return stored[:200].course(times, model.cycles, times, np.random.default_rng(0))(times).mean(axis=1)
    if weighing.explanation == "trend":
        return paths[:200].eta(times, (times[0], times[-1])).mean(axis=1)
    starts = np.searchsorted(times, paths.moments, side="right")
    distinct, frequency = np.unique(starts, axis=0, return_counts=True)
    segment = np.searchsorted(distinct[frequency.argmax()], np.arange(series.periods), side="right")
    events, sizes = (np.bincount(segment, column)[segment] for column in (series.counts, series.sizes))
    rate = (events + 0.01) / (sizes + 0.02) if series.has_trials else (events + 0.01) / sizes
    return np.log(rate / (1 - rate) if series.has_trials else rate)


def _fit_findings(model: ChangeModel, weighing: Weighing, paths: Paths, stored: Paths) -> Iterator[Finding]:
    series, family, eta = model.series, model.family, _fitted_eta(model, weighing, paths, stored)
    fitted = predicted(family, eta, series.sizes, np.median(paths.log_dispersion))
    backgrounds = {"wander": True, "season": model.spec.season or bool(cycles_of(series.times, True))}
    variance = family.variance(fitted)
    residuals = (series.counts - family.mean(fitted)) / np.sqrt(variance)
    pearson = residuals @ residuals
    freedom = series.periods - (3 if weighing.explanation == "trend" else 2 * weighing.changes + 1)

    # A squared residual's variance is 2 + 1 / variance for a Poisson count, and less for a binomial one.
    if not family.extras and pearson - freedom > _SURPRISE * np.sqrt(
        np.sum(2 + 1 / np.maximum(variance, 0.1))
    ):
        wider = "beta_binomial" if series.has_trials else "negbinomial"
        yield Finding(
            code="overdispersion",
            severity="warning",
            detail=f"The counts vary {pearson / max(freedom, 1):.1f} times as much as the {family.name} "
            "family allows (Pearson dispersion), so the intervals are too narrow and chance swings may "
            "pass for changes.",
            advice=f"Fit again with the family {wider}.",
            next_model=_variant(model, family=wider, priors=ChangePriors(), **backgrounds),
        )
    lagged = residuals[1:] * residuals[:-1]
    chance = max(max(pearson, series.periods) / np.sqrt(series.periods), np.linalg.norm(lagged))
    if not model.spec.wander and lagged.sum() > _SURPRISE * chance:
        yield Finding(
            code="autocorrelation",
            severity="warning",
            detail="High and low periods come in runs about the fitted rate (neighbouring residuals "
            f"correlate at {lagged.sum() / pearson:.2f}), as with seasons or a drift between changes. "
            "Such runs can pass for changes, and make the intervals too narrow.",
            advice="Fit again with a level that may wander, and with any season.",
            next_model=_variant(model, **backgrounds),
        )


def _rival_findings(model: ChangeModel, weighing: Weighing) -> Iterator[Finding]:
    is_fixed, most = model.spec.changes != "auto", model.most_changes
    automatic = _variant(model, changes="auto") if is_fixed else None
    if weighing.step_on_trend is not None:
        first = label(model.series.times[weighing.step_on_trend])
        yield Finding(
            code="step_on_trend",
            severity="warning",
            detail=f"A trend with one abrupt step, from {first}, explains the series clearly better than a "
            "trend, a wandering level or changes alone.",
            advice=f"To measure the step, fit a time_series with {first} as its `intervention`.",
        )
    elif weighing.trend_probability >= CLEAR_TREND and (is_fixed or weighing.explanation == "trend"):
        yield Finding(
            code="steady_trend",
            severity="warning" if is_fixed else "info",
            detail="A steady trend explains the series better than "
            f"{'the number of changes asked for' if is_fixed else 'abrupt changes or a constant rate'} "
            f"(probability {weighing.trend_probability:.2f}).",
            advice="Do not read any one period as a turning point. A regression on time describes the trend.",
            next_model=automatic,
        )
    if is_fixed and most and weighing.unchanged_probability > 0.5:
        yield Finding(
            code="no_evidence_of_change",
            severity="warning",
            detail=f"A constant{' or merely wandering' if model.spec.wander else ''} rate explains the "
            "series better than the number of changes asked for "
            f"(probability {weighing.unchanged_probability:.2f}).",
            advice='The times given say where a change would be if there were one. Try "changes": "auto".',
            next_model=automatic,
        )
    ceiling = min(MAX_CHANGES, model.series.periods - 1)
    if not is_fixed and weighing.changes == most and most < model.series.periods - 1:
        yield Finding(
            code="more_changes_possible",
            severity="warning",
            detail=f"The most likely number of changes, {most}, is the most that was weighed.",
            advice="Fit again with a larger `max_changes`, or on a part of the series.",
            next_model=_variant(model, max_changes=min(2 * most, ceiling)) if most < ceiling else None,
        )


def _lone_period(lone: list[str]) -> Finding:
    return Finding(
        code="lone_period",
        severity="warning",
        detail=f"The rate of {listed(lone, quote=False)} lasts for one period only. One disaster, a wrong "
        "figure or a period that is only partly recorded would look the same.",
        advice="Check the count. Unless it starts a new rate, fit again without it before you predict.",
    )


def change_findings(
    model: ChangeModel, weighing: Weighing, paths: Paths, stored: Paths, lone: list[str]
) -> list[Finding]:
    """Returns the findings, gravest first. `paths` are of the reported explanation, and `stored` of all."""
    findings = [
        *_fit_findings(model, weighing, paths, stored),
        *_rival_findings(model, weighing),
        *([_lone_period(lone)] if lone else []),
        *model.series.findings,
    ]
    return gravest_first(findings)
