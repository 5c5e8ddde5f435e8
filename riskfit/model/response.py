"""The response, with its trials, weights and censoring, checked against what the family allows."""

import re
from dataclasses import replace
from typing import Final

import numpy as np
import polars as pl

from riskfit.arrays import Floats
from riskfit.codes import ProblemCode
from riskfit.errors import InputError, suggestion
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import Constant, Node, names_in, shown, source
from riskfit.expressions.values import label
from riskfit.model.censoring import reading
from riskfit.model.censoring.bounds import NONE, RIGHT, Bounds
from riskfit.model.censoring.follow_up import horizon, shares_up_to
from riskfit.model.design import MAX_RESPONSE_LEVELS, Response
from riskfit.model.families import FAMILIES
from riskfit.model.families.family import Family
from riskfit.model.formula.formula import Formula
from riskfit.model.levels import Levels, labels_of, levels_of, position_of, positions
from riskfit.model.matrices import Observations
from riskfit.model.rows import Rows, others
from riskfit.model.spec import RegressionSpec
from riskfit.model.terms.factor import refuse_mistyped_numbers
from riskfit.wording import listed

_LARGEST_COUNT = 1e15
_VARIANCES = {"v", "vi", "var", "variance"}
# A capped amount and a time that is followed up to one date look alike, so the name decides.
_AMOUNT = re.compile(r"(?i)amount|cost|claim|loss|paid|pay|damage|price|speed|weight|concentration|ppm")
_TIME = re.compile(r"(?i)time|duration|delay|until|hour|day|week|month|year")
_TAKES_COUNTS = "The family {} takes counts: whole numbers from 0 to 1e15, not rates or shares."
_OUTSIDE: Final = "response_out_of_support"


def check_response_options(formula: Formula, spec: RegressionSpec, family: Family) -> None:
    if family.support == "successes" and formula.trials is None:
        example = f"'{source(formula.response)} | trials(n) ~ …'"
        detail = f"The family {family.name} needs the number of trials: write {example}."
        raise InputError("trials_required", f"{detail} For one yes or no a row, use bernoulli.", "/formula")
    if family.support != "successes" and formula.trials is not None:
        detail = (
            f"The family {family.name} takes no trials(). Use binomial, or for a rate add offset(log(n))."
        )
        raise InputError("trials_not_allowed", detail, "/formula")
    if spec.event is not None and family.support != "binary":
        raise InputError("bad_option", "Only the family bernoulli takes an event. Remove it.", "/event")
    if spec.levels is not None and family.support != "ordered":
        raise InputError("bad_option", "Only cumulative and sratio take levels. Remove them.", "/levels")
    if family.support == "ordered" and not formula.side.intercept:
        detail = "An ordered model's thresholds are its intercepts and cannot be removed. Leave out 0 or -1."
        raise InputError("bad_term", detail, "/formula")
    if family.has_baseline and not formula.side.intercept:
        raise InputError("bad_term", "The baseline hazard cannot be removed. Leave out 0 or -1.", "/formula")
    if formula.censoring and not family.tails:
        able = listed((name for name, each in FAMILIES.items() if each.tails), 20, quote=False)
        detail = f"The family {family.name} takes no cens(). Those that do are {able}."
        raise InputError("censoring_not_allowed", detail, "/family")
    if formula.errors and (
        family.support != "real" or formula.censoring or "sigma" in spec.parameter_formulas
    ):
        detail = (
            "se() is for estimates with known standard errors, in the family gaussian or student, "
            "with no cens() "
            "and no formula for sigma. For ratios, give their logarithms and the standard errors of those."
        )
        raise InputError("se_not_allowed", detail, "/formula")


