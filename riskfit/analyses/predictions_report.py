"""The report of predictions for new rows, whichever kind of job made them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from riskfit.analyses.predictions import Prediction, Predictions
from riskfit.analyses.questions import result_of
from riskfit.charts.figures import (
    fixed,
    rate_name,
    readable_scale,
    risk_name,
    row_name,
    scale_name,
    spread,
    times,
    value_name,
    value_names,
)
from riskfit.charts.labels import called, short
from riskfit.charts.report import MOST_TABLE_ROWS, Report, Section, intervals_note, priors_alone, table
from riskfit.jobs import Parent
from riskfit.listing import Listing
from riskfit.posterior.estimates import Estimate
from riskfit.wording import chance, quoted


@dataclass(frozen=True)
class Unit:
    name: str
    scale: int = 1
    is_percent: bool = False

    def written(self, estimate: Estimate) -> str:
        return spread(times(estimate, self.scale), self.is_percent)


def _probability(name: str, typical: float) -> Unit:
    scale = readable_scale(typical, is_risk=True)
    return Unit(name, is_percent=True) if scale == 1 else Unit(f"{name}, per {scale_name(scale)},", scale)


def rate_unit(count: str, trials: str | None, exposure: str | None, typical: float) -> Unit:
    """Takes the names of columns, and a typical rate from which to choose the scale."""
    scale = readable_scale(typical, bool(trials))
    size = exposure or ("exposure" if scale == 1 else "units of exposure")
    return Unit(f"rate of {rate_name(count, trials, size, scale)}", scale, bool(trials) and scale == 1)


@dataclass(frozen=True)
class Subject:
    """What a fit predicts."""

    response: str
    support: str | None  # as a family's
    rate: Callable[[float], Unit]  # takes a typical rate


_OF_A_DELETED_FIT = Subject("the outcome", None, partial(rate_unit, "events", None, None))


def _counted_events(fit: Parent) -> Subject:
    count, trials, exposure = fit.model["count"], fit.model.get("trials"), fit.model.get("exposure")
    return Subject(called(count), "count", partial(rate_unit, count, trials, exposure))


def _unit(job: Parent, subject: Subject, typical: float) -> Unit:
    kind, response, support = job.model["type"], subject.response, subject.support
    if kind == "rate" or (support == "binary" and kind == "mean" and job.model["aggregate"] != "sum"):
        return subject.rate(typical)
    if kind == "risk":
        return _probability(risk_name(response, job.model["risk_by"]), typical)
    if kind == "linear":
        return Unit(f"linear predictor of {response}")
    if kind == "median":
        return Unit(f"median of {response}")
    is_count = support in ("count", "successes", "binary")
    amount = f"{'number' if is_count else 'value'} of {response}"
    if kind == "outcome":
        return Unit(f"{amount}, chance included,")
    scale = readable_scale(typical, is_risk=True) if is_count else 1
    return Unit(f"expected {amount}" + f" per {scale_name(scale)} such cases" * (scale > 1), scale)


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


def _cells(each: Prediction, job: Parent, unit: Unit) -> dict[str, str]:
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


def _answer(job: Parent, every: Sequence[Prediction], unit: Unit, ends: Mapping[int, str]) -> str:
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


def predictions_report(
    job: Parent, fit: Parent | None = None, *, subject_of: Callable[[Parent], Subject] = _counted_events
) -> Report:
    """`fit` is the job that predicted, unless that has been deleted."""
    found = result_of(job, Predictions)
    every = found.data
    given = every.frame["median"] if isinstance(every, Listing) else (each.median for each in every)
    ranked = sorted((median, at) for at, median in enumerate(given) if median is not None)
    subject = subject_of(fit) if fit else _OF_A_DELETED_FIT
    unit = _unit(job, subject, ranked[len(ranked) // 2][0] if ranked else 0)
    shown, ends = range(min(len(every), MOST_TABLE_ROWS)), [at for _, at in ranked[:1] + ranked[-1:]]
    names = _row_names(job, {at: every[at] for at in [*shown, *ends]})
    answer = [_answer(job, every, unit, {at: names[at] for at in ends}), *priors_alone(found.findings)]
    rows = ([names[at], *_cells(every[at], job, unit).values()] for at in shown)
    columns = ["For", *_cells(every[0], job, unit)]
    text = [f"The table gives the {unit.name.removesuffix(',')}."] if "Prediction" in columns else []
    section = Section("The predictions", [*text, table(columns, rows, len(every))])
    return Report("Predictions", answer, [section], found.findings, [intervals_note(job.model["level"])])
