"""Each parameter's estimate, with how well the sampler measured it."""

from collections.abc import Mapping, Sequence

from pydantic import Field

from riskfit.draws import Draws
from riskfit.errors import InputError, suggestion
from riskfit.findings import Finding
from riskfit.jobs import Stored
from riskfit.posterior.chunks import chunks, map_pieces
from riskfit.posterior.convergence import Convergence
from riskfit.posterior.estimates import DEFAULT_INTERVAL, Estimate, Interval, estimates
from riskfit.posterior.stored import stored_draws
from riskfit.records import Record, finite


class ParameterSummary(Estimate):
    name: str
    class_: str = Field(alias="class")
    mcse_mean: float | None = Field(
        description="The error in `mean` that comes from having only so many draws."
    )
    rhat: float | None
    ess_bulk: float | None
    ess_tail: float | None


class Summary(Record):
    rows_used: int
    parameters: list[ParameterSummary]
    findings: list[Finding]


def summarise(
    draws: Draws,
    classes: Mapping[str, str],
    convergence: Convergence,
    rows_used: int,
    findings: Sequence[Finding],
    threads: int = 1,
) -> Summary:
    """`classes` gives each parameter's class, and `findings` are those of the diagnostics."""
    pieces = [draws.values[chunk].reshape(-1, draws.count) for chunk in chunks(len(draws.names), draws.count)]
    found = [estimate for piece in map_pieces(estimates, pieces, threads) for estimate in piece]
    quality = {name: list(map(finite, figures)) for name, figures in vars(convergence).items()}
    parameters = [
        {"name": name, "class": classes[name], **vars(estimate), **{key: quality[key][at] for key in quality}}
        for at, (name, estimate) in enumerate(zip(draws.names, found, strict=True))
    ]
    return Summary.model_validate({"rows_used": rows_used, "parameters": parameters, "findings": findings})


def read_summary(
    stored: Stored, classes: Sequence[str] = (), interval: Interval = DEFAULT_INTERVAL
) -> Summary:
    """The stored summary, for some classes (all where none is named) and with any interval."""
    document = stored.document("summary")
    parameters = document["parameters"]
    known = dict.fromkeys(parameter["class"] for parameter in parameters)
    for name in classes:
        if name not in known:
            raise InputError(
                "unknown_class", f"No parameter has the class '{name}'.{suggestion(name, known)}"
            )
    if classes:
        parameters = [parameter for parameter in parameters if parameter["class"] in classes]
    if (interval.level, interval.interval) != (DEFAULT_INTERVAL.level, DEFAULT_INTERVAL.interval):
        names, read = [parameter["name"] for parameter in parameters], stored_draws(stored)
        found = [
            each for part in chunks(len(names), 1, 256) for each in estimates(read(names[part]), interval)
        ]
        parameters = [old | vars(new) for old, new in zip(parameters, found, strict=True)]
    return Summary.model_validate(document | {"parameters": parameters})
