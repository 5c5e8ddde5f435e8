import numpy as np
import polars as pl
import pytest

from riskfit.errors import InputError
from riskfit.model.build import build_design
from riskfit.model.design import Design
from riskfit.model.neighbours import area_positions, cell_positions, from_grid, from_pairs
from riskfit.model.spec import RegressionSpec


def pairs_of(neighbours):
    return {
        (neighbours.areas[a], neighbours.areas[b])
        for a, b in zip(neighbours.left, neighbours.right, strict=True)
    }


def chain(count):
    return pl.DataFrame({"from": range(1, count), "to": range(2, count + 1)})


def test_each_pair_is_kept_once_and_islands_and_parts_are_found():
    pairs = pl.DataFrame({"a": ["x", "y", "y", "p", "i", "j"], "b": ["y", "x", "z", "q", None, "j"]})
    neighbours = from_pairs(pairs)
    assert pairs_of(neighbours) == {("x", "y"), ("y", "z"), ("p", "q")}
    assert [neighbours.areas[at] for at in neighbours.islands()] == ["i", "j"]
    assert sorted(np.bincount(neighbours.parts())) == [1, 1, 2, 3]


def test_labels_agree_whatever_their_type():
    neighbours = from_pairs(pl.DataFrame({"a": [7, 8], "b": ["8", "B"]}))
    assert pairs_of(neighbours) == {("7", "8"), ("8", "B")}
    assert area_positions(neighbours, pl.Series([8.0, 7.0]), "area").tolist() == [1, 0]
    assert area_positions(from_pairs(chain(9)), pl.Series(["7"]), "area").tolist() == [6]


def test_spellings_that_the_neighbours_merged_are_refused():
    with pytest.raises(InputError, match="as one number"):
        area_positions(
            from_pairs(pl.DataFrame({"a": [1.1], "b": [2.0]})), pl.Series(["1.1", "1.10"]), "tract"
        )


def test_a_grid_may_have_gaps_and_rounded_steps():
    row, column = np.array([0, 0, 0.33, 0.33, 1.33, 1.67, 0]), np.array([10, 10.5, 10, 10.5, 10, 10, 10])
    cells = from_grid(row, column, ["lat", "lon"])
    assert pairs_of(cells) == {
        *(("0,10", "0,10.5"), ("0,10", "0.33,10"), ("0,10.5", "0.33,10.5"), ("0.33,10", "0.33,10.5")),
        ("1.33,10", "1.67,10"),
    }
    found = cell_positions(cells.grid, np.array([5 / 3, 1, 0.2, 9]), np.full(4, 10.0))
    assert found.tolist() == [5, -1, -1, -1]


@pytest.mark.parametrize("decimals", [2, 12])
def test_points_are_no_grid(decimals):
    points = np.random.default_rng(0).uniform(0, 5, (2, 500)).round(decimals)
    with pytest.raises(InputError, match="into cells first"):
        from_grid(*points, ["lat", "lon"])


def test_the_areas_column_is_the_best_match_and_the_design_keeps_the_graph():
    table = pl.DataFrame({"y": range(1, 61), "month": [*range(1, 13)] * 5, "zone": [*range(1, 31)] * 2})
    spec = RegressionSpec(formula="y ~ 1 + (1 | month)", family="poisson", neighbours="ds_1")
    design = build_design(table, spec, neighbours=chain(30)).design
    assert design.neighbours.columns == ("zone",)
    assert Design.model_validate(design.model_dump(mode="json")) == design
    with pytest.raises(InputError, match="'zone' holds 1 area that the neighbours never name: '30'"):
        build_design(table, spec, neighbours=chain(29))


def test_boundaries_are_matched_by_their_finest_property_and_never_by_a_coarser_one():
    outlines = [f"POLYGON (({x} 0, {x + 1} 0, {x + 1} 1, {x} 1, {x} 0))" for x in range(6)]
    boundaries = pl.DataFrame({"town": list("aaabbb"), "zone": list("uvwxyz"), "geometry": outlines})
    table, spec = boundaries.with_columns(y=1), RegressionSpec(formula="y ~ (1 | town)", family="poisson")
    found = build_design(table, spec, neighbours=boundaries).design.neighbours
    assert (found.columns, len(found.left)) == (("zone",), 5)
    with pytest.raises(InputError, match="'zone' holds 6 areas that the neighbours never name"):
        build_design(table.with_columns(pl.col("zone").str.to_uppercase()), spec, neighbours=boundaries)
    with pytest.raises(InputError, match="named like a property of the boundaries: 'zone'"):
        build_design(table.drop("zone"), spec, neighbours=boundaries.drop("town"))


def test_a_design_holds_its_graph_once():
    table = pl.DataFrame({"y": [1, 2, 3, 4], "zone": [1, 2, 3, 4], "a": [0, 0, 1, 1], "b": [0, 1, 0, 1]})
    for term, pairs, options in (("zone", chain(4), {}), ("a, b", None, {"grid": ["a", "b"]})):
        spec = RegressionSpec(formula=f"y ~ bym2({term})", family="poisson", **options)
        design = build_design(table, spec, neighbours=pairs).design
        assert design.model_dump_json().count('"left"') == 1
        assert build_design(table, spec, neighbours=design.areas).design == design


@pytest.mark.parametrize("term", ["bym2(zone)", "(1 | zone)"])
def test_codes_match_where_one_side_has_lost_its_leading_zeros(term):
    spec = RegressionSpec(formula=f"y ~ 1 + {term}", family="poisson")
    numbers, codes = [12, 8, 9, 10], ["012", "008", "009", "010"]
    for ours, theirs in ((numbers, codes), (codes, numbers)):
        table = pl.DataFrame({"y": [3, 5, 0, 7], "zone": ours})
        design = build_design(
            table, spec, neighbours=pl.DataFrame({"a": theirs[1:], "b": theirs[:-1]})
        ).design
        assert design.areas.areas == tuple(map(str, sorted(ours)))
        assert (design.areas.left, design.areas.right) == ((0, 0, 1), (1, 3, 2))
    with pytest.raises(InputError, match="never name"):
        build_design(
            table, spec, neighbours=pl.DataFrame({"a": ["08", "009", "010"], "b": ["8", "012", "012"]})
        )
