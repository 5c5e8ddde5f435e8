"""Rows that are sent for a fitted job to predict.

Typing a table takes about a millisecond however few its rows, so single rows that wait at once share one.
"""

import re
from collections.abc import Hashable
from typing import Any

import polars as pl

from riskfit.expressions.values import ValueType
from riskfit.tables.reading.json_rows import table_from_rows
from service.api.dependencies import FinishedJob

# A name that the reader leaves as it is. Another, once tidied, might be that of a trained column.
_TIDY_NAME = re.compile(r"[!-~](?:[ -~]*[!-~])?")
_FEW_ROWS, _FEW_CELLS = 10, 500

Rows = list[dict[str, Any]]


def are_few(rows: Rows | None) -> bool:
    """Whether the rows are so few that predicting them takes only a millisecond or two."""
    return rows is not None and len(rows) <= _FEW_ROWS and sum(map(len, rows)) <= _FEW_CELLS


def _wanted_types(job: FinishedJob, rows: Rows) -> dict[str, ValueType]:
    """The types in training, so that "007" stays a label. A column of whole numbers may now hold halves."""
    trained = {seen.name: seen.type for seen in job.record.inputs}
    # Other text is left as sent, to be given back by `keep` and `by` or else ignored.
    texts = {name for row in rows for name, cell in row.items() if isinstance(cell, str)} - set(trained)
    types: dict[str, ValueType] = {name: type for name, type in trained.items() if type != "integer"}
    return types | dict.fromkeys(texts, "text")


def table_for(job: FinishedJob, rows: Rows) -> pl.DataFrame:
    """Reads the rows as an upload would be read, in the types that the job was fitted with."""
    return table_from_rows(rows, _wanted_types(job, rows)).table


def batch_key(job: FinishedJob, row: dict[str, Any]) -> Hashable | None:
    """Rows with the same key are typed in one table just as each would be alone.

    A row has no key if its neighbours could change its reading, as they can for "1.500" or "03/04/2020".
    """
    wanted, trained = _wanted_types(job, [row]), {seen.name for seen in job.record.inputs}
    key: list[tuple[str, type, bool]] = []
    for name, cell in row.items():
        is_label = isinstance(cell, str) and wanted.get(name) == "text"
        is_number = isinstance(cell, int | float) and abs(cell) < 2**53
        if not (is_label or is_number) or not (name in trained or _TIDY_NAME.fullmatch(name)):
            return None
        key.append((name, type(cell), is_number and name not in wanted and cell % 1 == 0))
    return tuple(key)
