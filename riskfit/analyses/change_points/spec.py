"""What a caller asks of a change-point job."""

from typing import Literal

from pydantic import Field, StrictInt

from riskfit.records import Request

MAX_CHANGES = 12

FamilyName = Literal["poisson", "negbinomial", "binomial", "beta_binomial"]


class ChangePriors(Request):
    rate: str | None = Field(
        None, description="Of each segment's rate; which distribution depends on the family."
    )
    shape: str | None = Field(None, description="For `negbinomial`: `inv_gamma(a, b)`.")
    phi: str | None = Field(None, description="For `beta_binomial`: `inv_gamma(a, b)`.")
    trend: str = Field(
        "logistic(0, 1)", description="Of a trend's whole rise and its bend, on the link scale."
    )
    p_change: float = Field(0.15, gt=0, lt=1, description="That there is any abrupt change.")
    p_trend: float = Field(0.15, gt=0, lt=1, description="That there is a steady trend instead.")


class ChangePointSpec(Request):
    kind: Literal["change_point"] = "change_point"
    time: str = Field(description="A column of years, other numbers or dates, with one row for each.")
    count: str = Field(description="The column of events.")
    exposure: str | None = Field(None, description="A column such as hours flown; rates are per unit of it.")
    trials: str | None = Field(None, description="The column that the events are out of.")
    family: FamilyName | None = Field(
        None, description="By default `negbinomial`, or `beta_binomial` with trials."
    )
    changes: StrictInt | Literal["auto"] = "auto"
    max_changes: int | None = Field(None, ge=1, le=MAX_CHANGES, description="The most that `auto` weighs: 5.")
    missing: Literal["error", "drop"] = "error"
    priors: ChangePriors = ChangePriors()
