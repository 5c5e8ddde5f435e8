"""Sensitivities and shifts in plain words, with the refit that would settle them.

Only the caller's priors are blamed, and any default that does more than bound what the data leave open. An
SD near zero, for one, is sensitive to its prior in any sound fit, and no answer depends on it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from riskfit.analyses.regression.checks.remedies import changed
from riskfit.analyses.regression.sensitivity.power_scaling import PriorTerm, intercept_shifts, prior_terms
from riskfit.analyses.regression.sensitivity.result import Baseline, ParameterSensitivity
from riskfit.codes import FindingCode
from riskfit.draws import DrawReader
from riskfit.findings import Finding
from riskfit.model.build import build_design
from riskfit.model.design import Design
from riskfit.model.distributions import LARGEST, SMALLEST, prior_text
from riskfit.model.layout import POOLED_CLASSES, Prior
from riskfit.wording import listed

# The SD of a prior's log density over the draws bounds how many SDs it can move any parameter's mean. Where
# the data say nothing, that is about 1 for any default. It is more only where they push against the prior.
_STRAINED = 2.0
# Below this SD, a prior cannot bring any parameter's sensitivity to the threshold.
_IDLE = 0.02
# A coefficient's posterior SD over its prior's scale, from which the data have added little.
_UNINFORMED = 0.4
_WIDENING = 3
_NOTABLE_SDS, _BEYOND_NOISE = 0.5, 4
_MOST_TRACED = 200
# This share of the draws lies within so many SDs of a bound that cuts about a twentieth off a normal.
_PILED, _NEAR_SDS = 0.03, 0.25
_MEANINGS: dict[FindingCode, str] = {
    "prior_data_conflict": "The priors and the data may disagree about {}: both pull on the estimate, "
    "so other priors would move it.",
    "weak_likelihood": "The data say little about {}, so the estimate comes largely from the priors.",
}
UNRELIABLE = Finding(
    code="unreliable_sensitivity",
    severity="warning",
    detail="A few draws take most of the weight when the priors or the likelihood are made slightly "
    "stronger or weaker, so these sensitivities cannot be trusted and no diagnosis is given.",
    advice="Refit under other priors with `POST /refits`, and read the shifts in that job's `/sensitivity`.",
)


@dataclass(frozen=True)
class Suspects:
    scaled: Sequence[PriorTerm] = ()  # the caller's, and the defaults that the data contradict
    deciding: Sequence[PriorTerm] = ()  # the defaults of the mean's coefficients that the data leave open


def _is_strained(term: PriorTerm, read: DrawReader) -> bool:
    """A density depends on its scale, so a positive parameter must be strained as a logarithm too."""
    if not term.log_density.std() >= _STRAINED:
        return False
    values = read([term.key])[0]
    is_positive = not term.key.startswith("b_") and (values > 0).all()
    return not is_positive or bool((term.log_density + np.log(values)).std() >= _STRAINED)


def suspect_priors(
    design: Design, table: pl.DataFrame, terms: Sequence[PriorTerm], read: DrawReader
) -> Suspects:
    """Finds the priors that may be blamed. A stored spec includes the defaults, so they are remade."""
    if sum(term.log_density.std() for term in terms) < _IDLE:
        return Suspects()
    unstated = design.spec.model_copy(update={"priors": {}})
    plain = build_design(table, unstated, design.variables, design.areas).design.layout
    defaults = {term.key: term.prior for term in prior_terms(plain, read)}
    slopes = {each.name for each in design.layout.predictors[0].coefficients}
    scaled, deciding = [], []
    # A horseshoe is meant to decide what the data leave open.
    shrinking = {each.horseshoe.scale.name for each in design.layout.predictors if each.horseshoe}
    for term in (each for each in terms if each.key not in shrinking):
        if term.prior != defaults.get(term.key) or _is_strained(term, read):
            scaled.append(term)
        elif term.key in slopes and read([term.key]).std() >= _UNINFORMED * term.prior.arguments[-1]:
            deciding.append(term)
    return Suspects(scaled, deciding)


def _widened(prior: Prior) -> Prior:
    *others, scale = prior.arguments
    if prior.distribution == "lkj":
        arguments = [1.0]
    elif prior.distribution == "beta":
        arguments = [1 + (each - 1) / _WIDENING**2 for each in prior.arguments]
    elif prior.distribution in ("exponential", "gamma", "inv_gamma"):
        arguments = [max(each / _WIDENING, SMALLEST) for each in prior.arguments]
    else:
        return prior.model_copy(
            update={"arguments": (*others, min(float(f"{scale * _WIDENING:.6g}"), LARGEST))}
        )
    return prior.model_copy(update={"arguments": tuple(float(f"{each:.3g}") for each in arguments)})


def _culprits(names: Sequence[str], terms: Sequence[PriorTerm], read: DrawReader) -> list[PriorTerm]:
    """For each parameter, the prior that does most to move its mean or its variance."""
    draws, densities = read(names[:_MOST_TRACED]), np.stack([term.log_density for term in terms])
    scores = (draws - draws.mean(axis=1, keepdims=True)) / draws.std(axis=1, keepdims=True)
    densities -= densities.mean(axis=1, keepdims=True)
    pulls = np.hypot(scores @ densities.T, scores**2 @ densities.T / 2)
    return [terms[position] for position in np.unique(pulls.argmax(axis=1))]


def scaling_findings(
    design: Design, parameters: Sequence[ParameterSensitivity], suspects: Suspects, read: DrawReader
) -> Iterator[Finding]:
    """Group effects and smooths' weights follow their SDs, so they go unmentioned."""
    for code, meaning in _MEANINGS.items():
        flagged = [
            each for each in parameters if each.diagnosis == code and each.class_ not in POOLED_CLASSES
        ]
        if names := [each.name for each in sorted(flagged, key=lambda each: -(each.prior or 0))]:
            culprits = _culprits(names, [*suspects.scaled, *suspects.deciding], read)
            wider = {term.key: prior_text(_widened(term.prior)) for term in culprits}
            # Where a default decides a coefficient, the fit's own findings have named the cause.
            is_known = set(names) <= {term.key for term in suspects.deciding}
            yield Finding(
                code=code,
                severity="info" if is_known else "warning",
                detail=meaning.format(listed(names)),
                advice="If those priors hold real knowledge, keep them and say so. Otherwise fit "
                f"`next_model`, which widens the prior of {listed(wider)}, and see what changes.",
                next_model=changed(design, priors=design.spec.priors | wider),
            )


