"""The parameters of several fits in one table and one plot, as under other priors, terms or data."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from pydantic import Field

from riskfit.charts import chart as c
from riskfit.charts.intervals import Span, interval_panel
from riskfit.charts.labels import parameter_called
from riskfit.errors import InputError
from riskfit.findings import Finding, gravest_first
from riskfit.jobs import Parent
from riskfit.model.design import Design, stored_design
from riskfit.model.layout import POOLED_CLASSES
from riskfit.posterior.estimates import Estimate, Interval, estimates
from riskfit.posterior.export import chosen_parameters
from riskfit.posterior.stored import stored_draws
from riskfit.records import Record
from riskfit.wording import listed

MOST_PARAMETERS = 1000


class FitParameter(Estimate):
    name: str = Field(description="The parameter, as in the job's summary.")
    job: str = Field(description="The fit's ID.")
    label: str = Field(description="The job's name, or else what sets it apart from the others.")
    shift: float | None = Field(
        description="Its mean minus that of the first job with this parameter, in that job's SDs. It is no "
        "test: fits of the same rows share their luck."
    )


class SideBySide(Record):
    data: list[FitParameter] = Field(
        description="By parameter, and then in the order of `jobs`. A job that lacks one has no item for it."
    )
    findings: list[Finding] = Field(description="What to know before relying on this answer.")


def _designs(jobs: Sequence[Parent]) -> Iterator[Design]:
    for job in jobs:
        # A change-point job and a Stan program have none.
        with suppress(KeyError):
            yield stored_design(job.results)


def _meaning_findings(jobs: Sequence[Parent]) -> Iterator[Finding]:
    """Says where one name may not mean one thing."""
    designs = list(_designs(jobs))
    scales = {
        (each.response.expression, each.response.levels, each.layout.is_multiplicative or each.layout.link)
        for each in designs
    }
    if len(scales) > 1 or len({job.model["kind"] for job in jobs}) > 1:
        yield Finding(
            code="different_scales",
            severity="warning",
            detail="These jobs differ in their kind, outcome, event or link, so their coefficients are not "
            "on one scale.",
            advice="Compare their `/effects`, which are in the outcome's own units.",
        )
    predictors = [each.layout.predictors[0] for each in designs]
    terms = {(frozenset(one.name for one in each.coefficients), len(each.groups)) for each in predictors}
    if len(terms) > 1:
        yield Finding(
            code="different_terms",
            severity="info",
            detail="These models have different terms or levels. A coefficient holds its own model's other "
            "terms fixed, and a level's is measured from that model's reference level.",
            advice="A shift need not mean confounding: log odds grow with any strong predictor that is "
            "added. Compare `/effects` to see whether the answer changes.",
        )
    learnt = [(name, variable) for each in designs for name, variable in each.variables.items()]
    first = dict(reversed(learnt))
    if recoded := dict.fromkeys(name for name, variable in learnt if variable != first[name]):
        yield Finding(
            code="different_coding",
            severity="warning",
            detail=f"The fits learnt different levels, centres or scales for {listed(recoded)}, so the same "
            "coefficient may stand for different things.",
            advice="Compare their `/effects` between the same two values.",
        )


def side_by_side(
    jobs: Sequence[Parent], labels: Mapping[str, str], wanted: Sequence[str], interval: Interval
) -> SideBySide:
    """Gives the parameters that are `wanted`, or by default all but group effects and smooths' weights."""
    summaries = [job.results.document("summary") for job in jobs]
    classes = {each["name"]: each["class"] for summary in summaries for each in summary["parameters"]}
    names = [name for name, kind in classes.items() if kind not in POOLED_CLASSES]
    names = chosen_parameters(wanted, list(classes)) if wanted else names
    if len(names) > MOST_PARAMETERS:
        detail = f"That is {len(names):,} parameters, and the limit is {MOST_PARAMETERS:,}. Name fewer."
        raise InputError("too_many_parameters", detail, "/parameters")
    by_name: dict[str, list[FitParameter]] = {name: [] for name in names}
    findings = list(_meaning_findings(jobs))
    for job, summary in zip(jobs, summaries, strict=True):
        own = [each["name"] for each in summary["parameters"] if each["name"] in by_name]
        found = estimates(stored_draws(job.results)(own), interval) if own else []
        for name, estimate in zip(own, found, strict=True):
            first = next(iter(by_name[name]), estimate)
            shift = ((estimate.mean or 0) - (first.mean or 0)) / first.sd if first.sd else None
            by_name[name].append(
                FitParameter(name=name, job=job.id, label=labels[job.id], shift=shift, **dict(estimate))
            )
        findings += [
            Finding.model_validate(each | {"detail": f"{labels[job.id]}: {each['detail']}"})
            for each in summary["findings"]
            if each["severity"] != "info"
        ]
    return SideBySide(
        data=[each for row in by_name.values() for each in row], findings=gravest_first(findings)
    )


def side_by_side_chart(found: SideBySide, level: float) -> c.Chart:
    """Draws a panel for each parameter, since coefficients are seldom of one size."""
    by_name: dict[str, list[FitParameter]] = {}
    for each in found.data:
        by_name.setdefault(each.name, []).append(each)
    notes = [f"Medians and {100 * level:g}% intervals. Each panel has its own scale."]
    notes += [each.detail for each in found.findings if each.code in ("different_scales", "different_coding")]
    shown = list(by_name)
    if len(shown) > c.MOST_PANELS:
        shown.sort(key=lambda name: -max(abs(each.shift or 0) for each in by_name[name]))
        notes.append(f"These {c.MOST_PANELS} of {len(shown):,} moved most; name others in `parameters`.")
    labels, panels = list(dict.fromkeys(each.label for each in found.data)), []
    for name in shown[: c.MOST_PANELS]:
        spans = {each.label: Span.of(each.label, each) for each in by_name[name]}
        holds_zero = any((each.lower or 0) < 0 < (each.upper or 0) for each in spans.values())
        every = [spans.get(label, Span(label, None, None, None)) for label in labels]
        panels.append(
            interval_panel(parameter_called(name), every, None, *([c.guide("x", 0)] if holds_zero else []))
        )
    return c.chart("Fits side by side", notes, c.grid(panels, 2))
