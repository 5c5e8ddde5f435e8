"""The plots and report sections that any job with draws can have."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from riskfit.arrays import Floats
from riskfit.charts import chart as c
from riskfit.charts.chart import MOST_PANELS, USUAL_PANELS
from riskfit.charts.figures import fixed, spread
from riskfit.charts.intervals import Span, interval_chart
from riskfit.charts.labels import called, parameter_called
from riskfit.charts.plot import Plot, PlotOptions
from riskfit.charts.priors import Marginal, layout_priors
from riskfit.charts.report import Method, Section, table
from riskfit.errors import InputError
from riskfit.jobs import Parent
from riskfit.model.design import Design
from riskfit.model.layout import POOLED_CLASSES, Layout
from riskfit.posterior.diagnostics import Diagnostics
from riskfit.posterior.export import chosen_parameters
from riskfit.posterior.stored import stored_draws
from riskfit.posterior.summary import ParameterSummary

_TRACE_POINTS, _RANK_BINS, _DENSITY_BINS = 250, 10, 36
_LINK_SCALES = {
    "logit": "the log odds of",
    "probit": "the probit of",
    "cloglog": "the cloglog of",
    "log": "log",
}


def _summaries(job: Parent, wanted: Sequence[str]) -> list[dict[str, Any]]:
    """Returns the summaries asked for, or by default all but group effects and smooths' weights."""
    by_name = {each["name"]: each for each in job.results.document("summary")["parameters"]}
    if wanted:
        return [by_name[name] for name in chosen_parameters(wanted, list(by_name))]
    return [each for each in by_name.values() if each["class"] not in POOLED_CLASSES]


def _panels(
    job: Parent, options: PlotOptions, draw: Callable[[str, Floats], c.Part]
) -> tuple[list[c.Part], list[str]]:
    """Returns a panel for each parameter, and notes. `draw` takes a name and chains × draws."""
    notes = []
    if job.results.document("diagnostics")["converged"] or options.parameters:
        chosen = _summaries(job, options.parameters)
    else:
        chosen = sorted(
            job.results.document("summary")["parameters"], key=lambda each: -(each["rhat"] or np.inf)
        )
        notes.append("The fit did not converge, and the parameters with the highest R-hat come first.")
    if options.parameters and len(chosen) > MOST_PANELS:
        detail = f"That is {len(chosen):,} parameters, and this plot shows at most {MOST_PANELS}."
        raise InputError(
            "too_many_parameters", f"{detail} Name fewer, or see the plot 'forest'.", "/parameters"
        )
    if not options.parameters and len(chosen) > USUAL_PANELS:
        notes.append(f"These are {USUAL_PANELS} of {len(chosen):,} parameters; name others in `parameters`.")
        chosen = chosen[:USUAL_PANELS]
    names = [each["name"] for each in chosen]
    draws = stored_draws(job.results)(names).reshape(len(names), job.sampler.chains, -1)
    titles = [each.get("label", each["name"]) for each in chosen]
    return [draw(title, values) for title, values in zip(titles, draws, strict=True)], notes


def _by_chain(x: Floats, chains: Floats, across: c.Part, up: c.Part, style: Mapping[str, Any]) -> c.Part:
    names = [str(number + 1) for number in range(len(chains))]
    data = c.rows([{"chain": name, "x": x, "y": y} for name, y in zip(names, chains, strict=True)])
    line = c.layer("line", style, x=across, y=up, color=c.colour_by("chain", c.cycled(names), "Chain"))
    return data | {"transform": [{"flatten": ["x", "y"]}]} | line


