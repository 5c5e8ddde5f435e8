"""Time by stage, without the time spent waiting for a core."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


class Clock:
    """Wall time, which a worker slows down while other work keeps this process's job from the cores."""

    def __init__(self) -> None:
        # The reading at a wall time, and the pace since. As one value, it needs no lock.
        self._setting = (0.0, time.perf_counter(), 1.0)

    def now(self) -> float:
        reading, read_at, pace = self._setting
        return reading + pace * (time.perf_counter() - read_at)

    def set_pace(self, pace: float) -> None:
        self._setting = (self.now(), time.perf_counter(), pace)


CLOCK = Clock()


@dataclass(frozen=True)
class Stopwatch:
    seconds: dict[str, float] = field(default_factory=dict)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """A stage that runs again adds to its total."""
        started = CLOCK.now()
        yield
        self.seconds[name] = self.seconds.get(name, 0) + CLOCK.now() - started
