"""The report of a regression. Where the model misses the data's own averages, it gives those too."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from riskfit.analyses.regression import overview
from riskfit.analyses.regression.effects.averages import BandAverage, averages, rough_average
from riskfit.analyses.regression.effects.effects import CAUTION, Effects, qualifications
from riskfit.analyses.regression.effects.plots import numeric_predictors, ribbons
from riskfit.analyses.regression.effects.predictors import compared_groups
from riskfit.analyses.regression.effects.question import effect_sentences, effects_section, ratio_names
from riskfit.analyses.regression.fitted import Abridged
from riskfit.analyses.regression.groups.areas import spatial_groups
from riskfit.analyses.regression.groups.question import (
    correlation_section,
    league_section,
    league_sentence,
    standing_out_sentence,
)
from riskfit.analyses.regression.groups.table import Groups
from riskfit.analyses.regression.held_draws import reading_ahead
from riskfit.analyses.regression.maps.plot import has_map, map_section, map_sentences, mapped_group
from riskfit.analyses.regression.outcome import denominator, outcome_name
from riskfit.analyses.regression.pooling.report import pooled_sections, pooled_sentences
from riskfit.analyses.regression.pooling.studies import MOST_ESTIMATES, pooled
from riskfit.analyses.regression.screening.plots import CURE
from riskfit.analyses.regression.survival.curves import survival
from riskfit.analyses.regression.survival.report import survival_section, survival_sentence
from riskfit.analyses.regression.units import all_readable, readable, scale_of
from riskfit.charts.chart import Chart, prefaced
from riskfit.charts.figures import band_name, ends, figure, spread, subgroup_name
from riskfit.charts.labels import called
from riskfit.charts.loo import loo_sentence
from riskfit.charts.parameters import parameters_section, sampling_section
from riskfit.charts.plot import PRIORS_ALONE, PlotOptions, attempted
from riskfit.charts.report import INTERVALS, Method, Report, Section, Table, ahead, table
from riskfit.engine.cores import cores
from riskfit.errors import InputError
from riskfit.jobs import Parent
from riskfit.model.design import Design, stored_design
from riskfit.model.inputs import size_columns
from riskfit.posterior.chunks import meanwhile
from riskfit.posterior.estimates import Estimate
from riskfit.posterior.loo import Loo
from riskfit.posterior.stored import fit_findings
from riskfit.wording import listed

_MOST_GROUPS = 3
_NOT_REPRODUCED = ("total_is_off", "rate_depends_on_size", "means_are_off")


_MOST_COLUMNS = 3
_MOST_BANDS = 6


def _observed(average: BandAverage, unit: str = "%") -> str:
    own = average.observed
    if own.lower is None or own.upper is None:
        return figure(own.value, percent=average.outcome.is_risk).replace("%", unit)
    figures = Estimate(mean=own.value, sd=None, median=own.value, lower=own.lower, upper=own.upper)
    return spread(figures, average.outcome.is_risk, unit)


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
        modelled = (ends(each.modelled, is_risk)[0] for each in bands)
        yield (
            f"By {called(bands[0].column or '')}, the data's own {outcome_name(bands[0].outcome, design)} is "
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
    """Gives the data's own figure, which is also the dashed line of a league's plot."""
    rows, outcome = job.results.document("summary")["rows_used"], overall.outcome
    weighted = f" which stand for {overall.observations:,} observations," if design.response.weights else ""
    text = f"Over all {rows:,} rows,{weighted} the {outcome_name(outcome, design)} is {_observed(overall)}."
    if outcome.is_risk and (trials := denominator(design, outcome.per)):
        text = (
            f"Over all {rows:,} rows,{weighted} there are {_observed(overall, '')} "
            f"{called(outcome.response)} for every 100 {trials}."
        )
    if design.spec.prior_only:
        text += f" The priors alone put it at {spread(overall.modelled, outcome.is_risk)}."
    return text


def _is_far_off(overall: BandAverage) -> bool:
    """Tells whether the two intervals lie apart. Another fault may have taken that finding's place."""
    data, model = overall.observed, overall.modelled
    gaps = ((data.lower, model.upper), (model.lower, data.upper))
    return any(lower is not None and upper is not None and lower > upper for lower, upper in gaps)