def _trace(job: Parent, options: PlotOptions) -> c.Chart:
    step = -(-job.sampler.draws // _TRACE_POINTS)
    numbers = np.arange(1.0, job.sampler.draws + 1, step)

    def draw(name: str, chains: Floats) -> c.Part:
        axes = c.number("x", "Draw", ticks=2, zero=True), c.number("y", "Value", ticks=4)
        return c.panel(
            parameter_called(name),
            _by_chain(numbers, chains[:, ::step], *axes, {"strokeWidth": 0.6, "opacity": 0.8}),
        )

    panels, notes = _panels(job, options, draw)
    thinning = [f"One draw in {step} is shown."] if step > 1 else []
    return c.chart(
        "Traces", ["Sound chains overlap, and none drifts or sticks.", *thinning, *notes], c.grid(panels)
    )


def _rank(job: Parent, options: PlotOptions) -> c.Chart:
    def draw(name: str, chains: Floats) -> c.Part:
        # Ties are broken at random, or the first chain would get all their low ranks.
        order = np.lexsort((np.random.default_rng(0).random(chains.size), chains.ravel()))
        bins = order.argsort().reshape(chains.shape) * _RANK_BINS // chains.size
        counts = np.array([np.bincount(chain, minlength=_RANK_BINS) for chain in bins], dtype=float)
        middles = (np.arange(_RANK_BINS) + 0.5) / _RANK_BINS
        across = c.number("x", "Rank among all draws", percent=True, ticks=3, domain=[0, 1])
        lines = _by_chain(
            middles, counts, across, c.number("y", "Draws", ticks=4, zero=True), {"strokeWidth": 1.5}
        )
        return c.panel(parameter_called(name), lines, c.guide("y", counts.mean()))

    panels, notes = _panels(job, options, draw)
    return c.chart("Ranks", ["Sound chains all keep close to the dashed line.", *notes], c.grid(panels))


def _bin_edges(values: Floats, limits: tuple[float, float]) -> Floats:
    low, lower_quartile, upper_quartile, high = np.quantile(values, [0.002, 0.25, 0.75, 0.998])
    # A long tail would squeeze the bulk into one bin.
    if reach := 6 * (upper_quartile - lower_quartile):
        low, high = max(low, lower_quartile - reach), min(high, upper_quartile + reach)
    margin = 0.15 * (high - low) or 0.01 * abs(low) or 1
    return np.linspace(max(low - margin, limits[0]), min(high + margin, limits[1]), _DENSITY_BINS + 1)


def _density(job: Parent, options: PlotOptions, priors: Mapping[str, Marginal]) -> c.Chart:
    colours, shifted = {"Posterior": c.BLUE} | ({"Prior": c.ORANGE} if priors else {}), []

    @np.errstate(all="ignore")
    def draw(name: str, chains: Floats) -> c.Part:
        values, prior = chains.ravel(), priors.get(name)
        if prior and prior.shift:
            values, name = values + prior.shift(), f"{name} *"
            shifted.append(name)
        edges = _bin_edges(values, prior.limits if prior else (-np.inf, np.inf))
        middles, heights = (
            (edges[1:] + edges[:-1]) / 2,
            np.histogram(values, edges)[0] / np.diff(edges) / len(values),
        )
        axes = {
            "x": c.number("x", "Value", ticks=4, nice=False),
            "y": c.number("y", "Density", ticks=3, zero=True),
        }
        style = {"interpolate": "step", "opacity": 0.75}
        layers = [
            c.columns(x=middles, y=heights) | c.layer("area", style, **axes, color=c.colour_of("Posterior"))
        ]
        if prior:
            line = c.layer("line", {"strokeWidth": 2}, **axes, color=c.colour_of("Prior"))
            layers.append(c.columns(x=middles, y=prior.density(middles)) | line)
        return c.panel(parameter_called(name), c.legend(colours), *layers)

    panels, notes = _panels(job, options, draw)
    if not priors:
        return c.chart("Posteriors", ["The higher, the more likely a value is.", *notes], c.grid(panels))
    star = ["A star marks an intercept with the predictors at their means, which is what its prior is of."]
    reading = "A prior that is low and flat under the posterior had little say."
    return c.chart("Posteriors and priors", [reading, *(star if shifted else []), *notes], c.grid(panels))


def _on_link_scale(layout: Layout) -> set[str]:
    mean = layout.predictors[0]
    effects = (name for term in mean.groups for names in term.effects for name in names)
    # An ordered response's other linear predictors hold its cs() terms.
    predictors = layout.predictors if layout.thresholds else [mean]
    return {*(each.name for predictor in predictors for each in predictor.coefficients), *effects}


def _forest(job: Parent, options: PlotOptions, layout: Layout, response: str) -> c.Chart:
    chosen, effects = _summaries(job, options.parameters), _on_link_scale(layout)
    if not options.parameters:
        chosen = [each for each in chosen if each["name"] in effects] or chosen
    spans = [
        Span(parameter_called(each["name"]), each["median"], each["lower"], each["upper"]) for each in chosen
    ]
    if not effects >= {each["name"] for each in chosen}:
        return interval_chart(
            "Parameters", ["Medians and 95% intervals."], spans, c.number("centre", "Value")
        )
    scale = _LINK_SCALES.get("log" if layout.is_multiplicative else layout.link, "")
    if layout.predictors[0].intercept is None and not layout.thresholds:
        note = "Medians and 95% intervals. With no intercept, a factor's may be levels and not changes."
        axis = c.number("centre", " ".join(filter(None, ["On the scale of", scale, called(response, 24)])))
        return interval_chart("Coefficients", [note], spans, axis)
    title = " ".join(filter(None, ["Change in", scale, called(response, 30)]))
    axis = c.number("centre", "Fall in the log hazard" if layout.knots else title)
    notes = ["Medians and 95% intervals.", "A slope is the change for one unit of its term."]
    return interval_chart("Coefficients", notes, spans, axis, 0)


TRACE = Plot("trace", "Each chain's draws in order", _trace, ("parameters",), shows_chains=True)
RANK = Plot("rank", "Whether the chains agree", _rank, ("parameters",), shows_chains=True)


def density_plot(priors_of: Callable[[Parent], Mapping[str, Marginal]]) -> Plot:
    return Plot(
        "density",
        "Each posterior with its prior",
        lambda job, options: _density(job, options, priors_of(job)),
        ("parameters",),
    )


def design_plots(design_of: Callable[[Parent], Design]) -> tuple[Plot, Plot]:
    """Returns the forest plot and the density plot of a job that fits a design."""

    def forest(job: Parent, options: PlotOptions) -> c.Chart:
        design = design_of(job)
        return _forest(job, options, design.layout, design.response.label)

    density = density_plot(lambda job: layout_priors(design_of(job).layout, stored_draws(job.results)))
    return Plot("forest", "Coefficients with their intervals", forest, ("parameters",)), density


def parameters_section(job: Parent) -> Section:
    listed = job.results.document("summary")["parameters"]
    shown = [ParameterSummary.model_validate(each) for each in listed if each["class"] not in POOLED_CLASSES]
    rows = ([each.name, spread(each), fixed(each.rhat, 3), fixed(each.ess_bulk, 0)] for each in shown)
    columns = ["Parameter", "Estimate", "R-hat", "Effective draws"]
    return Method("Parameters", [table(columns, rows, len(shown))])


def sampling_section(job: Parent) -> Section:
    found = Diagnostics.model_validate(job.results.document("diagnostics"))
    text = (
        f"The sampler {'met' if found.targets_met else 'fell short of'} its targets. Of {found.draws:,} "
        f"draws, {found.divergences:,} diverged. The highest R-hat is {fixed(found.max_rhat, 3)}, and the "
        f"lowest effective sample sizes are {fixed(found.min_ess_bulk, 0)} in the bulk and "
        f"{fixed(found.min_ess_tail, 0)} in the tails."
    )
    return Method("Can the sampling be trusted?", [text])
