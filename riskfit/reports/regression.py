"""The report of a regression."""

from riskfit.answers import overview
from riskfit.answers.effects import CAUTION
from riskfit.answers.outcome import outcome_of
from riskfit.errors import InputError
from riskfit.jobs import Parent
from riskfit.plots.catalogue import PRIORS_ALONE, plots_of
from riskfit.plots.chart import Chart, short
from riskfit.plots.wording import outcome_name, response_name
from riskfit.posterior.loo import Loo
from riskfit.posterior.stored import stored_design
from riskfit.reports import answers
from riskfit.reports.figures import beside, fixed, spread
from riskfit.reports.fits import INTERVALS, parameters_section, sampling_section
from riskfit.reports.groups import league_section, league_sentence
from riskfit.reports.parts import Report, Section

_MOST_GROUPS = 3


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


def regression(job: Parent, is_rescored: bool = False) -> Report:
    """`is_rescored` where a study has a sounder score than the fit's own."""
    design, rows = stored_design(job.results), job.results.document("summary")["rows_used"]
    outcome, effects = outcome_of(design, None).label, overview.main_effects(job)
    (observations, raw, fitted), prior_only = overview.average(job).answer, design.spec.prior_only
    weighted = f" which stand for {observations:,} observations," * (observations != rows)
    answer = [
        f"In the {rows:,} rows,{weighted} the {outcome_name(outcome, design)} is "
        f"{beside(raw, fitted, outcome.is_risk)}. "
        f"{'The priors alone put' if prior_only else 'The model puts'} it at "
        f"{spread(fitted, outcome.is_risk)}."
    ]
    if prior_only:
        answer.append(PRIORS_ALONE)
    else:
        answer += [*answers.effect_sentences(effects.answer, design), *filter(None, [effects.omission])]
    model = (
        f"{design.spec.formula}, with the family {design.layout.family} and the {design.layout.link} link."
    )
    evidence = [Section("The model", [model, *attempted(job, "ribbons")])]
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
    findings = list(checks.answer.findings)
    if not prior_only and not is_rescored:
        loo = Loo.model_validate(job.results.document("loo"))
        evidence.append(
            Section("How well does it predict?", [loo_sentence(loo), *attempted(job, "pareto_k")])
        )
        findings += loo.findings
    if not prior_only:
        sensitivity = overview.prior_sensitivity(job)
        evidence.append(answers.sensitivity_section(sensitivity))
        findings += sensitivity.answer.findings
    evidence += [parameters_section(job), sampling_section(job)]
    limits = [
        INTERVALS,
        *([f"About each effect: {CAUTION[0].lower()}{CAUTION[1:]}"] if effects.answer else []),
    ]
    return Report(f"A model of {short(design.response.label)}", answer, evidence, findings, limits)
