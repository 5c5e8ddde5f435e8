"""Blobs: the formats that tables and results are stored in, and the cache that keeps them unpacked.

Each blob is stored with its format's name.
"""

import io
import threading
import zlib
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, TypeVar
from weakref import WeakValueDictionary

import polars as pl
from pydantic_core import to_json

from riskfit.posterior.parquet import plain_file
from service.store.allowance import (
    EACH_BYTES,
    PARSED_JSON_GROWTH,
    TooHeavyError,
    charge,
    is_light,
    leave_light_work,
    room,
)

FRAME_FORMAT = "parquet/1"
DOCUMENT_FORMAT = "json+zlib/1"
_PLAIN_TYPES = {pl.Float64, pl.Float32, pl.Int32}


def _expect(found: str, known: str) -> None:
    if found != known:
        raise ValueError(f"This version of riskfit cannot read the stored format '{found}'.")


def pack_frame(frame: pl.DataFrame, compression: Literal["lz4", "zstd"]) -> bytes:
    buffer = io.BytesIO()
    frame.write_parquet(buffer, compression=compression, statistics=False)
    return buffer.getvalue()


def is_plain(column: pl.Series) -> bool:
    return type(column.dtype) in _PLAIN_TYPES and len(column) > 0 and not column.has_nulls()


def pack_plain(columns: Sequence[pl.Series]) -> bytes:
    """Packs columns that are `is_plain` with no compression, in a third of polars's time."""
    return plain_file({column.name: column.to_numpy() for column in columns})


def unpack_frame(format: str, data: bytes, positions: list[int] | None = None) -> pl.DataFrame:
    """Columns are chosen by position, since polars takes some names for patterns."""
    _expect(format, FRAME_FORMAT)
    return pl.read_parquet(data, columns=positions)


def pack_document(document: Any) -> bytes:
    text = to_json(document, inf_nan_mode="null", fallback=lambda array: array.tolist())
    return zlib.compress(text, level=1)


def unpack_document(format: str, data: bytes) -> bytes:
    """Gives the document as JSON text."""
    _expect(format, DOCUMENT_FORMAT)
    # A light request unpacks only enough to be told that it is too much.
    most = max(int(room() / PARSED_JSON_GROWTH), 0) + 1 if is_light() else None
    text = zlib.decompress(data) if most is None else zlib.decompressobj().decompress(data, most)
    charge(len(text) * PARSED_JSON_GROWTH)
    return text


Value = TypeVar("Value")

# Keeps a flood of tiny entries within the bound too.
_ENTRY_BYTES = 500


class Cache:
    """Drops what was used longest ago. Values are shared between threads, so nobody may change one."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._lock = threading.Lock()
        self._loading: WeakValueDictionary[Hashable, threading.RLock] = WeakValueDictionary()
        self.size = 0

    def get(self, key: Hashable) -> Any:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: Any, size: float) -> None:
        size = int(size) + _ENTRY_BYTES
        with self._lock:
            if size > self.limit or key in self._entries:
                return
            self._entries[key] = (value, size)
            self.size += size
            while self.size > self.limit:
                self.size -= self._entries.popitem(last=False)[1][1]

    def fetch(self, key: Hashable, load: Callable[[], tuple[Value, float]]) -> Value:
        """`load` gives the value and about how many bytes it holds. Concurrent misses share one call."""
        if (value := self.get(key)) is not None:
            return value
        with self._lock:
            loading = self._loading.setdefault(key, threading.RLock())
        with loading:
            if (value := self.get(key)) is None:
                value, size = self._load(key, load)
                self.put(key, value, size)
        return value

    def _load(self, key: Hashable, load: Callable[[], tuple[Value, float]]) -> tuple[Value, float]:
        """Remembers what is too much for a light request, since finding that out takes milliseconds."""
        if self.get(("too heavy", key)):
            leave_light_work()
        before = room()
        try:
            return load()
        except TooHeavyError:
            if room() < 0 and before > EACH_BYTES / 2:
                self.put(("too heavy", key), True, 0)
            raise
