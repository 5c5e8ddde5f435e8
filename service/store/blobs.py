"""Blobs: the formats that tables and results are stored in, and the cache that keeps them unpacked.

Each blob is stored with its format's name.
"""

import io
import threading
import zlib
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Literal, TypeVar

import polars as pl
from pydantic_core import to_json

FRAME_FORMAT = "parquet/1"
DOCUMENT_FORMAT = "json+zlib/1"


def _expect(found: str, known: str) -> None:
    if found != known:
        raise ValueError(f"This version of riskfit cannot read the stored format '{found}'.")


def pack_frame(frame: pl.DataFrame, compression: Literal["lz4", "zstd"]) -> bytes:
    buffer = io.BytesIO()
    frame.write_parquet(buffer, compression=compression, statistics=False)
    return buffer.getvalue()


def unpack_frame(format: str, data: bytes) -> pl.DataFrame:
    _expect(format, FRAME_FORMAT)
    return pl.read_parquet(data)


def pack_document(document: Any) -> bytes:
    text = to_json(document, inf_nan_mode="null", fallback=lambda array: array.tolist())
    return zlib.compress(text, level=1)


def unpack_document(format: str, data: bytes) -> bytes:
    """Gives the document as JSON text."""
    _expect(format, DOCUMENT_FORMAT)
    return zlib.decompress(data)


Value = TypeVar("Value")

# Keeps a flood of tiny entries within the bound too.
_ENTRY_BYTES = 500


class Cache:
    """Drops what was used longest ago. Values are shared between threads, so nobody may change one."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._lock = threading.Lock()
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
            if size > self._limit or key in self._entries:
                return
            self._entries[key] = (value, size)
            self.size += size
            while self.size > self._limit:
                self.size -= self._entries.popitem(last=False)[1][1]

    def fetch(self, key: Hashable, load: Callable[[], tuple[Value, float]]) -> Value:
        """`load` gives the value and about how many bytes it holds."""
        if (value := self.get(key)) is None:
            value, size = load()
            self.put(key, value, size)
        return value
