"""What each predictor, or a safety measure, does to the outcome."""

from collections.abc import Sequence

from riskfit.analyses.before_after.impact import Impact
from riskfit.analyses.regression.effects.effects import Effects
from riskfit.analyses.regression.overview import Noted
from riskfit.charts import chart as c
from riskfit.charts.intervals import MOST_NAMED, Span, highest_first, interval_chart
from riskfit.expressions.values import label
from riskfit.model.design import Design
from riskfit.plots.wording import contrast_name, outcome_name, subgroup_name


def _spans(effect: Effects, is_alone: bool) -> list[Span]:
    name = contrast_name(effect.variable, effect.from_, effect.to)
    # Two contrasts can be split into the same subgroups, and each row of the plot needs its own name.
    prefix = "" if is_alone else f"{name}, "
    subgroups = [Span.of(prefix + subgroup_name(each.by), each.difference) for each in effect.data]
    return [Span.of(name, effect.difference), *subgroups]


def effects(noted: Noted[Sequence[Effects]], design: Design | None = None, level: float = 0.95) -> c.Chart:
    found = noted.answer
    axis = c.number("centre", "Change in the outcome")
    if found:
        name, is_risk = outcome_name(found[0].outcome, design), found[0].outcome.is_risk
        axis = c.number("centre", f"Change in {name}{' (points)' * is_risk}", is_risk)
    notes = [
        f"The average change over the fitted rows, with all else as it was. Medians and {level * 100:g}% "
        "intervals."
    ]
    alike = [effect for effect in found if effect.outcome == found[0].outcome]
    spans = [span for effect in alike for span in _spans(effect, len(alike) == 1)]
    return interval_chart("Effects", [*notes, *noted.notes], spans, axis, 0, "Subgroups")


def impact(found: Impact) -> c.Chart:
    sites = highest_first([Span.of(label(each.site), each.cmf) for each in found.sites])
    spans = [Span.of("All treated sites", found.cmf), *sites] if len(sites) < MOST_NAMED else sites
    is_positive = all((span.lower or 0) > 0 for span in spans)
    scale: c.Part = {"type": "log", "nice": False, "padding": 10} if is_positive else {}
    axis = c.number("centre", "Risk with the measure ÷ risk without", **scale)
    notes = ["Medians and 95% intervals. Below 1 is safer. One site's figure is mostly chance."]
    return interval_chart("What the measure did", notes, spans, axis, 1, "Treated sites")
