"""Effects, checks and sensitivity, each as sentences and as a section."""

from collections.abc import Iterable, Iterator, Sequence

from riskfit.analyses.regression.checks.records import Checks
from riskfit.analyses.regression.effects.effects import Effect, Effects, qualifications
from riskfit.analyses.regression.effects.interactions import disagreement
from riskfit.analyses.regression.effects.stops import seasons_beside_trend
from riskfit.analyses.regression.overview import Noted
from riskfit.analyses.regression.sensitivity.records import Sensitivity
from riskfit.charts.chart import short
from riskfit.charts.figures import beside, spread
from riskfit.charts.report import Section, table
from riskfit.findings import Finding
from riskfit.model.design import Design
from riskfit.plots import checks, effects, scores
from riskfit.plots.catalogue import PRIORS_ALONE
from riskfit.plots.wording import band_name, contrast_name, outcome_name, subgroup_name, value_name
from riskfit.wording import chance, listed

_MOST_SENTENCES = 5
_MOST_SUBGROUPS = 4


def is_clear(effect: Effect) -> bool:
    return (effect.difference.lower or 0) > 0 or (effect.difference.upper or 0) < 0


def _change(effect: Effect, is_risk: bool) -> str:
    direction = "higher" if effect.p_increase > 0.5 else "lower"
    levels = " against ".join(
        beside(each.median, effect.difference, is_risk) for each in (effect.at_to, effect.at_from)
    )
    size = (
        f"a difference of {spread(effect.difference, is_risk, '')}{' percentage points' if is_risk else ''}"
    )
    ratio = f", or {spread(effect.ratio)} times as much" if effect.ratio else ""
    return f"{direction if is_clear(effect) else 'not clearly different'}: {levels}, {size}{ratio}"


def effect_sentence(effect: Effects, design: Design | None = None) -> str:
    """Where the subgroups' effects differ materially, it gives those before their average."""
    is_risk, name = effect.outcome.is_risk, outcome_name(effect.outcome, design)
    setting = f"With {short(effect.variable)} at {value_name(effect.to)} and not {value_name(effect.from_)}"
    if design and seasons_beside_trend(design, effect.variable):
        setting += ", at the same season"
    if not disagreement(effect.data):
        return f"{setting}, the {name} is {_change(effect, is_risk)}."
    shown, moderators = effect.data, listed(map(short, effect.data[0].by), quote=False)
    opening = f"The effect of {short(effect.variable)} depends on {moderators}"
    if len(shown) > _MOST_SUBGROUPS:
        ordered = sorted(shown, key=lambda each: (each.difference.upper or 0, each.difference.lower or 0))
        shown = [ordered[0], max(ordered[1:], key=lambda each: each.difference.lower or 0)]
        opening += f", and these are the two clearest extremes of {len(ordered):,} subgroups"
    sentences = [f"{opening}."]
    for at, each in enumerate(shown):
        where = listed(
            (f"{short(key, 24)} is {band_name(value)}" for key, value in each.by.items()), quote=False
        )
        lead = f"Where {where}, it" if at else f"{setting}, where {where}, the {name}"
        sentences.append(f"{lead} is {_change(each, is_risk)}.")
    overall = f"{spread(effect.difference, is_risk, '')}{' points' if is_risk else ''}"
    return " ".join([*sentences, f"The average over all the rows, {overall}, hides this."])


def effect_sentences(found: Sequence[Effects], design: Design) -> Iterator[str]:
    """Gives effects that differ by subgroup, then the largest clear ones, then the variables with none."""
    clear = sorted(
        (each for each in found if each.data or is_clear(each)),
        key=lambda each: 0 if each.data else 1 / abs(each.difference.median or 1),
    )
    yield from (effect_sentence(each, design) for each in clear[:_MOST_SENTENCES])
    if rest := clear[_MOST_SENTENCES:]:
        yield (
            "Other effects that are also clear, overall or in a subgroup: "
            f"{listed(contrast_name(e.variable, e.from_, e.to) for e in rest)}."
        )
    unclear = {each.variable: None for each in found if each.variable not in {one.variable for one in clear}}
    if unclear:
        yield f"No clear average effect is shown for {listed(unclear)}. That does not rule one out."
    narrowing = [text for each in found for text in qualifications(design, each.variable, each.outcome)]
    narrowing += [one.detail for each in found for one in each.findings if one.code == "steps_held_fixed"]
    yield from dict.fromkeys(narrowing)


def effects_section(
    noted: Noted[Sequence[Effects]], design: Design | None = None, level: float = 0.95
) -> Section:
    def row(name: str, effect: Effect, is_risk: bool) -> list[str]:
        figures = [spread(effect.at_from, is_risk), spread(effect.at_to, is_risk)]
        return [
            name,
            *figures,
            spread(effect.difference, is_risk, ""),
            spread(effect.ratio),
            chance(effect.p_increase),
        ]

    rows = []
    for effect in noted.answer:
        rows.append(
            row(contrast_name(effect.variable, effect.from_, effect.to), effect, effect.outcome.is_risk)
        )
        rows += [row(subgroup_name(each.by), each, effect.outcome.is_risk) for each in effect.data]
    difference = "Difference, in points" if noted.answer[0].outcome.is_risk else "Difference"
    columns = ["Change", "Before", "After", difference, "Ratio", "Probability of a rise"]
    return Section("Effects", [effects.effects(noted, design, level), table(columns, rows, len(rows))])


def misfits(found: Checks) -> list[str]:
    """Such a statistic need not have raised a finding."""
    names = [checks.statistic_name(each).lower() for each in found.statistics if not 0.005 < each.p < 0.995]
    return [f"The data differ from nearly all simulations in: {listed(names, quote=False)}."] * bool(names)


def checks_section(noted: Noted[Checks], response: str) -> Section:
    found = noted.answer
    drawn = [checks.distribution, checks.statistics, *[checks.calibration] * bool(found.calibration)]
    drawn += [checks.loo_pit] * bool(found.loo_pit)
    return Section(
        "Does the model suit the data?", [*misfits(found), *(draw(noted, response) for draw in drawn)]
    )


def sensitivity_sentence(found: Sensitivity) -> str:
    if not found.reliable:
        return "How much the priors matter could not be measured reliably."
    if found.likelihood_weights is None:
        return PRIORS_ALONE
    if swayed := [each.name for each in found.parameters if each.diagnosis]:
        return f"The priors have a say in {listed(swayed)}."
    return "Making the priors a little stronger or weaker hardly moves any of these parameters."


def sensitivity_section(noted: Noted[Sensitivity], explanations: Iterable[Finding] = ()) -> Section:
    sentences = [
        sensitivity_sentence(noted.answer),
        *(f"{each.detail} {each.advice}" for each in explanations),
    ]
    return Section("Do the priors matter?", [*sentences, scores.sensitivity(noted)])
