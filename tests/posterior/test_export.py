import io
import json

import arviz_stats
import numpy as np
import polars as pl
import pytest
import xarray

from riskfit.draws import Draws
from riskfit.errors import InputError
from riskfit.jobs import Result
from riskfit.posterior import export
from riskfit.posterior.export import chosen_parameters, export_draws

NAMES = (
    "b_Intercept",
    "b_I(a/b)",
    "b_poly(x, 2)[1]",
    "b_maker[=SUM(A1)]",
    "r_maker[Smith, Jones,Intercept]",
    "r_maker[Aérospatiale/BAC,Intercept]",
)
DRAWS = Draws(NAMES, np.random.default_rng(0).normal(size=(6, 4, 5000)))
STATS = Draws(("diverging", "energy"), np.stack([DRAWS.values[0] > 2, DRAWS.values[1]]))
STORED = Result(
    {"summary": {"parameters": [{"name": name, "class": name[0]} for name in NAMES]}},
    {"draws": DRAWS.to_frame(), "sample_stats": STATS.to_frame()},
)


def exported(format, *wanted):
    return io.BytesIO(b"".join(export_draws(STORED, "job_1", format, wanted)))


@pytest.mark.parametrize(
    ("format", "read"),
    [
        ("parquet", pl.read_parquet),
        ("csv", pl.read_csv),
        ("json", lambda f: pl.DataFrame(json.load(f)["data"])),
    ],
)
def test_a_table_of_draws_loses_no_digit(format, read):
    assert read(exported(format)).equals(DRAWS.to_frame())


def test_netcdf_opens_in_arviz_with_the_sampler_statistics():
    tree = xarray.open_datatree(exported("netcdf"), engine="h5netcdf")
    summary = arviz_stats.summary(tree, kind="stats", round_to="none")
    assert list(summary.index) == [name.replace("a/b", "a%2Fb").replace(",Int", ", Int") for name in NAMES]
    assert summary["mean"].to_numpy() == pytest.approx(DRAWS.values.mean(axis=(1, 2)))
    assert np.array_equal(tree.posterior["r_maker"].sel(maker="Aérospatiale/BAC")[..., 0], DRAWS.values[5])
    assert tree.sample_stats["diverging"].dtype == bool
    assert np.array_equal(tree.sample_stats["diverging"], STATS.values[0])


def test_the_filter_copes_with_commas_inside_names():
    wanted = [NAMES[4], NAMES[0], NAMES[2]]
    assert pl.read_parquet(exported("parquet", ",".join(wanted))).columns == ["chain", "draw", *wanted]
    assert chosen_parameters(wanted, NAMES) == chosen_parameters([", ".join(wanted)], NAMES) == wanted


def test_a_stem_chooses_all_its_levels_once():
    assert chosen_parameters(["r_maker", NAMES[4]], NAMES) == list(NAMES[4:])


def test_an_unknown_parameter_is_named_with_the_nearest():
    with pytest.raises(InputError, match=r"'b_intercep'\. Did you mean 'b_Intercept'"):
        chosen_parameters(["r_maker,b_intercep,b_I(a/b)"], NAMES)


@pytest.mark.parametrize(
    ("format", "read"),
    [
        ("parquet", pl.read_parquet),
        ("csv", lambda f: pl.read_csv(f, schema_overrides={"r_g[39,Intercept]": pl.Float32})),
        (
            "json",
            lambda f: pl.DataFrame(json.load(f)["data"], schema_overrides={"r_g[39,Intercept]": pl.Float32}),
        ),
    ],
)
def test_a_file_written_a_few_columns_at_a_time_is_one_table(format, read, monkeypatch):
    monkeypatch.setattr(export, "_CELLS_AT_ONCE", 3 * 200)
    names = ("b_two\nlines", *(f"r_g[{level},Intercept]" for level in range(40)))
    frame = Draws(names, np.random.default_rng(0).normal(size=(41, 2, 100))).to_frame()
    frame = frame.cast({names[-1]: pl.Float32})
    stored = Result({"summary": {"parameters": [{"name": name} for name in names]}}, {"draws": frame})
    assert read(io.BytesIO(b"".join(export_draws(stored, "job_1", format)))).equals(frame)
