"""What can be asked of a prediction, and what comes back."""

from collections.abc import Iterable, Sequence
from datetime import date
from typing import Annotated, Any, Literal, Self

import numpy as np
import polars as pl
from pydantic import Field, StrictBool, StrictInt, model_validator

from riskfit.arrays import Floats, Ints
from riskfit.draws import thinning
from riskfit.errors import InputError
from riskfit.findings import Finding
from riskfit.listing import Columns, Listing, frame_of, listing_of, records_of
from riskfit.posterior.estimates import Estimate, Interval, estimate_figures
from riskfit.records import ONE_OR_MORE, Record, Request
from riskfit.tables.roles import any_column, refuse_rows
from riskfit.wording import quoted

PredictionType = Literal["mean", "rate", "outcome", "linear", "median", "risk"]
Cell = bool | int | float | str | date | None
By = Annotated[list[str], Field(max_length=10), ONE_OR_MORE]
Keep = Annotated[list[str], Field(max_length=100), ONE_OR_MORE]

MOST_ESTIMATES, MOST_DRAWN_VALUES = 1_000_000, 5_000_000
# An average of counts can equal its limit, yet differ from it in the last digits.
_ROUNDING = 1e-13
_COMPARISONS = {"above": np.greater, "below": np.less, "at_least": np.greater_equal, "at_most": np.less_equal}


class Threshold(Request):
    direction: Literal["above", "below", "at_least", "at_most"] = Field(
        description="`above` and `below` leave out the value itself, which matters for counts."
    )
    value: float | None = Field(None, description="One limit for all, on the scale of the prediction.")
    column: str | None = Field(
        None, description="In place of `value`: the column that holds each row's own limit."
    )

    @model_validator(mode="after")
    def _has_one_limit(self) -> Self:
        if (self.value is None) == (self.column is None):
            raise ValueError("Give either a number as `value`, or a column's name as `column`.")
        return self

    def probability(self, draws: Floats, limits: Floats | None = None) -> Floats:
        """Returns the share of draws, along the last axis, that pass. It is NaN where any is undefined.

        With `column`, `limits` has one for each row of `draws`.
        """
        limit = self.value if limits is None else limits[:, None]
        assert limit is not None
        slack = _ROUNDING * np.abs(limit) * (1 if self.direction in ("above", "at_most") else -1)
        passed = _COMPARISONS[self.direction](draws, limit + slack)
        return np.where(np.isnan(draws).any(axis=-1), np.nan, passed.mean(axis=-1))


