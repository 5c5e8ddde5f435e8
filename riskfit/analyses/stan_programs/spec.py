"""What a job that runs a program is asked."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue

from riskfit.jobs import JobSpec
from riskfit.records import Request

Data = dict[str, JsonValue]
DATA = (
    "For each variable of the program's data block: a number, an array, or a string that is an expression "
    "over the dataset. A list of expressions gives a matrix its columns."
)


class StanOptions(Request):
    """Stan's options, by cmdstanpy's names. The seed, chains and draws are the job's `sampler`."""

    iter_warmup: int = Field(1000, ge=20, le=100_000, description="Iterations of warm-up in each chain.")
    adapt_delta: float = Field(
        0.8, gt=0, lt=1, description="The acceptance rate to aim for. Higher means smaller, safer steps."
    )
    max_treedepth: int = Field(10, ge=1, le=20, description="A draw takes up to 2 to this power of steps.")
    thin: int = Field(1, ge=1, le=1000, description="Run each chain so many times as long as is kept.")
    metric: Literal["diag_e", "dense_e", "unit_e"] = Field(
        "diag_e", description="`dense_e` suits a few parameters that are strongly correlated."
    )
    step_size: float = Field(1.0, gt=0, description="The step from which warm-up starts.")
    inits: Annotated[float, Field(ge=0)] | Data = Field(
        2.0,
        description="Chains start within this distance of zero on Stan's unconstrained scale. Or else give "
        "starting values for some parameters, by name.",
    )
    retry: Literal["if_unusable", "until_targets", "never"] = Field(
        "if_unusable",
        description="When to sample again with smaller steps or longer chains: if the job would otherwise "
        "fail, whenever a target of convergence is missed, or never.",
    )


class StanSpec(JobSpec):
    """A registered Stan program, with its data."""

    kind: Literal["stan"] = Field("stan", description="The kind of job.")
    program: str = Field(description="The ID of a registered program.")
    data: Data = Field({}, description=f"{DATA} A size that is left out is worked out from the rest.")
    indices: dict[str, list[str]] = Field(
        {},
        description="For each variable that is made from labels: the label of index 1, of 2 and so on. "
        "By default they are sorted.",
    )
    outcome: str | None = Field(
        None,
        description="The variable of the data that `log_lik` scores. Jobs can be compared only if its values "
        "are the same. By default it is read from the program.",
    )
    options: StanOptions = Field(StanOptions(), description="Stan's sampler options.")
