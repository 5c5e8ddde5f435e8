"""What a caller asks of a time series, and the checks that need no table."""

from datetime import date
from typing import Literal

from pydantic import Field

from riskfit.errors import InputError
from riskfit.jobs import JobSpec
from riskfit.model.spec import Label
from riskfit.tables.periods import Period
from riskfit.wording import quoted

MOST_PREDICTORS = 20
LAST_DAY = date(2999, 12, 31)


class TimeSeriesSpec(JobSpec):
    kind: Literal["time_series"] = Field(
        "time_series", description="Models counts over time, for forecasts, alarms and a rule's impact."
    )
    time: str = Field(description="A column of dates, months, years or period numbers.")
    count: str | None = Field(None, description="The column of events. Without it, each row is one event.")
    exposure: str | None = Field(None, description="A column such as hours worked.")
    trials: str | None = Field(None, description="The column that the events are out of.")
    every: Period | None = Field(None, description="The period for which events are counted.")
    until: date | None = Field(None, description="The last day that a list of events covers.")
    cycle: int | None = Field(
        None, ge=2, le=1000, description="The length of a season, for numbered periods."
    )
    by: str | None = Field(None, description="A column of related series, which borrow strength.")
    predictors: list[str] = Field(default_factory=list, description="Columns of numbers or categories.")
    intervention: int | float | str | None = Field(None, description="The first time of a new rule.")
    treated: list[Label] | None = Field(
        None, min_length=1, max_length=5000, description="The series that it reached. The rest are controls."
    )

    def columns(self) -> dict[str, str]:
        """Returns each column that is named, by its place in the spec."""
        roles = {f"/{role}": getattr(self, role) for role in ("time", "count", "exposure", "trials", "by")}
        roles |= {f"/predictors/{at}": name for at, name in enumerate(self.predictors)}
        return {pointer: name for pointer, name in roles.items() if name is not None}

    @property
    def size(self) -> str | None:
        return self.exposure if self.trials is None else self.trials


def check_spec(spec: TimeSeriesSpec) -> None:
    faults = {
        "/exposure": (
            spec.exposure is not None and spec.trials is not None,
            "Give `trials` (the events are some of them) or `exposure` (time or distance at risk), not both.",
        ),
        "/count": (
            spec.count is None and (spec.size is not None or spec.predictors),
            "Exposure, trials and predictors belong to periods, so they need one row for each period and a "
            "`count`. Total the events with POST /v1/datasets/{id}/derive, and join them on.",
        ),
        "/until": (
            spec.until and spec.count is not None,
            "`until` is for a list of events, with no `count`.",
        ),
        "/treated": (
            spec.treated and (spec.by is None or spec.intervention is None),
            "`treated` names the series of `by` that an `intervention` reached, so it needs both.",
        ),
        "/predictors": (
            len(spec.predictors) > MOST_PREDICTORS,
            f"Give at most {MOST_PREDICTORS} predictors.",
        ),
    }
    for pointer, (is_faulty, detail) in faults.items():
        if is_faulty:
            raise InputError("invalid_model", detail, pointer)
    if spec.until and spec.until > LAST_DAY:
        raise InputError("invalid_value", f"`until` can be no later than {LAST_DAY}.", "/until")
    seen = set()
    for pointer, name in spec.columns().items():
        if name in seen:
            raise InputError(
                "invalid_model", f"{quoted(name)} is named twice. A column has one role.", pointer
            )
        seen.add(name)
