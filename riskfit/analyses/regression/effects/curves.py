"""The average outcome along one predictor, for all the fitted rows or for each subgroup."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from pydantic import Field, model_validator

from riskfit.analyses.predictions import Cell
from riskfit.analyses.regression.effects.scenario import Scenario, scenario
from riskfit.analyses.regression.effects.subgroups import Averaging
from riskfit.analyses.regression.fitted import FittedModel
from riskfit.analyses.regression.outcome import OutcomeLabel
from riskfit.analyses.regression.sums import Sum, work_of
from riskfit.arrays import Bools, Floats
from riskfit.errors import InputError
from riskfit.findings import Finding
from riskfit.model.inputs import as_numbers
from riskfit.model.levels import Value
from riskfit.model.rows import rows_of
from riskfit.posterior.estimates import DEFAULT_INTERVAL, Estimate, as_estimates, estimate_figures
from riskfit.records import Record

BAND_LEVELS = (0.5, 0.8, 0.95)
MOST_VALUES = 500
MOST_POINTS_IN_ALL = 50_000


class CurveOptions(Averaging):
    values: list[Value] | None = Field(
        None,
        min_length=1,
        max_length=MOST_VALUES,
        description="By default a factor's levels, or `points` even steps from `from` to `to`.",
    )
    from_: Value | None = Field(None, alias="from", description="By default the lowest in training.")
    to: Value | None = Field(None, description="By default the highest in training.")
    points: int = Field(25, ge=2, le=MOST_VALUES, description="How many values of a number or date to try.")

    @model_validator(mode="after")
    def _has_one_grid(self) -> Self:
        if self.values and (self.from_ is not None or self.to is not None):
            raise ValueError("Give either `values`, or `from` and `to`.")
        return self


class CurveBand(Record):
    level: float = Field(description="The probability that the band holds.")
    lower: float | None = Field(description="The band's lower limit.")
    upper: float | None = Field(description="The band's upper limit.")


class CurvePoint(Estimate):
    value: Value = Field(description="The predictor's.")
    bands: list[CurveBand] = Field(description="Equal-tailed, for the average and not for one observation.")


class Curve(Record):
    by: dict[str, Cell] = Field(description="The subgroup's values. Empty without `by`.")
    rows: int = Field(description="How many fitted rows were averaged over.")
    observed_range: tuple[Cell, Cell] | None = Field(
        description="Of the predictor in these rows. Beyond it the curve rests on other rows or on the model."
    )
    points: list[CurvePoint] = Field(description="The average outcome at each value of the predictor.")


class Curves(Record):
    variable: str = Field(description="The predictor that is varied.")
    outcome: OutcomeLabel = Field(description="The outcome that is described.")
    data: list[Curve] = Field(description="Sorted by their `by` values. Without `by` there is one.")
    findings: list[Finding] = Field(description="What to know before relying on this answer.")


@dataclass(frozen=True)
class CurvePlan:
    scenario: Scenario
    values: list[Value]
    sample: Sum  # at one of the values
    gaps: Bools  # values × subgroups: where the data say nothing


def _grid(asked: Scenario, options: CurveOptions) -> list[Value]:
    seen = asked.variable
    if seen.levels is not None or seen.minimum is None or seen.maximum is None:
        if (
            options.from_ is not None
            or options.to is not None
            or not 0 < len(seen.levels or ()) <= MOST_VALUES
        ):
            detail = f"'{seen.name}' has levels and no range. List up to {MOST_VALUES} of them in `values`."
            raise InputError("bad_option", detail, "/values")
        return list(seen.levels or ())
    ends = []
    for given, default, pointer in (
        (options.from_, seen.minimum, "/from"),
        (options.to, seen.maximum, "/to"),
    ):
        asked.check(end := default if given is None else given, pointer)
        rows = rows_of(pl.DataFrame({seen.name: [end]}), [seen.name], asked.fitted.design.types)
        ends.append(float(as_numbers(seen, rows)[0]))
    steps = np.linspace(ends[0], ends[1], options.points).tolist()
    if seen.type in ("date", "text"):
        days = np.rint(steps).astype(np.int64).astype("datetime64[D]")
        return list(dict.fromkeys(map(str, days if seen.type == "date" else days.astype("datetime64[M]"))))
    if seen.type == "integer" and all(end.is_integer() and abs(end) < 2**53 for end in ends):
        steps = [round(step) for step in steps]
    return list(dict.fromkeys(steps))


def plan_curves(fitted: FittedModel, options: CurveOptions) -> CurvePlan:
    asked = scenario(fitted, options)
    values = options.values or _grid(asked, options)
    if (count := len(values) * len(asked.subgroups.grouping.keys)) > MOST_POINTS_IN_ALL:
        detail = f"The curves would hold {count:,} points, and the limit is {MOST_POINTS_IN_ALL:,}."
        raise InputError("answer_too_large", f"{detail} Ask for fewer points or subgroups.", "/points")
    for at, value in enumerate(options.values or ()):
        asked.check(value, f"/values/{at}")
    first, last = ("/values", "/values") if options.values else ("/from", "/to")
    asked, gaps = asked.observed(values, [first] + [last] * (len(values) - 1), allow_gaps=True)
    # A transform that fails does so, as a rule, at an end of the range.
    _, sample = asked.at([values[0], values[-1]], [first, last])
    return CurvePlan(asked, values, sample, gaps)


def curves_work(plan: CurvePlan) -> int:
    return len(plan.values) * work_of(plan.scenario.fitted, plan.scenario.outcome, plan.sample, 2)


def _points(value: Value, averages: Floats) -> list[CurvePoint]:
    """Summarises subgroups × draws as a point on each subgroup's curve."""
    shares = [(1 + side * level) / 2 for level in BAND_LEVELS for side in (-1, 1)]
    figures, ends = np.hsplit(estimate_figures(averages, DEFAULT_INTERVAL, shares), [-len(shares)])
    limits = ends.reshape(len(averages), -1, 2).tolist()
    return [
        CurvePoint(
            **vars(estimate),
            value=value,
            bands=[
                CurveBand(level=level, lower=lower, upper=upper)
                for level, (lower, upper) in zip(BAND_LEVELS, own, strict=True)
            ],
        )
        for estimate, own in zip(as_estimates(figures), limits, strict=True)
    ]


def _observed_ranges(asked: Scenario) -> list[tuple[Cell, Cell] | None]:
    grouping = asked.subgroups.grouping
    if asked.variable.minimum is None:
        return [None] * len(grouping.keys)
    table = pl.DataFrame(
        {"set": grouping.group, "x": asked.subgroups.rows.table.get_column(asked.variable.name)}
    )
    ranges = table.group_by("set").agg(low=pl.col("x").min(), high=pl.col("x").max()).sort("set")
    return [(low, high) for _, low, high in ranges.rows()]


@np.errstate(all="ignore")
def curves(plan: CurvePlan) -> Curves:
    asked, grouping = plan.scenario, plan.scenario.subgroups.grouping
    averages = asked.averages_at(plan.values, "/values")
    by_value = [
        _points(value, np.where(gaps[:, None], np.nan, each))
        for value, each, gaps in zip(plan.values, averages, plan.gaps, strict=True)
    ]
    rows, ranges = np.bincount(grouping.group), _observed_ranges(asked)
    return Curves(
        variable=asked.variable.name,
        outcome=asked.outcome.label,
        data=[
            Curve(by=key, rows=rows[at], observed_range=ranges[at], points=[each[at] for each in by_value])
            for at, key in enumerate(grouping.keys)
        ],
        findings=asked.findings(plan.values),
    )
