"""The embedded database's disk, and how much more it can take.

Postgres survives a table that cannot grow, but panics if its write-ahead log (WAL) cannot. So the WAL's files
are made in advance, and Postgres goes round them.
"""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

# The embedded Postgres has this setting, by which whoever connects finds its directory.
DIRECTORY_SETTING = "riskfit.directory"
WAL_SEGMENT_BYTES, WAL_SEGMENTS = 16 * 2**20, 4
_WAL_NAME = re.compile("[0-9A-F]{24}")
# Tables and results never take this, which is for events, tokens, lock files and logs.
_SMALL_WRITES_BYTES = 4 * 2**20
_MOST_HEADROOM_BYTES = 256 * 2**20
# With less room than this, large writes take turns and wait for checkpoints.
AMPLE_BYTES = 2**30


@dataclass(frozen=True)
class Disk:
    directory: Path  # Postgres's

    def free(self) -> int:
        return shutil.disk_usage(self.directory.parent).free

    def _wal_names(self) -> list[str]:
        return list(filter(_WAL_NAME.fullmatch, os.listdir(f"{self.directory}/pg_wal")))  # noqa: PTH208

    def wal_segments(self) -> list[Path]:
        return [self.directory / "pg_wal" / name for name in sorted(self._wal_names())]

    def missing_wal(self) -> int:
        """The bytes that the WAL has yet to take, where there was no room to make it in advance."""
        return max(0, WAL_SEGMENTS - len(self._wal_names())) * WAL_SEGMENT_BYTES

    def room(self) -> int:
        """The bytes that tables and results may still take. Another program can make it negative."""
        return self.free() - self.missing_wal() - _SMALL_WRITES_BYTES

    def headroom(self) -> int:
        """The room below which new work is refused, so that accepted jobs can store their results."""
        return min(shutil.disk_usage(self.directory.parent).total // 8, _MOST_HEADROOM_BYTES)

    def is_full(self) -> bool:
        return self.room() < self.headroom()
