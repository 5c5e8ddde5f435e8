"""The plots and the report of a before-and-after analysis."""

from riskfit.analyses.before_after.experiment import build_experiment
from riskfit.analyses.before_after.impact import Effect, read_impact
from riskfit.analyses.before_after.panel import BeforeAfterSpec
from riskfit.charts import chart as c
from riskfit.charts.figures import spread
from riskfit.charts.intervals import MOST_NAMED, Span, highest_first, interval_chart
from riskfit.charts.labels import called
from riskfit.charts.parameters import RANK, TRACE, design_plots, parameters_section, sampling_section
from riskfit.charts.plot import Plot, PlotOptions
from riskfit.charts.report import INTERVALS, Report, Section, table
from riskfit.expressions.values import label
from riskfit.jobs import Parent
from riskfit.model.design import Design
from riskfit.wording import chance, counted


def _design(job: Parent) -> Design:
    # A job whose stored model does not mention drift was fitted without it.
    spec = BeforeAfterSpec.model_validate({"drift": False, **job.model})
    return build_experiment(job.table(), spec).built.design


def _impact_chart(job: Parent, options: PlotOptions) -> c.Chart:
    found = read_impact(job.results)
    sites = highest_first([Span.of(label(each.site), each.cmf) for each in found.sites])
    spans = [Span.of("All treated sites", found.cmf), *sites] if len(sites) < MOST_NAMED else sites
    is_positive = all((span.lower or 0) > 0 for span in spans)
    scale: c.Part = {"type": "log", "nice": False, "padding": 10} if is_positive else {}
    axis = c.number("centre", "Risk with the measure ÷ risk without", **scale)
    notes = ["Medians and 95% intervals. Below 1 is safer. One site's figure is mostly chance."]
    return interval_chart("What the measure did", notes, spans, axis, 1, "Treated sites")


_IMPACT = Plot("impact", "What the measure did at each site", _impact_chart)
_FOREST, _DENSITY = design_plots(_design)
PLOTS = (_IMPACT, _FOREST, _DENSITY, TRACE, RANK)


def impact_report(job: Parent) -> Report:
    found = read_impact(job.results)

    def row(name: str, effect: Effect) -> list[str]:
        figures = (effect.expected_without, effect.prevented, effect.cmf)
        return [name, f"{effect.observed:,}", *map(spread, figures), chance(effect.p_reduction)]

    rows = [row("All treated sites", found), *(row(label(each.site), each) for each in found.sites)]
    columns = ["Site", "Observed", "Expected without", "Prevented", "CMF", "Probability of a fall"]
    counts = (
        f"The {counted(len(found.sites), 'treated site')} had {found.observed:,} events under the measure, "
        f"and would have had {spread(found.expected_without)} without it. The crash modification factor "
        f"(CMF) is {spread(found.cmf)}, and the probability that the measure lowered the risk is "
        f"{chance(found.p_reduction)}."
    )
    method = (
        f"What would have happened was learnt from {counted(found.reference_sites, 'reference site')} and "
        "the treated sites' own past."
    )
    walks = [each["name"] for each in job.results.document("summary")["parameters"] if each["class"] == "sd"]
    if any(name.startswith(("sd_rw1(", "sd_ar1(")) for name in walks):
        method += " Sites drift apart over time even with no measure, and the intervals allow for that."
    return Report(
        f"The effect of {called(job.model['treated'])}",
        [found.verdict, counts],
        [
            Section("By site", [method, _IMPACT.chart(job), table(columns, rows, len(rows))]),
            parameters_section(job),
            sampling_section(job),
        ],
        found.findings,
        [
            INTERVALS,
            "This takes the treated sites to have otherwise followed the same trend as the reference "
            "sites, on average.",
        ],
    )
