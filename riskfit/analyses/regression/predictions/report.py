"""The report of predictions for new rows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from riskfit.analyses.predictions import Prediction, Predictions
from riskfit.analyses.questions import result_of
from riskfit.analyses.regression.outcome import denominator, outcome_name, outcome_of
from riskfit.analyses.regression.units import scale_of, scaled_label
from riskfit.charts.chart import short
from riskfit.charts.figures import (
    fixed,
    rate_name,
    readable_scale,
    scale_name,
    spread,
    subgroup_name,
    times,
    value_name,
    value_names,
)
from riskfit.charts.labels import called
from riskfit.charts.report import MOST_TABLE_ROWS, Report, Section, intervals_note, priors_alone, table
from riskfit.jobs import Parent
from riskfit.listing import Listing
from riskfit.model.design import stored_design
from riskfit.model.families import FAMILIES
from riskfit.posterior.estimates import Estimate
from riskfit.wording import chance, quoted


@dataclass(frozen=True)
class _Unit:
    name: str
    scale: int = 1
    is_percent: bool = False

    def written(self, estimate: Estimate) -> str:
        return spread(times(estimate, self.scale), self.is_percent)


def _probability(name: str, typical: float) -> _Unit:
    scale = readable_scale(typical, is_risk=True)
    return _Unit(name, is_percent=True) if scale == 1 else _Unit(f"{name}, per {scale_name(scale)},", scale)


def _rate(fit: Parent | None, typical: float) -> _Unit:
    """Gives a regression's rate the name and scale that it has in the fit's own report."""
    if fit and fit.model["kind"] == "regression":
        design, scale = stored_design(fit.results), scale_of(fit)
        outcome = outcome_of(design, None).label
        if outcome.is_risk or (outcome.per == "exposure" and not outcome.fitted_as):
            label = scaled_label(outcome, scale)
            return _Unit(outcome_name(label, design), scale, label.is_risk)
        model = {"count": design.response.label, "exposure": denominator(design, "exposure")}
    else:
        model = dict(fit.model) if fit else {}
    trials, scale = model.get("trials"), readable_scale(typical, bool(model.get("trials")))
    size = model.get("exposure") or ("exposure" if scale == 1 else "units of exposure")
    name = rate_name(model.get("count") or "events", trials, size, scale)
    return _Unit(f"rate of {name}", scale, bool(trials) and scale == 1)


def _unit(job: Parent, fit: Parent | None, typical: float) -> _Unit:
    """Names what was predicted. `fit` is the job that predicted it, unless that has been deleted."""
    kind, response, support = job.model["type"], "the outcome", None
    if fit and fit.model["kind"] == "regression":
        design = stored_design(fit.results)
        response, support = called(design.response.label), FAMILIES[design.layout.family].support
        if support == "binary" and kind == "mean" and job.model["aggregate"] != "sum":
            kind = "rate"
    elif fit:
        response, support = called(fit.model["count"]), "count"
    if kind == "rate":
        return _rate(fit, typical)
    if kind == "risk":
        return _probability(f"risk of the event by {response} {job.model['risk_by']:,.10g}", typical)
    if kind == "linear":
        return _Unit(f"linear predictor of {response}")
    if kind == "median":
        return _Unit(f"median of {response}")
    is_count = support in ("count", "successes", "binary")
    amount = f"{'number' if is_count else 'value'} of {response}"
    if kind == "outcome":
        return _Unit(f"{amount}, chance included,")
    scale = readable_scale(typical, is_risk=True) if is_count else 1
    return _Unit(f"expected {amount}" + f" per {scale_name(scale)} such cases" * (scale > 1), scale)


def row_name(number: int, values: Mapping[str, Any] | None) -> str:
    return subgroup_name(values or {}) or f"Row {number:,}"


def _row_names(job: Parent, rows: Mapping[int, Prediction]) -> dict[int, str]:
    """Names the rows, by their positions. They are named together, so that months are known for months."""
    keys = [each.by or each.keep or {} for each in rows.values()]
    if job.model["aggregate"] and not keys[0]:
        return dict.fromkeys(rows, "All rows")
    columns = {name: value_names(*(key[name] for key in keys)) for name in keys[0]}
    return {
        at: row_name(at + 1, {name: None if key[name] is None else columns[name][place] for name in key})
        for place, (at, key) in enumerate(zip(rows, keys, strict=True))
    }


def _cells(each: Prediction, job: Parent, unit: _Unit) -> dict[str, str]:
    """Returns a row's cells by heading. An ordered response is shown as the figures of its levels."""
    if each.counts:
        cells = {f"Number '{short(name)}'": spread(count) for name, count in each.counts.items()}
    elif each.probabilities:
        is_one_draw = job.model["type"] == "outcome" and not job.model["aggregate"]
        word = "Share" if job.model["aggregate"] else "Probability of"
        cells = {
            f"{word} '{short(name)}'": chance(share.mean or 0) if is_one_draw else spread(share, True)
            for name, share in each.probabilities.items()
        }
    else:
        cells = {"Prediction": unit.written(each)}
    if asked := job.model["threshold"]:
        if asked["value"] is None:
            limit = quoted(asked["column"])
        else:
            limit = value_name(asked["value"] * unit.scale * (100.0 if unit.is_percent else 1.0))
            limit += "%" * unit.is_percent
        heading = f"Probability of being {asked['direction'].replace('_', ' ')} {limit}"
        cells[heading] = fixed(None) if each.p_threshold is None else chance(each.p_threshold)
    return cells


