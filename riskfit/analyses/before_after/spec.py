"""What a caller asks of a before-and-after study."""

from typing import Literal

from pydantic import Field

from riskfit.records import Request


class BeforeAfterSpec(Request):
    kind: Literal["before_after"] = "before_after"
    formula: str = Field(
        description="The count and its predictors, without the treatment. Site and period effects are added.",
        examples=["crashes ~ speed_limit + offset(log(traffic))"],
    )
    site: str = Field(description="The column that names the site.")
    time: str = Field(description="The column of periods: numbers, dates, months, or `before` and `after`.")
    treated: str = Field(
        description="The column that is 1 or true in the periods when a site had the measure."
    )
    family: Literal["negbinomial", "poisson", "beta_binomial", "binomial"] | None = Field(
        default=None, description="By default negbinomial, or beta_binomial where the formula has trials()."
    )
    priors: dict[str, str] = Field(default_factory=dict, max_length=5000, description="As for a regression.")
    missing: Literal["error", "level", "drop"] = Field(
        default="error", description="As for a regression, for the formula's columns."
    )
