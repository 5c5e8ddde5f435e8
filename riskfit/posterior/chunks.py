"""Work on a rows × draws array in pieces small enough to stay in the processor's cache."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from threading import Event
from typing import TypeVar

from riskfit.jobs import Progress

CHUNK_CELLS = 2**17
_TICK_S = 0.1

Piece = TypeVar("Piece")
Done = TypeVar("Done")

_listener: ContextVar[Callable[[float], None]] = ContextVar("listener", default=lambda share: None)


def chunks(rows: int, draws: int, cells: int = CHUNK_CELLS) -> list[slice]:
    step = max(1, cells // draws)
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


@contextmanager
def reporting(progress: Progress, stage: str, start: float, end: float) -> Iterator[None]:
    """Inside, `map_pieces` calls `progress` after each piece, so any work built on it can be cancelled."""
    progress(stage, start)
    token = _listener.set(lambda share: progress(stage, start + share * (end - start)))
    try:
        yield
    finally:
        _listener.reset(token)


def tell(share: float) -> None:
    """Reports the share done of work that is not built on `map_pieces`."""
    _listener.get()(share)


@contextmanager
def portion(number: float, count: float) -> Iterator[None]:
    """Inside, progress counts towards this one of `count` equal parts of the work."""
    whole = _listener.get()
    token = _listener.set(lambda share: whole((number + share) / count))
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def meanwhile(work: Callable[[], Done]) -> Iterator[Callable[[], Done]]:
    """Starts `work` on a thread, and gives the way to wait for it. Leaving stops it after its next piece."""
    is_left = Event()

    def stop_if_left(share: float) -> None:
        if is_left.is_set():
            raise CancelledError

    def result() -> Done:
        while not wait([future], _TICK_S).done:
            _listener.get()(0)
        return future.result()

    context = copy_context()
    context.run(_listener.set, stop_if_left)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(context.run, work)
        try:
            yield result
        finally:
            is_left.set()


def _in_threads(work: Callable[[Piece], Done], pieces: Sequence[Piece], threads: int) -> Iterator[Done]:
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Done]] = deque()
        for piece in pieces:
            pending.append(pool.submit(work, piece))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def map_pieces(work: Callable[[Piece], Done], pieces: Sequence[Piece], threads: int = 1) -> Iterator[Done]:
    """Maps `work`, running only a little ahead of its reader, so memory is bounded and stopping is quick."""
    results = _in_threads(work, pieces, threads) if min(threads, len(pieces)) > 1 else map(work, pieces)
    for finished, result in enumerate(results, 1):
        tell(finished / len(pieces))
        yield result
