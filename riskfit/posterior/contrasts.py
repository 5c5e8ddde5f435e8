"""How two risks or rates differ, from paired draws of both."""

from typing import Literal

import numpy as np
from pydantic import Field

from riskfit.arrays import Floats
from riskfit.errors import InputError
from riskfit.posterior.estimates import DEFAULT_INTERVAL, Estimate, Interval, estimate
from riskfit.records import Record, Request

# What is compared: chances between 0 and 1, other amounts that are never negative, or anything else.
Measure = Literal["risk", "rate", "real"]


class EffectThreshold(Request):
    """An effect large enough to matter."""

    direction: Literal["above", "below"] = Field(
        description="The side of `value` whose probability is wanted."
    )
    value: float = Field(description="On the given `scale`.")
    scale: Literal["difference", "ratio", "odds_ratio"] = Field(
        "difference", description="Which measure of the effect is held against `value`."
    )


class NumberNeeded(Record):
    """How many must be treated for one event fewer (`benefit`) or one more (`harm`).

    It is one over the risk difference, so it has no mean, and where the difference's interval holds zero
    its own runs from `lower` out through infinity and back to `opposite_lower` in the other direction.
    """

    direction: Literal["benefit", "harm"] = Field(description="The event is taken to be a bad one.")
    median: float | None = Field(description="One over the median risk difference.")
    lower: float | None = Field(description="The fewest that may be needed.")
    upper: float | None = Field(description="Null where no effect at all is within the interval.")
    crosses_zero: bool = Field(description="Whether the difference's interval holds zero.")
    opposite_lower: float | None = Field(
        description="If so, the fewest needed for one event in the other direction."
    )
    detail: str = Field(description="The same in plain words.")


class EValue(Record):
    """The risk ratio that a hidden cause needs with both treatment and outcome to explain the effect."""

    estimate: float = Field(description="For the median ratio.")
    limit: float = Field(description="For the limit nearest 1; it is 1 where the interval holds 1.")


class Contrast(Record):
    difference: Estimate = Field(description="The changed outcome minus the one compared with.")
    ratio: Estimate | None = Field(
        description="Null where the outcome can be negative, or is a transform such as a root."
    )
    odds_ratio: Estimate | None = Field(description="For risks only.")
    nnt: NumberNeeded | None = Field(description="For risks only.")
    e_value: EValue | None = Field(
        description="How strong a hidden cause would have to be. Null where it does not apply."
    )
    p_increase: float = Field(description="The probability that the difference is above zero.")
    p_threshold: float | None = Field(description="The probability of passing `threshold`.")


def _reciprocal(difference: float) -> float | None:
    return 1 / abs(difference) if abs(difference) > 1e-300 else None


def _in_words(number: float | None) -> str:
    if number is None:
        return "infinitely many"
    return f"{number:,.0f}" if number >= 10 else f"{number:.1f}"


def number_needed(difference: Estimate) -> NumberNeeded | None:
    """After Altman (1998), "Confidence intervals for the number needed to treat"."""
    if difference.median is None or difference.lower is None or difference.upper is None:
        return None
    harms = difference.median > 0
    strongest, weakest = difference.lower, difference.upper
    effect, opposite = "fewer", "more"
    if harms:
        strongest, weakest, effect, opposite = weakest, strongest, opposite, effect
    crosses_zero = difference.lower <= 0 <= difference.upper
    median, lower, far = _reciprocal(difference.median), _reciprocal(strongest), _reciprocal(weakest)
    if crosses_zero:
        detail = (
            f"The direction is not settled: anything from one event {effect} for every {_in_words(lower)} "
            f"treated, through no effect, to one {opposite} for every {_in_words(far)}."
        )
    else:
        detail = (
            f"One event {effect} for every {_in_words(median)} treated "
            f"(from {_in_words(lower)} to {_in_words(far)})."
        )
    return NumberNeeded(
        direction="harm" if harms else "benefit",
        median=median,
        lower=lower,
        upper=None if crosses_zero else far,
        crosses_zero=crosses_zero,
        opposite_lower=far if crosses_zero else None,
        detail=detail,
    )


def _e_value_of(ratio: float) -> float:
    away = max(ratio, 1 / ratio)
    return float(away * (1 + np.sqrt(1 - 1 / away)))


def e_value(ratio: Estimate) -> EValue | None:
    """VanderWeele and Ding (2017), "Sensitivity analysis in observational research"."""
    if not ratio.median:
        return None
    nearest_one = min(max(1.0, ratio.lower or 0.0), ratio.upper or np.inf)
    return EValue(estimate=_e_value_of(ratio.median), limit=_e_value_of(nearest_one))


def quotient(numerator: Floats, denominator: Floats) -> Floats:
    # Draws that both underflow to zero are equal, as far as can be told.
    with np.errstate(all="ignore"):
        ratio = np.asarray(numerator / denominator)
    ratio[numerator == denominator] = 1
    return ratio


def contrast(
    baseline: Floats,
    changed: Floats,
    measure: Measure,
    threshold: EffectThreshold | None = None,
    interval: Interval = DEFAULT_INTERVAL,
) -> Contrast:
    """`changed` against `baseline`, draw by draw: the difference is changed minus baseline."""
    scales = {"difference": changed - baseline}
    if measure != "real":
        scales["ratio"] = quotient(changed, baseline)
    if measure == "risk":
        scales["odds_ratio"] = quotient(changed * (1 - baseline), baseline * (1 - changed))
    summaries = {scale: estimate(draws, interval) for scale, draws in scales.items()}
    return Contrast(
        difference=summaries["difference"],
        ratio=summaries.get("ratio"),
        odds_ratio=summaries.get("odds_ratio"),
        nnt=number_needed(summaries["difference"]) if measure == "risk" else None,
        e_value=e_value(summaries["ratio"]) if "ratio" in summaries else None,
        p_increase=float(np.mean(scales["difference"] > 0)),
        p_threshold=None if threshold is None else _chance_of_passing(scales, measure, threshold),
    )


def _chance_of_passing(scales: dict[str, Floats], measure: Measure, threshold: EffectThreshold) -> float:
    if threshold.scale not in scales:
        detail = f"This outcome has no {threshold.scale}. Set the threshold's scale to {' or '.join(scales)}."
        raise InputError("invalid_threshold", detail, "/threshold/scale")
    if threshold.scale != "difference" and threshold.value <= 0:
        detail = "A ratio is always above 0. For a fall of a fifth, ask for below 0.8."
        raise InputError("invalid_threshold", detail, "/threshold/value")
    if threshold.scale == "difference" and measure == "risk" and abs(threshold.value) >= 1:
        detail = "A difference of risks lies between -1 and 1. Write 5 percentage points as 0.05."
        raise InputError("invalid_threshold", detail, "/threshold/value")
    draws = scales[threshold.scale]
    passes = draws > threshold.value if threshold.direction == "above" else draws < threshold.value
    return float(passes.mean())
