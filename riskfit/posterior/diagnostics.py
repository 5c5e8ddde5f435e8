"""Whether a fit's draws can be trusted, in figures and in plain words."""

from collections.abc import Iterator, Sequence

import numpy as np
from pydantic import Field

from riskfit.draws import Draws
from riskfit.findings import Finding, gravest_first
from riskfit.jobs import Failure
from riskfit.posterior.convergence import (
    LIMIT_DIVERGENT_SHARE,
    LIMIT_ESS,
    LIMIT_RHAT,
    TARGET_ESS,
    TARGET_RHAT,
    Convergence,
)
from riskfit.records import Record, finite

# Causes before their symptoms: a failure gives the advice of the first that applies.
_SAMPLING_CODES = ("stuck", "divergences", "high_rhat", "low_ess")
_SIMPLIFY = "drop terms that the data say little about or give them tighter priors"


class Diagnostics(Record):
    converged: bool = Field(description="False where the job failed as `not_converged`.")
    targets_met: bool = Field(
        description=f"R-hat is at most {TARGET_RHAT}, but for chance among hundreds of parameters. "
        f"ESS is at least {TARGET_ESS}, and no draw diverged."
    )
    max_rhat: float | None = Field(description="The worst R-hat. Near 1, the chains agree.")
    min_ess_bulk: float | None = Field(description="The fewest effective draws for any parameter's centre.")
    min_ess_tail: float | None = Field(description="The fewest effective draws for any parameter's limits.")
    divergences: int = Field(description="In how many draws the sampler lost its way.")
    draws: int = Field(description="Over all chains.")
    retries: list[str] = Field(description="What the engine did beyond its first run.")
    findings: list[Finding] = Field(
        description="What was found about the draws, data and model, gravest first."
    )


def _sampling_findings(draws: Draws, convergence: Convergence, divergences: int) -> Iterator[Finding]:
    if (is_high := convergence.high_rhat).any():
        at = np.argmax(np.where(is_high, convergence.rhat, 0))
        worst, rhat = draws.names[at], convergence.rhat[at]
        yield Finding(
            code="high_rhat",
            severity="critical" if rhat > LIMIT_RHAT else "warning",
            detail=f"The sampler's independent runs disagree on {is_high.sum()} of "
            f"{len(draws.names)} parameters, most of all on {worst} (R-hat is {rhat:.3f} and "
            f"should be at most {TARGET_RHAT}).",
            advice=f"Fit again with a larger `sampler.draws`. If that does not help, {_SIMPLIFY}.",
        )
    if convergence.min_ess == 0:
        yield Finding(
            code="stuck",
            severity="critical",
            detail=f"The draws of {draws.names[np.nanargmin(convergence.ess_bulk)]} never move or are not "
            "finite, so they say nothing of its uncertainty.",
            advice="Check whether the predictors or groups give the response exactly, as a copy of it would, "
            "and whether a prior is extremely narrow or wide.",
        )
    elif convergence.min_ess < TARGET_ESS:
        worst = draws.names[np.nanargmin(np.minimum(convergence.ess_bulk, convergence.ess_tail))]
        yield Finding(
            code="low_ess",
            severity="critical" if convergence.min_ess < LIMIT_ESS else "warning",
            detail=f"The {draws.count:,} draws of {worst} are worth only {int(convergence.min_ess)} "
            f"independent ones, so its interval is imprecise (at least {TARGET_ESS} are wanted).",
            advice="Fit again with a larger `sampler.draws`.",
        )
    if divergences:
        yield Finding(
            code="divergences",
            severity="critical" if divergences / draws.count > LIMIT_DIVERGENT_SHARE else "warning",
            detail=f"The sampler lost its way in {divergences:,} of {draws.count:,} draws (divergences), so "
            "it may have missed some plausible values.",
            advice=f"More draws will not cure this: {_SIMPLIFY}.",
        )


def diagnose(
    draws: Draws,
    convergence: Convergence,
    findings: Sequence[Finding] = (),
    divergences: int = 0,
    retries: Sequence[str] = (),
) -> Diagnostics:
    """`findings` are those about the data and the model. They join the sampler's, gravest first."""
    return Diagnostics(
        converged=convergence.is_usable(divergences / draws.count),
        targets_met=convergence.meets_targets(divergences),
        max_rhat=finite(convergence.max_rhat) or None,
        min_ess_bulk=finite(convergence.min_ess_bulk),
        min_ess_tail=finite(convergence.min_ess_tail),
        divergences=divergences,
        draws=draws.count,
        retries=list(retries),
        findings=gravest_first([*_sampling_findings(draws, convergence, divergences), *findings]),
    )


def failure(diagnostics: Diagnostics) -> Failure | None:
    """Returns the reason why a job with these diagnostics fails, if it does."""
    if diagnostics.converged:
        return None
    causes = [f for f in diagnostics.findings if f.code in _SAMPLING_CODES and f.severity == "critical"]
    causes.sort(key=lambda cause: _SAMPLING_CODES.index(cause.code))
    detail = " ".join(["The fit did not converge.", *(cause.detail for cause in causes), causes[0].advice])
    return Failure(code="not_converged", detail=detail)
