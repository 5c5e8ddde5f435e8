"""What can be asked of a prediction, and what comes back."""

from collections.abc import Sequence
from datetime import date
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from riskfit.arrays import Floats
from riskfit.findings import Finding
from riskfit.listing import Columns, listing_of, records_of
from riskfit.posterior.estimates import Estimate, Interval, estimate_figures, sorted_quantile
from riskfit.records import ONE_OR_MORE, Record, Request

PredictionType = Literal["mean", "rate", "outcome", "linear"]
Cell = bool | int | float | str | date | None
By = Annotated[list[str], Field(max_length=10), ONE_OR_MORE]
Keep = Annotated[list[str], Field(max_length=100), ONE_OR_MORE]

_COMPARISONS = {"above": np.greater, "below": np.less, "at_least": np.greater_equal, "at_most": np.less_equal}


class Threshold(Request):
    direction: Literal["above", "below", "at_least", "at_most"] = Field(
        description="`above` and `below` leave out the value itself, which matters for counts."
    )
    value: float = Field(description="On the scale of the prediction.")

    def probability(self, draws: Floats) -> Floats:
        """Returns the share of draws, along the last axis, that pass. It is NaN where any is undefined."""
        passed = _COMPARISONS[self.direction](draws, self.value).mean(axis=-1)
        return np.where(np.isnan(draws).any(axis=-1), np.nan, passed)


class PredictionOptions(Interval):
    type: PredictionType = Field(
        "mean",
        description="`mean`: the expected outcome, trials and offsets included. `rate`: per trial or unit of "
        "exposure. `outcome`: a new observation, chance included. `linear`: the linear predictor.",
    )
    new_groups: Literal["error", "sample", "typical"] = Field(
        "error",
        description="For a group that training never saw. `sample` draws one from the population of groups."
        " `typical` sets its effect to zero, which is not the average over groups.",
    )
    quantiles: list[Annotated[float, Field(ge=0, le=1)]] = Field(
        [], max_length=101, description="Probabilities, such as 0.9, at which to add quantiles."
    )
    threshold: Threshold | None = Field(
        None, description="Adds `p_threshold`, the probability of passing it."
    )
    keep: Keep = Field([], description="Columns to repeat beside each prediction.")
    seed: int | None = Field(None, ge=0, lt=2**53, description="By default the job's.")
    aggregate: Literal["sum", "mean"] | None = Field(
        None,
        description="Totals or averages the rows within each draw. The `sum` of rates is the pooled rate: "
        "all expected events over all trials or exposure.",
    )
    by: By = Field([], description="Columns whose values each get their own total.")

    @model_validator(mode="after")
    def _totals_are_consistent(self) -> Self:
        if self.by and not self.aggregate:
            raise ValueError("`by` groups a total. Add `aggregate`, or use `keep` to label each row.")
        if self.keep and self.aggregate:
            raise ValueError("A total has no single row to `keep` values from. Use `by` to label totals.")
        return self


def _optional(description: str) -> Any:
    return Field(None, description=description, exclude_if=lambda value: value is None)


class Prediction(Estimate):
    keep: dict[str, Cell] | None = _optional("The row's values in the columns of `keep`.")
    by: dict[str, Cell] | None = _optional("The total's values in the columns of `by`.")
    rows: int | None = _optional("How many rows went into the total.")
    quantiles: dict[str, float | None] | None = _optional("By probability.")
    p_threshold: float | None = _optional("The probability of passing `threshold`.")
    probabilities: dict[str, Estimate] | None = _optional("Of each level of an ordered response.")
    counts: dict[str, Estimate] | None = _optional("In a sum, of each level of an ordered response.")


class Predictions(Record):
    type: PredictionType = Field(description="What was predicted.")
    data: Annotated[Sequence[Prediction], listing_of(Prediction)] = Field(
        description="In the rows' order. Totals are sorted by their `by` values."
    )
    findings: list[Finding] = Field(description="The fit's, and `extrapolation` where it applies.")


def prediction_figures(layers: Floats, options: PredictionOptions) -> Floats:
    """Summarises layers × rows × draws, whose layers are the prediction and then any ordered levels.

    Each row gets its estimate, its quantiles, its chance of passing the threshold and its levels' estimates.
    """
    draws, *of_levels = layers
    figures = [estimate_figures(draws, options)]
    if options.quantiles:
        ordered = np.sort(draws, axis=1)
        figures += [sorted_quantile(ordered, probability) for probability in options.quantiles]
    if options.threshold:
        figures.append(options.threshold.probability(draws))
    return np.column_stack([*figures, *(estimate_figures(layer, options) for layer in of_levels)])


def described(
    figures: Floats, options: PredictionOptions, labels: Columns, levels: Sequence[str] = ()
) -> Sequence[Prediction]:
    """Names the columns of `prediction_figures`. `labels` holds the fields that say what each row is of."""
    remaining = iter(figures.T)
    columns: dict[str, Any] = dict(zip(Estimate.model_fields, remaining, strict=False)) | dict(labels)
    if options.quantiles:
        columns["quantiles"] = dict(zip(map(str, options.quantiles), remaining, strict=False))
    if options.threshold:
        # As a list it keeps its NaN, which is written as null, where None would leave the field out.
        columns["p_threshold"] = next(remaining).tolist()
    if levels:
        by_level = {level: dict(zip(Estimate.model_fields, remaining, strict=False)) for level in levels}
        columns["counts" if options.aggregate == "sum" else "probabilities"] = by_level
    return records_of(Prediction, columns, len(figures))