def _answer(job: Parent, every: Sequence[Prediction], unit: _Unit, ends: Mapping[int, str]) -> str:
    """`ends` names the lowest and the highest row, by position."""
    how, first = job.model["aggregate"], every[0]
    # Rates are not added up: their "sum" is all the events over all the trials or exposure.
    joined = {None: "", "mean": " on average", "sum": " in all" * (job.model["type"] != "rate")}[how]
    scope = f"the {len(every):,} {'subgroups' if how else 'rows'}"
    is_ordered = bool(first.counts or first.probabilities)
    if len(every) == 1:
        cells = _cells(first, job, unit)
        opening = f"For {'these rows' if how else 'this row'}"
        opening += (
            ", this is how the outcome falls into its levels."
            if is_ordered
            else f", the {unit.name} is {cells.pop('Prediction')}{joined}."
        )
        return " ".join([opening, *(f"{heading}: {cell}." for heading, cell in cells.items())])
    if is_ordered or not ends:
        return f"The table gives a prediction for each of {scope}."
    names = (re.sub("^Row ", "row ", name).replace(": ", " ") for name in ends.values())
    figures = [f"{unit.written(every[at])}{joined} for {name}" for at, name in zip(ends, names, strict=True)]
    return f"Over {scope}, the {unit.name} runs from {figures[0]} to {figures[-1]}."


def predictions_report(job: Parent, fit: Parent | None = None) -> Report:
    found = result_of(job, Predictions)
    every = found.data
    given = every.frame["median"] if isinstance(every, Listing) else (each.median for each in every)
    ranked = sorted((median, at) for at, median in enumerate(given) if median is not None)
    unit = _unit(job, fit, ranked[len(ranked) // 2][0] if ranked else 0)
    shown, ends = range(min(len(every), MOST_TABLE_ROWS)), [at for _, at in ranked[:1] + ranked[-1:]]
    names = _row_names(job, {at: every[at] for at in [*shown, *ends]})
    answer = [_answer(job, every, unit, {at: names[at] for at in ends}), *priors_alone(found.findings)]
    rows = ([names[at], *_cells(every[at], job, unit).values()] for at in shown)
    columns = ["For", *_cells(every[0], job, unit)]
    text = [f"The table gives the {unit.name.removesuffix(',')}."] if "Prediction" in columns else []
    section = Section("The predictions", [*text, table(columns, rows, len(every))])
    return Report("Predictions", answer, [section], found.findings, [intervals_note(job.model["level"])])
