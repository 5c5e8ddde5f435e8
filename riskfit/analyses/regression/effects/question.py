"""The questions of average effects and of curves, and their parts of a report."""

from collections.abc import Iterator, Sequence
from typing import Literal

from pydantic import Field

from riskfit.analyses.questions import QuestionSpec, citing_parent, result_of
from riskfit.analyses.regression.effects.comparisons import disagreement, seasons_beside_trend
from riskfit.analyses.regression.effects.curves import (
    Curve,
    CurveOptions,
    Curves,
    curves,
    curves_work,
    plan_curves,
)
from riskfit.analyses.regression.effects.effects import (
    CAUTION,
    Effect,
    EffectOptions,
    Effects,
    effects,
    effects_work,
    plan_effects,
)
from riskfit.analyses.regression.effects.plots import curves_chart, effects_chart
from riskfit.analyses.regression.fitted import Abridged, regression_question
from riskfit.analyses.regression.outcome import outcome_name
from riskfit.analyses.regression.units import as_in_fit
from riskfit.charts.figures import (
    band_name,
    beside,
    contrast_name,
    ends,
    size_of,
    spread,
    subgroup_name,
    value_name,
    value_names,
)
from riskfit.charts.labels import called
from riskfit.charts.report import (
    INTERVALS,
    Method,
    Report,
    Section,
    intervals_note,
    priors_alone,
    table,
    weak_level_warning,
)
from riskfit.jobs import Parent
from riskfit.model.design import Design
from riskfit.posterior.estimates import Estimate
from riskfit.wording import capitalised, chance, listed

_MOST_SENTENCES = 5
_MOST_SUBGROUPS = 4
# Each ratio of a time to an event, as a table heads it and as a sentence tells it.
_OF_TIME = {
    "hazard_ratio": ("Ratio of the risk at any moment", "At any moment, the event is {} times as likely"),
    "time_ratio": ("Ratio of the time to the event", "The event takes {} times as long to come"),
}


class EffectSpec(QuestionSpec, EffectOptions):
    kind: Literal["effects"] = Field("effects", description="A large request for an effect.")


class CurveSpec(QuestionSpec, CurveOptions):
    kind: Literal["curves"] = Field("curves", description="A large request for curves.")


def is_clear(effect: Effect) -> bool:
    return (effect.difference.lower or 0) > 0 or (effect.difference.upper or 0) < 0


def change_words(change: Estimate, is_risk: bool, is_relative: bool = False) -> str:
    """Writes a change by its side, as "lower by 17 (10 to 24) percentage points" or "lower by 3% (…)"."""
    written, unit = (is_risk or is_relative, "%" * is_relative), " percentage points" * is_risk
    if (change.lower or 0) > 0 or (change.upper or 0) < 0:
        side = "higher" if (change.lower or 0) > 0 else "lower"
        return f"{side} by {spread(size_of(change), *written)}{unit}"
    _, lower, upper = (text.removeprefix("−") for text in ends(change, *written))
    return f"between {lower}{unit} lower and {upper} higher"


def _levels(effect: Effect, is_risk: bool) -> list[str]:
    return [beside(each.median, effect.difference, is_risk) for each in (effect.at_from, effect.at_to)]


def _change(effect: Effect, is_risk: bool) -> str:
    if not is_clear(effect):
        return f"not clearly different: {change_words(effect.difference, is_risk)}"
    before, after = _levels(effect, is_risk)
    ratio = f", or {spread(effect.ratio)} times as much" if effect.ratio else ""
    for field, (_, words) in _OF_TIME.items():
        ratio += f". {words.format(spread(each))}" if (each := getattr(effect, field)) else ""
    return f"{change_words(effect.difference, is_risk)}: {after} against {before}{ratio}"


