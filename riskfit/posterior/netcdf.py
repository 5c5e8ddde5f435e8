"""A job's draws in ArviZ's layout, with what they were fitted to, as a NetCDF file.

ArviZ builds the groups. Arrays can be larger than memory, so they are then added a part at a time.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from tempfile import TemporaryFile
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from riskfit.arrays import Floats, Ints
from riskfit.draws import INDEX_COLUMNS, DrawReader, thinning
from riskfit.errors import InputError
from riskfit.jobs import Stored
from riskfit.posterior.chunks import chunks
from riskfit.posterior.dimensions import Array, arrays_of
from riskfit.posterior.stored import stored_draws

Extra = Literal["log_likelihood", "posterior_predictive"]
# From the positions of some rows, to a function that gives rows × draws for a slice of those.
ByRow = Callable[[Ints], Callable[[slice], NDArray[Any]]]

# Observations × draws, in each extra group. That is 400 MB.
MOST_VALUES = 50_000_000
# HDF5 takes a slash for a path, and ends a name at a null.
_ESCAPES = str.maketrans({"%": "%25", "/": "%2F", "\0": "%00"})
_CELLS_AT_ONCE, _CHUNKS_AT_ONCE, _BYTES_AT_ONCE = 2**21, 8, 2**20


@dataclass(frozen=True)
class Outcomes:
    """What a job was fitted to. Each array has a value for each row."""

    name: str
    rows: NDArray[Any]  # their labels
    observed: NDArray[Any] | None
    constants: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    frequencies: Ints | None = None  # how many observations each row stands for
    # Each is how to work it out or, as a sentence, why that cannot be done.
    extras: Mapping[Extra, ByRow | str] = field(default_factory=dict)


@dataclass(frozen=True)
class _Large:
    """A variable whose `read` gives cells × draws for one line of its cells."""

    group: str
    name: str
    dimensions: tuple[str, ...]
    dtype: type
    read: Callable[[tuple[int | slice, ...]], NDArray[Any]]


def _escaped(name: str) -> str:
    return "%2E" if name == "." else name.translate(_ESCAPES)


def _plain(values: Sequence[Any] | NDArray[Any]) -> NDArray[Any]:
    if not (len(values) and isinstance(values[0], str)):
        return np.asarray(values)
    return np.array([each.replace("\0", "%00") for each in values], dtype=object)


@dataclass
class _Contents:
    taken: set[str]
    coords: dict[str, NDArray[Any]]
    groups: dict[str, dict[str, NDArray[Any]]] = field(default_factory=dict)
    dims: dict[str, list[str]] = field(default_factory=dict)
    large: list[_Large] = field(default_factory=list)

    def free(self, name: str) -> str:
        """A column may be called `chain`, or like a parameter."""
        name = _escaped(name)
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def dimension(self, name: str, labels: Sequence[Any] | NDArray[Any]) -> str:
        """Variables share a dimension that has the same name and labels."""
        name, values = _escaped(name), _plain(labels)
        while name in self.taken and (
            name in INDEX_COLUMNS or not np.array_equal(self.coords.get(name, ()), values)
        ):
            name += "_"
        self.taken.add(name)
        self.coords[name] = values
        return name

    def add_array(self, array: Array, read: DrawReader) -> None:
        dimensions = tuple(map(self.dimension, array.dimensions, array.labels))
        if len(set(dimensions)) < len(dimensions):
            dimensions = tuple(
                self.dimension(f"{name}_{at}", array.labels[at]) for at, name in enumerate(dimensions)
            )
        cells = array.parameters
        self.large.append(
            _Large("posterior", _escaped(array.name), dimensions, float, lambda at: read(cells[at].tolist()))
        )

    def add_outcomes(self, outcomes: Outcomes, extras: Mapping[Extra, ByRow]) -> None:
        rows, constants = np.arange(len(outcomes.rows)), dict(outcomes.constants)
        name = self.free(outcomes.name)
        if outcomes.frequencies is not None and extras:
            # ArviZ knows no weights, and takes each entry for one observation.
            rows = rows.repeat(outcomes.frequencies)
            dimension = self.dimension("observation", np.arange(1, len(rows) + 1))
            constants["row"] = outcomes.rows
        else:
            dimension = self.dimension("row", outcomes.rows)
            constants |= {} if outcomes.frequencies is None else {"weight": outcomes.frequencies}
        observed = {} if outcomes.observed is None else {name: outcomes.observed}
        constants = {self.free(each): values for each, values in constants.items()}
        for group, variables in (("observed_data", observed), ("constant_data", constants)):
            for each, values in variables.items():
                self.groups.setdefault(group, {})[each] = _plain(values[rows])
                self.dims[each] = [dimension]
        for group, by_row in extras.items():
            read = by_row(rows)
            dtype = read(slice(0, 1)).dtype.type
            self.large.append(_Large(group, name, (dimension,), dtype, partial(_along, read)))


def _along(read: Callable[[slice], NDArray[Any]], at: tuple[Any, ...]) -> NDArray[Any]:
    return read(at[0])


def _by_chain(frame: pl.DataFrame, shape: tuple[int, int]) -> dict[str, Floats]:
    columns = frame.get_columns()[len(INDEX_COLUMNS) :]
    return {_escaped(each.name): each.to_numpy().reshape(shape).astype(float) for each in columns}


def _check_size(outcomes: Outcomes, chains: int, draws: int) -> None:
    count = len(outcomes.rows) if outcomes.frequencies is None else int(outcomes.frequencies.sum(dtype=float))
    if count * chains * draws > MOST_VALUES:
        fitting = MOST_VALUES // (count * chains)
        detail = (
            f"{count:,} observations × {chains * draws:,} draws are more than the {MOST_VALUES:,} values "
            f"that a group may hold. {f'Add draws={fitting}, or use' if fitting else 'Use'} the job's own "
            "/loo and /checks."
        )
        raise InputError("answer_too_large", detail, "/include")


def _extras(
    outcomes: Outcomes | None, include: Collection[Extra], shape: tuple[int, int]
) -> dict[Extra, ByRow]:
    found = {}
    for extra in sorted(include):
        by_row = (outcomes.extras if outcomes else {}).get(
            extra, "Only regressions and Stan programs have it."
        )
        if isinstance(by_row, str):
            raise InputError("cannot_export", f"This job has no `{extra}` to export. {by_row}", "/include")
        found[extra] = by_row
    if outcomes and found:
        _check_size(outcomes, *shape)
    return found


def _write(variable: _Large, file: Any, coords: Mapping[str, NDArray[Any]]) -> None:
    """Writes whole chunks of the file, along the longest dimension."""
    chains, draws, *shape = (len(coords[each]) for each in (*INDEX_COLUMNS, *variable.dimensions))
    longest = int(np.argmax(shape))
    width = min(shape[longest], max(_CELLS_AT_ONCE // (_CHUNKS_AT_ONCE * chains * draws), 1))
    chunk = [width if axis == longest else 1 for axis in range(len(shape))]
    written = file[variable.group].create_variable(
        variable.name, (*INDEX_COLUMNS, *variable.dimensions), variable.dtype, chunks=(chains, draws, *chunk)
    )
    for others in np.ndindex(*shape[:longest], *shape[longest + 1 :]):
        for part in chunks(shape[longest], 1, _CHUNKS_AT_ONCE * width):
            at = (*others[:longest], part, *others[longest:])
            written[:, :, *at] = variable.read(at).T.reshape(chains, draws, -1)


def _file(contents: _Contents, job: str) -> Iterator[bytes]:
    from arviz_base import from_dict  # takes a second to import
    from h5netcdf import File
    from xarray import Dataset, DataTree

    small = {name: group for name, group in contents.groups.items() if group}
    tree = from_dict(small, coords=contents.coords, dims=contents.dims, check_conventions=False)
    # ArviZ's own attributes hold the time, and one job should always give one file.
    groups = {name: node.to_dataset().drop_attrs() for name, node in tree.children.items()}
    for each in contents.large:
        coords = {name: contents.coords[name] for name in (*INDEX_COLUMNS, *each.dimensions)}
        groups[each.group] = groups.get(each.group, Dataset()).assign_coords(coords)
    named = {name: group.assign_attrs(inference_library="riskfit", job=job) for name, group in groups.items()}
    with TemporaryFile() as file:
        file.write(DataTree.from_dict(named).to_netcdf(engine="h5netcdf"))
        with File(file, "a") as opened:
            for each in contents.large:
                _write(each, opened, contents.coords)
        file.seek(0)
        yield from iter(lambda: file.read(_BYTES_AT_ONCE), b"")


def netcdf(
    stored: Stored, job: str, names: Sequence[str], outcomes: Outcomes | None, include: Collection[Extra]
) -> Iterator[bytes]:
    """The file in parts. Any fault in the request is raised before the first part."""
    index = stored.frame("draws", INDEX_COLUMNS)
    coords = {each.name: each.unique(maintain_order=True).to_numpy().astype(np.int64) for each in index}
    shape = len(coords["chain"]), len(coords["draw"])
    extras, wanted = _extras(outcomes, include, shape), set(names)
    arrays = [
        part
        for each in arrays_of(stored.document("summary")["parameters"])
        if (part := each.narrowed(wanted))
    ]
    wanted.difference_update(*(each.parameters.flat for each in arrays))
    singles = _by_chain(
        stored.frame("draws", [*INDEX_COLUMNS, *(name for name in names if name in wanted)]), shape
    )
    # ArviZ stacks chains and draws as `sample`.
    taken = {*INDEX_COLUMNS, "sample", *singles, *(_escaped(each.name) for each in arrays)}
    contents = _Contents(taken, coords, {"posterior": singles})
    with suppress(KeyError):  # exact samplers have no statistics
        whole = stored.frame("sample_stats")
        statistics: dict[str, Any] = _by_chain(whole[thinning(whole.height, index.height)], shape)
        contents.groups["sample_stats"] = {
            name: values.astype(bool) if name == "diverging" else values
            for name, values in statistics.items()
        }
        taken.update(statistics)
    for each in arrays:
        contents.add_array(each, stored_draws(stored))
    if outcomes:
        contents.add_outcomes(outcomes, extras)
    return _file(contents, job)
