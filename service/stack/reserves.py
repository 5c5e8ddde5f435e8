"""Space that the embedded Postgres holds in advance, so that another program cannot take it."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from service.store.disk import WAL_SEGMENT_BYTES, Disk

# Enough for lock files, logs and a few new pages. Whatever filled the disk may take it, so it is small.
WORKING_BYTES = 2 * 2**20
# Recovery from a crash may need a new file of WAL.
RECOVERY_BYTES = WAL_SEGMENT_BYTES + 2 * WORKING_BYTES
_RESERVE_BYTES = RECOVERY_BYTES + 4 * WORKING_BYTES
_SEGMENTS_PER_LOG = 2**32 // WAL_SEGMENT_BYTES


def _allocate(file: Path, size: int) -> None:
    file.touch(0o600)
    with file.open("r+b") as opened:
        os.posix_fallocate(opened.fileno(), 0, size)
        os.fsync(opened)


@dataclass(frozen=True)
class Reserve:
    """A file of zeros that shrinks when the disk is full, and grows back when there is room."""

    disk: Disk

    @property
    def _file(self) -> Path:
        return self.disk.directory.with_name(f"{self.disk.directory.name}.reserve")

    def _size(self) -> int:
        return self._file.stat().st_size if self._file.exists() else 0

    def release(self, until_free: int, keep: int = 0) -> None:
        if (spare := min(until_free - self.disk.free(), self._size() - keep)) > 0:
            os.truncate(self._file, self._size() - spare)

    def refill(self, leave_free: int) -> None:
        size = self._size()
        if (wanted := min(_RESERVE_BYTES, size + self.disk.free() - leave_free)) > size:
            with suppress(OSError):  # Another program was quicker.
                _allocate(self._file, wanted)


def _next_segment(name: str) -> str:
    timeline, log, segment = name[:8], int(name[8:16], 16), int(name[16:], 16)
    log, segment = divmod(log * _SEGMENTS_PER_LOG + segment + 1, _SEGMENTS_PER_LOG)
    return f"{timeline}{log:08X}{segment:08X}"


def preallocate_wal(disk: Disk) -> None:
    """Makes the stopped server's next files of WAL as it would itself, of zeros. It reuses them for good."""
    draft = disk.directory.with_name(f"{disk.directory.name}.wal-draft")
    with suppress(OSError):  # Another program was quicker.
        while disk.missing_wal() and disk.free() > WAL_SEGMENT_BYTES + 2 * WORKING_BYTES:
            last = disk.wal_segments()[-1]
            _allocate(draft, WAL_SEGMENT_BYTES)
            os.chown(draft, last.stat().st_uid, last.stat().st_gid)
            draft.rename(last.with_name(_next_segment(last.name)))
    draft.unlink(missing_ok=True)
