"""A job's draws, as a file."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np
import polars as pl

from riskfit.draws import INDEX_COLUMNS, Draws
from riskfit.errors import InputError, suggestion
from riskfit.jobs import Stored
from riskfit.posterior.chunks import chunks
from riskfit.records import json_parts
from riskfit.tables.export import exported, safe_csv

Format = Literal["parquet", "csv", "json", "netcdf"]

# HDF5 takes a slash for a path, and ends a name at a null.
_NETCDF_ESCAPES = str.maketrans({"%": "%25", "/": "%2F", "\0": "%00"})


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


def _dataset(draws: Draws) -> Any:
    """A term's effects are one variable, whose labels ArviZ puts back in brackets: `r_site[A,Intercept]`."""
    from arviz_base import dict_to_dataset  # takes a second to import

    variables: dict[str, Any] = {}
    effects: dict[str, dict[str, int]] = defaultdict(dict)
    for position, (name, values) in enumerate(zip(draws.names, draws.values, strict=True)):
        stem, bracket, label = name.partition("[")
        if name.startswith("r_") and bracket:
            effects[stem.translate(_NETCDF_ESCAPES)][label[:-1].replace("\0", "%00")] = position
        else:
            variables[name.translate(_NETCDF_ESCAPES)] = values.astype(bool if name == "diverging" else float)
    variables |= {stem: np.moveaxis(draws.values[list(at.values())], 0, -1) for stem, at in effects.items()}
    return dict_to_dataset(
        variables,
        coords={f"labels_of_{stem}": np.array(list(at), dtype=object) for stem, at in effects.items()},
        dims={stem: [f"labels_of_{stem}"] for stem in effects},
        index_origin=1,
        check_conventions=False,
    ).drop_attrs()  # they hold the time, and one job should always give one file


def _netcdf(frame: pl.DataFrame, stored: Stored) -> bytes:
    from xarray import DataTree

    groups = {"posterior": frame}
    with suppress(KeyError):  # exact samplers have no statistics
        groups["sample_stats"] = stored.frame("sample_stats")
    tree = DataTree.from_dict({name: _dataset(Draws.from_frame(each)) for name, each in groups.items()})
    return bytes(tree.to_netcdf(engine="h5netcdf"))


def export_draws(stored: Stored, job: str, format: Format, wanted: Sequence[str] = ()) -> Iterator[bytes]:
    """The file in parts. Any fault is raised before the first part."""
    columns = None
    if wanted:
        names = [parameter["name"] for parameter in stored.document("summary")["parameters"]]
        columns = [*INDEX_COLUMNS, *chosen_parameters(wanted, names)]
    frame = stored.frame("draws", columns)
    if format == "json":
        return json_parts({"job": job, "data": frame.to_dict()})
    if format == "csv":
        return (safe_csv(frame[part], header=not part.start) for part in chunks(*frame.shape, 2**21))
    if format == "netcdf":
        return iter([_netcdf(frame, stored)])
    return exported(frame, "parquet")
