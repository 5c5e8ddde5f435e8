"""Which areas lie next to which: from a table of pairs, from boundaries, or from a grid's coordinates."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from riskfit.arrays import Floats, Ints
from riskfit.errors import InputError, suggestion
from riskfit.expressions.values import ValueType, label
from riskfit.model.levels import MISSING, Levels, labels_of, levels_of, positions
from riskfit.records import Record
from riskfit.tables.boundaries import GEOMETRY, MAX_AREAS, shapes_of, touching
from riskfit.wording import counted, listed, quoted

# Areas on a map have about three pairs each, and the segments of a road network fewer.
MAX_PAIRS = 500_000
# As a share of a step. Thirds of a degree written with two decimals are out by 1%.
_OFF_LATTICE = 0.05


class Axis(Record):
    """Evenly spaced coordinates. Line `i` of the lattice is at `origin + i * step`."""

    origin: float
    step: float

    def lines(self, x: Floats) -> Floats:
        """The line that each coordinate is on, or NaN for one between lines."""
        exact = (x - self.origin) / self.step
        return np.where(np.abs(exact - np.round(exact)) <= _OFF_LATTICE, np.round(exact), np.nan)


class Grid(Record):
    axes: tuple[Axis, Axis]  # of the rows, and of the columns
    lines: tuple[tuple[int, ...], tuple[int, ...]]  # the row and the column of each cell


class Neighbours(Record):
    """Areas, and each pair of neighbours once, as the positions `left[i] < right[i]` among them."""

    areas: tuple[str, ...]
    left: tuple[int, ...]
    right: tuple[int, ...]
    type: ValueType = "text"  # of the column that the labels were read from
    columns: tuple[str, ...] = ()  # of the fitted table: the one that names the area, or a grid's two
    grid: Grid | None = None

    @property
    def levels(self) -> Levels:
        return Levels(type=self.type, labels=self.areas)

    def adjacency(self) -> csr_array:
        """areas × areas, with a one for each neighbour."""
        ends = np.array([self.left + self.right, self.right + self.left], dtype=np.int64)
        return coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(len(self.areas),) * 2).tocsr()

    def parts(self) -> Ints:
        """Numbers each area by its connected part. An island is a part by itself."""
        return connected_components(self.adjacency(), directed=False)[1].astype(np.int64)

    def islands(self) -> Ints:
        """The positions of the areas that have no neighbour."""
        return np.setdiff1d(np.arange(len(self.areas)), np.array(self.left + self.right, dtype=np.int64))


def linked(levels: Levels, one: Ints, other: Ints) -> Neighbours:
    """Joins these positions among the levels. A pair may come twice, either way round, or be one area."""
    count = len(levels.labels)
    pairs = np.unique((np.minimum(one, other) * count + np.maximum(one, other))[one != other])
    for size, limit, what in ((count, MAX_AREAS, "areas"), (len(pairs), MAX_PAIRS, "pairs of neighbours")):
        if size > limit:
            raise InputError(
                "design_too_large", f"There are {size:,} {what}; the limit is {limit:,}. Use larger areas."
            )
    return Neighbours(
        areas=tuple(levels.names),
        left=tuple((pairs // count).tolist()),
        right=tuple((pairs % count).tolist()),
        type=levels.type,
    )


def from_pairs(pairs: pl.DataFrame) -> Neighbours:
    """Reads two columns of neighbouring areas. A row with one of them empty names an area and no pair."""
    if pairs.width != 2:
        detail = (
            "`neighbours` takes boundaries uploaded as GeoJSON, or a table of two columns with a row for "
            f"each pair of neighbouring areas. This one has {counted(pairs.width, 'column')}: "
            f"{listed(pairs.columns)}. Derive a dataset with only the two."
        )
        raise InputError("bad_neighbours", detail)
    one, other = pairs.get_columns()
    if one.dtype != other.dtype:
        filled = [each for each in (one, other) if each.count()]
        one, other = (
            each.cast(filled[0].dtype) if len(filled) == 1 else pl.Series(labels_of(each), dtype=pl.String)
            for each in (one, other)
        )
    named = pl.concat([one.alias(""), other.alias("")]).drop_nulls()
    if named.is_empty():
        raise InputError("bad_neighbours", "The table of neighbours names no area.")
    levels, is_pair = levels_of(named), one.is_not_null() & other.is_not_null()
    return linked(levels, *(positions(levels, each.filter(is_pair))[0] for each in (one, other)))


def from_boundaries(boundaries: pl.DataFrame, name: str) -> Neighbours:
    """Areas are named by the property `name`. Features with one name are parts of one area."""
    if name not in (properties := [each for each in boundaries.columns if each != GEOMETRY]):
        detail = (
            f"The boundaries have no property {quoted(name)}. Areas are matched by the property that is "
            f"named like their column, so rename one of the two.{suggestion(name, properties)}"
        )
        raise InputError("unknown_property", detail)
    labels = boundaries.get_column(name).alias("")
    if not labels.count():
        raise InputError("bad_neighbours", f"The property {quoted(name)} is empty in all the boundaries.")
    levels, is_named = levels_of(labels.drop_nulls()), labels.is_not_null().to_numpy()
    area = positions(levels, labels.drop_nulls())[0]
    one, other = touching(shapes_of(boundaries)[is_named])
    return linked(levels, area[one], area[other])


def padded_like(areas: Levels, values: pl.Series) -> Levels:
    """Spells the areas as `values` do, where one side has lost its leading zeros in a spreadsheet."""
    values = values.drop_nulls().unique()
    if not (unknown := positions(areas, values)[1]):
        return areas
    # A width of 1 leaves no leading zeros.
    width = next((len(each) for each in unknown if each and each.isdigit() and each[0] == "0"), 1)
    labels = tuple(each.lstrip("0").zfill(width) if each.isdigit() else each for each in areas.names)
    if labels == areas.labels or len(set(labels)) < len(labels):
        return areas
    padded = Levels(type="text" if width > 1 else areas.type, labels=labels)
    return padded if len(positions(padded, values)[1]) < len(unknown) else areas


def of_column(neighbours: Neighbours, table: pl.DataFrame, name: str) -> Neighbours:
    """The same neighbours, as those of the table's column `name`."""
    areas = padded_like(neighbours.levels, table.get_column(name).alias(""))
    return neighbours.model_copy(update={"areas": areas.labels, "type": areas.type, "columns": (name,)})