@dataclass(frozen=True)
class Asked:
    """What a study asked of the model that it recommends, and what it has worked out already."""

    time: str | None
    trend: Sequence[str]  # sentences
    trend_table: Sequence[Table]
    predictors: Sequence[str]
    effects: Sequence[Effects]
    is_rescored: bool  # so that the fit's own score is left out for a sounder one
    first: str  # the role that the answer starts with


def _curve_section(job: Parent, design: Design, asked: Asked | None) -> Iterator[Section]:
    # A flag has nothing between its two values to draw a curve through.
    names = [each.name for each in numeric_predictors(design) if (each.minimum, each.maximum) != (0, 1)]
    time, trend = (asked.time, asked.trend_table) if asked else (None, ())
    variable = time if time in names else next(iter(names), None)
    parts: dict[str | None, list[Table | Chart]] = {time: [], variable: []}
    # Where it cannot be drawn, the effects' omissions say why.
    with suppress(InputError):
        if variable:
            chart = ribbons(job, PlotOptions(variable=variable), is_overview=True)
            parts[variable].append(prefaced(chart, PRIORS_ALONE) if design.spec.prior_only else chart)
    parts[time] += trend
    yield from (Section(f"By {called(name)}", shown) for name, shown in parts.items() if name and shown)


def _methods(job: Parent, design: Design, effects: Sequence[Effects], is_rescored: bool) -> Iterator[Section]:
    layout = design.layout
    model = f"{design.spec.formula}, with the family {layout.family} and the {layout.link} link."
    extras = [f"{name} {side}" for name, side in design.spec.parameter_formulas.items()]
    narrowing = (text for each in effects for text in qualifications(design, each.variable, each.outcome))
    plots = "The job's plots show its predictive checks, its sensitivity to the priors and its chains."
    yield Method("The model", [model, *extras, *dict.fromkeys(narrowing), *ratio_names(effects), plots])
    if any(each.code == "cumulative_residuals" for each in fit_findings(job.results)):
        yield Method("Where the errors drift", attempted(CURE, job))
    if not design.spec.prior_only and not is_rescored:
        loo = Loo.model_validate(job.results.document("loo"))
        yield Method("How well does it predict?", [loo_sentence(loo)])
    yield from (parameters_section(job), sampling_section(job))


def _leagues(job: Parent, design: Design) -> dict[str, Abridged[Groups] | str]:
    """Gives each group's table, or why it has none. A meta-analysis's forest plot shows its studies."""
    found: dict[str, Abridged[Groups] | str] = {}
    if design.spec.prior_only or design.response.errors:
        return found
    for group in [*spatial_groups(design), *compared_groups(design)][:_MOST_GROUPS]:
        try:
            found[group] = overview.league(job, group)
        except InputError as error:
            found[group] = error.detail
    return found


def _league_sections(
    leagues: Mapping[str, Abridged[Groups] | str], design: Design, areas: str | None
) -> Iterator[Section]:
    for group, league in leagues.items():
        if isinstance(league, str):
            yield Method(f"Differences by {called(group)}", [league])
        else:
            yield league_section(league, design, is_mapped=group == areas)
            yield from correlation_section(league.answer)


def _beside_trend(found: list[Effects], asked: Asked | None) -> list[Effects]:
    """Leaves out time's effect, since the trend says it all, unless it bends or differs by subgroup."""
    of_time = [each for each in found if asked and asked.trend and each.variable == asked.time]
    return (
        [each for each in found if each is not of_time[0]]
        if len(of_time) == 1 and not of_time[0].data
        else found
    )


