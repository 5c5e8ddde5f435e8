"""`bym2(area)` and `bym2(row, column)`: an effect for each area, part of which its neighbours share.

An effect is sd × (sqrt(rho) × smooth + sqrt(1 - rho) × independent) (Riebler et al. 2016). The smooth field
is an intrinsic autoregression. In each connected part it sums to zero, and is scaled so that the geometric
mean of its variances is 1. An island's is independent (Freni-Sterrantino, Ventrucci and Rue 2018).
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array, diags_array, tril
from scipy.sparse.csgraph import laplacian

from riskfit.arrays import Floats, Ints
from riskfit.draws import DrawReader
from riskfit.errors import InputError
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import Call, Node, names_in, source
from riskfit.expressions.values import label
from riskfit.findings import Finding
from riskfit.model import defaults
from riskfit.model.defaults import Scale
from riskfit.model.design import Variable
from riskfit.model.factoring import (
    MOST_FOR_A_FACTOR,
    counted_cost,
    factorise,
    inverse_diagonal,
    least_degree_first,
)
from riskfit.model.formula.variables import Variable as Written
from riskfit.model.layout import PenalisedTerm, Precision, PrecisionPart
from riskfit.model.levels import positions
from riskfit.model.matrices import PooledColumns
from riskfit.model.neighbours import Neighbours, area_positions, cell_positions, from_grid
from riskfit.model.priors import Register
from riskfit.model.rows import Rows
from riskfit.model.terms.series import time_values
from riskfit.model.terms.term import (
    Learning,
    NewEffects,
    Penalty,
    Scope,
    Seeds,
    refuse_new,
    seeded,
    without_coefficients,
)
from riskfit.wording import counted, listed


def _coordinates(node: Node) -> tuple[Node, ...]:
    return node.operands if isinstance(node, Call) and node.function == "bym2" else ()


def _of_neighbours(written: Written, learning: Learning) -> tuple[Node, Neighbours]:
    if not (areas := learning.neighbours):
        detail = (
            f"'{written.label}' needs to know which areas are neighbours. Upload their boundaries as "
            "GeoJSON, or a table of neighbouring pairs, and give its ID as `neighbours`. For the cells of a "
            "grid, write bym2(row, column)."
        )
        raise InputError("no_neighbours", detail, "/neighbours")
    node = learning.frozen(written)
    area_positions(areas, time_values(node, learning.scope.rows), source(node, backticks=False))
    if any(each.expression == written.expression for each in _with_own_intercept(learning)):
        detail = f"'{written.label}' already gives each area an effect of its own."
        raise InputError("duplicate_group_term", f"{detail} Remove the intercept that varies by area.")
    return node, areas


def _with_own_intercept(learning: Learning) -> Iterator[Written]:
    return (each.group[0] for each in learning.side.varying if each.intercept and len(each.group) == 1)


def _learn(written: Written, learning: Learning) -> Variable:
    rows, node = learning.scope.rows, written.expression
    if given := _coordinates(node):
        row, column = (rows.frozen(each, learning.weights) for each in given)
        names = [source(each, backticks=False) for each in given]
        node, areas = Call("bym2", (row, column)), learning.neighbours
        if not (areas and areas.grid and list(areas.columns) == names):
            areas = from_grid(rows.numbers(row), rows.numbers(column), names)
    else:
        node, areas = _of_neighbours(written, learning)
    if not areas.left:
        detail = f"No two areas of '{written.label}' are neighbours. Write (1 | area) for unrelated ones."
        raise InputError("bad_neighbours", detail)
    return Variable(
        label=written.label,
        expression=source(node),
        columns=tuple(name for name in names_in(node) if name in rows.table),
        areas=areas,
        icar_scales=tuple(icar_scales(areas)),
    )


def icar_scales(areas: Neighbours) -> Floats:
    """The geometric mean of the variances of an unscaled field, in each connected part."""
    adjacency, parts = areas.adjacency(), areas.parts()
    # Tying one area of each part to zero makes the matrix invertible, and leaves the differences as they are.
    ties = np.zeros(len(parts))
    ties[np.unique(parts, return_index=True)[1]] = 1
    matrix = csr_array(laplacian(adjacency) + diags_array(ties))
    order = least_degree_first(matrix)
    matrix, parts, sizes = matrix[order][:, order], parts[order], np.bincount(parts)
    if counted_cost(matrix, MOST_FOR_A_FACTOR) > MOST_FOR_A_FACTOR:
        detail = (
            f"These {len(parts):,} areas are linked far more densely than those of a map or a road network. "
            "Keep only the pairs that touch, or use larger areas."
        )
        raise InputError("design_too_large", detail, "/neighbours")
    factors = factorise(matrix)
    with_mean = factors.solve(1 / sizes[parts])
    variances = inverse_diagonal(factors) - 2 * with_mean + (np.bincount(parts, with_mean) / sizes)[parts]
    return np.exp(np.bincount(parts, np.log(np.where(sizes[parts] > 1, variances, 1))) / sizes)


def _areas(variable: Variable) -> Neighbours:
    assert variable.areas
    return variable.areas


def _positions(variable: Variable, rows: Rows) -> tuple[Ints, tuple[str, ...]]:
    """Finds each row's area. Unknown ones are numbered on, and their labels come second."""
    areas, node = _areas(variable), parse(variable.expression)
    if not areas.grid:
        level, unknown = positions(areas.levels, time_values(node, rows))
        return level, tuple(map(str, unknown))
    row, column = map(rows.numbers, _coordinates(node))
    level = cell_positions(areas.grid, row, column)
    cells, position = np.unique((row + 1j * column)[level < 0], return_inverse=True)
    level[level < 0] = len(areas.areas) + position
    return level, tuple(f"{label(cell.real)},{label(cell.imag)}" for cell in cells.tolist())


