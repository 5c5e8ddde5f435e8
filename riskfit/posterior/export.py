"""A job's draws, as a file. Reading some columns at a time, a file of any size takes little memory."""

import io
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from tempfile import TemporaryFile
from typing import Any, Literal

import numpy as np
import polars as pl
from pydantic_core import to_json

from riskfit.draws import INDEX_COLUMNS
from riskfit.errors import InputError, suggestion
from riskfit.jobs import Stored
from riskfit.posterior.chunks import chunks
from riskfit.posterior.parquet import side_by_side
from riskfit.posterior.stored import stored_draws
from riskfit.records import json_parts
from riskfit.tables.export import safe_csv

Format = Literal["parquet", "csv", "json", "netcdf"]

# HDF5 takes a slash for a path, and ends a name at a null.
_NETCDF_ESCAPES = str.maketrans({"%": "%25", "/": "%2F", "\0": "%00"})
_CELLS_AT_ONCE, _BYTES_AT_ONCE, _NETCDF_CHUNK = 2**21, 2**20, 64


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


def _variables(frame: pl.DataFrame, shape: tuple[int, int]) -> dict[str, Any]:
    return {
        each.name.translate(_NETCDF_ESCAPES): each.to_numpy()
        .reshape(shape)
        .astype(bool if each.name == "diverging" else float)
        for each in frame.get_columns()[len(INDEX_COLUMNS) :]
    }


def _netcdf(stored: Stored, names: Sequence[str]) -> Iterator[bytes]:
    """A term's effects are one variable, whose labels ArviZ puts back in brackets: `r_site[A,Intercept]`."""
    from arviz_base import dict_to_dataset  # takes a second to import
    from h5netcdf import File
    from xarray import DataTree

    single, effects = list(INDEX_COLUMNS), defaultdict[str, list[str]](list)
    for name in names:
        stem, bracket, _ = name.partition("[")
        (effects[stem.translate(_NETCDF_ESCAPES)] if name.startswith("r_") and bracket else single).append(
            name
        )
    frames = {"posterior": stored.frame("draws", single)}
    with suppress(KeyError):  # exact samplers have no statistics
        frames["sample_stats"] = stored.frame("sample_stats")
    chains = frames["posterior"]["chain"].n_unique()
    shape = chains, frames["posterior"].height // chains
    coords = {name: np.arange(1, size + 1) for name, size in zip(INDEX_COLUMNS, shape, strict=True)}
    # The attributes hold the time, and one job should always give one file.
    groups = {
        name: dict_to_dataset(_variables(frame, shape), index_origin=1, check_conventions=False)
        .drop_attrs()
        .assign_coords(coords)
        for name, frame in frames.items()
    }
    for stem, own in effects.items():
        labels = [name.partition("[")[2][:-1].replace("\0", "%00") for name in own]
        groups["posterior"].coords[f"labels_of_{stem}"] = np.array(labels, dtype=object)

    with TemporaryFile() as file:
        file.write(DataTree.from_dict(groups).to_netcdf(engine="h5netcdf"))
        with File(file, "a") as opened:
            for stem, own in effects.items():
                dimensions, width = (*INDEX_COLUMNS, f"labels_of_{stem}"), min(len(own), _NETCDF_CHUNK)
                variable = opened["posterior"].create_variable(
                    stem, dimensions, float, chunks=(*shape, width)
                )
                for part in chunks(len(own), 1, 8 * _NETCDF_CHUNK):
                    variable[:, :, part] = stored_draws(stored)(own[part]).T.reshape(*shape, -1)
        file.seek(0)
        yield from iter(lambda: file.read(_BYTES_AT_ONCE), b"")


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


def export_draws(stored: Stored, job: str, format: Format, wanted: Sequence[str] = ()) -> Iterator[bytes]:
    """The file in parts. Any fault in the request is raised before the first part."""
    names = [parameter["name"] for parameter in stored.document("summary")["parameters"]]
    names = chosen_parameters(wanted, names) if wanted else names
    count, columns = stored.frame("draws", INDEX_COLUMNS).height, [*INDEX_COLUMNS, *names]
    parts = (stored.frame("draws", columns[part]) for part in chunks(len(columns), count, _CELLS_AT_ONCE))
    if format == "json":
        return _json(job, parts)
    if format == "csv":
        return _csv(parts)
    return _netcdf(stored, names) if format == "netcdf" else side_by_side(map(_parquet, parts))
