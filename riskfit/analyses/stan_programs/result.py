"""All that a program's job stores: draws, summary, diagnostics, messages and the leave-one-out score."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from riskfit.analyses.stan_programs.data import Bound
from riskfit.analyses.stan_programs.declarations import Checked
from riskfit.analyses.stan_programs.exported import log_lik_frames
from riskfit.analyses.stan_programs.flow import LOG_LIK, Flow
from riskfit.analyses.stan_programs.literals import as_json
from riskfit.analyses.stan_programs.output import Messages, stan_name, variable_of
from riskfit.analyses.stan_programs.sampling import Fit, next_options
from riskfit.analyses.stan_programs.spec import StanSpec
from riskfit.arrays import Floats
from riskfit.engine.cores import cores
from riskfit.findings import Finding
from riskfit.jobs import Progress, Result
from riskfit.posterior.chunks import chunks, map_pieces, reporting
from riskfit.posterior.diagnostics import Diagnostics, diagnose, failure
from riskfit.posterior.estimates import Estimate
from riskfit.posterior.loo import Fingerprint, Loo, digest, loo_result, pointwise_frame
from riskfit.posterior.psis import leave_one_out
from riskfit.posterior.summary import summarise
from riskfit.timing import Stopwatch
from riskfit.wording import listed

# Betancourt (2016), "Diagnosing suboptimal cotangent disintegrations in Hamiltonian Monte Carlo".
_LOW_BFMI = 0.3
_OFTEN_AT_DEPTH = 0.01
_REWRITE = "Write pooled effects in units of their SD (non-centred), or tighten the priors"
# The engine's advice speaks of a formula's terms.
_ADVICE = {
    "divergences": f"More draws will not cure this. Raise `options.adapt_delta`. {_REWRITE}.",
    "high_rhat": "Fit again with a larger `options.iter_warmup` and `sampler.draws`. If that does not help, "
    "look for parameters that the data cannot tell apart, such as the labels of a mixture.",
    "low_ess": "Fit again with a larger `sampler.draws` or `options.thin`.",
    "stuck": "Check that every parameter has a proper prior, and bounds that match its distribution.",
}


def labels_of(program: Checked, bound: Bound, columns: Sequence[str]) -> dict[str, str]:
    """From a name such as `a[3]` to `a[Boeing]`, where a declared size counts some labels."""
    sizes = {each.name: each.declared.sizes for each in program.outputs if not each.declared.parts}
    by_size = {}
    for size, (first, *_) in bound.counted.items():
        levels = bound.indices[first]
        # A label that is a whole number could be taken for an index.
        by_size[size] = [f"{first}={each}" for each in levels] if any(map(str.isdigit, levels)) else levels
    labels = {}
    for column in columns:
        variable, *indices = column.split(".")
        levels_by_axis = [by_size.get(size, ()) for size in sizes.get(variable, ())]
        if any(levels_by_axis):
            words = [
                levels[int(index) - 1] if int(index) <= len(levels) else index
                for index, levels in zip(indices, levels_by_axis, strict=False)
            ]
            labels[stan_name(column)] = ".".join([f"{variable}[{','.join(words)}]", *indices[len(words) :]])
    return labels


def stans_reason(messages: Messages, in_sampling: bool = True) -> str:
    """Only Stan's own messages name a place in the program."""
    own = [each.text for each in messages.data if each.in_sampling == in_sampling and "(line " in each.text]
    return f" Stan said: {own[0]}" if own else ""


def undefined_finding(variables: Sequence[str], reason: str) -> Finding:
    """With a reason, Stan gave up partway through the generated quantities. Without, the NaN may be meant."""
    return Finding(
        code="undefined_quantity",
        severity="warning" if reason else "info",
        detail=f"In some draws there is no finite value for {listed(variables)}, so figures are "
        f"null.{reason}",
        advice="If that is not meant, look for a variable that is never set, a log of zero, or an argument "
        "outside a function's range.",
    )


def _findings(fit: Fit) -> Iterator[Finding]:
    undefined = [variable_of(fit.columns[at]) for at in np.flatnonzero(fit.is_undefined)]
    if undefined := [*dict.fromkeys(undefined), *([] if np.isfinite(fit.log_lik).all() else [LOG_LIK])]:
        yield undefined_finding(undefined, stans_reason(fit.messages))
    if (
        deep := int((fit.stat("tree_depth") >= fit.options.max_treedepth).sum())
    ) > _OFTEN_AT_DEPTH * fit.draws.count:
        yield Finding(
            code="max_treedepth",
            severity="info",
            detail=f"The sampler took as many steps as it may for {deep:,} of {fit.draws.count:,} draws. "
            "That makes it slow, but not wrong.",
            advice="Put the parameters on similar scales, or try `options.metric` dense_e or a higher "
            "`options.max_treedepth`.",
        )
    energy = fit.stat("energy")
    if (spread := energy.var(axis=1)).all() and (
        bfmi := np.mean(np.diff(energy) ** 2, axis=1) / spread
    ).min() < _LOW_BFMI:
        yield Finding(
            code="low_bfmi",
            severity="warning",
            detail="A chain moved only slowly between likely and unlikely values (E-BFMI is "
            f"{bfmi.min():.2f} and should be at least {_LOW_BFMI}), so it may have missed the tails.",
            advice=f"{_REWRITE}.",
        )


