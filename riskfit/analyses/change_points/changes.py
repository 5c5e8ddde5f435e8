"""The answer of a change-point job: whether the rate changed, when, and by how much."""

import numpy as np
from pydantic import Field

from riskfit.analyses.change_points.weighing import Explanation
from riskfit.arrays import Floats
from riskfit.findings import Finding
from riskfit.jobs import Stored
from riskfit.posterior.estimates import DEFAULT_INTERVAL, Estimate, Interval, estimates
from riskfit.posterior.stored import fit_findings, stored_draws
from riskfit.records import Record
from riskfit.tables.roles import Time


class CountProbability(Record):
    changes: int
    probability: float


class TimeProbability(Record):
    time: Time
    probability: float


class Shift(Record):
    before: Estimate
    after: Estimate
    ratio: Estimate = Field(description="After over before.")


class Change(Shift):
    """Its time is the last time of the old rate."""

    mode: Time
    lower: Time
    upper: Time
    probabilities: list[TimeProbability]


class Weights(Record):
    explanation: Explanation = Field(description="The one that the estimates and the summary describe.")
    verdict: str
    counts: list[CountProbability] = Field(description="They add up to 1: a trend counts as 0 changes.")
    trend_probability: float = Field(
        description="With a fixed number of changes, it is weighed against that number at even odds."
    )


class StoredChanges(Record):
    """What is stored beside the draws."""

    weights: Weights
    times: list[Time]
    locations: list[list[float]]  # changes × periods


class Changes(Weights):
    data: list[Change]
    trend: Shift | None = Field(description="From the first period to the last, where a trend is reported.")
    rate: Estimate | None = Field(description="Where a constant rate is reported.")
    findings: list[Finding]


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

    def shift(*names: str) -> Shift:
        before, after, ratio = estimates(read(names), interval)
        return Shift(before=before, after=after, ratio=ratio)

    def change(number: int, probabilities: list[float]) -> Change:
        lower, upper = _limits(np.array(probabilities), interval)
        return Change(
            **dict(shift(f"rate[{number}]", f"rate[{number + 1}]", f"ratio[{number}]")),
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
        trend=shift("rate[first]", "rate[last]", "ratio[trend]") if explanation == "trend" else None,
        rate=estimates(read(["rate[1]"]), interval)[0] if explanation == "constant" else None,
        findings=fit_findings(stored),
    )
