"""What `/sensitivity` takes and gives."""

from typing import Literal

from pydantic import Field, PositiveFloat

from riskfit.findings import Finding
from riskfit.records import Record, Request

Diagnosis = Literal["prior_data_conflict", "weak_likelihood"]


class Baseline(Request):
    """What a refit is held against: figures from its parent's summary."""

    job: str = Field(description="The parent's ID.")
    same_data: bool = Field(description="Whether both were fitted to the same data.")
    parameters: dict[str, tuple[float, PositiveFloat, float]] = Field(
        description="Each one's mean, SD and MCSE."
    )


class ParentShift(Record):
    parent_mean: float = Field(description="Its posterior mean in the parent.")
    parent_sd: float = Field(description="Its posterior standard deviation in the parent.")
    difference: float = Field(description="This job's mean minus the parent's.")
    mcse: float = Field(description="The error in `difference` that comes from having only so many draws.")
    in_sds: float = Field(description="`difference` over `parent_sd`.")


class ParameterSensitivity(Record):
    name: str = Field(description="As in the summary.")
    class_: str = Field(alias="class", description="As in the summary.")
    mean: float | None = Field(description="Its posterior mean.")
    sd: float | None = Field(description="Its posterior standard deviation.")
    prior: float | None = Field(description="How fast its posterior changes with the priors' strength.")
    likelihood: float | None = Field(description="The same for the data. Null under `prior_only`.")
    diagnosis: Diagnosis | None = Field(
        description="Null where the priors matter little, a default does only its job, or nothing is known."
    )
    shift: ParentShift | None = Field(description="For a refit, where its parent has this parameter too.")


class Reweighting(Record):
    """How well the draws stand in for those under a slightly stronger or weaker prior, or likelihood."""

    pareto_k: float | None = Field(description="How heavy the weights' tail is. Above 0.7 is too heavy.")
    effective_share: float | None = Field(description="Of the draws, after reweighting.")
    reliable: bool = Field(description="Whether the reweighted draws can be trusted.")


class Sensitivity(Record):
    threshold: float = Field(description="From here on, a sensitivity counts.")
    reliable: bool = Field(description="False where the draws allow no diagnosis.")
    prior_weights: Reweighting = Field(description="How well the priors could be varied.")
    likelihood_weights: Reweighting | None = Field(
        description="The same for the data. Null under `prior_only`."
    )
    parent: str | None = Field(description="The job that shifts are measured from.")
    parameters: list[ParameterSensitivity] = Field(description="How much each depends on the priors.")
    findings: list[Finding] = Field(
        description="The fit's, and then what this analysis found about the priors."
    )
