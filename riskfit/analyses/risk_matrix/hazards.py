"""What a caller says about hazards, and about the matrix to place them on."""

from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from riskfit.analyses.classifiers.columns import label_of
from riskfit.posterior.estimates import Interval
from riskfit.records import Request

MAX_HAZARDS = 200
PROBABILITIES = {1: "extremely improbable", 2: "improbable", 3: "remote", 4: "occasional", 5: "frequent"}
SEVERITIES = {"A": "catastrophic", "B": "hazardous", "C": "major", "D": "minor", "E": "negligible"}

_SOURCES = [{"probability"}, {"rate"}, {"events", "exposure"}, {"events", "trials"}, {"job", "row"}]
_JOB_OPTIONS = {"type", "new_groups", "label"}


def _by_name(given: Any, names: dict[Any, str]) -> Any:
    """Finds a level by its key or its name, ignoring case. Returns None if there is no such level."""
    text = str(given).strip().lower().replace("_", " ").removesuffix(".0")
    return next((key for key, name in names.items() if text in (str(key).lower(), name)), None)


class Hazard(Request):
    """Give one of: `probability`; `rate`; `events` with `exposure` or `trials`; `job` with `row`."""

    name: str | None = Field(None, max_length=500)
    severity: Literal["A", "B", "C", "D", "E"] = Field(description="A is catastrophic, and E negligible.")
    probability: int | None = Field(
        None, ge=1, le=5, description="A level: 1 is extremely improbable, 5 frequent."
    )
    rate: float | None = Field(None, ge=0, description="A known chance or rate, in the thresholds' unit.")
    events: int | None = Field(None, ge=0, le=10**12)
    exposure: float | None = Field(None, gt=1e-30, lt=1e30, description="In the thresholds' unit.")
    trials: int | None = Field(None, ge=1, le=10**15)
    job: str | None = Field(None, description="A fitted job's ID or alias.")
    row: dict[str, Any] | None = Field(None, description="What that job predicts for.")
    type: Literal["rate", "mean"] = Field(
        "rate", description="The prediction to hold against the thresholds."
    )
    new_groups: Literal["error", "sample", "typical"] = "error"
    label: str | None = Field(None, description="For a classifier: the class that is the hazard.")

    @field_validator("severity", mode="before")
    @classmethod
    def _read_severity(cls, given: Any) -> str:
        if severity := _by_name(given, SEVERITIES):
            return severity
        raise ValueError(f"Give a letter from A to E, or one of {', '.join(SEVERITIES.values())}")

    @field_validator("probability", mode="before")
    @classmethod
    def _read_probability(cls, given: Any) -> int | None:
        # Were fractions taken here too, 1 would mean both "certain" and "extremely improbable".
        if (level := _by_name(given, PROBABILITIES)) or given is None:
            return level
        raise ValueError("Give a level from 1 (least likely) to 5 (most). A chance like 0.001 is a `rate`")

    @field_validator("label", mode="before")
    @classmethod
    def _read_label(cls, given: Any) -> Any:
        return label_of(given) if isinstance(given, int | float) else given

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        given = self.model_dump(exclude_defaults=True).keys() - {"name", "severity"}
        if (given - _JOB_OPTIONS if self.job else given) not in _SOURCES:
            raise ValueError(
                "Give just one of: `probability`; `rate`; `events` with `exposure` or `trials`; "
                f"`job` with `row`. This hazard has {', '.join(sorted(given)) or 'none'}"
            )
        if self.events and self.trials and self.events > self.trials:
            raise ValueError(f"events ({self.events}) cannot be more than trials ({self.trials})")
        return self


class RiskMatrixQuestion(Interval):
    hazards: list[Hazard] = Field(max_length=MAX_HAZARDS)
    thresholds: list[Annotated[float, Field(gt=0)]] | None = Field(
        None,
        min_length=4,
        max_length=4,
        description="The rates at which levels 2, 3, 4 and 5 begin. By default 1e-9, 1e-7, 1e-5 and 1e-3.",
    )
    zones: dict[Annotated[str, Field(min_length=1, max_length=100)], list[str]] = Field(
        {}, max_length=25, description='Cells by zone, such as {"intolerable": ["3B"]}. By default ICAO\'s.'
    )

    @field_validator("thresholds")
    @classmethod
    def _rise(cls, thresholds: list[float] | None) -> list[float] | None:
        if thresholds and any(lower >= upper for lower, upper in pairwise(thresholds)):
            raise ValueError(
                "Each must be above the one before, from where level 2 begins to where level 5 does"
            )
        return thresholds
