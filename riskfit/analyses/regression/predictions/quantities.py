"""What each type of prediction means, for each family."""

from collections.abc import Callable

import numpy as np
import polars as pl

from riskfit.analyses.predictions import PredictionOptions, PredictionType
from riskfit.analyses.regression.distributions import Distributions
from riskfit.analyses.regression.outcome import outcome_of
from riskfit.arrays import Floats
from riskfit.errors import InputError
from riskfit.model.design import Design
from riskfit.model.encoding import encode
from riskfit.model.families import FAMILIES
from riskfit.model.families.family import Family
from riskfit.model.matrices import Matrices


def _require_rate(design: Design, family: Family) -> None:
    is_multiplicative = design.layout.is_multiplicative
    if family.has_trials or (is_multiplicative and design.has_offset):
        return
    cause = (
        "This model has no exposure to give a rate per unit of. Fit it with offset(log(exposure)), or ask"
        if is_multiplicative
        else f"A {family.name} model with the {design.layout.link} link has no rate. Ask"
    )
    raise InputError("no_rate", f'{cause} for the type "mean".', "/type")


def encode_for(design: Design, table: pl.DataFrame, options: PredictionOptions) -> Matrices:
    """Encodes the rows. A rate needs no trials or exposure, unless it is pooled or has a hurdle."""
    family, allow_new_groups = FAMILIES[design.layout.family], options.new_groups != "error"
    if options.type == "rate":
        _require_rate(design, family)
    if options.type == "median" and not (family.tails and family.tails.inverse):
        detail = f'The family {family.name} gives no median. Ask for the type "outcome", and read its median.'
        raise InputError("bad_option", detail, "/type")
    if options.type == "risk":
        outcome_of(design, None, risk_by=options.risk_by)
    cancels = options.type == "rate" and options.aggregate != "sum" and family.zeros != "hurdle"
    if family.has_trials and (cancels or options.type == "linear"):
        # An offset moves the chance of each trial, so it stays.
        one_trial = design.model_copy(
            update={"response": design.response.model_copy(update={"trials": None})}
        )
        return encode(one_trial, table, allow_new_groups)
    return encode(design, table, allow_new_groups, per_unit=cancels, with_errors=options.type == "outcome")


def denominators(family: Family, matrices: Matrices) -> Floats:
    """Each row's trials or exposure."""
    return matrices.trials if family.has_trials else np.exp(matrices.predictors[0].offset)


def ordered_levels(design: Design) -> dict[str, float]:
    """An ordered response's levels with their scores: their values if they are numbers, and else 1, 2, …."""
    levels = design.response.levels
    if levels is None or not design.layout.thresholds:
        return {}
    try:
        return {name: float(name) for name in levels.names}
    except ValueError:
        return {name: position for position, name in enumerate(levels.names, 1)}


def quantity(
    fitted: Distributions,
    type: PredictionType,
    levels: dict[str, float],
    seed: int,
    risk_by: float | None = None,
) -> Callable[[slice], Floats]:
    """For a chunk of rows, layers × rows × draws: the prediction, then any ordered levels' probabilities.

    A rate comes as a mean, still to be divided by its denominator.
    """
    scores = np.array(list(levels.values()), dtype=float)

    @np.errstate(all="ignore")
    def of_chunk(rows: slice) -> Floats:
        predicted = fitted.at(rows, is_batched=True)
        if type == "linear":
            return predicted.eta[None]
        if risk_by is not None:
            return fitted.family.chance_up_to(risk_by, predicted)[None]
        if type == "median" and (tails := fitted.family.tails) and tails.inverse:
            return tails.inverse(np.full(predicted.eta.shape, np.log(0.5)), predicted)[None]
        if type == "outcome":
            outcome = fitted.family.sample(np.random.default_rng([seed, rows.start]), predicted)
            if not levels:
                return outcome[None]
            shares = (outcome == np.arange(len(levels))[:, None, None]).astype(float)
        elif levels:
            shares = fitted.family.probabilities(predicted)
        else:
            return fitted.family.mean(predicted)[None]
        return np.concatenate([np.einsum("l,lrd->rd", scores, shares)[None], shares])

    return of_chunk
