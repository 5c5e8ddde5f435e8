"""The reports of whether things changed: change points, and a measure's effect."""

from collections.abc import Iterator

from riskfit.analyses.before_after.impact import Effect, read_impact
from riskfit.analyses.change_points.changes import Changes, read_changes
from riskfit.charts.chart import short
from riskfit.charts.figures import spread
from riskfit.charts.report import Report, Section, table
from riskfit.expressions.values import label
from riskfit.jobs import Parent
from riskfit.plots.catalogue import plots_of
from riskfit.plots.series import rate_name
from riskfit.reports.fits import INTERVALS, parameters_section, sampling_section
from riskfit.wording import chance


def _shifts(found: Changes, rate: str, is_share: bool) -> Iterator[str]:
    for each in found.data:
        doubt = f" (or some time from {label(each.lower)} to {label(each.upper)})"
        yield (
            f"After {label(each.mode)}{doubt * (each.lower != each.upper)}, "
            f"{rate} went from {spread(each.before, is_share)} to {spread(each.after, is_share)}: "
            f"{spread(each.ratio)} times as much."
        )
    if trend := found.trend:
        yield (
            f"From the first period to the last, {rate} went from {spread(trend.before, is_share)} to "
            f"{spread(trend.after, is_share)}: {spread(trend.ratio)} times as much."
        )
    if found.rate:
        yield f"Taken as constant, the rate of {rate} is {spread(found.rate, is_share)}."


def change_point(job: Parent) -> Report:
    found, model = read_changes(job.results), job.model
    rate = rate_name(model["count"], model["trials"], model["exposure"])
    rate += " per period" * (not model["trials"] and not model["exposure"])
    weighed = [
        [f"{each.changes} abrupt {'change' if each.changes == 1 else 'changes'}", chance(each.probability)]
        for each in found.counts
        if each.changes
    ]
    if model["changes"] == "auto":
        constant = found.counts[0].probability - found.trend_probability
        weighed[:0] = [
            ["A constant rate", chance(constant)],
            ["A steady trend", chance(found.trend_probability)],
        ]
    explanations = [table(["Explanation", "Probability"], weighed, len(weighed))] * (
        model["changes"] == "auto"
    )
    return Report(
        f"Changes in {short(model['count'])}",
        [found.verdict, *_shifts(found, rate, bool(model["trials"]))],
        [
            Section("The series", [plots_of(job)["changes"].chart(job), *explanations]),
            parameters_section(job),
        ],
        found.findings,
        [
            INTERVALS,
            "A change's date does not say what caused it. A change in how events are recorded looks the "
            "same.",
        ],
    )


def before_after(job: Parent) -> Report:
    found = read_impact(job.results)

    def row(name: str, effect: Effect) -> list[str]:
        figures = (effect.expected_without, effect.prevented, effect.cmf)
        return [name, f"{effect.observed:,}", *map(spread, figures), chance(effect.p_reduction)]

    rows = [row("All treated sites", found), *(row(label(each.site), each) for each in found.sites)]
    columns = ["Site", "Observed", "Expected without", "Prevented", "CMF", "Probability of a fall"]
    counts = (
        f"The {len(found.sites):,} treated sites had {found.observed:,} events under the measure, and would "
        f"have had {spread(found.expected_without)} without it. The crash modification factor (CMF) is "
        f"{spread(found.cmf)}, and the probability that the measure lowered the risk is "
        f"{chance(found.p_reduction)}."
    )
    method = (
        f"What would have happened was learnt from {found.reference_sites:,} reference sites and the "
        "treated sites' own past."
    )
    return Report(
        f"The effect of {short(job.model['treated'])}",
        [found.verdict, counts],
        [
            Section("By site", [method, plots_of(job)["impact"].chart(job), table(columns, rows, len(rows))]),
            parameters_section(job),
            sampling_section(job),
        ],
        found.findings,
        [
            INTERVALS,
            "This takes the treated sites to have otherwise followed the same trend as the reference sites.",
        ],
    )
