"""The sizes that a table may have, from one row up to the limits that the operator sets."""

import polars as pl
from pydantic import BaseModel, PositiveFloat, PositiveInt

from riskfit.errors import InputError, TooLargeError

MB = 2**20


def no_rows() -> InputError:
    return InputError("no_rows", "The file has no rows of data. It needs column names and at least one row.")


class Limits(BaseModel):
    """The service reads each from the environment, as RISKFIT_ and its name."""

    max_upload_mb: PositiveFloat = 256  # as sent, and again once gzip or zip is undone
    max_unpacked_mb: PositiveFloat = 512  # what is inside a workbook or a Parquet file
    max_rows: PositiveInt = 10_000_000
    max_columns: PositiveInt = 5_000
    max_cells: PositiveInt = 150_000_000

    def check_shape(self, rows: int, columns: int) -> None:
        for unit, count in (("rows", rows), ("columns", columns), ("cells", rows * columns)):
            if count > getattr(self, f"max_{unit}"):
                raise self.exceeded(f"max_{unit}", "The table")

    def check_outline(self, lines: int, fields: int) -> None:
        """A check before parsing, which leaves room for titles and empty lines."""
        self.check_shape(max(lines // 2 - 500, 0), max(fields // 2 - 500, 0))
        if lines * fields > self.max_cells + 100_000:
            raise self.exceeded("max_cells", "The table")

    def check_table(self, table: pl.DataFrame) -> None:
        """Also refuses a table whose text takes too much memory, which repeating it can bring about."""
        self.check_shape(*table.shape)
        if table.estimated_size() > 8 * self.max_cells + self.max_unpacked_mb * MB:
            raise self.exceeded("max_unpacked_mb", "The table's text")

    def exceeded(self, limit: str, subject: str) -> InputError:
        unit = limit.rpartition("_")[2].replace("mb", "MB")
        return TooLargeError(
            "too_large",
            f"{subject} is past the limit of {getattr(self, limit):,.12g} {unit}. "
            f"Leave out or total what you do not need, or raise RISKFIT_{limit.upper()} on the service.",
        )


DEFAULT_LIMITS = Limits()
