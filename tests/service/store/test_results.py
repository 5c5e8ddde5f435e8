import datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from riskfit.jobs import Failure, Result
from service.stack.database import migrate
from service.store import blobs, datasets
from service.store.blobs import Cache
from service.store.database import NotFoundError
from service.store.results import StoredResults, insert_result
from service.store.schema import metadata

SAMPLES = Path(__file__).parent / "samples"
EVERY_TYPE = pl.DataFrame(
    {
        "*": [1, None],
        "^a.*$": [0.1, None],
        "a\0é": ["NA", None],
        "flag": [True, None],
        "day": [datetime.date(2020, 2, 29), None],
    }
)


@pytest.fixture
def stored(database, add_job):
    def store(documents=None, cache_bytes=10**8, **frames):
        job_id = add_job()
        with database.write() as connection:
            insert_result(connection, job_id, Result(documents or {}, frames))
        return StoredResults(database, Cache(cache_bytes), job_id)

    return store


def test_the_migrations_and_the_models_agree(idle):
    migrate(idle.postgres.url)
    with idle.database.read() as connection:
        context = MigrationContext.configure(connection, opts={"compare_server_default": True})
        assert compare_metadata(context, metadata) == []


def test_a_stored_sample_of_each_format_still_opens():
    assert blobs.unpack_document("json+zlib/1", (SAMPLES / "document-1.zlib").read_bytes()) == b'{"mean":0.5}'
    for codec in ("lz4", "zstd"):
        assert blobs.unpack_frame("parquet/1", (SAMPLES / f"frame-1-{codec}.bin").read_bytes()).equals(
            EVERY_TYPE
        )
    with pytest.raises(ValueError, match="parquet/2"):
        blobs.unpack_frame("parquet/2", b"")


def test_documents_hold_records_and_arrays_and_null_for_what_is_not_finite(stored):
    results = stored({"a": {"record": Failure(code="c", detail="\0"), "x": np.array([1, np.nan, np.inf])}})
    assert results.document("a") == {"record": {"code": "c", "detail": "\0"}, "x": [1, None, None]}
    with pytest.raises(KeyError):
        results.document("b")


@pytest.mark.parametrize(
    "frame", [EVERY_TYPE, EVERY_TYPE.clear(), pl.DataFrame()], ids=["typed", "no rows", "empty"]
)
def test_a_frame_comes_back_as_it_went_in(stored, frame):
    assert stored(draws=frame).frame("draws").equals(frame)


@pytest.mark.parametrize("shape", [(1, 1), (4000, 20), (100, 600)])
def test_draws_keep_their_names_types_and_every_bit(stored, shape):
    values = np.random.default_rng(0).normal(0, 99, shape[::-1])
    types = [np.float64, np.float32, np.int32]
    frame = pl.DataFrame({"é*\0" * (at + 1): each.astype(types[at % 3]) for at, each in enumerate(values)})
    frame[0, 0] = np.nan
    found = stored(draws=frame).frame("draws")
    assert found.schema == frame.schema
    assert found.equals(frame)


def test_a_few_columns_of_a_wide_frame_are_read_alone_and_in_the_order_asked(stored):
    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(1000, 1000)))
    results, names = stored(draws=frame), ["column_999", "column_0"]
    assert results.frame("draws", names).equals(frame[names])
    assert results.cache.size < frame.estimated_size() / 3
    assert results.frame("draws").equals(frame)


def test_a_frame_larger_than_the_cache_is_whole_and_the_cache_stays_in_bounds(stored):
    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(1000, 600)))
    results = stored(draws=frame, cache_bytes=2_500_000)
    assert results.frame("draws").equals(frame)
    assert 0 < results.cache.size <= 2_500_000


def test_the_results_of_a_deleted_job_are_not_found(stored, idle):
    results = stored(draws=EVERY_TYPE)
    idle.sql("DELETE FROM jobs")
    with pytest.raises(NotFoundError):
        results.frame("draws")


def test_a_page_of_rows_is_right_across_chunks_and_past_the_end(database):
    table = pl.DataFrame({name: np.arange(600_000) for name in "abcd"})
    packed = datasets.pack_table(table)
    edge = packed.chunks[1]["first_row"]
    with database.write() as connection:
        datasets.insert_dataset(connection, "a", "ds_1", packed)
        dataset = datasets.get_dataset(connection, "a", "ds_1")
        assert datasets.read_table(connection, "ds_1").equals(table)
        for start in (0, edge - 5, edge, 599_995, 600_000, 10**9):
            assert datasets.read_rows(connection, dataset, start, 10).equals(table.slice(start, 10))