def bound_findings(design: Design, read: DrawReader) -> Iterator[Finding]:
    """Powers leave a uniform as it is, so it is judged by whether the draws pile up against its bounds."""
    layout = design.layout
    shifts, anywhere = intercept_shifts(layout, read), (-np.inf, np.inf)
    slopes = [(each, anywhere) for p in layout.predictors for each in (p.intercept, *p.coefficients) if each]
    pressed = []
    for parameter, limits in [*slopes, *layout.limited()]:
        if parameter.prior.distribution == "uniform":
            values = read([parameter.name])[0] + shifts.get(parameter.name, 0)
            walls = [each for each in parameter.prior.bounds if limits[0] < each < limits[1]]
            if any(np.mean(np.abs(values - wall) < _NEAR_SDS * values.std()) > _PILED for wall in walls):
                pressed.append(parameter.name)
    if pressed:
        others = {key: prior for key, prior in design.spec.priors.items() if not prior.startswith("uniform")}
        yield Finding(
            code="prior_data_conflict",
            severity="warning",
            detail=f"The estimate of {listed(pressed)} reaches a limit of its uniform prior, so that limit "
            "decides part of the answer.",
            advice="If values past the limit are impossible, keep it and say so. Otherwise fit `next_model`, "
            "which has the default priors in place of the uniform ones.",
            next_model=changed(design, priors=others),
        )


def shift_findings(parameters: Sequence[ParameterSensitivity], baseline: Baseline) -> Iterator[Finding]:
    moved = [
        (each, each.shift)
        for each in parameters
        if each.shift
        and abs(each.shift.in_sds) >= _NOTABLE_SDS
        and abs(each.shift.difference) >= _BEYOND_NOISE * each.shift.mcse
    ]
    if moved:
        most, shift = max(moved, key=lambda pair: abs(pair[1].in_sds))
        yield Finding(
            code="refit_shift",
            severity="warning" if baseline.same_data else "info",
            detail=f"{len(moved):,} of {len(parameters):,} parameters moved by at least half their SD in the "
            f"parent. '{most.name}' moved most, from {shift.parent_mean:.3g} to {most.mean:.3g} "
            f"({abs(shift.in_sds):.1f} SDs).",
            advice="These estimates depend on the choice of priors. Report both fits, or justify the choice."
            if baseline.same_data
            else "The data differ from the parent's, so this need not be the priors' doing.",
        )