def _across_levels(effect: Effects) -> str:
    if not (found := effect.across_levels):
        return ""
    pooled, new = (
        f"a ratio of {spread(each.ratio)}" if each.ratio else f"a difference of {spread(each.difference)}"
        for each in (found.pooled, found.new_level)
    )
    groups = listed(map(called, found.groups), quote=False)
    return (
        f" That is the average over these rows. The effect can vary by {groups}: pooled over its levels, a "
        f"typical one has {pooled}, and a new one may have {new}."
    )


def effect_sentence(effect: Effects, design: Design | None = None) -> str:
    """Where the subgroups' effects differ materially, it gives those before their average."""
    is_risk, name = effect.outcome.is_risk, outcome_name(effect.outcome, design)
    start, end = value_names(effect.from_, effect.to)
    setting = f"With {called(effect.variable)} at {end} and not {start}"
    if design and seasons_beside_trend(design, effect.variable):
        setting += ", at the same season"
    if not disagreement(effect.data):
        return f"{setting}, the {name} is {_change(effect, is_risk)}.{_across_levels(effect)}"
    shown, moderators = effect.data, listed(map(called, effect.data[0].by), quote=False)
    opening = f"The effect of {called(effect.variable)} depends on {moderators}"
    if len(shown) > _MOST_SUBGROUPS:
        ordered = sorted(shown, key=lambda each: (each.difference.upper or 0, each.difference.lower or 0))
        shown = [ordered[0], max(ordered[1:], key=lambda each: each.difference.lower or 0)]
        opening += f", and these are the two clearest extremes of {len(ordered):,} subgroups"
    sentences = [f"{opening}."]
    for at, each in enumerate(shown):
        where = listed(
            (f"{called(key, 24)} is {band_name(value)}" for key, value in each.by.items()), quote=False
        )
        lead = f"Where {where}, it" if at else f"{setting}, where {where}, the {name}"
        sentences.append(f"{lead} is {_change(each, is_risk)}.")
    overall = f"{spread(effect.difference, is_risk, '')}{' points' if is_risk else ''}"
    return " ".join(
        [*sentences, f"The average over all the rows, {overall}, hides this.{_across_levels(effect)}"]
    )


def effect_sentences(
    found: Sequence[Effects], design: Design | None, asked: Sequence[str] = ()
) -> Iterator[str]:
    """Gives the largest effects in the order that they were `asked` for, or else in the model's.

    One that differs by subgroup comes first, and one that is not clear only where there is room for it.
    """
    order = list(dict.fromkeys([*asked, *(each.variable for each in found)]))
    by_size = sorted(found, key=lambda each: (not each.data, -abs(each.difference.median or 0)))
    clear = [each for each in by_size if each.data or is_clear(each)]
    told = {each.variable for each in clear}
    unclear = list({each.variable: each for each in reversed(by_size) if each.variable not in told}.values())
    room = max(_MOST_SENTENCES - len(clear), 0)
    # A variable with one level that is not clearly different would seem to speak for them all.
    alone = [each for each in unclear if sum(one.variable == each.variable for one in found) == 1]
    shown = [*clear[:_MOST_SENTENCES], *(alone if len(alone) <= room else ())]
    shown.sort(key=lambda each: (not each.data, order.index(each.variable), found.index(each)))
    yield from (effect_sentence(each, design) for each in shown)
    if rest := [contrast_name(each.variable, each.from_, each.to) for each in clear[_MOST_SENTENCES:]]:
        yield f"Smaller effects are also clear, overall or in a subgroup: {listed(rest, len(rest))}."
    told |= {each.variable for each in shown}
    if others := [name for name in order if name not in told and any(name == e.variable for e in unclear)]:
        yield (
            f"No clear average effect is shown for {listed(others, len(others))}. That does not rule one out."
        )


def _ratios_of_time(found: Sequence[Effects]) -> list[str]:
    return [field for field in _OF_TIME if any(getattr(each, field) for each in found)]


