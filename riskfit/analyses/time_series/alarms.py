"""Alarms: each period against what the earlier ones foretold, for a sudden rise and for a sustained one."""

from collections import deque
from collections.abc import Sequence
from typing import Literal

import numpy as np
import polars as pl
from pydantic import Field
from scipy.special import betainc

from riskfit.analyses.time_series.counts import Counts
from riskfit.analyses.time_series.filtering import StateSpace, in_order
from riskfit.arrays import Bools, Floats
from riskfit.findings import Finding
from riskfit.jobs import Progress, Result, Stored
from riskfit.model.spec import Label
from riskfit.posterior.estimates import DEFAULT_INTERVAL, Estimate, estimate_figures
from riskfit.posterior.stored import fit_findings
from riskfit.records import Record
from riskfit.tables.roles import Time
from riskfit.wording import counted, listed

FALSE_ALARM_RATE, USUAL_LAST = 0.01, 12
_DRAWS = 1000
# The share of the false-alarm rate at which a single count, and a run of each length, raises an alarm. These
# overlap, and a run must also have lasted, so the shares can add up to more than one.
# Each is a bar for a mid-p value. Counting ties in full would leave a fifth of the stated rate unused.
_SUDDEN, _RUNS = 0.4, {2: 0.5, 3: 0.3, 10: 0.15}
# The share of a run's mean excess that each of its tails must keep.
_LASTING = {2: 0.4, 3: 0.4, 10: 0.75}
# A count that would raise an alarm at this rate is kept out of what later periods are judged by.
# In a sustained rise it must also be high by itself.
_OUTBREAK, _HIGH = 0.008, 0.1
_FIGURES = list(Estimate.model_fields)


class Judgement(Record):
    time: Time = Field(description="The period.")
    by: Label | None = Field(description="The series. Null without `by`.")
    observed: int = Field(description="Its count.")
    expected: Estimate = Field(description="The count that earlier periods foretold, with a 95% interval.")
    p: float = Field(description="The probability of a higher count, and half that of the same count.")
    p_sustained: float = Field(description="The same for the total of the run that ends here, or else 1.")
    run: int | None = Field(description="The periods in that run, where there is one.")
    alarm: bool = Field(description="Whether the count is too high to put down to chance.")
    reason: Literal["sudden", "sustained"] | None = Field(
        description="Whether this period or a run raised the alarm. Null without one."
    )


class Alarms(Record):
    verdict: str = Field(description="The answer in plain words.")
    false_alarm_rate: float = Field(
        description="The chance that an ordinary period has an alarm in any series."
    )
    data: list[Judgement] = Field(description="Each period that was judged, for each series.")
    findings: list[Finding] = Field(description="What to know before relying on this answer.")


def run_probability(observed: Floats, means: Floats, variances: Floats) -> Floats:
    """Returns the mid-p value of each series' total over a run, or 1 where the rise has not lasted.

    `observed` is periods × series. The others are what `Bank.foretell_totals` gave before the run began.
    """
    run = len(observed)
    # Under each member, the total is taken to be negative binomial.
    mean = means[:, run - 1].clip(1e-9)
    chance = mean / np.maximum(variances[:, run - 1], 1.0001 * mean)
    reached = observed.sum(axis=0) + np.array([0, 1])[:, None, None]
    p = betainc(reached, mean * chance / (1 - chance), 1 - chance).mean(axis=(0, 1))
    # Each of the run's tails must be high too, or one bad period would raise an alarm in those after it.
    excess = observed - np.diff(means[:, :run].mean(axis=0), axis=0, prepend=0)
    tails = excess[::-1].cumsum(axis=0) / np.arange(1, run + 1)[:, None]
    return np.where((tails[-1] > 0) & (tails.min(axis=0) >= _LASTING[run] * tails[-1]) & np.isfinite(p), p, 1)


