"""Each parameter's sensitivity to the priors and the data and, for a refit, its shift from the parent."""

from collections.abc import Sequence
from math import hypot

import numpy as np
import polars as pl

from riskfit.analyses.regression.free_scale import shared_names
from riskfit.analyses.regression.sensitivity.advice import (
    UNRELIABLE,
    Suspects,
    bound_findings,
    scaling_findings,
    shift_findings,
    suspect_priors,
)
from riskfit.analyses.regression.sensitivity.power_scaling import (
    THRESHOLD,
    log_likelihood,
    prior_terms,
    reweigh,
    sensitivities,
)
from riskfit.analyses.regression.sensitivity.result import (
    Baseline,
    Diagnosis,
    ParameterSensitivity,
    ParentShift,
    Sensitivity,
)
from riskfit.arrays import Floats
from riskfit.jobs import Stored
from riskfit.model.design import stored_design
from riskfit.model.encoding import observe
from riskfit.model.families import FAMILIES
from riskfit.posterior.chunks import chunks, map_pieces
from riskfit.posterior.imputations import stored_imputations
from riskfit.posterior.stored import draw_count, fit_findings, stored_draws
from riskfit.posterior.summary import ParameterSummary, read_summary
from riskfit.records import finite

_PARAMETER_COST = 3  # in rows of a prediction


def sensitivity_cells(stored: Stored, table: pl.DataFrame, classes: Sequence[str]) -> int:
    design = stored_design(stored)
    parameters = sum(not classes or each in classes for each in design.layout.classes().values())
    row = 0 if design.spec.prior_only else FAMILIES[design.layout.family].density_cost
    return int((row * table.height + _PARAMETER_COST * parameters) * draw_count(stored))


def baseline_of(job: str, stored: Stored, same_data: bool) -> Baseline:
    figures = {
        each.name: (each.mean, each.sd, each.mcse_mean or 0)
        for each in read_summary(stored).parameters
        if each.mean is not None and each.sd
    }
    return Baseline(job=job, same_data=same_data, parameters=figures)


def _shift(parameter: ParameterSummary, baseline: Baseline | None) -> ParentShift | None:
    if baseline is None or parameter.name not in baseline.parameters or parameter.mean is None:
        return None
    mean, sd, mcse = baseline.parameters[parameter.name]
    difference, noise = parameter.mean - mean, hypot(mcse, parameter.mcse_mean or 0)
    return ParentShift(
        parent_mean=mean, parent_sd=sd, difference=difference, mcse=noise, in_sds=difference / sd
    )


def _diagnosis(suspected: float | None, likelihood: float | None, is_decided: bool) -> Diagnosis | None:
    """`suspected` is the sensitivity to the priors that are suspects."""
    if suspected is None or likelihood is None or suspected < THRESHOLD:
        return "weak_likelihood" if is_decided else None
    return "prior_data_conflict" if likelihood >= THRESHOLD else "weak_likelihood"


def _log_likelihood(stored: Stored, table: pl.DataFrame) -> Floats:
    design, read, count = stored_design(stored), stored_draws(stored), draw_count(stored)
    if imputations := stored_imputations(stored):
        found = np.empty(count)
        for at in range(imputations.count):
            seen = observe(design, imputations.completed(table, None, at))
            own = log_likelihood(design.layout, seen, *imputations.own_draws(read, at))
            # The power is on the parameters' likelihood, and leaves each imputation its share of the draws.
            found[imputations.of_draw == at] = own - own.mean()
        return found
    found = log_likelihood(design.layout, observe(design, table), read, count)
    # The weights have no scale of their own, so a survey's is given the spread that a likelihood has.
    return (
        found * np.sqrt(len(shared_names(design.layout)) / 2) / (found.std() or 1)
        if design.spec.survey
        else found
    )


def sensitivity(
    stored: Stored, table: pl.DataFrame, classes: Sequence[str] = (), baseline: Baseline | None = None
) -> Sensitivity:
    """`table` is the one that the job was fitted to."""
    design, read, count = stored_design(stored), stored_draws(stored), draw_count(stored)
    summaries, terms = read_summary(stored, classes).parameters, prior_terms(design.layout, read)
    densities = [sum((term.log_density for term in terms), np.zeros(count))]
    if not design.spec.prior_only:
        densities.append(_log_likelihood(stored, table))
    weights, qualities = zip(*map(reweigh, densities), strict=True)
    reliable, names = all(each.reliable for each in qualities), [each.name for each in summaries]
    suspects = Suspects() if design.spec.prior_only else suspect_priors(design, table, terms, read)
    if suspects.scaled:
        weights = (*weights, reweigh(np.sum([term.log_density for term in suspects.scaled], axis=0))[0])
    deciding = {term.key for term in suspects.deciding}
    pieces = map_pieces(
        lambda part: sensitivities(read(names[part]), np.stack(weights)), chunks(len(names), count)
    )

    parameters = []
    for summary, figures in zip(summaries, np.concatenate(list(pieces)).tolist(), strict=True):
        prior, likelihood, suspected = [*map(finite, figures), None, None][:3]
        parameters.append(
            ParameterSensitivity(
                **summary.model_dump(include={"name", "class_", "mean", "sd"}),
                prior=prior,
                likelihood=likelihood,
                diagnosis=_diagnosis(suspected, likelihood, summary.name in deciding) if reliable else None,
                shift=_shift(summary, baseline),
            )
        )
    return Sensitivity(
        threshold=THRESHOLD,
        reliable=reliable,
        prior_weights=qualities[0],
        likelihood_weights=None if design.spec.prior_only else qualities[1],
        parent=baseline.job if baseline else None,
        parameters=parameters,
        findings=[
            *fit_findings(stored),
            *scaling_findings(design, parameters, suspects, read),
            *([] if design.spec.prior_only else bound_findings(design, read)),
            *([UNRELIABLE] if suspects.scaled and not reliable else []),
            *(shift_findings(parameters, baseline) if baseline else []),
        ],
    )
