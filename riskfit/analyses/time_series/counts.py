"""The table as counts for each period and series, with what is wrong with it or worth knowing."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from riskfit.analyses.time_series.clock import Clock, read_clock
from riskfit.analyses.time_series.silences import silence_findings
from riskfit.analyses.time_series.spec import TimeSeriesSpec, check_spec
from riskfit.arrays import Bools, Floats, Ints
from riskfit.errors import InputError, pointing, suggestion
from riskfit.expressions.values import as_text, label
from riskfit.findings import Finding
from riskfit.jobs import Parent
from riskfit.model.design import MAX_SERIES_EFFECTS
from riskfit.model.spec import Label
from riskfit.tables.keys import table_of
from riskfit.tables.roles import amounts, any_column, named_column, refuse_rows
from riskfit.tables.timeline import as_times
from riskfit.wording import counted, quoted

MOST_SERIES = 1000
# The rest of the engine's room is for the effects that the series share.
MOST_COUNTS = MAX_SERIES_EFFECTS * 4 // 5
_MOST_EVENTS = 1e12


@dataclass(frozen=True)
class Counts:
    """Each array is periods × series, and holds zeros where `seen` is false."""

    spec: TimeSeriesSpec
    clock: Clock
    names: list[Label | None]  # of the series; a lone None where there is no `by`
    seen: Bools
    events: Floats
    sizes: Floats  # trials or exposure, and ones where there is neither
    rows: Ints  # in the table
    predictors: pl.DataFrame  # with the table's rows
    findings: tuple[Finding, ...]
    start: int | None = None  # the first period of the intervention

    @property
    def periods(self) -> int:
        return len(self.seen)

    @cached_property
    def labels(self) -> list[str]:
        return [label(name) for name in self.names]

    @property
    def fewest_periods(self) -> int:
        """How many periods it takes to foretell another."""
        return 6 if len(self.names) == 1 else 4

    @property
    def treated(self) -> Bools:
        """Which series the intervention reached."""
        return np.isin(self.labels, [label(name) for name in self.spec.treated or self.names])

    @property
    def under_intervention(self) -> Bools:
        """Which counts were seen under the intervention."""
        return self.seen & self.under_rule(*np.indices(self.seen.shape))

    def series_named(self, name: str, pointer: str = "") -> int:
        if name not in self.labels:
            detail = f"There is no series {quoted(name)}.{suggestion(name, self.labels)}"
            raise InputError("unknown_level", detail, pointer)
        return self.labels.index(name)

    def under_rule(self, periods: Ints, series: Ints) -> Bools:
        return self.treated[series] & (periods >= (np.inf if self.start is None else self.start))


def read_sizes(values: pl.Series, spec: TimeSeriesSpec, pointer: str) -> Floats:
    """Reads trials or exposure, with NaN for missing."""
    sizes = amounts(values, pointer, whole=spec.trials is not None)
    extreme = (sizes > (1e30 if spec.trials is None else _MOST_EVENTS)) | ((sizes > 0) & (sizes < 1e-30))
    refuse_rows(
        extreme, "invalid_value", f"{quoted(values.name)} is out of range", "Use other units.", pointer
    )
    return sizes


def _amounts(table: pl.DataFrame, spec: TimeSeriesSpec) -> tuple[Floats, Floats]:
    assert spec.count is not None
    events = amounts(table.get_column(spec.count), "/count", whole=True)
    fault = f"{quoted(spec.count)} is over {_MOST_EVENTS:.0e}"
    refuse_rows(events > _MOST_EVENTS, "invalid_value", fault, "Correct it.", "/count")
    if spec.size is None:
        return events, np.ones_like(events)
    pointer = "/exposure" if spec.trials is None else "/trials"
    sizes = read_sizes(table.get_column(spec.size), spec, pointer)
    if spec.trials is None:
        fault = f"{quoted(spec.size)} is zero though there are events"
        refuse_rows((sizes == 0) & (events > 0), "zero_exposure", fault, "Correct or remove it.", pointer)
    else:
        fault = f"{quoted(spec.count)} is more than {quoted(spec.size)}"
        refuse_rows(events > sizes, "invalid_value", fault, "Correct it, or give `exposure`.", pointer)
    return events, sizes


def _series(table: pl.DataFrame, by: str | None) -> tuple[list[Label | None], Ints]:
    if by is None:
        return [None], np.zeros(table.height, dtype=np.int64)
    values = table.get_column(by).alias("series")
    fix = "Give those rows a series of their own, such as 'unknown'."
    refuse_rows(values.is_null().to_numpy(), "missing_keys", f"{quoted(by)} is missing", fix, "/by")
    values = as_text(values) if values.dtype in (pl.Date, pl.Float64) else values
    if len(names := values.unique().sort()) > MOST_SERIES:
        detail = f"{quoted(by)} makes {len(names):,} series, and the limit is {MOST_SERIES:,}."
        raise InputError("too_many_series", f"{detail} Merge some, or fit them in parts.", "/by")
    return names.to_list(), values.rank("dense").to_numpy().astype(np.int64) - 1


def _refuse_repeats(cells: Ints, periods: Ints, clock: Clock) -> None:
    order = cells.argsort(kind="stable")
    if (repeats := np.flatnonzero(np.diff(cells[order]) == 0)).size:
        first, second = order[repeats[0] : repeats[0] + 2]
        detail = (
            f"Rows {first + 1} and {second + 1} are both for {clock.label(periods[first])}, and a series "
            "takes one row a period. Name the series in `by`, total the rows with POST "
            "/v1/datasets/{id}/derive, or leave `count` out if each row is one event."
        )
        raise InputError("duplicate_times", detail, "/time")


def _check_enough(counts: Counts, used: Bools, when: str, pointer: str) -> None:
    if (periods := int(used.any(axis=1).sum())) < counts.fewest_periods:
        detail = (
            f"The series is too short: it takes at least {counts.fewest_periods} periods with data{when}, "
            f"and there are {periods}. Add earlier data, or count by shorter periods."
        )
        raise InputError("too_few_periods", detail, pointer)
    events, sizes = counts.events[used].sum(), counts.sizes[used].sum()
    if not events or (counts.spec.trials is not None and events == sizes):
        fault = "Every trial is an event" if events else "There are no events"
        detail = f"{fault}{when}, so nothing can be learnt."
        raise InputError("constant_response", f"{detail} For a bound, use POST /v1/proportions.", pointer)


def _split_period(counts: Counts, start: int, times: pl.Series) -> Iterator[Finding]:
    """Warns of a rule that begins inside a period, unless its date is how the table names that period."""
    spec, clock = counts.spec, counts.clock
    if not isinstance(spec.intervention, str) or spec.intervention.isdigit():
        return
    day = as_times("intervention", pl.Series([spec.intervention]))[0]
    first, following = clock.timeline.times(np.array([start, start + 1]))
    is_a_label = spec.count and not clock.has_week_codes and day in as_times(spec.time, times)
    if 10 * (day - first) > following - first and not is_a_label:
        yield Finding(
            code="split_period",
            severity="warning",
            detail=f"The intervention begins {counted((day - first).days, 'day')} into {clock.label(start)}, "
            "and all of that period counts as under it. This makes its effect look smaller.",
            advice=f"Count by shorter periods, or give {clock.label(start + 1)} as the `intervention`.",
        )


def _with_intervention(counts: Counts, times: pl.Series) -> Counts:
    spec, clock = counts.spec, counts.clock
    if spec.intervention is None:
        return counts
    for name in map(label, spec.treated or ()):
        counts.series_named(name, "/treated")
    with pointing("intervention"):
        if not isinstance(spec.intervention, str) and abs(spec.intervention) > 2**53:
            raise InputError("invalid_value", "`intervention` is no time of this series.")
        start = int(clock.periods("intervention", pl.Series([spec.intervention]), spec.every)[0])
    counts = replace(counts, start=start)
    if not (after := counts.under_intervention).any():
        span = clock.span(0, counts.periods - 1)
        detail = f"There are no data under the intervention. The series runs from {span}."
        raise InputError("too_few_periods", detail, "/intervention")
    before = counts.seen & counts.treated & ~after
    _check_enough(counts, before, " before the intervention", "/intervention")
    if (unknown := after.any(axis=0) & ~before.any(axis=0)).any():
        detail = f"The series {quoted(counts.labels[unknown.argmax()])} has no data before the intervention."
        raise InputError("too_few_periods", f"{detail} Leave it out.", "/intervention")
    return replace(counts, findings=(*counts.findings, *_split_period(counts, start, times)))


def _cautions(counts: Counts, known: Bools) -> Iterator[Finding]:
    clock, gaps = counts.clock, ~known
    if clock.has_week_codes:
        # Many calendars give every year 52 weeks.
        gaps &= (np.array(clock.times(np.arange(counts.periods))) % 100 != 53)[:, None]
    if gaps.any():
        period, series = np.argwhere(gaps)[0]
        whose = "" if counts.spec.by is None else f" of {quoted(counts.labels[series])}"
        yield Finding(
            code="gaps",
            severity="warning",
            detail=f"There is no row, or no complete one, for {counted(int(gaps.sum()), 'period')}, the "
            f"first being {clock.label(period)}{whose}. They count as unobserved, not as eventless.",
            advice="If nothing happened in them, add them with a count of 0.",
        )
    if (
        clock.timeline.per_year
        and clock.timeline.per_year > 1
        and counts.periods < 2 * int(clock.timeline.per_year)
    ):
        yield Finding(
            code="short_series",
            severity="info",
            detail="The series covers less than two years, so its season is hard to tell from its trend.",
            advice="Add earlier data if there are any.",
        )


def read_counts(table: pl.DataFrame, spec: TimeSeriesSpec) -> Counts:
    """Raises InputError for anything wrong with the spec, or with the table for this spec."""
    check_spec(spec)
    for pointer, name in spec.columns().items():
        (named_column if name in spec.predictors else any_column)(table, name, pointer)
    with pointing("time"):
        clock, periods, findings = read_clock(table.get_column(spec.time).alias("time"), spec)
    names, series = _series(table, spec.by)
    shape = max(clock.timeline.count, 0), len(names)
    if shape[0] * shape[1] > MOST_COUNTS:
        detail = f"{shape[1]:,} series of {shape[0]:,} periods pass the limit of {MOST_COUNTS:,} counts."
        raise InputError("too_many_periods", f"{detail} Use longer periods, or only the later years.", "/by")

    cells = periods * len(names) + series
    predictors = table_of((n, table.get_column(n)) for n in spec.predictors)
    events = np.zeros(shape)
    sizes = np.ones(shape)
    rows = np.zeros(shape, np.int64)
    known = np.ones(shape, bool)
    if spec.count is None:
        events += np.bincount(cells[periods >= 0], minlength=events.size).reshape(shape)
        findings += silence_findings(clock, events, [label(name) for name in names])
    else:
        _refuse_repeats(cells, periods, clock)
        given = _amounts(table, spec)
        absent = [*np.isnan(given), *(each.is_null().to_numpy() for each in predictors)]
        known[:] = False
        known.flat[cells], rows.flat[cells] = ~np.any(absent, axis=0), np.arange(table.height)
        events.flat[cells], sizes.flat[cells] = given
    # A period with nothing at risk says nothing, and is no gap in the record either.
    seen = known & (sizes > 0)
    events, sizes = np.where(seen, events, 0), np.where(seen, sizes, 0)
    counts = Counts(spec, clock, names, seen, events, sizes, rows, predictors, ())
    _check_enough(counts, seen, "", "/time")
    if not (has_data := seen.any(axis=0)).all():
        detail = (
            f"The series {quoted(counts.labels[has_data.argmin()])} has no period with data. Leave it out."
        )
        raise InputError("too_few_periods", detail, "/by")
    # Rows that wait for their counts at the end are no part of the record, so a forecast starts with them.
    end = int(np.flatnonzero(seen.any(axis=1))[-1]) + 1
    counts = replace(counts, seen=seen[:end], events=events[:end], sizes=sizes[:end], rows=rows[:end])
    counts = replace(counts, findings=(*findings, *_cautions(counts, known[:end])))
    return _with_intervention(counts, table.get_column(spec.time).alias(""))


def counts_of(job: Parent) -> Counts:
    def build() -> tuple[Counts, float]:
        counts = read_counts(job.table(), TimeSeriesSpec.model_validate(job.model))
        return counts, 25 * counts.seen.size + counts.predictors.estimated_size()

    return job.results.remember("counts", build)