def _effects_section(
    effects: Abridged[list[Effects]], design: Design, asked: Asked | None
) -> Iterator[Section]:
    if shown := _beside_trend(effects.answer, asked):
        yield effects_section(replace(effects, answer=shown), design)


def _effects_told(effects: Abridged[list[Effects]], design: Design, asked: Asked | None) -> Iterator[str]:
    yield from effect_sentences(
        _beside_trend(effects.answer, asked), design, asked.predictors if asked else ()
    )
    findings = (one for each in effects.answer for one in each.findings)
    yield from dict.fromkeys(each.detail for each in findings if each.code == "steps_held_fixed")
    yield from filter(None, [effects.omission])


def regression_report(job: Parent, asked: Asked | None = None) -> Report:
    design, findings = stored_design(job.results), fit_findings(job.results)
    prior_only = design.spec.prior_only
    is_mapped = not prior_only and has_map(job)
    areas = mapped_group(job) if is_mapped else None

    def league_part() -> tuple[dict[str, Abridged[Groups] | str], Iterable[Section]]:
        found = _leagues(job, design)
        return found, ahead(_league_sections(found, design, areas))

    # A league's time goes on kernels, which leave Python free. Each chart is drawn as soon as it is made.
    with reading_ahead(job.results), meanwhile(league_part) as of_leagues:
        with cores(1):
            scale = scale_of(job)
            effects = all_readable(overview.main_effects(job, asked.effects if asked else ()), scale)
            of_predictors = ahead(_effects_section(effects, design, asked))
            curve = ahead(_curve_section(job, design, asked))
            own = [rough_average(job)]
        leagues, of_levels = of_leagues()
    is_off = not (prior_only or design.response.errors) and (
        _is_far_off(own[0]) or any(each.code in _NOT_REPRODUCED for each in findings)
    )
    own = [readable(each, scale) for each in (averages(job, size_columns(design)) if is_off else own)]
    # A check can find a fault that is too slight to show in any of these figures.
    is_off = is_off and not all(each.is_reproduced for each in own)
    is_pooled = design.response.errors and own[0].observations <= MOST_ESTIMATES

    answer = [_overall_sentence(job, own[0], design), *(own_figures(own, design) if is_off else ())]
    if is_pooled:
        answer = list(pooled_sentences(pooled(job), bool(design.recipes[0].terms)))
    if design.response.is_time:
        answer.insert(0, survival_sentence(survival(job), design.response.is_sampled))
    of_effects = [PRIORS_ALONE] if prior_only else list(_effects_told(effects, design, asked))
    of_map, other_areas = map_sentences(job) if is_mapped else (None, [])
    of_groups = [of_map] if of_map else []
    of_groups += [
        # The map has given an area's own figure, and its adjusted one would be a second.
        standing_out_sentence(each.answer) if group == areas else league_sentence(each.answer, design)
        for group, each in leagues.items()
        if not isinstance(each, str)
    ]
    told = {"time": asked.trend if asked else (), "group": of_groups, "predictors": of_effects}
    answer += told.pop(asked.first if asked else "predictors")
    answer += [sentence for sentences in told.values() for sentence in sentences] + other_areas

    def evidence() -> Iterator[Section]:
        if is_pooled:
            yield from pooled_sections(pooled(job))
        if design.response.is_time:
            yield survival_section(job, effects.answer)
        if is_off:
            yield averages_section(own, design)
        yield from (*curve, *of_predictors)
        if is_mapped:
            yield map_section(job)
        yield from _methods(job, design, effects.answer, bool(asked and asked.is_rescored))
        yield from of_levels

    limits = [
        INTERVALS,
        *([f"About each effect: {CAUTION[0].lower()}{CAUTION[1:]}"] if effects.answer else []),
    ]
    doubts = {each.detail: each for effect in effects.answer for each in effect.findings}
    findings += [each for each in doubts.values() if each not in findings]
    return Report(f"A model of {called(own[0].outcome.response)}", answer, evidence(), findings, limits)
