"""Where a request's body or an answer waits: on disk unless it is small, or unless the disk is full."""

import math
from collections.abc import AsyncIterator
from io import BytesIO
from tempfile import TemporaryFile
from typing import BinaryIO, Self

from starlette.concurrency import run_in_threadpool

PART_BYTES = 2**20
_SMALL_BYTES = 2**16

# Those that the disk would not take, with its reason.
_refused: dict["Spool", OSError] = {}


class Spool:
    """Write all of it, and then read. Those that the disk refuses share `spare_bytes` of memory."""

    def __init__(self, spare_bytes: float = math.inf) -> None:
        self._spare_bytes = spare_bytes
        self._file: BinaryIO = BytesIO()
        self.size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def clear(self) -> None:
        self._file.close()
        self._file, self.size = BytesIO(), 0
        _refused.pop(self, None)

    def _append(self, data: bytes) -> None:
        # An unbuffered file takes what fits, and raises only when nothing does.
        while data:
            data = data[self._file.write(data) :]

    def _move(self, file: BinaryIO, content: bytes) -> None:
        self._file.close()
        self._file = file
        self._append(content)

    def _store(self, data: bytes, kept: bytes | None) -> None:
        """`kept` is the content so far, if that is still in memory."""
        if kept is not None:
            self._move(TemporaryFile(buffering=0), kept)  # noqa: SIM115
        self._append(data)

    async def write(self, data: bytes) -> None:
        size = self.size + len(data)
        if size > _SMALL_BYTES and self not in _refused:
            kept = self.content() if isinstance(self._file, BytesIO) else None
            try:
                await run_in_threadpool(self._store, data, kept)
            except OSError as error:
                _refused[self] = error
                self._check_spare(len(data))
                content = await run_in_threadpool(self.content) if kept is None else kept
                self._move(BytesIO(), content)
        if self in _refused or size <= _SMALL_BYTES:
            self._check_spare(len(data))
            self._append(data)
        self.size = size

    def _check_spare(self, adding: int) -> None:
        if self in _refused and sum(each.size for each in _refused) + adding > self._spare_bytes:
            raise _refused[self]

    def content(self) -> bytes:
        self._file.seek(0)
        return self._file.read(self.size)

    async def parts(self, start: int = 0, size: int = PART_BYTES) -> AsyncIterator[bytes]:
        self._file.seek(start)
        for _ in range(start, self.size, size):
            read = self._file.read
            yield read(size) if isinstance(self._file, BytesIO) else await run_in_threadpool(read, size)
