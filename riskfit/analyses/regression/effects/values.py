"""A value of a column, as a question gives it."""

from typing import Annotated

from pydantic import Field

from riskfit.errors import InputError, suggestion
from riskfit.expressions.values import label
from riskfit.model.levels import Levels, position_of

EQUALITIES = ("==", "!=", "in", "not in", "%in%")

Value = bool | Annotated[int, Field(gt=-(2**63), lt=2**63)] | float | Annotated[str, Field(max_length=2000)]


def level_position(name: str, levels: Levels, value: Value, pointer: str) -> int:
    """The level of missing values is not one that can be named."""
    if (position := position_of(levels, value)) is None:
        detail = f"'{name}' has no level '{label(value)[:80]}' among the fitted rows."
        known = [each for each in levels.labels[:2000] if each is not None]
        raise InputError("unknown_level", detail + suggestion(label(value), known), pointer)
    return position