class PredictionOptions(Interval):
    type: PredictionType = Field(
        "mean",
        description="`mean`: the expected outcome, trials and offsets included. `rate`: per trial or unit of "
        "exposure. `outcome`: a new observation, chance included. `linear`: the linear predictor. For a "
        "regression of times or amounts, `median`: the value that half pass. `risk`: see `risk_by`.",
    )
    risk_by: float | None = Field(
        None,
        ge=-1e100,
        le=1e100,
        description="With the type `risk`: gives the risk of the event by this time.",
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
    draws: StrictBool | Annotated[StrictInt, Field(ge=1)] = Field(
        False, description="Adds each prediction's draws: all of them, or this many, evenly spread."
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
        if (self.type == "risk") != (self.risk_by is not None):
            raise ValueError('The type "risk" and `risk_by`, the time by which it is wanted, go together.')
        if self.type == "median" and self.aggregate:
            raise ValueError("Medians do not add up. For that of many rows together, see /survival.")
        if self.by and not self.aggregate:
            raise ValueError("`by` groups a total. Add `aggregate`, or use `keep` to label each row.")
        if self.keep and self.aggregate:
            raise ValueError("A total has no single row to `keep` values from. Use `by` to label totals.")
        return self

    def draws_given(self, available: int) -> int:
        return available if self.draws is True else min(self.draws, available)


def _optional(description: str) -> Any:
    return Field(None, description=description, exclude_if=lambda value: value is None)


class Prediction(Estimate):
    name: str | None = _optional("For a Stan program: which element of the variable, such as `y_new[3]`.")
    label: str | None = _optional("The same with labels for indices, such as `rate[Boeing]`, if it has any.")
    keep: dict[str, Cell] | None = _optional("The row's values in the columns of `keep`.")
    by: dict[str, Cell] | None = _optional("The total's values in the columns of `by`.")
    rows: int | None = _optional("How many rows went into the total.")
    quantiles: dict[str, float | None] | None = _optional("By probability.")
    p_threshold: float | None = _optional("The probability of passing `threshold`.")
    probabilities: dict[str, Estimate] | None = _optional("Of each level of an ordered response.")
    counts: dict[str, Estimate] | None = _optional("In a sum, of each level of an ordered response.")
    draws: list[float | None] | None = _optional("Each position is the same posterior draw in every row.")


class Predictions(Record):
    type: PredictionType = Field(description="What was predicted.")
    data: Annotated[Sequence[Prediction], listing_of(Prediction)] = Field(
        description="In the rows' order. Totals are sorted by their `by` values."
    )
    findings: list[Finding] = Field(description="The fit's, and `extrapolation` where it applies.")


def check_draws_asked(options: PredictionOptions, predictions: int, available: int) -> None:
    if (count := predictions * options.draws_given(available)) > MOST_DRAWN_VALUES:
        detail = (
            f"The answer would hold {count:,} draws, and the limit is {MOST_DRAWN_VALUES:,}. Ask for fewer "
            f'rows at a time, or for `"draws": {MOST_DRAWN_VALUES // predictions}`.'
        )
        raise InputError("answer_too_large", detail, "/draws")


def row_limits(table: pl.DataFrame, options: PredictionOptions) -> Floats | None:
    """Returns each row's own threshold, if the options name a column of them."""
    if options.threshold is None or (name := options.threshold.column) is None:
        return None
    pointer = "/threshold/column"
    given = any_column(table, name, pointer).alias("")
    # Rows that are sent with a question keep their text as it is, though it may spell a number.
    limits = np.asarray(given.cast(pl.Float64, strict=False).to_numpy(), dtype=float)
    fix = "Give every row a number to be held against."
    refuse_rows(given.is_null().to_numpy(), "missing_values", f"{quoted(name)} is missing", fix, pointer)
    is_unusable = ~np.isfinite(limits) | (given.dtype == pl.Date)
    refuse_rows(is_unusable, "wrong_type", f"{quoted(name)} is not a number", fix, pointer)
    return limits


def total_limits(limits: Floats | None, group: Ints, shares: Floats) -> Floats | None:
    """Totals the rows' thresholds as their predictions are totalled, which is by these `shares`."""
    return None if limits is None else np.asarray(np.bincount(group, shares * limits), dtype=float)


def prediction_figures(layers: Floats, options: PredictionOptions, limits: Floats | None = None) -> Floats:
    """Summarises layers × rows × draws, whose layers are the prediction and then any ordered levels.

    Each row gets its estimate, its quantiles, its chance of passing the threshold, its levels' estimates and
    its draws. `limits` are these rows' `row_limits`.
    """
    draws, *of_levels = layers
    figures = [estimate_figures(draws, options, options.quantiles or ())]
    if options.threshold:
        figures.append(options.threshold.probability(draws, limits))
    figures += [estimate_figures(layer, options) for layer in of_levels]
    if options.draws:
        figures.append(draws[:, thinning(draws.shape[1], options.draws_given(draws.shape[1]))])
    return np.column_stack(figures)


def figures_in_turn(pieces: Iterable[Floats], options: PredictionOptions, limits: Floats | None) -> Floats:
    """Joins the `prediction_figures` of consecutive pieces of the rows."""
    figures, end = [], 0
    for piece in pieces:
        start, end = end, end + piece.shape[1]
        figures.append(prediction_figures(piece, options, None if limits is None else limits[start:end]))
    return np.concatenate(figures)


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
    if options.draws:
        columns["draws"] = np.column_stack(list(remaining))
        return Listing(Prediction, frame_of(columns))
    return records_of(Prediction, columns, len(figures))