def ratio_names(found: Sequence[Effects]) -> list[str]:
    """Gives an analyst the usual names of the ratios that the answer tells in plain words."""
    return [
        f"The {_OF_TIME[field][0].lower()} is the {field.replace('_', ' ')}."
        for field in _ratios_of_time(found)
    ]


def effects_section(
    abridged: Abridged[Sequence[Effects]], design: Design | None = None, level: float = 0.95
) -> Section:
    of_time = _ratios_of_time(abridged.answer)

    def row(name: str, effect: Effect, is_risk: bool) -> list[str]:
        return [
            name,
            spread(effect.difference, is_risk, ""),
            *_levels(effect, is_risk),
            spread(effect.ratio),
            *(spread(getattr(effect, field)) for field in of_time),
            chance(effect.p_increase),
        ]

    rows = []
    for effect in abridged.answer:
        rows.append(
            row(contrast_name(effect.variable, effect.from_, effect.to), effect, effect.outcome.is_risk)
        )
        rows += [row(subgroup_name(each.by), each, effect.outcome.is_risk) for each in effect.data]
    difference = "Difference, in points" if abridged.answer[0].outcome.is_risk else "Difference"
    columns = [
        "Change",
        difference,
        "Before",
        "After",
        "Ratio",
        *(_OF_TIME[field][0] for field in of_time),
        "Probability of a rise",
    ]
    return Section("Effects", [effects_chart(abridged, design, level), table(columns, rows, len(rows))])


def _effects_report(job: Parent, fit: Parent | None = None) -> Report:
    found = result_of(job, Effects)
    found, design = as_in_fit(found, fit, found.at_from.median)
    scope = (
        [f"This is the average over the {found.rows:,} rows that were asked about."]
        if job.model["where"]
        else []
    )
    answer = [effect_sentence(found, design), *scope, *([found.nnt.detail] if found.nnt else [])]
    answer += [*weak_level_warning(job.model["level"]), *priors_alone(found.findings)]
    section = effects_section(Abridged([found]), design, job.model["level"])
    title = f"The effect of {called(found.variable)}"
    method = Method("What the effect is", [found.caution, *ratio_names([found])])
    return Report(
        title, answer, [section, method], found.findings, [intervals_note(job.model["level"]), CAUTION]
    )


def _curve_sentence(found: Curves, curve: Curve, design: Design | None) -> str:
    """Gives the curve's ends, and any peak or trough between them."""
    points = [point for point in curve.points if point.median is not None] or curve.points
    heights = [point.median or 0 for point in points]
    landmarks = sorted({0, heights.index(min(heights)), heights.index(max(heights)), len(heights) - 1})
    figures = (
        f"{spread(point, found.outcome.is_risk)} {'at' if at else f'with {called(found.variable)} at'} "
        f"{value_name(point.value)}"
        for at in landmarks
        for point in [points[at]]
    )
    opening = f"For {subgroup_name(curve.by)}, the" if curve.by else "The"
    return f"{opening} {outcome_name(found.outcome, design)} is {listed(figures, quote=False)}."


def _curves_report(job: Parent, fit: Parent | None = None) -> Report:
    found = result_of(job, Curves)
    found, design = as_in_fit(found, fit, found.data[0].points[0].median)
    answer = [_curve_sentence(found, curve, design) for curve in found.data[:3]]
    if len(found.data) > 3:
        answer.append(f"Those are the first 3 of {len(found.data):,} curves.")
    answer += priors_alone(found.findings)
    section = Section("The curves", [curves_chart(found, design=design)])
    return Report(
        f"{capitalised(called(found.outcome.response))} by {called(found.variable)}",
        answer,
        [section],
        found.findings,
        [INTERVALS],
    )


EFFECTS = citing_parent(
    regression_question(EffectSpec, Effects, plan_effects, effects_work, effects, _effects_report)
)
CURVES = citing_parent(
    regression_question(CurveSpec, Curves, plan_curves, curves_work, curves, _curves_report)
)