def area_positions(neighbours: Neighbours, values: pl.Series, name: str) -> Ints:
    """Finds each value of the column `name` among the areas, or refuses those that are not there."""
    found, unknown = positions(neighbours.levels, values)
    if unknown:
        names = [MISSING if each is None else each for each in unknown]
        detail = (
            f"{quoted(name)} holds {counted(len(names), 'area')} that the neighbours never name: "
            f"{listed(names, 5)}. Add each to the neighbours; in a table of pairs, an island is a row with "
            f"no neighbour.{suggestion(names[0], neighbours.areas[:2000])}"
        )
        raise InputError("unknown_area", detail, "/neighbours")
    if np.count_nonzero(np.bincount(found)) < values.n_unique():
        detail = (
            f"{quoted(name)} keeps apart spellings, such as 1.1 and 1.10, that the neighbours hold as one "
            "number. Upload the neighbours again, with `types` naming their columns as text."
        )
        raise InputError("merged_codes", detail, "/neighbours")
    return found


def _no_lattice(why: str) -> InputError:
    advice = "Put the rows into cells first, with a column such as floor(latitude / 0.25) * 0.25."
    return InputError("not_a_grid", f"{why} {advice}")


def _axis(x: Floats, name: str) -> Axis:
    values = np.unique(x)
    values = values[np.diff(values, prepend=-np.inf) > 1e-9 * np.ptp(values)]
    if len(values) == 1:
        return Axis(origin=values[0], step=1)
    gaps = np.diff(values)
    # Rounding makes the smallest gap a poor guess at the step, and the mean of the short ones a good one.
    steps = np.round(gaps / gaps[gaps < 1.5 * gaps.min()].mean()).sum()
    axis = Axis(origin=values[0], step=np.ptp(values) / steps)
    if np.isnan(axis.lines(values)).any():
        shown = listed([f"{each:.8g}" for each in values], 6, quote=False)
        raise _no_lattice(f"The values of {quoted(name)} are not evenly spaced, as a grid's are: {shown}.")
    return axis


def _found(cells: NDArray[np.complex128], wanted: NDArray[np.complexfloating]) -> Ints:
    """The position of each wanted cell among the sorted cells, or -1. A cell is `row + 1j * column`."""
    at = np.minimum(np.searchsorted(cells, wanted), len(cells) - 1)
    return np.where(cells[at] == wanted, at, -1)


def from_grid(row: Floats, column: Floats, names: Sequence[str]) -> Neighbours:
    """The cells that these coordinates fall in, labelled as `54,10.5`. Neighbours share a side.

    A cell with no row is no part of the grid, since it may be land among the sea.
    """
    axes = _axis(row, names[0]), _axis(column, names[1])
    cells, first = np.unique(axes[0].lines(row) + 1j * axes[1].lines(column), return_index=True)
    labels = [
        ",".join(label(float(f"{each:.12g}")) for each in cell)
        for cell in zip(row[first].tolist(), column[first].tolist(), strict=True)
    ]
    own = np.tile(np.arange(len(cells)), 2)
    beside = np.concatenate([_found(cells, cells + 1), _found(cells, cells + 1j)])
    neighbours = linked(Levels(type="text", labels=tuple(labels)), own[beside >= 0], beside[beside >= 0])
    if 2 * (alone := len(neighbours.islands())) > len(cells):
        raise _no_lattice(
            f"{listed(names)} look like points, not cells: at steps of {axes[0].step:.4g} and "
            f"{axes[1].step:.4g}, {alone:,} of the {len(cells):,} places have no neighbour."
        )
    lines = tuple(cells.real.astype(int).tolist()), tuple(cells.imag.astype(int).tolist())
    return neighbours.model_copy(update={"columns": tuple(names), "grid": Grid(axes=axes, lines=lines)})


def cell_positions(grid: Grid, row: Floats, column: Floats) -> Ints:
    """Finds each pair of coordinates among the grid's cells. One that is not there gets -1."""
    cells = np.array(grid.lines[0]) + 1j * np.array(grid.lines[1])
    return _found(cells, grid.axes[0].lines(row) + 1j * grid.axes[1].lines(column))
