"""The child process that converts a Parquet file to uncompressed Arrow."""

from pathlib import Path

import polars as pl
import polars.selectors as cs

from riskfit.errors import InputError
from riskfit.tables.limits import MB, Limits, no_rows
from riskfit.tables.reading.isolation import Message, serve
from riskfit.tables.reading.texts import EXACT
from riskfit.wording import quoted


def _plainly_typed(column: pl.Series) -> pl.Series:
    """Casts a column to one of the five types, or else to text, whose type is then inferred."""
    dtype = column.dtype
    if (
        dtype.is_integer()
        and (integers := column.cast(pl.Int64, strict=False)).null_count() == column.null_count()
    ):
        return integers
    if dtype.is_float() or (isinstance(dtype, pl.Decimal) and dtype.scale):
        # Through text, a 32-bit 0.1 stays 0.1.
        return column if dtype == pl.Float64 else column.cast(pl.String).cast(pl.Float64)
    if dtype == pl.Duration:
        return EXACT + (column.dt.total_milliseconds() / 3_600_000).round(10).cast(pl.String) + " hours"
    if dtype == pl.Date and column.dt.year().is_between(1, 9999).fill_null(column.is_null()).all():
        return column
    return column if dtype == pl.Boolean else column.cast(pl.String)


def write_arrow(table: pl.DataFrame, target: str) -> None:
    if table.is_empty():
        raise no_rows()
    try:
        columns = [_plainly_typed(column.alias("cell")).alias(column.name) for column in table]
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        detail = "The file holds values that are not numbers, text, booleans or dates. Convert them."
        raise InputError("unreadable_file", detail) from None
    with Path(target).open("wb") as file:
        pl.DataFrame(columns).write_ipc(file)


def _convert(request: Message) -> Message:
    limits = Limits(**request["limits"])
    try:
        scan = pl.scan_parquet(Path(request["source"]).read_bytes())
        schema = scan.collect_schema()
        if nested := [name for name, dtype in schema.items() if dtype.is_nested() or dtype == pl.Binary]:
            detail = (
                f"Column {quoted(nested[0])} holds lists, records or bytes. Give each cell a single value."
            )
            raise InputError("nested_value", detail)
        limits.check_shape(scan.select(pl.len()).collect().item(), len(schema))
        table = scan.collect().cast({cs.categorical() | cs.enum(): pl.String})
    except pl.exceptions.PolarsError as error:
        detail = f"The Parquet file is damaged ({quoted(error)}). Write it again."
        raise InputError("unreadable_file", detail) from None
    # One long text, stored once, may stand in every row.
    lengths = (column.alias("text").str.len_bytes() for column in table if column.dtype == pl.String)
    if sum(each.cast(pl.Int64).sum() for each in lengths) > limits.max_unpacked_mb * MB:
        raise limits.exceeded("max_unpacked_mb", "The table")
    write_arrow(table, request["target"])
    return {"notes": []}


if __name__ == "__main__":
    serve(_convert)