def _columns(variable: Variable, scope: Scope, allow_new: bool) -> PooledColumns:
    # A question that moves a coordinate asks about its slope, and leaves each row in its own cell.
    rows = scope.timed_rows if _areas(variable).grid else scope.rows
    level, new = _positions(variable, rows)
    if new and not allow_new:
        refuse_new(variable.label.removeprefix("bym2(")[:-1], level, _areas(variable).areas, new, rows)
    return PooledColumns(level, np.ones((len(level), 1)), new)


def _lay_out(variable: Variable, register: Register, scale: Scale, tag: str) -> PenalisedTerm:
    areas, name = _areas(variable), f"{tag}_{variable.label}"
    parts = areas.parts()
    is_island = np.bincount(parts)[parts] == 1
    unscaled = laplacian(areas.adjacency()) + diags_array(is_island.astype(float))
    entries = tril(diags_array(np.array(variable.icar_scales)[parts]) @ unscaled, format="coo")
    numbers = np.full(len(parts), -1)
    linked, numbers[~is_island] = np.unique(parts[~is_island], return_inverse=True)
    matrix = PrecisionPart(
        rows=entries.row.tolist(), columns=entries.col.tolist(), values=entries.data.tolist()
    )
    return PenalisedTerm(
        form="bym2",
        sd=register.add(f"sd{name}", [f"sd{tag}"], "positive", defaults.time_prior(scale)),
        weights=tuple(register.name(f"u{name}[{each}]") for each in areas.areas),
        levels=len(areas.areas),
        precision=Precision(
            parts=(matrix,),
            rank=len(parts) - len(linked),
            rho=register.add(f"rho{name}", [f"rho{tag}"], "probability", defaults.SPATIAL_SHARE),
            sd_powers=(0, 0, 0.5),  # the data tell best how far neighbours differ, which falls as rho rises
            connected_parts=numbers.tolist(),
        ),
        classes=("sd", "u"),
    )


def _new_effects(term: PenalisedTerm, given: PooledColumns, read: DrawReader, seeds: Seeds) -> NewEffects:
    """An area whose neighbours are not known is an island."""
    sd = read([term.sd.name])[0]

    def of_rows(rows: slice) -> Floats:
        new = given.level[rows] - term.levels
        added = np.zeros((len(new), len(sd)))
        for level in np.unique(new[new >= 0]) if seeds.groups is not None else ():
            added[new == level] = seeded(seeds.groups, term.sd.name, given.new_levels[level]).normal(0, sd)
        return added

    return of_rows


def area_findings(variable: Variable, seen: PooledColumns, weights: Floats) -> Iterator[Finding]:
    """Reports what a user may not know of the areas: that some stand apart, or have no data."""
    areas = _areas(variable)
    sizes, islands = np.bincount(areas.parts()), [areas.areas[at] for at in areas.islands()]
    if len(sizes) > 1:
        alone = (
            f" {counted(len(islands), 'area')} with no neighbour: {listed(islands, 5)}." if islands else ""
        )
        yield Finding(
            code="unconnected_areas",
            severity="info",
            detail=f"The areas of '{variable.label}' form {len(sizes):,} separate parts, the largest of "
            f"{counted(int(sizes.max()), 'area')}.{alone and ' Among them, it has' + alone}",
            advice="Areas borrow strength only within their own part, and each part's pattern is centred on "
            "the overall level. If a bridge or a ferry links two parts, add that pair to the neighbours. If "
            "the parts differ in risk as wholes, add a column that names them to the formula.",
        )
    if len(empty := np.flatnonzero(np.bincount(seen.level, weights, len(areas.areas)) == 0)):
        yield Finding(
            code="areas_without_rows",
            severity="info",
            detail=f"There are no data for {len(empty):,} of the {len(areas.areas):,} areas of "
            f"'{variable.label}': {listed([areas.areas[at] for at in empty], 5)}. Their effects are inferred "
            "from their neighbours.",
            advice="If these areas were watched and had no events, add rows of zeros for them, or every risk "
            "will be too high.",
        )


BYM2 = without_coefficients(
    holds=lambda variable: variable.areas is not None,
    learn=_learn,
    penalty=Penalty(lambda variable: (len(_areas(variable).areas), 1), _columns, _lay_out, _new_effects),
)