def _gravest_run(counts: Floats, totals: Sequence[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
    """Returns the probability and the length of each series' run that is nearest to an alarm, or 1 and 0."""
    least, length, share = np.ones(counts.shape[1]), np.zeros(counts.shape[1]), np.full(counts.shape[1], 1e-9)
    for run in (run for run in _RUNS if run <= len(totals)):
        p = run_probability(counts[-run:], *totals[-run])
        is_graver = (p < 1) & (p / _RUNS[run] < least / share)
        least[is_graver], length[is_graver], share[is_graver] = p[is_graver], run, _RUNS[run]
    return least, length


def _is_sudden(p: Floats, rate: Floats | float) -> Bools:
    return p <= _SUDDEN * rate


def _is_sustained(p: Floats, run: Floats, rate: Floats | float) -> Bools:
    return p < np.select([run == length for length in _RUNS], list(_RUNS.values())) * rate


def _judge_block(space: StateSpace, counts: Counts, seed: tuple[int, int], progress: Progress) -> Floats:
    """Returns periods × series × the figures of the expected count, then p, p_sustained and run."""
    learning, drawing = np.random.default_rng(seed).spawn(2)
    seen, (periods, width) = space.seen, space.counts.shape
    judged = np.full((periods, width, len(_FIGURES) + 3), np.nan)
    totals = deque[tuple[Floats, Floats]](maxlen=max(_RUNS))
    # A rise that has lasted this long is a new level, and is learnt from.
    patience = int(np.clip((counts.clock.per_year or 12) / 2, 3, 26))
    earlier = np.r_[0, counts.seen.any(axis=1).cumsum()]
    for bank in in_order(space, learning):
        progress("alarms", (now := bank.period) / periods)
        if earlier[now] < counts.fewest_periods:
            continue
        totals.append(bank.foretell_totals(max(_RUNS)))
        foretold = bank.foretell()
        figures = estimate_figures(foretold.sample(drawing, _DRAWS), DEFAULT_INTERVAL)
        p = foretold.mid_p(space.counts[now])
        p_sustained, run = _gravest_run(space.counts[: now + 1], totals)
        judged[now, seen[now]] = np.column_stack([figures, p, p_sustained, run])[seen[now]]
        recent = slice(max(now - 2 * patience, 0), now)
        is_new = (seen[recent] & ~space.used[recent]).sum(axis=0) < patience
        is_outbreak = _is_sudden(p, _OUTBREAK) | (_is_sustained(p_sustained, run, _OUTBREAK) & (p < _HIGH))
        space.used[now] &= ~(is_new & is_outbreak)
    return judged


@np.errstate(all="ignore")
def judge(counts: Counts, space: StateSpace, seed: int, progress: Progress) -> Result:
    """Judges every period that has enough before it. `progress` gets the fraction of a block that is done."""
    names = [*_FIGURES, "p", "p_sustained", "run"]
    judged = np.empty((*counts.seen.shape, len(names)))
    for own, block in space.blocks():
        judged[:, own] = _judge_block(block, counts, (seed, int(own[0])), progress)
    period, series = np.nonzero(is_judged := ~np.isnan(judged[:, :, -1]))
    columns = {"period": period, "series": series, **dict(zip(names, judged[is_judged].T, strict=True))}
    return Result({}, {"alarms": pl.DataFrame(columns, nan_to_null=True)})


def _verdict(counts: Counts, data: list[Judgement], periods: list[int]) -> str:
    if not data:
        return "No period has enough before it to be judged."
    clock = counts.clock
    raised = [(period, each) for period, each in zip(periods, data, strict=True) if each.alarm]
    span = clock.span(periods[0], periods[-1])
    if not raised:
        return f"No count for {span} is unusually high."
    places = [clock.label(at) + ("" if each.by is None else f" ({each.by})") for at, each in raised[::-1]]
    return f"The counts for {span} raise {counted(len(raised), 'alarm')}: {listed(places, 6, quote=False)}."


def read_alarms(
    counts: Counts, stored: Stored, last: int = USUAL_LAST, rate: float = FALSE_ALARM_RATE
) -> Alarms:
    rows = stored.frame("alarms").filter(pl.col("period") >= counts.periods - last)
    periods, series = rows["period"].to_numpy(), rows["series"].to_numpy()
    # As in Šidák's correction, the series that were seen in a period share its false alarms.
    each_rate = -np.expm1(np.log1p(-rate) / counts.seen.sum(axis=1)[periods])
    sudden = _is_sudden(rows["p"].to_numpy(), each_rate)
    sustained = _is_sustained(rows["p_sustained"].to_numpy(), rows["run"].to_numpy(), each_rate)
    data = [
        Judgement(
            time=time,
            by=counts.names[row["series"]],
            observed=observed,
            expected=Estimate(**{name: row[name] for name in _FIGURES}),
            p=row["p"],
            p_sustained=row["p_sustained"],
            run=row["run"] or None,
            alarm=sudden[at] or sustained[at],
            reason="sudden" if sudden[at] else "sustained" if sustained[at] else None,
        )
        for at, (row, time, observed) in enumerate(
            zip(
                rows.iter_rows(named=True),
                counts.clock.times(periods),
                counts.events[periods, series],
                strict=True,
            )
        )
    ]
    findings = fit_findings(stored)
    if last > counts.periods - counts.fewest_periods:
        detail = f"The first {counts.fewest_periods} periods have too few before them to be judged."
        findings.append(
            Finding(code="not_judged", severity="info", detail=detail, advice="Add earlier data.")
        )
    return Alarms(
        verdict=_verdict(counts, data, periods.tolist()), false_alarm_rate=rate, data=data, findings=findings
    )
