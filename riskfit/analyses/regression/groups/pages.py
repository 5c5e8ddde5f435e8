"""A league table in a chosen order, a page at a time, and as the columns of a file."""

from typing import get_args

import polars as pl

from riskfit.analyses.regression.groups.records import Groups, Level
from riskfit.errors import InputError, suggestion
from riskfit.posterior.estimates import Estimate

SORT_KEYS = tuple(name for name in Level.model_fields if name != "outlier")
_TYPES: dict[str, type[pl.DataType]] = {"level": pl.String, "rows": pl.Int64, "outlier": pl.String}


def check_page(sort: str | None, after: str | None) -> None:
    """Refuses options that no table could satisfy, before the work of making one."""
    if sort is not None and (key := sort.removeprefix("-")) not in SORT_KEYS:
        hint = suggestion(key, SORT_KEYS) or f" Choose from {', '.join(SORT_KEYS)}."
        raise InputError("bad_option", f"The levels cannot be sorted by '{key[:80]}'.{hint}", "/sort")
    if after is not None and not (after.isascii() and after.isdigit() and len(after) < 16):
        raise InputError("invalid_cursor", "`after` must be the `next` of an earlier page.", "/after")


def _figure(level: Level, key: str) -> float | str | None:
    """An Estimate sorts by its median, and a rank by its mean, since median ranks often tie."""
    value = getattr(level, key)
    return (value.mean if key == "rank" else value.median) if isinstance(value, Estimate) else value


def sorted_levels(levels: list[Level], sort: str) -> list[Level]:
    """Rises, or falls after a minus. Ties keep their order, and levels without the figure come last."""
    figures = pl.DataFrame({"figure": [_figure(each, sort.removeprefix("-")) for each in levels]})
    order = figures.with_row_index().sort(
        "figure", descending=sort.startswith("-"), nulls_last=True, maintain_order=True
    )
    return [levels[at] for at in order["index"]]


def page_of(table: Groups, sort: str | None, limit: int | None, after: str | None) -> Groups:
    levels, start = sorted_levels(table.data, sort) if sort else table.data, int(after or 0)
    end = len(levels) if limit is None else start + limit
    return table.model_copy(
        update={"data": levels[start:end], "next": str(end) if end < len(levels) else None}
    )


def as_columns(levels: list[Level]) -> pl.DataFrame:
    """Gives each figure of an Estimate a column of its own, such as `excess.median`."""
    columns = []
    for name, field in Level.model_fields.items():
        values = [getattr(each, name) for each in levels]
        if Estimate not in get_args(field.annotation):
            columns.append(pl.Series(name, values, _TYPES.get(name, pl.Float64)))
            continue
        for part in Estimate.model_fields:
            figures = [each and getattr(each, part) for each in values]
            columns.append(pl.Series(f"{name}.{part}", figures, pl.Float64))
    return pl.DataFrame(columns)
