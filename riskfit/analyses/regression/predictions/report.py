"""The report of predictions for new rows."""

from collections.abc import Mapping
from typing import Any

from riskfit.analyses.predictions import Prediction, Predictions
from riskfit.analyses.questions import result_of
from riskfit.charts.chart import short
from riskfit.charts.figures import figure, fixed, spread, subgroup_name, value_name
from riskfit.charts.report import Report, Section, intervals_note, priors_alone, table
from riskfit.jobs import Parent
from riskfit.listing import Listing
from riskfit.wording import chance, quoted

_PREDICTED = {
    "mean": "the expected outcome",
    "rate": "the rate",
    "outcome": "a new observation, chance included",
    "linear": "the linear predictor",
    "median": "the median",
    "risk": "the risk by the time that was asked for",
}


def row_name(number: int, values: Mapping[str, Any] | None) -> str:
    return subgroup_name(values or {}) or f"Row {number:,}"


def _predicted(each: Prediction, job: Parent) -> dict[str, str]:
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
        cells = {"Prediction": spread(each)}
    if asked := job.model["threshold"]:
        limit = quoted(asked["column"]) if asked["value"] is None else value_name(asked["value"])
        heading = f"Probability of being {asked['direction'].replace('_', ' ')} {limit}"
        cells[heading] = fixed(None) if each.p_threshold is None else chance(each.p_threshold)
    return cells


def _predictions_answer(found: Predictions, job: Parent) -> str:
    what, how, first = _PREDICTED[found.type], job.model["aggregate"], found.data[0]
    every = found.data
    is_ordered = bool(first.counts or first.probabilities)
    if how:
        # Rates are not added up: their "sum" is all the events over all the trials or exposure.
        joined = "averaged" if how == "mean" else "pooled" if found.type == "rate" else "summed"
        what += f"{',' if found.type == 'outcome' else ''} {joined} over the rows"
    if len(every) == 1:
        cells = [f"{heading}: {cell}." for heading, cell in _predicted(first, job).items()]
        return " ".join([f"This predicts {what}.", *cells])
    answer = f"These predict {what}, for each of {len(every):,} {'subgroups' if how else 'rows'}."
    given = every.frame["median"] if isinstance(every, Listing) else (each.median for each in every)
    medians = sorted(each for each in given if each is not None)
    if is_ordered or not medians:
        return answer
    return f"{answer} Their medians run from {figure(medians[0])} to {figure(medians[-1])}."


def predictions_report(job: Parent) -> Report:
    found = result_of(job, Predictions)
    answer = [_predictions_answer(found, job), *priors_alone(found.findings)]
    rows = (
        [
            "All rows" if job.model["aggregate"] and not each.by else row_name(number, each.by or each.keep),
            *_predicted(each, job).values(),
        ]
        for number, each in enumerate(found.data, 1)
    )
    section = Section(
        "The predictions", [table(["For", *_predicted(found.data[0], job)], rows, len(found.data))]
    )
    return Report("Predictions", answer, [section], found.findings, [intervals_note(job.model["level"])])