def learn_response(formula: Formula, spec: RegressionSpec, family: Family, rows: Rows) -> Response:
    weights = rows.frozen(formula.weights, None) if formula.weights else None
    frequencies = row_weights(weights, rows, formula.is_sampled)
    node = rows.frozen(formula.response, frequencies)
    values = rows.labels(node)
    rows.require_present(node, values)
    if family.support == "binary" and spec.event is None:
        refuse_mistyped_numbers(node, values, rows)
    learn_levels = {"binary": _binary_levels, "ordered": _ordered_levels}.get(family.support)
    is_marked = bool(family.tails and not formula.errors) and reading.is_marked(values)
    if is_marked and formula.censoring:
        flagged = reading.codes_of(formula.censoring, rows) != NONE
        if (flagged != (reading.marked_values(node, rows)[1] != NONE)).any():
            detail = f"{shown(node)} holds its own limits, such as 5+ or <5, and cens() marks other rows."
            raise InputError(reading.CODE, f"{detail} Leave cens() out.")
        formula = replace(formula, censoring=None, interval_end=None)
    censoring, end, errors = (
        source(rows.frozen(each, frequencies)) if each else None
        for each in (formula.censoring, formula.interval_end, formula.errors)
    )
    if errors:
        sizes = rows.numbers(written := parse(errors))
        rows.refuse(sizes <= 0, "bad_se", written, sizes, "A standard error must be above zero.")
        if errors.lower() in _VARIANCES:
            detail = (
                f"se() takes standard errors, and '{errors}' is named like their squares. "
                f"Write se(sqrt({errors})) or, if they are standard errors, se(abs({errors}))."
            )
            raise InputError("bad_se", detail, "/formula")
    is_capped = bool(
        censoring and family.is_discrete and reading.is_cap(*reading.coded_values(node, censoring, end, rows))
    )
    return Response(
        label=source(formula.response, backticks=False),
        expression=source(node),
        columns=tuple(name for name in names_in(node) if name in rows.table),
        levels=learn_levels(node, values, spec) if learn_levels else None,
        trials=source(rows.frozen(formula.trials, frequencies)) if formula.trials else None,
        weights=source(weights) if weights else None,
        is_sampled=formula.is_sampled,
        censoring=censoring,
        interval_end=end,
        is_marked=is_marked,
        is_capped=is_capped,
        errors=errors,
    )


def with_follow_up(
    response: Response, family: Family, observations: Observations, weights: Floats
) -> Response:
    """Adds what the response's censoring shows. An amount with only a detection limit is no time."""
    bounds = observations.bounds
    if not (bounds or family.log_hazard_ratio):
        return response
    is_open = bounds and not response.is_marked and (bounds.lower[bounds.kind != NONE] > -np.inf).any()
    is_amount = _AMOUNT.search(response.label) and not _TIME.search(response.label)
    known = observations.known
    last = float(np.where(known.upper == np.inf, known.lower, known.upper).max())
    share = float(np.nan_to_num(1 - shares_up_to(known, weights, np.array([last]))[0, 0]))
    return response.model_copy(
        update={
            "is_censored": bounds is not None,
            "is_time": bool(
                family.log_hazard_ratio or (family.support == "positive" and is_open and not is_amount)
            ),
            "horizon": horizon(known, weights, family.is_discrete),
            "last_limit": last if share else None,
            "share_beyond": share,
        }
    )


def row_weights(node: Node | None, rows: Rows, is_sampled: bool) -> Floats:
    """Returns each row's frequency or, in a survey, how many of the population it stands for."""
    if node and is_sampled:
        weights = rows.numbers(node)
        advice = "A sampling weight cannot be negative. Correct it, or give 0 to leave the row out."
        rows.refuse(weights < 0, "bad_weights", node, weights, advice)
        return weights
    advice = (
        "weights() takes only whole-number frequencies: how many times each row occurred. "
        'Survey weights would make the intervals far too narrow: give those as "survey": {"weights": …}.'
    )
    return _counts(node, rows, "bad_weights", advice)


def trial_counts(node: Node | None, rows: Rows) -> Floats:
    return _counts(node, rows, "bad_trials", "The number of trials must be a whole number from 0 to 1e15.")


def censored_values(response: Response, family: Family, rows: Rows) -> tuple[Floats, Bounds | None]:
    """Returns the outcomes, which are NaN where they are censored, and their bounds if any is."""
    node = parse(response.expression)
    if response.censoring:
        y, codes, ends = reading.coded_values(node, response.censoring, response.interval_end, rows)
        codes = np.where(response.is_capped & (codes == RIGHT), reading.AT_LEAST, codes)
    else:
        y, codes, ends = reading.marked_values(node, rows)
    if family.is_discrete:
        advice = _TAKES_COUNTS.format(family.name)
        rows.refuse((y < 0) | (y > _LARGEST_COUNT) | (y % 1 != 0), _OUTSIDE, node, y, advice)
    elif family.support == "positive":
        advice = (
            f"The family {family.name} takes only values above zero. "
            f"For an event on day 0, give half a day, as in max({response.expression}, 0.5)."
        )
        rows.refuse((y < 0) | ((y == 0) & (codes == NONE)), _OUTSIDE, node, y, advice)
    bounds = reading.bounds_of(y, codes, ends, family, node, rows, is_closed=response.is_marked)
    return np.where(codes == NONE, y, np.nan), bounds


