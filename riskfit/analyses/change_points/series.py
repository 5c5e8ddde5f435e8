"""The spec of a change-point job, and the series of periods that it reads from the table."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field, StrictBool, StrictInt

from riskfit.arrays import Bools, Floats
from riskfit.errors import InputError
from riskfit.findings import Finding
from riskfit.jobs import JobSpec
from riskfit.records import Request
from riskfit.tables.roles import amounts, named_column, positions, refuse_rows, times
from riskfit.wording import counted

MAX_CHANGES = 12
MIN_PERIODS = 4
MAX_PERIODS = 4000
# Past this, the logs of factorials lose the digits that tell one segmentation from the next.
MAX_TOTAL = 1e12


FamilyName = Literal["poisson", "negbinomial", "binomial", "beta_binomial"]


class ChangePriors(Request):
    rate: str | None = Field(
        None,
        description="Of each segment's rate: `gamma(a, b)` for poisson, `beta(a, b)` for binomial, and "
        "otherwise `logistic(a, b)` on its log or logit. The default is centred on the overall rate.",
    )
    shape: str | None = Field(None, description="For `negbinomial`: `inv_gamma(a, b)`.")
    phi: str | None = Field(None, description="For `beta_binomial`: `inv_gamma(a, b)`.")
    trend: str = Field(
        "logistic(0, 1)", description="Of a trend's whole rise and its bend, on the link scale."
    )
    p_change: float | None = Field(
        None, gt=0, lt=1, description="That there is any abrupt change: 0.3, or 0.15 with no `wander`."
    )
    p_trend: float = Field(0.15, gt=0, lt=1, description="That there is a steady trend instead.")
    wander: str = Field("logistic(-1.9, 0.6)", description="Of the log of a wandering level's SD.")
    season: str = Field("logistic(-2.3, 0.6)", description="Of the log of the SD of a season's main wave.")
    p_wander: float = Field(
        0.3, ge=0.01, le=0.99, description="That the level wanders, whatever else it does."
    )
    p_season: float = Field(0.5, ge=0.1, le=0.99, description="That there is a season, for each cycle.")


class ChangePointSpec(JobSpec):
    kind: Literal["change_point"] = Field("change_point", description="Finds when a rate changed.")
    time: str = Field(description="A column of years, other numbers or dates, with one row for each.")
    count: str = Field(description="The column of events.")
    exposure: str | None = Field(None, description="A column such as hours flown; rates are per unit of it.")
    trials: str | None = Field(None, description="The column that the events are out of.")
    family: FamilyName | None = Field(
        None, description="By default `negbinomial`, or `beta_binomial` with trials."
    )
    changes: StrictInt | Literal["auto"] = Field(
        "auto", description="How many changes to place. `auto` weighs each number of them."
    )
    max_changes: int | None = Field(None, ge=1, le=MAX_CHANGES, description="The most that `auto` weighs: 5.")
    wander: bool | None = Field(
        None,
        description="Whether to weigh a wandering level. By default yes, except for poisson and binomial.",
    )
    season: StrictBool | Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = Field(
        None, description="Likewise for a season, which dates imply; or a cycle's length, such as 12 periods."
    )
    missing: Literal["error", "drop"] = Field(
        "error", description="Refuse rows with a missing value, or drop them."
    )
    priors: ChangePriors = Field(ChangePriors(), description="Priors to use in place of the defaults.")


@dataclass(frozen=True)
class Series:
    times: pl.Series
    counts: Floats
    sizes: Floats  # trials or exposure, and ones where there is neither
    has_trials: bool
    findings: tuple[Finding, ...] = ()

    @property
    def periods(self) -> int:
        return len(self.counts)

    @property
    def overall_rate(self) -> float:
        return float(self.counts.sum() / self.sizes.sum())


def _complete(columns: dict[str, pl.Series], spec: ChangePointSpec) -> tuple[Bools, list[Finding]]:
    absent = {role: values.is_null().to_numpy() for role, values in columns.items()}
    if spec.missing == "error":
        fix = 'Fill it in (with 0 if nothing happened), or set "missing": "drop" to leave such periods out.'
        for role, rows in absent.items():
            refuse_rows(rows, "missing_values", f"'{columns[role].name}' is missing", fix, f"/{role}")
    complete = ~np.any(list(absent.values()), axis=0)
    if complete.all():
        return complete, []
    losses = ", ".join(
        f"{rows.sum()} in '{columns[role].name}'" for role, rows in absent.items() if rows.any()
    )
    detail = f"{(~complete).sum()} of {complete.size} rows were left out for missing values: {losses}."
    advice = "If a blank count means that nothing happened, fill in 0 instead."
    return complete, [Finding(code="rows_dropped", severity="warning", detail=detail, advice=advice)]


def _check_sizes(counts: Floats, sizes: Floats, spec: ChangePointSpec) -> None:
    if spec.trials is not None:
        fault = f"'{spec.count}' is more than '{spec.trials}'"
        fix = "Events cannot outnumber trials; if they can here, give the column as `exposure`."
        refuse_rows(counts > sizes, "invalid_value", fault, fix, "/trials")
    else:
        fault = f"'{spec.exposure}' is zero though there are events"
        refuse_rows((sizes == 0) & (counts > 0), "zero_exposure", fault, "Correct or remove it.", "/exposure")
        extreme = (sizes > 1e30) | ((sizes > 0) & (sizes < 1e-30))
        fault = f"'{spec.exposure}' is outside 1e-30 to 1e30"
        refuse_rows(extreme, "invalid_value", fault, "Give it in other units.", "/exposure")


def _refuse_repeats(when: pl.Series, used: Bools) -> None:
    repeated = (when.is_duplicated() & when.is_not_null()).to_numpy() & used
    if repeated.any():
        time = when[int(repeated.argmax())]
        first, second = (when == time).arg_true()[:2] + 1
        detail = (
            f"'{when.name}' is {time} in both row {first} and row {second}, and a period takes one row. "
            "Total the rows by period, or keep one site or group, with POST /v1/datasets/{id}/derive."
        )
        raise InputError("duplicate_times", detail, "/time")


def _check_whole_series(series: Series, spec: ChangePointSpec) -> None:
    if series.periods < MIN_PERIODS:
        detail = (
            f"Finding a change takes at least {MIN_PERIODS} periods with data, and there are "
            f"{series.periods}. To compare two periods' shares, use POST /v1/proportions."
        )
        raise InputError("too_few_periods", detail, "/time")
    if series.periods > MAX_PERIODS:
        detail = (
            f"There are {series.periods:,} periods, and the limit is {MAX_PERIODS:,}. "
            "Total them into longer ones, such as weeks or months."
        )
        raise InputError("too_many_periods", detail, "/time")
    if series.overall_rate == 0 or (series.has_trials and series.overall_rate == 1):
        value = f"equals '{spec.trials}'" if series.overall_rate else "is 0"
        detail = f"'{spec.count}' {value} in every period, so there is no change to find."
        raise InputError("constant_response", detail, "/count")
    role, total = ("trials", series.sizes.sum()) if series.has_trials else ("count", series.counts.sum())
    if total > MAX_TOTAL:
        detail = f"'{getattr(spec, role)}' totals {total:.3g}, and the limit is {MAX_TOTAL:.0e}."
        fix = " For rare events, give the column as `exposure`." if series.has_trials else ""
        raise InputError("invalid_value", detail + fix, f"/{role}")


def _gaps(when: pl.Series) -> list[Finding]:
    steps = np.diff(positions(when))
    wide = np.flatnonzero(steps > 1.5 * np.quantile(steps, 0.25, method="lower"))
    if not wide.size:
        return []
    first = int(wide[0])
    detail = (
        f"'{when.name}' has {counted(wide.size, 'gap')}, the first between "
        f"{when[first]} and {when[first + 1]}. Periods with no row count as unobserved, not as eventless."
    )
    advice = "If nothing happened in them, add them with a count of 0."
    return [Finding(code="gaps", severity="warning", detail=detail, advice=advice)]


def read_series(table: pl.DataFrame, spec: ChangePointSpec) -> Series:
    if spec.trials is not None and spec.exposure is not None:
        detail = (
            "Give `trials` (the events are some of them) or `exposure` (time or distance at risk), not both."
        )
        raise InputError("invalid_model", detail, "/exposure")
    roles = {"time": spec.time, "count": spec.count, "trials": spec.trials, "exposure": spec.exposure}
    columns = {
        role: named_column(table, name, f"/{role}") for role, name in roles.items() if name is not None
    }
    if len({values.name for values in columns.values()}) < len(columns):
        raise InputError("invalid_model", f"{' and '.join(columns)} must be different columns.", "/count")

    when = times(columns["time"], "/time")
    counts = amounts(columns["count"], "/count", whole=True)
    sizes = np.ones_like(counts)
    for role in columns.keys() & {"trials", "exposure"}:
        sizes = amounts(columns[role], f"/{role}", whole=role == "trials")
    complete, findings = _complete(columns, spec)
    _check_sizes(counts, sizes, spec)
    _refuse_repeats(when, complete)

    # A period with nothing at risk says nothing, and is no gap in the record either.
    order = np.flatnonzero(complete)[np.argsort(positions(when)[complete])]
    used = order[sizes[order] > 0]
    if used.size >= MIN_PERIODS:
        findings += _gaps(when.gather(order))
    series = Series(when.gather(used), counts[used], sizes[used], spec.trials is not None, tuple(findings))
    _check_whole_series(series, spec)
    return series
