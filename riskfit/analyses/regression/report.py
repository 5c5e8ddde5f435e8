"""The report of a regression. Where the model misses the data's own averages, it gives those too."""

from collections.abc import Iterator, Sequence

from riskfit.analyses.regression import overview
from riskfit.analyses.regression.checks.question import checks_section
from riskfit.analyses.regression.effects.averages import BandAverage, averages, averages_by
from riskfit.analyses.regression.effects.effects import CAUTION
from riskfit.analyses.regression.effects.predictors import compared_groups
from riskfit.analyses.regression.effects.question import effect_sentences, effects_section
from riskfit.analyses.regression.groups.areas import spatial_groups
from riskfit.analyses.regression.groups.question import league_section, league_sentence
from riskfit.analyses.regression.maps.plot import has_map, map_section, map_sentence
from riskfit.analyses.regression.outcome import outcome_name, response_name
from riskfit.analyses.regression.plots import DENSITY, PARETO_K, RIBBONS
from riskfit.analyses.regression.pooling.report import pooled_section, pooled_sentences
from riskfit.analyses.regression.pooling.studies import MOST_ESTIMATES, pooled
from riskfit.analyses.regression.screening.plots import CURE
from riskfit.analyses.regression.sensitivity.question import sensitivity_section
from riskfit.analyses.regression.survival.curves import survival
from riskfit.analyses.regression.survival.report import survival_section, survival_sentence
from riskfit.charts.chart import short
from riskfit.charts.figures import band_name, beside, spread, subgroup_name
from riskfit.charts.loo import loo_sentence
from riskfit.charts.parameters import parameters_section, sampling_section
from riskfit.charts.plot import PRIORS_ALONE, attempted
from riskfit.charts.report import INTERVALS, Report, Section, table
from riskfit.errors import InputError
from riskfit.jobs import Parent
from riskfit.model.design import Design, stored_design
from riskfit.model.inputs import size_columns
from riskfit.posterior.estimates import Estimate
from riskfit.posterior.loo import Loo
from riskfit.posterior.stored import fit_findings
from riskfit.wording import listed

_MOST_GROUPS = 3
_NOT_REPRODUCED = ("total_is_off", "rate_depends_on_size", "means_are_off")


_MOST_COLUMNS = 3
_MOST_BANDS = 6


def _observed(average: BandAverage) -> str:
    own = average.observed
    figures = Estimate(mean=own.value, sd=None, median=own.value, lower=own.lower, upper=own.upper)
    return spread(figures, average.outcome.is_risk)


def _misfit(average: BandAverage) -> float:
    """Returns how far the model is from the data's own figure, in widths of that figure's interval."""
    own = average.observed
    width = (own.upper or 0) - (own.lower or 0)
    return abs((average.modelled.median or 0) - own.value) / width if width else 0


def _columns_by_misfit(found: Sequence[BandAverage]) -> list[list[BandAverage]]:
    """Groups the averages by column, starting with the column where the model is furthest off."""
    columns: dict[str, list[BandAverage]] = {}
    for each in found:
        if each.column is not None:
            columns.setdefault(each.column, []).append(each)
    return sorted(columns.values(), key=lambda bands: -max(map(_misfit, bands)))


def own_figures(found: Sequence[BandAverage], design: Design) -> Iterator[str]:
    """Warns against the model, and gives the data's own figures for the columns where it is furthest off."""
    yield (
        "This model does not reproduce the data's own figures. Rely on those, which are not adjusted for "
        "anything, and treat what the model says with doubt."
    )
    for bands in _columns_by_misfit(found)[:_MOST_COLUMNS]:
        is_risk = bands[0].outcome.is_risk
        if len(bands) > _MOST_BANDS:
            bands = sorted(bands, key=_misfit, reverse=True)
        own = (f"{_observed(each)} for {band_name(each.band)}" for each in bands)
        modelled = (beside(each.modelled.median, each.modelled, is_risk) for each in bands)
        yield (
            f"By {short(bands[0].column or '')}, the data's own {outcome_name(bands[0].outcome, design)} is "
            f"{listed(own, _MOST_BANDS, quote=False)}. "
            f"The model gives {listed(modelled, _MOST_BANDS, quote=False)}."
        )


def averages_section(found: Sequence[BandAverage], design: Design) -> Section:
    rows = (
        [
            "All rows" if each.column is None else subgroup_name({each.column: each.band}),
            f"{each.observations:,}",
            _observed(each),
            spread(each.modelled, each.outcome.is_risk),
            "Yes" if each.is_reproduced else "No",
        ]
        for bands in [found[:1], *_columns_by_misfit(found)]
        for each in bands
    )
    basis = "for the survey's design" if design.spec.survey else "take the rows to be independent"
    text = (
        f"The table gives the {outcome_name(found[0].outcome, design)}. The data's intervals allow for how "
        f"much the rows scatter, and {basis}."
    )
    columns = ["Rows", "Observations", "The data", "The model", "Reproduced"]
    return Section("The data's own figures", [text, table(columns, rows, len(found))])


