"""A job's draws, as a file. Reading some columns at a time, a file of any size takes little memory."""

import io
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from tempfile import TemporaryFile
from typing import Literal

import numpy as np
import polars as pl
from pydantic_core import to_json

from riskfit.draws import INDEX_COLUMNS
from riskfit.errors import InputError, suggestion
from riskfit.jobs import Stored
from riskfit.posterior.chunks import chunks
from riskfit.posterior.netcdf import Extra, Outcomes, netcdf
from riskfit.posterior.parquet import side_by_side
from riskfit.records import json_parts
from riskfit.tables.export import safe_csv

Format = Literal["parquet", "csv", "json", "netcdf"]

_CELLS_AT_ONCE, _BYTES_AT_ONCE = 2**21, 2**20


def chosen_parameters(wanted: Sequence[str], names: Sequence[str]) -> list[str]:
    """Each of `wanted` lists names, or stems such as `r_site`, between commas. Names may hold commas too."""
    meanings: dict[str, list[str]] = defaultdict(list)
    for name in names:
        meanings[name.partition("[")[0]].append(name)
    meanings |= {name: [name] for name in names}
    most_pieces = 1 + max(name.count(",") for name in names)

    chosen: list[str] = []
    for text in wanted:
        pieces = text.split(",")
        while pieces:
            for taken in range(most_pieces, 0, -1):
                if (candidate := ",".join(pieces[:taken]).strip()) in meanings:
                    break
            else:
                unknown = ",".join(pieces[: 2 if candidate.count("[") > candidate.count("]") else 1]).strip()
                detail = f"There is no parameter '{unknown}'.{suggestion(unknown, names)}"
                raise InputError("unknown_parameter", detail, "/parameters")
            chosen += meanings[candidate]
            del pieces[:taken]
    return list(dict.fromkeys(chosen))


def _json(job: str, parts: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    yield b'{"job":%b,"data":{' % to_json(job)
    for number, part in enumerate(parts):
        yield (b"," if number else b"") + b"".join(json_parts(part.to_dict()))[1:-1]
    yield b"}}"


def _csv(parts: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    """Each line needs every column, so the parts wait in a file."""
    with TemporaryFile() as file:
        edges = []  # for each part, where each of its lines starts, and where the last ends
        for part in parts:
            # Only a name can hold a line break.
            lines = [safe_csv(part.clear()), *safe_csv(part, header=False).splitlines(keepends=True)]
            edges.append(np.cumsum([file.tell(), *map(len, lines)]))
            file.write(b"".join(lines))
        file.flush()
        table, pending = np.array(edges).T, bytearray()
        for starts, ends in pairwise(table):
            spans = zip(starts.tolist(), ends.tolist(), strict=True)
            pending += (
                b",".join(os.pread(file.fileno(), end - start - 1, start) for start, end in spans) + b"\n"
            )
            if len(pending) >= _BYTES_AT_ONCE:
                yield bytes(pending)
                pending.clear()
        yield bytes(pending)


def _parquet(part: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    # Draws are random numbers, on which a stronger codec spends time and saves a few per cent.
    part.write_parquet(buffer, compression="snappy", statistics=False, row_group_size=part.height)
    return buffer.getvalue()


def export_draws(
    stored: Stored,
    job: str,
    format: Format,
    wanted: Sequence[str] = (),
    outcomes: Callable[[], Outcomes | None] = lambda: None,
    include: Collection[Extra] = (),
) -> Iterator[bytes]:
    """The file in parts. Any fault in the request is raised before the first part."""
    names = [parameter["name"] for parameter in stored.document("summary")["parameters"]]
    names = chosen_parameters(wanted, names) if wanted else names
    if format == "netcdf":
        return netcdf(stored, job, names, outcomes(), include)
    if include:
        raise InputError("cannot_export", "Only NetCDF has room for these. Add format=netcdf.", "/include")
    count, columns = stored.frame("draws", INDEX_COLUMNS).height, [*INDEX_COLUMNS, *names]
    parts = (stored.frame("draws", columns[part]) for part in chunks(len(columns), count, _CELLS_AT_ONCE))
    if format == "json":
        return _json(job, parts)
    return _csv(parts) if format == "csv" else side_by_side(map(_parquet, parts))
