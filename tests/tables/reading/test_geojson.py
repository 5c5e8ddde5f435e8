import gzip
import io
import json
import zipfile

import numpy as np
import polars as pl
import pytest
import shapely

from harness.real_data import shared_file
from harness.space import districts, geojson
from riskfit.errors import InputError, TooLargeError
from riskfit.model.neighbours import from_boundaries, from_pairs
from riskfit.tables.boundaries import shapes_of, touching
from riskfit.tables.reading.formats import read_table

SQUARE = [[10, 50], [11, 50], [11, 51], [10, 51], [10, 50]]


def feature(coordinates, type="Polygon", **properties):
    geometry = {"type": type, "coordinates": coordinates}
    return {"type": "Feature", "properties": properties or {"zone": "Z"}, "geometry": geometry}


def collection(*features):
    return json.dumps({"features": features, "type": "FeatureCollection"}).encode()


def test_features_become_rows_with_typed_properties_and_exact_outlines():
    high = [[x + 1 / 3, y, 12.5] for x, y in SQUARE]
    first, second = feature([SQUARE], code="007", people=5, tags=["a"]), feature([high], code="008", people=6)
    reading = read_table(gzip.compress(collection(first | {"id": 1}, second | {"id": 2})))
    assert reading.table.drop("geometry").rows() == [(1, "007", 5), (2, "008", 6)]
    assert reading.notes[0] == "Left out the properties that hold lists or objects: 'tags'."
    assert shapes_of(reading.table)[1].bounds == pytest.approx((10 + 1 / 3, 50, 11 + 1 / 3, 51), abs=1e-12)


def test_points_become_longitudes_and_latitudes_with_a_feature_on_each_line():
    lines = [feature([12.5, 55], "Point", kind="fire"), feature([], kind="leak") | {"geometry": None}]
    table = read_table("\n".join(map(json.dumps, lines)).encode()).table
    assert table.to_dicts() == [
        {"kind": "fire", "longitude": 12.5, "latitude": 55},
        {"kind": "leak", "longitude": None, "latitude": None},
    ]


def test_rows_that_only_speak_of_features_stay_rows():
    assert read_table(b'[{"type": "Feature", "geometry": "round"}]').table.rows() == [("Feature", "round")]


def test_an_outline_that_crosses_itself_by_a_hair_is_mended():
    reading = read_table(collection(feature([[*SQUARE[:2], [11.001, 49.999], [11, 49.999], *SQUARE[2:]]])))
    assert "Mended 1 outline" in reading.notes[0]
    assert shapes_of(reading.table)[0].is_valid


@pytest.mark.parametrize(
    ("wrong", "code", "words"),
    [
        (feature([[[10, 50], [11, 51], [11, 50], [10, 51], [10, 50]]]), "bad_geometry", "Self-intersection"),
        (feature([[[10, 50], [11, 50], [12, 50], [10, 50]]]), "bad_geometry", "invalid outline"),
        (feature([SQUARE[:2]]), "bad_geometry", "at least four"),
        (feature(SQUARE), "bad_geometry", "list of rings"),
        (feature("here"), "bad_geometry", "not valid GeoJSON"),
        (feature([SQUARE], "Blob"), "bad_geometry", "'Blob'"),
        (feature(SQUARE, "LineString"), "bad_geometry", "road segments"),
        (feature([[[x * 1e5, y * 1e5] for x, y in SQUARE]]), "not_degrees", "EPSG:4326"),
        (feature([[[y, x + 120] for x, y in SQUARE]]), "not_degrees", "Longitude comes first"),
        (feature([[SQUARE[0], [float("nan"), 50], *SQUARE[2:]]]), "not_degrees", "nan"),
    ],
)
def test_a_faulty_feature_is_named(wrong, code, words):
    with pytest.raises(InputError, match=r"Feature 2 \('zone' is 'Z'\)") as refusal:
        read_table(collection(feature([SQUARE], zone="Y"), wrong))
    assert (refusal.value.code, words in refusal.value.detail) == (code, True)


@pytest.mark.parametrize(
    "text", ['{"type": "Topology", "arcs": []}', '{"type": "Polygon", "coordinates": []}']
)
def test_other_files_of_shapes_are_refused_with_the_way_out(text):
    with pytest.raises(InputError, match="FeatureCollection"):
        read_table(text.encode())


def test_too_many_points_are_refused_before_they_are_parsed():
    with pytest.raises(TooLargeError, match="2,000,000 points"):
        read_table(b'{"type": "Feature", "coordinates": [' + b"[1,2]," * 2_300_000)


def test_slivers_do_not_part_neighbours_and_a_strait_does():
    shapes = districts(np.random.default_rng(0), 60)[0]
    exact = {
        (a, b) for a, b in zip(*shapely.STRtree(shapes).query(shapes, "intersects"), strict=True) if a < b
    }
    assert set(zip(*touching(shapely.buffer(shapes, -2e-5)), strict=True)) >= exact
    assert not len(touching(shapely.buffer(shapes, -2e-3))[0])


def test_areas_meet_across_the_date_line_and_may_come_in_pieces():
    boxes = [shapely.box(x, 0, x + 1, 1) for x in (179, -180, 170, 171)]
    table = read_table(geojson([*boxes, None], labels=["a", "b", "a", "c", "d"])).table
    found = from_boundaries(table, "area")
    assert (found.areas, found.left, found.right) == (("a", "b", "c", "d"), (0, 0), (1, 2))


def test_new_yorks_boundaries_give_its_published_neighbours():
    found = from_boundaries(read_table(shared_file("data/nyc_tracts.geojson")).table, "tract")
    given = from_pairs(pl.read_csv(shared_file("data/nyc_neighbours.csv")))
    ours, theirs = (set(zip(each.left, each.right, strict=True)) for each in (found, given))
    # Theirs has seven bridges, and one corner that simplifying has moved.
    assert (found.areas == given.areas, len(ours - theirs), len(theirs - ours)) == (True, 0, 8)
    assert (found.parts().max() + 1, len(found.islands())) == (8, 3)


def test_a_zipped_shapefile_is_told_how_to_become_geojson():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for ending in ("shp", "shx", "dbf"):
            archive.writestr(f"tracts.{ending}", bytes(100))
    with pytest.raises(InputError, match="Export it as GeoJSON"):
        read_table(buffer.getvalue())
