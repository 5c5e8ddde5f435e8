"""The report of a regression."""

from riskfit.analyses.regression import overview
from riskfit.analyses.regression.effects.averages import Average, averages, averages_by
from riskfit.analyses.regression.effects.effects import CAUTION
from riskfit.charts.chart import Chart, short
from riskfit.charts.figures import beside, fixed, spread
from riskfit.charts.report import Report, Section
from riskfit.errors import InputError
from riskfit.jobs import Parent
from riskfit.model.design import Design, stored_design
from riskfit.model.inputs import size_columns
from riskfit.plots.catalogue import PRIORS_ALONE, plots_of
from riskfit.plots.wording import outcome_name, response_name
from riskfit.posterior.loo import Loo
from riskfit.posterior.stored import fit_findings
from riskfit.reports import answers
from riskfit.reports.averages import averages_section, own_figures
from riskfit.reports.fits import INTERVALS, parameters_section, sampling_section
from riskfit.reports.groups import league_section, league_sentence

_MOST_GROUPS = 3
_NOT_REPRODUCED = ("total_is_off", "rate_depends_on_size", "means_are_off")


def loo_sentence(loo: Loo, units: str = "observations") -> str:
    doubt = "" if loo.reliable else " That figure is in doubt."
    return (
        f"The model's score on unseen data (elpd) is {fixed(loo.elpd)}, with a standard error of "
        f"{fixed(loo.se)}, over {loo.observations:,} {units}.{doubt} Higher is better, and it means "
        "something only beside another model's."
    )


def attempted(job: Parent, name: str) -> list[Chart | str]:
    """The plot, or else why this model cannot have it."""
    try:
        return [plot.chart(job)] if (plot := plots_of(job).get(name)) else []
    except InputError as error:
        return [f"The plot '{name}' could not be drawn. {error.detail}"]


def _overall_sentence(job: Parent, overall: Average, design: Design) -> str:
    rows, is_risk = job.results.document("summary")["rows_used"], overall.outcome.is_risk
    weighted = f" which stand for {overall.observations:,} observations," if design.response.weights else ""
    return (
        f"In the {rows:,} rows,{weighted} the {outcome_name(overall.outcome, design)} is "
        f"{beside(overall.observed.value, overall.modelled, is_risk)}. "
        f"{'The priors alone put' if design.spec.prior_only else 'The model puts'} it at "
        f"{spread(overall.modelled, is_risk)}."
    )


def _is_far_off(overall: Average) -> bool:
    """Tells whether the two intervals lie apart. Another fault may have taken that finding's place."""
    data, model = overall.observed, overall.modelled
    gaps = ((data.lower, model.upper), (model.lower, data.upper))
    return any(lower is not None and upper is not None and lower > upper for lower, upper in gaps)


def regression(job: Parent, is_rescored: bool = False) -> Report:
    """`is_rescored` where a study has a sounder score than the fit's own."""
    design, findings = stored_design(job.results), fit_findings(job.results)
    effects, prior_only = overview.main_effects(job), design.spec.prior_only
    own = averages_by(job, ()).answer
    is_off = not prior_only and (
        _is_far_off(own[0]) or any(each.code in _NOT_REPRODUCED for each in findings)
    )
    own = averages(job, size_columns(design)) if is_off else own
    answer = [_overall_sentence(job, own[0], design), *(own_figures(own, design) if is_off else ())]
    if prior_only:
        answer.append(PRIORS_ALONE)
    else:
        answer += [*answers.effect_sentences(effects.answer, design), *filter(None, [effects.omission])]
    model = (
        f"{design.spec.formula}, with the family {design.layout.family} and the {design.layout.link} link."
    )
    evidence = [Section("The model", [model, *attempted(job, "ribbons")])]
    evidence += [averages_section(own, design)] if is_off else []
    evidence += [answers.effects_section(effects, design)] if effects.answer else []
    for group in [] if prior_only else overview.compared_groups(design)[:_MOST_GROUPS]:
        try:
            league = overview.league(job, group)
        except InputError as error:
            evidence.append(Section(f"Differences by {short(group)}", [error.detail]))
            continue
        answer.append(league_sentence(league.answer))
        evidence.append(league_section(league, design))
    checks = overview.checks(job)
    evidence.append(answers.checks_section(checks, response_name(design)))
    if not prior_only and not is_rescored:
        loo = Loo.model_validate(job.results.document("loo"))
        evidence.append(
            Section("How well does it predict?", [loo_sentence(loo), *attempted(job, "pareto_k")])
        )
    if not prior_only:
        sensitivity = overview.prior_sensitivity(job)
        explanations = [each for each in sensitivity.answer.findings if each not in findings]
        evidence.append(answers.sensitivity_section(sensitivity, explanations))
    evidence += [parameters_section(job), sampling_section(job)]
    limits = [
        INTERVALS,
        *([f"About each effect: {CAUTION[0].lower()}{CAUTION[1:]}"] if effects.answer else []),
    ]
    of_effects = {each.detail: each for effect in effects.answer for each in effect.findings}
    findings += [each for each in of_effects.values() if each not in findings]
    return Report(f"A model of {short(design.response.label)}", answer, evidence, findings, limits)
