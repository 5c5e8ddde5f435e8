"""Plots of the data beside datasets simulated from the model."""

from riskfit.analyses.regression.checks.records import CheckedStatistic, Checks
from riskfit.analyses.regression.fitted import Abridged
from riskfit.charts import chart as c
from riskfit.charts.labels import called

_COLOURS = {"Data": c.BLACK, "Simulated, 95% range": c.SKY}
_DATA, _SIMULATED = (c.colour_of(name) for name in _COLOURS)
_STATISTICS = {"sd": "Spread", "zeros": "Share of zeros", "at_upper_bound": "Share at the upper bound"}


def _source(checks: Checks) -> str:
    return f"{checks.replicates:,} datasets simulated from the {'priors' if checks.prior_only else 'fit'}"


def _filled_in(checks: Checks) -> list[str]:
    text = f"The {checks.censored:,} censored values are filled in from the model, so agreement says less."
    return [text] if checks.censored else []


def distribution(abridged: Abridged[Checks], response: str) -> c.Chart:
    points = abridged.answer.ecdf
    data = c.columns(
        x=[point.value for point in points],
        level=c.distinct_names([point.level or "" for point in points]),
        y=[point.observed for point in points],
        low=[point.replicated.lower for point in points],
        high=[point.replicated.upper for point in points],
    )
    y = c.number("y", "Share of outcomes up to it", percent=True, domain=[0, 1])
    band = {"y": y | {"field": "low"}, "y2": {"field": "high"}, "color": _SIMULATED}
    if len(points) <= 12:
        x = c.named("level" if points[0].level else "x", called(response), labelAngle=0)
        layers = [
            c.layer("rule", {"strokeWidth": 16}, x=x, **band),
            c.layer("circle", {"size": 40, "opacity": 1}, x=x, y=y, color=_DATA),
        ]
    else:
        x, steps = c.number("x", response, nice=False), {"interpolate": "step-after"}
        # A few large counts would squeeze all the others against the axis.
        if points[0].value >= 0 and points[-1].value > 10 * (points[len(points) // 2].value + 1):
            x = c.long_tailed("x", response, points[-1].value)
        layers = [
            c.layer("area", steps, x=x, **band),
            c.layer("line", steps | {"strokeWidth": 1.5}, x=x, y=y, color=_DATA),
        ]
    notes = [
        f"Where the model suits the data, they keep within the range of {_source(abridged.answer)}.",
        *_filled_in(abridged.answer),
        *abridged.notes,
    ]
    return c.chart("The outcome's distribution", notes, data | c.view(c.legend(_COLOURS), *layers))


def statistic_name(each: CheckedStatistic) -> str:
    return _STATISTICS.get(each.name, each.name.capitalize())


def _statistic(each: CheckedStatistic, response: str) -> c.Part:
    is_share = each.name in ("zeros", "at_upper_bound")
    units = response if each.name in ("mean", "sd", "min", "max") else "Share" if is_share else "Value"
    x = c.number("x", c.short(units, 28), is_share, ticks=3, padding=10)
    data = c.rows([{"x": each.observed, "low": each.replicated.lower, "high": each.replicated.upper}])
    return c.panel(
        f"{statistic_name(each)} (p = {each.p:.2f})",
        c.legend(_COLOURS),
        data
        | c.layer(
            "rule", {"strokeWidth": 16}, x=x | {"field": "low"}, x2={"field": "high"}, color=_SIMULATED
        ),
        data | c.layer("circle", {"size": 60, "opacity": 1}, x=x, color=_DATA),
        height=30,
    )


def statistics(abridged: Abridged[Checks], response: str) -> c.Chart:
    panels = [_statistic(each, response) for each in abridged.answer.statistics]
    reading = f"p is the share of {_source(abridged.answer)} that are above the data. Near 0 or 1 is bad."
    notes = [reading, *_filled_in(abridged.answer), *abridged.notes]
    return c.chart("Statistics of the outcome", notes, c.grid(panels))


def calibration(abridged: Abridged[Checks], response: str) -> c.Chart:
    bins = abridged.answer.calibration or []
    data = [{"x": each.predicted, "y": each.observed, **each.replicated.model_dump()} for each in bins]
    x = c.number("x", "Predicted probability", percent=True, padding=10)
    y = c.number("y", f"Observed share: {called(response)}", percent=True)
    body = c.view(
        c.legend(_COLOURS),
        c.layer(
            "rule", {"strokeWidth": 9}, x=x, y=y | {"field": "lower"}, y2={"field": "upper"}, color=_SIMULATED
        ),
        c.layer("line", {"color": c.GREY, "strokeDash": [4, 3], "strokeWidth": 1}, x=x, y=y | {"field": "x"}),
        c.layer("circle", {"size": 40, "opacity": 1}, x=x, y=y, color=_DATA),
    )
    notes = ["Rows are pooled by their predicted probability. Sound predictions follow the dashed line."]
    return c.chart("Calibration", [*notes, *abridged.notes], c.rows(data) | body)


def loo_pit(abridged: Abridged[Checks], response: str) -> c.Chart:
    pit = abridged.answer.loo_pit
    assert pit is not None
    x = c.number("value", f"Predicted percentile of {called(response)}", percent=True, domain=[0, 1])
    y = c.number("observed", "Share of outcomes below it", percent=True, domain=[0, 1])
    colours = {"Data": c.BLACK, "A sound model's range": c.SKY}
    band = c.colour_of("A sound model's range")
    body = c.view(
        c.legend(colours),
        c.layer("area", x=x, y=y | {"field": "lower"}, y2={"field": "upper"}, color=band),
        c.layer("line", {"strokeWidth": 1.5}, x=x, y=y, color=c.colour_of("Data")),
        width=c.HEIGHT + 60,
    )
    notes = ["Each outcome is predicted without itself. A sound model stays in the band 19 times in 20."]
    doubt = [] if pit.reliable else ["Too many rows could not be left out for this to be trusted."]
    data = c.rows([point.model_dump() for point in pit.ecdf])
    return c.chart("Leave-one-out percentiles", [*notes, *doubt, *abridged.notes], data | body)
