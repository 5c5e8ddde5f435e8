"""The plot of survival curves over the data's own, and their part of a report."""

from collections.abc import Sequence

from riskfit.analyses.regression.effects.effects import Effects
from riskfit.analyses.regression.survival.curves import Survival, SurvivalCurve, survival
from riskfit.charts import chart as c
from riskfit.charts.figures import UNKNOWN, band_name, by_time, figure, spread
from riskfit.charts.labels import called
from riskfit.charts.plot import PlotOptions
from riskfit.charts.report import Section, table
from riskfit.jobs import Parent


def _name(found: Survival, curve: SurvivalCurve) -> str:
    return "All rows" if found.by is None else f"{called(found.by, 20)} {band_name(curve.band)}"


def survival_chart(found: Survival) -> c.Chart:
    shown = sorted(found.data, key=lambda each: -each.observations)[: len(c.PALETTE) - 1]
    shown = [each for each in found.data if any(each is one for one in shown)]
    names = c.distinct_names([_name(found, each) for each in shown])
    x = c.number("x", found.response, zero=True, nice=False)
    # A curve that ended on the axis would seem to have reached zero.
    is_low = any(step.survival < 0.5 for each in shown for step in each.kaplan_meier[-1:])
    y = c.number("y", "Share still without the event", percent=True, zero=is_low, nice=True, domainMax=1)
    layers = [c.legend(c.cycled(names))]
    for name, curve in zip(names, shown, strict=True):
        colour, points, steps = c.colour_of(name), curve.points, curve.kaplan_meier
        model = c.columns(
            x=[0, *(each.time for each in points)],
            y=[1, *(each.survival.median for each in points)],
            low=[1, *(each.survival.lower for each in points)],
            high=[1, *(each.survival.upper for each in points)],
        )
        own = c.columns(x=[0, *(each.time for each in steps)], y=[1, *(each.survival for each in steps)])
        band = {"y": y | {"field": "low"}, "y2": {"field": "high"}}
        layers += [
            model | c.layer("area", {"opacity": 0.15}, x=x, color=colour, **band),
            model | c.layer("line", {"strokeWidth": 2}, x=x, y=y, color=colour),
            own | c.layer("line", {"interpolate": "step-after", "strokeWidth": 1}, x=x, y=y, color=colour),
        ]
    notes = [
        "Smooth lines are the model's, for the same rows, with 95% bands. Steps are the data's own "
        "(Kaplan–Meier), and grow rough where few are still followed.",
        *(
            [f"These {len(shown)} of {len(found.data)} have most rows."]
            if len(shown) < len(found.data)
            else []
        ),
    ]
    return c.chart("Survival", [*notes, *found.notes], c.view(*layers))


def survival_plot(job: Parent, options: PlotOptions) -> c.Chart:
    return survival_chart(survival(job, options.group))


def _median(curve: SurvivalCurve) -> str:
    return (
        "Not reached"
        if (curve.median.median or float("inf")) > curve.points[-1].time
        else spread(curve.median)
    )


def survival_sentence(found: Survival, is_sampled: bool) -> str:
    curve, response = found.data[0], called(found.response)
    opening = (
        f"Of {curve.observations:,.0f} {'in the population' if is_sampled else 'followed'}, "
        f"{curve.events:,.0f} had the event and "
        f"{curve.observations - curve.events:,.0f} had not when their follow-up ended."
    )
    if (median := _median(curve)) == "Not reached":
        end = by_time(response, f"{curve.points[-1].time:,.6g}")
        return f"{opening} Fewer than half have it {end}, so no typical time can be given."
    return f"{opening} The model expects half to have it {by_time(response, median)}."


def survival_section(job: Parent, effects: Sequence[Effects]) -> Section:
    """Splits the rows by the predictor whose effect is clearest."""
    clearest = max(
        effects, key=lambda each: abs(each.difference.mean or 0) / (each.difference.sd or 1), default=None
    )
    answers = [survival(job), *([survival(job, clearest.variable)] if clearest else [])]
    rows = [
        [
            _name(found, curve),
            f"{curve.observations:,.0f}",
            f"{curve.events:,.0f}",
            _median(curve),
            spread(point.risk, True),
            figure(1 - point.kaplan_meier.value, percent=True) if point.kaplan_meier else UNKNOWN,
        ]
        for found in answers
        for curve in found.data
        for point in curve.times
    ]
    horizon = answers[0].data[0].times[0].time
    risk = f"Risk {by_time(called(answers[0].response), f'{horizon:,.10g}')}"
    columns = ["Rows", "Followed", "Events", "Median time", risk, "The data's own"]
    text = "These are for the rows as they are, and not adjusted for anything else."
    return Section("Survival", [survival_chart(answers[-1]), text, table(columns, rows, len(rows))])
