"""Each parameter's estimate, with how well the sampler measured it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import Field

from riskfit.arrays import Floats, Singles
from riskfit.draws import Draws
from riskfit.errors import InputError, suggestion
from riskfit.findings import Finding
from riskfit.jobs import Stored
from riskfit.posterior.chunks import chunks, map_pieces
from riskfit.posterior.convergence import Convergence
from riskfit.posterior.estimates import DEFAULT_INTERVAL, Estimate, Interval, estimate_figures, estimates
from riskfit.posterior.imputations import OWED_TO_GAPS
from riskfit.posterior.stored import stored_draws
from riskfit.records import Record

_QUALITY = ("mcse_mean", "rhat", "ess_bulk", "ess_tail")
# So few are summarised before threads would repay their cost.
_FEW_PIECES = 16


class ParameterSummary(Estimate):
    name: str = Field(description="Such as `b_treated` or `r_site[S001,Intercept]`.")
    class_: str = Field(
        alias="class", description="Such as `b` for a coefficient, or `r` for a group effect."
    )
    label: str | None = Field(
        None,
        exclude_if=lambda label: label is None,
        description="In a Stan program whose indices came from labels: its name with those, as in "
        "`a[Boeing]`.",
    )
    mcse_mean: float | None = Field(
        description="The error in `mean` that comes from having only so many draws."
    )
    rhat: float | None = Field(description="Near 1, the chains agree. Null if it never varies.")
    ess_bulk: float | None = Field(description="How many independent draws these are worth for its centre.")
    ess_tail: float | None = Field(description="How many independent draws these are worth for its limits.")
    owed_to_gaps: float | None = Field(None, description=OWED_TO_GAPS)


class Summary(Record):
    rows_used: int = Field(description="How many of the dataset's rows were fitted.")
    parameters: list[ParameterSummary] = Field(description="Coefficients are on the scale of the link.")
    findings: list[Finding] = Field(description="What to know before relying on this answer.")


def summarise(
    draws: Draws,
    classes: Mapping[str, str],
    convergence: Convergence,
    rows_used: int,
    findings: Sequence[Finding],
    threads: int = 1,
    owed_to_gaps: Floats | None = None,
) -> dict[str, Any]:
    """Returns a `Summary` as a document. `findings` are those of the diagnostics."""

    def figures(piece: Floats | Singles) -> Floats:
        return estimate_figures(piece.reshape(-1, draws.count), DEFAULT_INTERVAL)

    pieces = [part[chunk] for part in draws.parts for chunk in chunks(len(part), draws.count)]
    threads = threads if len(pieces) > _FEW_PIECES else 1
    quality = [getattr(convergence, name) for name in _QUALITY]
    quality.append(np.full(len(draws.names), np.nan) if owed_to_gaps is None else owed_to_gaps)
    table = np.column_stack([np.concatenate(list(map_pieces(figures, pieces, threads))), *quality])
    # Records would take longer than the arithmetic, for thousands of parameters.
    keys = (*Estimate.model_fields, *_QUALITY, "owed_to_gaps", "name", "class")
    rows = zip(np.where(np.isfinite(table), table, np.array(None)).tolist(), draws.names, strict=True)
    parameters = [dict(zip(keys, (*row, name, classes[name]), strict=True)) for row, name in rows]
    document = Summary(rows_used=rows_used, parameters=[], findings=list(findings)).model_dump(mode="json")
    return document | {"parameters": parameters}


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
        parameters = [
            old if old["median"] is None else old | vars(new)
            for old, new in zip(parameters, found, strict=True)
        ]
    return Summary.model_validate(document | {"parameters": parameters})
