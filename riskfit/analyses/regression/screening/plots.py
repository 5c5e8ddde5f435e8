"""The CURE plot: residuals added up along each covariate, within the band of Hauer and Bamfo (1997)."""

from dataclasses import replace

import numpy as np

from riskfit.analyses.regression.checks.cure import Curve
from riskfit.analyses.regression.fitted import affordable, fitted_to
from riskfit.analyses.regression.screening.residuals import (
    ResidualOptions,
    covariates,
    curve_along,
    has_residuals,
    plan_residuals,
    residuals_work,
    row_moments,
)
from riskfit.arrays import Floats, Ints
from riskfit.charts import chart as c
from riskfit.charts.labels import called
from riskfit.charts.plot import Plot, PlotOptions
from riskfit.errors import InputError, suggestion
from riskfit.jobs import Parent
from riskfit.model.design import stored_design

_COLOURS = {"Cumulative residual": c.BLACK, "Two SDs": c.SKY}
_STRETCHES = 200
_READING = (
    "Where the curve rises, more happened than the model expects. A sound model's curve wanders about zero, "
    "but can leave the band, above all where rows are alike."
)


def _shown(totals: Floats) -> Ints:
    """Keeps the ends, and the highest and lowest point of each stretch."""
    stretches = np.array_split(np.arange(len(totals)), min(len(totals), _STRETCHES))
    peaks = [each[pick(totals[each])] for each in stretches for pick in (np.argmin, np.argmax)]
    return np.unique([0, *peaks, len(totals) - 1])


def _panel(name: str, values: Floats, curve: Curve, is_alone: bool) -> c.Part:
    at, steps = _shown(curve.totals), {"interpolate": "step-after"}
    data = c.columns(x=values[at], y=curve.totals[at], low=-curve.limits[at], high=curve.limits[at])
    x, y = c.number("x", name, ticks=5, nice=False), c.number("y", "Cumulative residual", ticks=5)
    band = {"y": y | {"field": "low"}, "y2": {"field": "high"}, "color": c.colour_of("Two SDs")}
    width, height = (c.WIDTH, c.HEIGHT) if is_alone else (c.WIDTH // 2, c.HEIGHT // 2)
    return data | c.panel(
        f"{called(name, 26)}: {curve.share_outside:.0%} outside the band",
        c.legend(_COLOURS),
        c.layer("area", steps | {"opacity": 0.5}, x=x, **band),
        c.layer("line", steps | {"strokeWidth": 1.2}, x=x, y=y, color=c.colour_of("Cumulative residual")),
        c.guide("y", 0),
        width=width,
        height=height,
    )


@np.errstate(all="ignore")
def _cure(job: Parent, options: PlotOptions) -> c.Chart:
    fitted = fitted_to(job.results, job.table())
    numbers = [each.name for each in fitted.table if each.dtype.is_numeric()]
    if options.variable is not None and options.variable not in numbers:
        detail = f"There is no column of numbers '{options.variable[:80]}'."
        raise InputError("unknown_column", detail + suggestion(options.variable, numbers), "/variable")
    plan = plan_residuals(fitted, ResidualOptions())
    fewer = affordable(fitted, residuals_work(plan))
    means, _ = row_moments(replace(plan, fitted=fewer.answer))
    names = [*covariates(fitted), None] if options.variable is None else [options.variable]
    panels = [
        _panel(name or "Fitted value", *curve_along(fitted, means, name), len(names) == 1) for name in names
    ]
    title = f"Cumulative residuals of {called(fitted.design.response.label)}"
    return c.chart(title, [_READING, *fewer.notes], c.grid(panels, 2))


CURE = Plot(
    "cure",
    "Residuals added up along each covariate",
    _cure,
    ("variable",),
    lambda job: has_residuals(stored_design(job.results)),
)
