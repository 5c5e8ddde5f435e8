"""The prior and the posterior of a proportion, or of each of two."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import betainc

from riskfit.analyses.proportions.posterior import (
    Arm,
    BetaPosterior,
    ProportionQuestion,
    proportion,
    shared_risks,
    thresholds,
)
from riskfit.arrays import Floats
from riskfit.charts import chart as c
from riskfit.charts.figures import spread
from riskfit.model.families.special import beta_quantile

_COLOURS = {"Prior": c.ORANGE, "Data alone": c.GREY, "Posterior": c.BLUE}
_BULK = np.array([0.001, 0.999])


@dataclass(frozen=True)
class _Curve:
    cdf: Callable[[Floats], Floats]
    bulk: Floats  # the limits of nearly all of it
    bins: int

    @classmethod
    def beta(cls, alpha: float, beta: float) -> "_Curve":
        return cls(partial(betainc, alpha, beta), beta_quantile(alpha, beta, _BULK), 200)

    @classmethod
    def of_points(cls, risks: Floats) -> "_Curve":
        ordered = np.sort(risks)
        shares = np.linspace(0, 1, len(ordered))
        return cls(lambda x: np.interp(x, ordered, shares), np.quantile(ordered, _BULK), 60)

    def densities(self, low: float, high: float) -> tuple[Floats, Floats]:
        """Gives the mean density in each of some bins, which is finite even where the density is not."""
        start, end = np.clip(self.bulk + np.ptp(self.bulk) * np.array([-0.2, 0.2]), low, high)
        edges = np.unique(np.linspace(start, end, self.bins + 1))
        return (edges[1:] + edges[:-1]) / 2, np.diff(self.cdf(edges)) / np.diff(edges)


def _curves(
    arm: Arm, found: BetaPosterior, prior: Floats | None, posterior: Floats | None
) -> dict[str, _Curve]:
    """`prior` and `posterior` are the points of an arm that shares a baseline, and so is no Beta."""
    curves = {"Data alone": _Curve.beta(arm.events + 1, arm.trials - arm.events + 1)} if arm.trials else {}
    if found.prior and found.alpha and found.beta:
        curves["Prior"] = _Curve.beta(found.prior.alpha, found.prior.beta)
        return curves | {"Posterior": _Curve.beta(found.alpha, found.beta)}
    assert prior is not None
    assert posterior is not None
    return curves | {"Prior": _Curve.of_points(prior), "Posterior": _Curve.of_points(posterior)}


def _axis_ends(arms: list[dict[str, _Curve]], cut: float | None) -> tuple[float, float]:
    """Takes in the posteriors, and the rest as far as it would not squeeze them to a spike."""
    posteriors = np.array([curves["Posterior"].bulk for curves in arms])
    others = np.r_[[end for curves in arms for curve in curves.values() for end in curve.bulk], cut or []]
    low, high = posteriors.min(), posteriors.max()
    width = max(high - low, 1e-12)
    # A prior that is narrow but far from the data is the very thing to see.
    narrow = [
        end for each in arms for one in each.values() if np.ptp(one.bulk) < 2 * width for end in one.bulk
    ]
    low, high = min(max(others.min(), low - width), *narrow), max(min(others.max(), high + width), *narrow)
    return max(low - 0.05 * width, 0), min(high + 0.05 * width, 1)


def _layers(curves: dict[str, _Curve], found: BetaPosterior, ends: tuple[float, float]) -> list[c.Part]:
    points = {name: curve.densities(*ends) for name, curve in curves.items()}
    tallest = {name: heights.max(initial=0) for name, (_, heights) in points.items()}
    # A prior that is infinite at an end must not flatten the posterior.
    top = 1.05 * min(max(tallest.values()), 2 * tallest["Posterior"]) or 1
    x = c.number("x", "Proportion", True, domain=list(ends), nice=False)
    y = c.number("y", "Density", ticks=4, domain=[0, top])
    places, heights = points["Posterior"]
    layers = [c.legend(_COLOURS)]
    if len(places):
        held = np.linspace(found.estimate.lower or 0, found.estimate.upper or 0, 100)
        shading = c.layer("area", {"opacity": 0.2, "color": c.BLUE, "clip": True}, x=x, y=y | {"stack": None})
        layers.append(c.columns(x=held, y=np.interp(held, places, heights)) | shading)
    for name, (places, heights) in points.items():
        style = {"clip": True} | ({"strokeDash": [2, 3]} if name == "Data alone" else {})
        line = c.layer("line", style, x=x, y=y, color=c.colour_of(name))
        layers.append(c.columns(x=places, y=heights) | line)
    return layers


def proportion_chart(question: ProportionQuestion) -> c.Chart:
    found, (cut, _) = proportion(question), thresholds(question)
    arms: list[tuple[Arm, BetaPosterior]] = [(question, found)]
    if question.versus and found.versus:
        arms.append((question.versus, found.versus))
    priors, posteriors = shared_risks(question) or ((None, None),) * 2
    curves = [_curves(*arm, priors[place], posteriors[place]) for place, arm in enumerate(arms)]
    ends = [_axis_ends(curves, cut)] * len(arms)
    notes = [f"The higher, the more likely a value is. The {100 * question.level:g}% interval is shaded."]
    if len(arms) > 1 and min(np.ptp(each["Posterior"].bulk) for each in curves) < np.ptp(ends[0]) / 15:
        ends = [_axis_ends([each], cut) for each in curves]
        notes.append("Each arm has its own scale.")
    guides = [[c.guide("x", cut)] if cut is not None and low <= cut <= high else [] for low, high in ends]
    if any(guides):
        notes.append("The dashed line is the threshold.")
    if found.effects:
        points = spread(found.effects.difference, True, "")
        notes.append(f"The first arm minus the second is {points} percentage points.")
    panels = [
        c.panel(
            f"{arm.events:,} of {arm.trials:,}: {spread(each.estimate, True)}",
            *_layers(curves[place], each, ends[place]),
            *guides[place],
            width=c.WIDTH,
            height=c.HEIGHT // len(arms),
        )
        for place, (arm, each) in enumerate(arms)
    ]
    return c.chart("The proportion before and after the data", notes, c.grid(panels, 1))
