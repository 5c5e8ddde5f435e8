"""An intervention's impact: the counts under it against those that a fit to all the others foretells."""

import numpy as np
import polars as pl
from pydantic import Field

from riskfit.analyses.before_after.impact import (
    Effect,
    impact_verdict,
    observed_risks,
    risks_and_counts,
    stored_effects,
)
from riskfit.analyses.time_series.counts import Counts
from riskfit.analyses.time_series.model import cells_of, predictive
from riskfit.draws import Draws
from riskfit.errors import InputError
from riskfit.findings import Finding
from riskfit.jobs import Result, Stored
from riskfit.model.design import Design
from riskfit.model.spec import Label
from riskfit.posterior.chunks import map_pieces
from riskfit.posterior.estimates import DEFAULT_INTERVAL, Estimate, Interval, estimates
from riskfit.posterior.stored import fit_findings
from riskfit.records import Record
from riskfit.tables.roles import Time
from riskfit.wording import counted


class SeriesEffect(Effect):
    by: Label = Field(description="The series.")


class PeriodEffect(Record):
    time: Time = Field(description="The period.")
    observed: int = Field(description="Its count.")
    expected_without: Estimate = Field(description="The count to expect had there been no intervention.")


class SeriesImpact(Effect):
    verdict: str = Field(description="The answer in plain words.")
    controls: int = Field(description="How many series the intervention did not reach.")
    series: list[SeriesEffect] = Field(description="For each treated series of `by`.")
    data: list[PeriodEffect] = Field(description="For each period, over the treated series.")
    findings: list[Finding] = Field(description="What to know before relying on this answer.")


@np.errstate(all="ignore")
def impact_result(counts: Counts, design: Design, draws: Draws, seed: int, findings: list[Finding]) -> Result:
    """The design, its draws and its findings are those of the counts that the intervention did not reach."""
    cells, random = cells_of(counts, counts.under_intervention), np.random.default_rng(seed)
    fitted = predictive(counts, design, cells, draws.of, draws.count, seed)
    has_trials = counts.spec.trials is not None
    (series, of_series), (periods, of_period) = (
        np.unique(each, return_inverse=True) for each in (cells.series, cells.periods)
    )
    # The total comes first, and then each series.
    by_place, by_period = np.zeros((2, 1 + len(series), draws.count)), np.zeros((len(periods), draws.count))
    pieces = map_pieces(lambda part: risks_and_counts(random, fitted.at(part), has_trials), fitted.chunks())
    for part, piece in zip(fitted.chunks(), pieces, strict=True):
        by_place[:, 0] += piece.sum(axis=1)
        for place, period, drawn in zip(of_series[part], of_period[part], piece.swapaxes(0, 1), strict=True):
            by_place[:, 1 + place] += drawn
            by_period[period] += drawn[1]
    events = counts.events[counts.under_intervention]
    lengths, observed, trials = (
        np.r_[each.sum(), np.bincount(of_series, each)]
        for each in (np.ones(len(events)), events, cells.sizes)
    )
    cmf = observed_risks(random, observed, trials if has_trials else None, draws.count) / by_place[0]
    document = {
        "series": series.tolist(),
        "periods": lengths.tolist(),
        "observed": observed.tolist(),
        "by_period": {"periods": periods.tolist(), "observed": np.bincount(of_period, events).tolist()},
        "findings": [each.model_dump(mode="json") for each in findings],
    }
    frames = {
        "impact": {"without": by_place[1].ravel(), "cmf": cmf.ravel()},
        "impact_periods": {"without": by_period.ravel()},
    }
    return Result({"impact": document}, {name: pl.DataFrame(columns) for name, columns in frames.items()})


def read_series_impact(counts: Counts, stored: Stored, interval: Interval = DEFAULT_INTERVAL) -> SeriesImpact:
    if counts.start is None:
        raise InputError(
            "no_intervention", "This job has no `intervention`. Fit it again with the first time of the rule."
        )
    document, (overall, *by_series) = stored.document("impact"), stored_effects(stored, interval)
    periods, observed = document["by_period"]["periods"], document["by_period"]["observed"]
    without = estimates(
        stored.frame("impact_periods").to_series().to_numpy().reshape(len(periods), -1), interval
    )
    controls = int((~counts.treated).sum())
    against = f" and {counted(controls, 'control')}" if controls else ""
    start = counts.clock.label(counts.start)
    subject = f"From {start}, against what the earlier periods{against} foretold, the risk"
    names = [counts.names[each] for each in document["series"]]
    findings = [*fit_findings(stored), *map(Finding.model_validate, document["findings"])]
    return SeriesImpact(
        **overall,
        verdict=impact_verdict(overall["cmf"], interval.level, subject),
        controls=controls,
        series=[
            SeriesEffect(by=name, **each)
            for name, each in zip(names, by_series, strict=True)
            if name is not None
        ],
        data=[
            PeriodEffect(time=time, observed=events, expected_without=each)
            for time, events, each in zip(
                counts.clock.times(np.array(periods)), observed, without, strict=True
            )
        ],
        findings=list({each.detail: each for each in findings}.values()),
    )
