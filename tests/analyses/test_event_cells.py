import numpy as np
import polars as pl
import pytest

from riskfit.analyses.event_map.cells import MapSpec, event_cells
from riskfit.analyses.event_map.job import EVENT_MAP, as_regression
from riskfit.analyses.regression import overview
from riskfit.analyses.regression.units import scale_of
from riskfit.errors import InputError
from riskfit.jobs import Parent, Sampler, Task


def events(north, east, count=2000, spread=1.0, decimals=6):
    places = np.random.default_rng(0).uniform(-spread, spread, (2, count)) + np.array([[north], [east]])
    return pl.DataFrame(
        {"LAT": places[0].round(decimals), "Long": ((places[1] + 180) % 360 - 180).round(decimals)}
    )


def test_every_placed_event_is_counted_once_with_empty_cells_round_them():
    unplaced = pl.DataFrame({"LAT": [0.0, None], "Long": [0.0, 12.0]})
    cells = event_cells(pl.concat([events(60, 20), unplaced]), MapSpec(cell_size=0.5))
    filled = cells.table.filter(pl.col("events") > 0)
    assert (filled.height, filled["events"].sum()) == (4 * 2, 2000)
    assert filled["km2"].sum() == pytest.approx(222.4 * 111.2, rel=0.002)
    assert (cells.table["latitude"].min(), cells.table["longitude"].max()) == (58.25, 22.5)
    assert cells.findings[0].detail.startswith("2 of 2,002 rows")


def test_cells_span_equally_many_rounded_coordinates():
    cells = event_cells(events(60, 20, 20_000, 3, decimals=1), MapSpec())
    assert cells.spec.cell_size in (0.1, 0.2)
    inner = cells.table.filter((pl.col("latitude") - 60).abs() < 2.5, (pl.col("longitude") - 20).abs() < 2.5)
    assert inner["events"].var() < 1.3 * inner["events"].mean()


def test_events_about_the_date_line_make_one_map():
    assert np.ptp(event_cells(events(-17, 180), MapSpec()).table["longitude"].to_numpy()) < 3


@pytest.mark.parametrize(
    ("table", "spec", "code"),
    [
        (events(60, 20).with_columns(pl.col("LAT") * 1e5), {}, "not_degrees"),
        (events(60, 20).rename({"LAT": "y"}), {}, "unknown_column"),
        (events(60, 20).with_columns(LAT=pl.lit("54 N")), {}, "wrong_type"),
        (events(60, 20, 5), {}, "too_few_values"),
        (events(60, 20), {"cell_size": 0.001}, "design_too_large"),
    ],
)
def test_events_that_cannot_be_mapped_are_refused(table, spec, code):
    with pytest.raises(InputError) as refusal:
        event_cells(table, MapSpec(**spec))
    assert refusal.value.code == code


def test_the_cells_round_stray_events_are_given_about_as_many_as_they_had():
    strays = pl.DataFrame({"LAT": [50.2, 52.2, 69.2], "Long": [20.3, 40.3, 5.3]})
    table, sampler = pl.concat([events(60, 20, 3000, 3), strays]), Sampler(seed=1, chains=2, draws=400)
    result = EVENT_MAP.run(Task(table, MapSpec(cell_size=0.5), sampler))
    job = as_regression(Parent("job_1", {}, sampler, lambda: table, result))
    cells = overview.league(job, "area")
    far = [each for each in cells.answer.levels if abs(float(each.level.split(",")[0]) - 60) > 5]
    assert sum(each.observed for each in far) == 3
    assert sum(each.predicted.mean * each.size for each in far) / scale_of(job) == pytest.approx(3, rel=0.4)
