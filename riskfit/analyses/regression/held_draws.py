"""A fit's draws kept in memory for a report or plot, which makes many passes over the group effects."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

import numpy as np

from riskfit.analyses.regression.sample import thinned
from riskfit.arrays import Floats, Singles
from riskfit.draws import DrawReader
from riskfit.jobs import Stored
from riskfit.model.design import stored_design
from riskfit.posterior.chunks import chunks, meanwhile
from riskfit.posterior.stored import draw_count, stored_draws

FEWEST_DRAWS = 400
_MANY_EFFECTS, _MOST_HELD = 20_000, 2**22

# The fit that is being read ahead, and the way to wait for its reader.
_ahead: ContextVar[tuple[Stored, Callable[[], DrawReader | None]] | None] = ContextVar("ahead", default=None)


def _held(names: Sequence[str], read: DrawReader, draws: int) -> tuple[DrawReader, int]:
    """Reads these parameters once. Gives their reader, which can read any others too, and their bytes."""
    places = {name: at for at, name in enumerate(names)}
    kind = np.float32 if len(names) >= _MANY_EFFECTS else float
    values: Floats | Singles
    if len(names) * draws <= _MOST_HELD:
        values = read(names).astype(kind, copy=False)
    else:
        values = np.empty((len(names), draws), kind)
        for part in chunks(*values.shape, _MOST_HELD):
            values[part] = read(names[part])
    values.flags.writeable = False

    def held(wanted: Sequence[str]) -> Floats:
        at = np.array([places.get(name, -1) for name in wanted], dtype=np.int64)
        if len(at) and at[0] >= 0 and (np.diff(at) == 1).all():
            # As a rule a pass wants a whole term, and copying that would take as long as summing it.
            return values[at[0] : at[-1] + 1].astype(float, copy=False)
        found = values.take(at, axis=0).astype(float, copy=False)
        if len(others := np.flatnonzero(at < 0)):
            found[others] = read([wanted[each] for each in others.tolist()])
        return found

    return held, values.nbytes


def _effects(stored: Stored) -> list[str]:
    return [name for name, kind in stored_design(stored).layout.classes().items() if kind == "r"]


def _small_fit(stored: Stored) -> DrawReader | None:
    """Holds all the draws if they are few. They are not cached, since fresh pages cost more than reading."""
    names, draws = list(stored_design(stored).layout.classes()), draw_count(stored)
    if len(names) * draws > _MOST_HELD or not _effects(stored):
        return None
    return _held(names, stored_draws(stored, is_once=True), draws)[0]


@contextmanager
def reading_ahead(stored: Stored) -> Iterator[None]:
    """Starts to read a small fit's draws, which everything inside then shares."""
    with meanwhile(partial(_small_fit, stored)) as wait:
        token = _ahead.set((stored, wait))
        try:
            yield
        finally:
            _ahead.reset(token)


def _wait_for(stored: Stored) -> Callable[[], DrawReader | None] | None:
    ahead = _ahead.get()
    return ahead[1] if ahead and ahead[0] is stored else None


def reader(stored: Stored) -> DrawReader:
    """Reads from the store, unless the draws have been read ahead."""
    read, wait = stored_draws(stored), _wait_for(stored)
    return (lambda names: (wait() or read)(names)) if wait else read


def held_draws(stored: Stored, count: int) -> DrawReader:
    """Reads `count` of the draws. It holds the effects if they are few, or the draws are the fewest."""
    whole = (_wait_for(stored) or partial(_small_fit, stored))()
    read = whole or stored_draws(stored)
    if count < draw_count(stored):
        read = thinned(read, count)
    names = [] if whole else _effects(stored)
    if names and (count == FEWEST_DRAWS or len(names) * count <= _MOST_HELD):
        return stored.remember(f"effects in {count} draws", partial(_held, names, read, count))
    return read
