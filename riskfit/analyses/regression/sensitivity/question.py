"""The question of how much a regression owes to its priors, with its plot and its part of a report."""

from typing import Literal

import polars as pl
from pydantic import Field

from riskfit.analyses.questions import QuestionSpec, question, result_of
from riskfit.analyses.regression.fitted import Abridged, training_design
from riskfit.analyses.regression.sensitivity.assessment import sensitivity, sensitivity_cells
from riskfit.analyses.regression.sensitivity.result import Baseline, Sensitivity
from riskfit.charts import chart as c
from riskfit.charts.labels import parameter_called
from riskfit.charts.plot import PRIORS_ALONE
from riskfit.charts.report import Method, Report, Section
from riskfit.jobs import Parent
from riskfit.posterior.summary import read_summary
from riskfit.wording import listed

_MOST_PARAMETERS = 40


class SensitivitySpec(QuestionSpec):
    kind: Literal["sensitivity"] = Field(
        "sensitivity", description="A large request for a sensitivity analysis."
    )
    classes: list[str] = Field([], description="Of parameters. By default all.")
    baseline: Baseline | None = Field(None, description="Carried along, since that job may be deleted.")


def _answer(parent: Parent, table: pl.DataFrame, spec: SensitivitySpec) -> Sensitivity:
    return sensitivity(parent.results, table, spec.classes, spec.baseline)


def _check(parent: Parent, table: pl.DataFrame, spec: SensitivitySpec) -> None:
    training_design(parent, table)
    read_summary(parent.results, spec.classes)


def _cells(parent: Parent, table: pl.DataFrame, spec: SensitivitySpec) -> int:
    return sensitivity_cells(parent.results, table, spec.classes)


def sensitivity_chart(abridged: Abridged[Sensitivity]) -> c.Chart:
    found, colours = abridged.answer, {"To the priors": c.ORANGE, "To the data": c.BLUE}
    shown = sorted(found.parameters, key=lambda each: -(each.prior or 0))[:_MOST_PARAMETERS]
    data = [
        {"name": name, "to": to, "x": value}
        for each, name in zip(
            shown, c.distinct_names([parameter_called(each.name) for each in shown], 56), strict=True
        )
        for to, value in zip(colours, (each.prior, each.likelihood), strict=True)
    ]
    dots = c.layer(
        "point",
        {"size": 60, "filled": True, "opacity": 0.9},
        x=c.number("x", "Sensitivity", zero=True),
        y=c.named("name", grid=True),
        color=c.colour_by("to", colours),
        shape={"field": "to", "type": "nominal", "title": None, "scale": {"domain": list(colours)}},
        tooltip=c.tips(name="Parameter", x="Sensitivity"),
    )
    notes = [
        "How fast each posterior moves as the priors, or the data, count for more. Priors past the dashed "
        "line matter."
    ]
    if len(shown) < len(found.parameters):
        notes.append(f"These are the {len(shown)} of {len(found.parameters):,} that the priors move most.")
    if not found.reliable:
        notes.append("The draws do not allow a reliable figure.")
    body = c.view(dots, c.guide("x", found.threshold), width=420, height=20 * max(len(shown), 2))
    return c.chart("Sensitivity", [*notes, *abridged.notes], c.rows(data) | body)


def sensitivity_sentence(found: Sensitivity) -> str:
    if not found.reliable:
        return "How much the priors matter could not be measured reliably."
    if found.likelihood_weights is None:
        return PRIORS_ALONE
    if swayed := [each.name for each in found.parameters if each.diagnosis]:
        count = len(found.parameters)
        return f"What the model assumed beforehand sways {len(swayed):,} of its {count:,} parameters."
    return "Making what the model assumed beforehand a little stronger or weaker hardly moves its answers."


def sensitivity_section(found: Sensitivity, *charts: c.Chart) -> Section:
    swayed = [each.name for each in found.parameters if each.diagnosis]
    text = f"The priors have a say in {listed(swayed)}." if swayed else sensitivity_sentence(found)
    return Method("Do the priors matter?", [text, *charts])


def _report(job: Parent) -> Report:
    found = result_of(job, Sensitivity)
    section = sensitivity_section(found, sensitivity_chart(Abridged(found)))
    return Report("Sensitivity to the priors", [sensitivity_sentence(found)], [section], found.findings)


SENSITIVITY = question(SensitivitySpec, _answer, lambda: [Sensitivity], _report, _check, _cells)