def response_values(response: Response, family: Family, trials: Floats, rows: Rows) -> Floats:
    node = parse(response.expression)
    if response.levels:
        return _level_values(node, response.levels, family, rows)
    if family.support in ("count", "successes"):
        advice = _TAKES_COUNTS.format(family.name)
        y = _counts(node, rows, _OUTSIDE, advice)
        if family.support == "successes":
            advice = f"That is more than its trials, '{response.trials}'. Correct or filter out such rows."
            rows.refuse(y > trials, _OUTSIDE, node, y, advice)
        return y
    y = rows.numbers(node)
    if family.support == "binary":
        advice = (
            "The family bernoulli takes 0 and 1. For two other codes, set event; for counts, use binomial."
        )
        rows.refuse((y != 0) & (y != 1), _OUTSIDE, node, y, advice)
    if family.support == "positive":
        rows.refuse(y <= 0, _OUTSIDE, node, y, f"The family {family.name} takes only values above zero.")
    return y


def _counts(node: Node | None, rows: Rows, code: ProblemCode, advice: str) -> Floats:
    if node is None:
        return np.ones(len(rows))
    values = rows.numbers(node)
    whole = np.rint(values)
    # A count worked out as share × total is whole only to within rounding.
    inexact = np.abs(values - whole) > 1e-14 * np.abs(whole)
    rows.refuse((values < 0) | (values > _LARGEST_COUNT) | inexact, code, node, values, advice)
    return whole


def _level_values(node: Node, levels: Levels, family: Family, rows: Rows) -> Floats:
    values = rows.labels(node)
    rows.require_present(node, values)
    level, _ = positions(levels, values)
    if (unseen := level >= len(levels.labels)).any():
        index = int(unseen.argmax())
        where = f"in row {rows.number(index)}{others(int(unseen.sum()))}"
        detail = f"{shown(node)} is '{label(values[index])[:80]}' {where}, which is not among its levels"
        advice = "add it to levels"
        if family.support == "binary":
            event = levels.names[1]
            test = f"{source(node)} == {source(Constant(event)) if levels.type == 'text' else event}"
            advice = f"for one label against all others write {test} as the response, with no event"
        raise InputError(_OUTSIDE, f"{detail}, {listed(levels.names)}. Correct it, or {advice}.")
    return level.astype(float)


def _binary_levels(node: Node, values: pl.Series, spec: RegressionSpec) -> Levels | None:
    if spec.event is None and values.dtype != pl.String:
        return None
    # The commonest two are taken as meant, so that a third is reported with its row.
    common = values.alias("value").value_counts().sort("count", "value", descending=[True, False])["value"]
    found = levels_of(common.head(1000))
    if spec.event is None:
        detail = (
            f"{shown(node)} holds {listed(found.names)}. Set event to the label that counts as the event."
        )
        raise InputError("event_required", detail, "/event")
    position = position_of(found, spec.event)
    if position is None:
        detail = (
            f"{shown(node)} is never '{label(spec.event)[:80]}'.{suggestion(label(spec.event), found.names)}"
        )
        raise InputError("unknown_level", detail, "/event")
    event = found.labels[position]
    rest = [name for name in labels_of(common.head(2)) if name != event]
    return Levels(type=found.type, labels=(rest[0] if rest else f"not {event}", event))


def _ordered_levels(node: Node, values: pl.Series, spec: RegressionSpec) -> Levels:
    if values.n_unique() > MAX_RESPONSE_LEVELS or len(spec.levels or ()) > MAX_RESPONSE_LEVELS:
        detail = (
            f"{shown(node)} has more than {MAX_RESPONSE_LEVELS} levels, the limit for an ordered response."
        )
        raise InputError("design_too_large", f"{detail} Merge some, or use another family.")
    levels = levels_of(values)
    if spec.levels is not None:
        places = [position_of(levels, name) for name in spec.levels]
        labels = [
            label(name) if at is None else levels.labels[at]
            for name, at in zip(spec.levels, places, strict=True)
        ]
        levels = Levels(type=levels.type, labels=tuple(labels))
    elif values.dtype == pl.String:
        detail = f"{shown(node)} holds {listed(levels.names)}. Set levels to these, from lowest to highest."
        raise InputError("levels_required", detail, "/levels")
    if len(set(levels.labels)) < max(len(levels.labels), 2):
        raise InputError("bad_option", "An ordered response needs two or more levels, each once.", "/levels")
    return levels