def _diagnostics(fit: Fit, spec: StanSpec, findings: Sequence[Finding]) -> Diagnostics:
    found = diagnose(fit.draws, fit.convergence, findings, fit.divergences, fit.retries)
    following = next_options(fit)
    next_model = following and spec.model_copy(update={"options": following[0]}).model_dump(mode="json")

    def for_programs(each: Finding) -> Finding:
        if each.code not in _ADVICE:
            return each
        detail = each.detail + stans_reason(fit.messages) * (each.code == "divergences")
        return each.model_copy(
            update={"detail": detail, "advice": _ADVICE[each.code], "next_model": next_model}
        )

    changes = {"findings": list(map(for_programs, found.findings)), "max_rhat": found.max_rhat or None}
    return found.model_copy(update=changes)


def fingerprint(program: Checked, spec: StanSpec, bound: Bound, count: int) -> Fingerprint:
    """With the outcome known, it is that of a regression of the same rows, so the two can be compared."""
    scored = Flow.of(program).scored()
    if spec.outcome:
        outcome = bound.values[spec.outcome]
        # Stan numbers an outcome's levels from 1, and a regression from 0.
        of_levels = rf"\b(ordered|categorical)_\w*lpmf\({spec.outcome}\b"
        has_levels = spec.outcome in bound.indices or bool(re.search(of_levels, program.layout))
        response = digest(outcome.ravel("F") - has_levels)  # in Stan's order, as `log_lik` is
        is_mass = scored[1] if scored and scored[0] == spec.outcome else outcome.dtype.kind == "i"
    else:
        arrays = {name: value for name, value in sorted(bound.values.items()) if np.ndim(value)}
        text = json.dumps([program.layout, arrays], default=as_json)
        response, is_mass = hashlib.sha256(text.encode()).hexdigest(), False
    return Fingerprint(
        rows=digest(np.arange(count)),
        response=response,
        weights=digest(np.ones(count)),
        measure="mass" if is_mass else "density",
        trials=None,
        can_cross_validate=False,
    )


def _leave_one_out(log_lik: Floats, threads: int) -> pl.DataFrame:
    pieces = [log_lik[piece] for piece in chunks(*log_lik.shape)]
    figures = np.concatenate(list(map_pieces(leave_one_out, pieces, threads)), axis=1)
    return pointwise_frame(np.arange(len(log_lik)), figures, np.ones(len(log_lik)))


def program_result(
    program: Checked,
    spec: StanSpec,
    bound: Bound,
    fit: Fit,
    findings: Sequence[Finding],
    rows: int,
    progress: Progress,
    stopwatch: Stopwatch,
) -> Result:
    """`findings` are those about the data. `progress` gets the fraction of this work that is done."""
    findings, loo = [*findings, *_findings(fit)], Result({})
    is_usable = fit.convergence.is_usable(fit.divergences / fit.draws.count)
    with cores() as threads:
        if is_usable and len(fit.log_lik) and not np.isnan(fit.log_lik).any():
            with stopwatch.stage("loo_s"), reporting(progress, "loo", 0, 0.6):
                pointwise = _leave_one_out(fit.log_lik, threads)
                loo = loo_result(pointwise, fingerprint(program, spec, bound, len(fit.log_lik)))
            loo |= Result({}, log_lik_frames(fit.log_lik))
            # A doubtful score does no harm to the estimates.
            advice = "Do not choose a model by this figure. Such rows may need a wider distribution."
            for each in Loo.model_validate(loo.document("loo")).findings:
                findings.append(each.model_copy(update={"severity": "info", "advice": advice}))
        diagnostics = _diagnostics(fit, spec, findings)
        with stopwatch.stage("summary_s"), reporting(progress, "summary", 0.6, 1):
            classes = dict(zip(fit.draws.names, map(variable_of, fit.columns), strict=True))
            rows_used = rows or len(fit.log_lik)
            summary = summarise(fit.draws, classes, fit.convergence, rows_used, diagnostics.findings, threads)
    labels = labels_of(program, bound, fit.columns)
    for each, is_undefined in zip(summary["parameters"], fit.is_undefined, strict=True):
        if each["name"] in labels:
            each["label"] = labels[each["name"]]
        # Quantiles would take NaN for the highest value.
        if is_undefined and np.isnan(fit.draws.view(each["name"])).any():
            each.update(dict.fromkeys(Estimate.model_fields))
    sampled = {each.name for each in program.parameters}
    documents = {
        "summary": summary,
        "diagnostics": diagnostics.model_dump(mode="json"),
        "messages": fit.messages.model_dump(mode="json"),
        # Predictions need these, and need nothing else of the registered program.
        "program": program.model_dump(mode="json"),
        "parameter_columns": [column for column in fit.columns if variable_of(column) in sampled],
    }
    frames = {"draws": fit.draws.to_frame(), "sample_stats": fit.stats.to_frame()}
    return Result(documents, frames, stopwatch.seconds, failure(diagnostics)) | loo