def _overall_sentence(job: Parent, overall: BandAverage, design: Design) -> str:
    rows, is_risk = job.results.document("summary")["rows_used"], overall.outcome.is_risk
    weighted = f" which stand for {overall.observations:,} observations," if design.response.weights else ""
    return (
        f"In the {rows:,} rows,{weighted} the {outcome_name(overall.outcome, design)} is "
        f"{beside(overall.observed.value, overall.modelled, is_risk)}. "
        f"{'The priors alone put' if design.spec.prior_only else 'The model puts'} it at "
        f"{spread(overall.modelled, is_risk)}."
    )


def _is_far_off(overall: BandAverage) -> bool:
    """Tells whether the two intervals lie apart. Another fault may have taken that finding's place."""
    data, model = overall.observed, overall.modelled
    gaps = ((data.lower, model.upper), (model.lower, data.upper))
    return any(lower is not None and upper is not None and lower > upper for lower, upper in gaps)


def regression_report(job: Parent, is_rescored: bool = False) -> Report:
    """`is_rescored` leaves out the fit's own LOO score, for a study that has a sounder one."""
    design, findings = stored_design(job.results), fit_findings(job.results)
    # These take longer to draw than to work out, so they come first and are drawn during the rest.
    closing = [parameters_section(job, DENSITY), sampling_section(job)]
    model = (
        f"{design.spec.formula}, with the family {design.layout.family} and the {design.layout.link} link."
    )
    evidence = [Section("The model", [model, *attempted(RIBBONS, job)])]
    effects, prior_only = overview.main_effects(job), design.spec.prior_only
    own = averages_by(job, ()).answer
    is_off = not (prior_only or design.response.errors) and (
        _is_far_off(own[0]) or any(each.code in _NOT_REPRODUCED for each in findings)
    )
    own = averages(job, size_columns(design)) if is_off else own
    answer = [_overall_sentence(job, own[0], design), *(own_figures(own, design) if is_off else ())]
    if design.response.errors and own[0].observations <= MOST_ESTIMATES:
        answer = list(pooled_sentences(pooled(job), bool(design.recipes[0].terms)))
        evidence.append(pooled_section(pooled(job)))
    if design.response.is_time:
        answer.insert(0, survival_sentence(survival(job), design.response.is_sampled))
        evidence.append(survival_section(job, effects.answer))
    if prior_only:
        answer.append(PRIORS_ALONE)
    else:
        answer += [*effect_sentences(effects.answer, design), *filter(None, [effects.omission])]
    evidence += [averages_section(own, design)] if is_off else []
    evidence += [effects_section(effects, design)] if effects.answer else []
    if not prior_only and has_map(job):
        answer.append(map_sentence(job))
        evidence.append(map_section(job))
    # The forest plot has shown each study already.
    groups = (
        [] if prior_only or design.response.errors else [*spatial_groups(design), *compared_groups(design)]
    )
    for group in groups[:_MOST_GROUPS]:
        try:
            league = overview.league(job, group)
        except InputError as error:
            evidence.append(Section(f"Differences by {short(group)}", [error.detail]))
            continue
        answer.append(league_sentence(league.answer))
        evidence.append(league_section(league, design))
    checks = overview.checks(job)
    evidence.append(checks_section(checks, response_name(design)))
    if any(each.code == "cumulative_residuals" for each in findings):
        evidence.append(Section("Where the errors drift", attempted(CURE, job)))
    if not prior_only and not is_rescored:
        loo = Loo.model_validate(job.results.document("loo"))
        evidence.append(Section("How well does it predict?", [loo_sentence(loo), *attempted(PARETO_K, job)]))
    if not prior_only:
        sensitivity = overview.prior_sensitivity(job)
        explanations = [each for each in sensitivity.answer.findings if each not in findings]
        evidence.append(sensitivity_section(sensitivity, explanations))
    evidence += closing
    limits = [
        INTERVALS,
        *([f"About each effect: {CAUTION[0].lower()}{CAUTION[1:]}"] if effects.answer else []),
    ]
    of_effects = {each.detail: each for effect in effects.answer for each in effect.findings}
    findings += [each for each in of_effects.values() if each not in findings]
    return Report(f"A model of {short(design.response.label)}", answer, evidence, findings, limits)
