"""Each level's rank in each draw, for more levels × draws than fit in memory.

Scores come a few levels at a time, and are ranked a few draws at a time. If many, they wait in a file.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from tempfile import TemporaryFile
from threading import Lock
from typing import IO

import numpy as np

from riskfit.analyses.regression.distributions import in_threads
from riskfit.arrays import Floats, Ints, Singles
from riskfit.compiled import call_kernel, struct
from riskfit.errors import InputError
from riskfit.posterior.chunks import chunks

# The four bytes of single precision tell scores apart to a part in ten million, and hold every rank.
_BYTES = 4
_MOST_BYTES_IN_MEMORY, _PANEL_CELLS = 2**26, 2**22
# Levels × draws: those that are ranked, and those that are worked out at once.
_MOST_RANKED_VALUES, _CELLS_AT_ONCE = 1_000_000_000, 2**21
MOST_FEW = 100


def check_room_for_ranks(levels: int, draws: int, pointer: str) -> None:
    if levels * draws > _MOST_RANKED_VALUES:
        detail = (
            f"Ranking {levels:,} levels in {draws:,} draws passes the limit of "
            f"{_MOST_RANKED_VALUES:,} values. Fit with fewer draws, or use /predictions with `by`."
        )
        raise InputError("answer_too_large", detail, pointer)


def level_blocks(levels: int, draws: int) -> list[slice]:
    return chunks(levels, draws, _CELLS_AT_ONCE)


def rank_in_place(scores: Singles) -> None:
    """Takes levels × draws. 1 is the highest, NaN comes last, and ties share the average of their places."""
    assert scores.flags.c_contiguous
    levels, stride = scores.shape

    def rank(draws: slice) -> None:
        keys = np.empty((draws.stop - draws.start, levels), np.int64)
        ranking = struct([levels, len(keys), stride, scores[:, draws], keys])
        call_kernel("rank_keys", ranking)
        keys.sort(axis=1)
        call_kernel("place_ranks", ranking)

    list(in_threads(rank, chunks(stride, levels)))


@dataclass(frozen=True)
class _HeldScores:
    """Levels × draws. Threads may write different levels at once."""

    scores: Singles

    def write(self, levels: slice, scores: Floats | Singles) -> None:
        self.scores[levels] = scores

    def rank(self) -> None:
        """Replaces each score by its rank."""
        rank_in_place(self.scores)

    def read(self, levels: slice) -> Singles:
        return self.scores[levels]


@dataclass(frozen=True)
class _FiledScores:
    """The same, kept as panels of all the levels in a few draws."""

    file: IO[bytes]
    levels: int
    panels: list[slice]
    _lock: Lock = field(default_factory=Lock)

    def _seek(self, panel: slice, level: int) -> None:
        self.file.seek(_BYTES * (panel.start * self.levels + level * (panel.stop - panel.start)))

    def _read(self, panel: slice, levels: slice) -> Singles:
        self._seek(panel, levels.start)
        count = (levels.stop - levels.start) * (width := panel.stop - panel.start)
        return np.fromfile(self.file, np.float32, count).reshape(-1, width)

    def write(self, levels: slice, scores: Floats | Singles) -> None:
        with self._lock:
            for panel in self.panels:
                self._seek(panel, levels.start)
                self.file.write(scores[:, panel].astype(np.float32, order="C").data)

    def rank(self) -> None:
        for panel in self.panels:
            rank_in_place(scores := self._read(panel, slice(0, self.levels)))
            self._seek(panel, 0)
            self.file.write(scores.data)

    def read(self, levels: slice) -> Singles:
        return np.hstack([self._read(panel, levels) for panel in self.panels])


Scoreboard = _HeldScores | _FiledScores


def ranks_of_few(board: Scoreboard, blocks: Sequence[slice], few: Ints) -> Singles:
    """Gives these levels the ranks that `board.rank` would, sooner if there are no more than `MOST_FEW`."""
    own = np.vstack([board.read(slice(at, at + 1)) for at in few.tolist()])
    ranks = np.full_like(own, 0.5)  # A level's tie with itself adds the other half.
    for scores in map(board.read, blocks):
        call_kernel("count_above", struct([len(scores), *own.shape, scores, own, ranks]))
    return ranks


@contextmanager
def scoreboard(levels: int, draws: int) -> Iterator[Scoreboard]:
    if _BYTES * levels * draws <= _MOST_BYTES_IN_MEMORY:
        yield _HeldScores(np.empty((levels, draws), np.float32))
        return
    with TemporaryFile() as file:
        yield _FiledScores(file, levels, chunks(draws, levels, _PANEL_CELLS))
