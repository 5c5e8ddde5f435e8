"""Running small pieces of work on one thread, in batches where they allow it.

Work of a millisecond or two gains nothing from more threads, which would only compete for the interpreter's
lock. Predicting thirty rows costs little more than predicting one, so under load a batch halves the CPU time.
"""

import asyncio
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_LARGEST_BATCH = 32


class Batcher:
    def __init__(self) -> None:
        self._thread, self._lock = ThreadPoolExecutor(1), threading.Lock()
        self._waiting: dict[Hashable, tuple[list[Any], Future[Any]]] = {}

    async def run(self, work: Callable[[], Result]) -> Result:
        return await asyncio.wrap_future(self._thread.submit(copy_context().run, work))

    async def run_batched(
        self, key: Hashable, item: Item, work: Callable[[list[Item]], Sequence[Result]]
    ) -> Result:
        """Items of one key that are waiting at once share a call of `work`, which gives a result for each."""

        def run_batch(items: list[Item]) -> Sequence[Result]:
            with self._lock:
                if key in self._waiting and self._waiting[key][0] is items:
                    del self._waiting[key]
            return work(items)

        with self._lock:
            if key not in self._waiting or len(self._waiting[key][0]) == _LARGEST_BATCH:
                batch: list[Item] = []
                self._waiting[key] = batch, self._thread.submit(run_batch, batch)
            items, future = self._waiting[key]
            position = len(items)
            items.append(item)
        # One caller's leaving must not cancel the others' work.
        results = await asyncio.shield(asyncio.wrap_future(future))
        return results[position]

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
