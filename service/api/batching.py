"""Running small pieces of work on one thread, in batches where they allow it.

Work of a millisecond or two gains nothing from more threads, which would only compete for the interpreter's
lock. Predicting thirty rows costs little more than predicting one, so under load a batch halves the CPU time.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from service.store.allowance import light_work

Item = TypeVar("Item")
Result = TypeVar("Result")

_LARGEST_BATCH = 32


class Batcher:
    """Projects take turns, one piece of work each."""

    def __init__(self) -> None:
        self._thread, self._lock = ThreadPoolExecutor(1), threading.Lock()
        self._queues: dict[str, deque[tuple[Future[Any], Callable[[], Any]]]] = {}
        self._waiting: dict[Hashable, tuple[list[Any], Future[Any]]] = {}

    def _submit(self, project: str, work: Callable[[], Result]) -> Future[Result]:
        """The caller holds the lock."""
        future: Future[Result] = Future()
        self._queues.setdefault(project, deque()).append((future, partial(copy_context().run, work)))
        self._thread.submit(self._run_next)
        return future

    def _run_next(self) -> None:
        with self._lock:
            project, queue = next(iter(self._queues.items()))
            future, work = queue.popleft()
        if future.set_running_or_notify_cancel():
            try:
                result = work()
            except BaseException as error:
                future.set_exception(error)
            else:
                future.set_result(result)
        # Only now, so that a project that came meanwhile is ahead of this one.
        with self._lock:
            del self._queues[project]
            if queue:
                self._queues[project] = queue

    async def run(self, project: str, work: Callable[[], Result]) -> Result:
        with self._lock:
            future = self._submit(project, work)
        return await asyncio.wrap_future(future)

    async def run_batched(
        self, project: str, key: Hashable, item: Item, work: Callable[[list[Item]], Sequence[Result]]
    ) -> Result:
        """Items of one key that are waiting at once share a call of `work`, which gives a result for each."""

        def run_batch(items: list[Item]) -> Sequence[Result]:
            with self._lock:
                if key in self._waiting and self._waiting[key][0] is items:
                    del self._waiting[key]
            # The batch has an allowance of its own, since it may outlive the request that began it.
            with light_work():
                return work(items)

        with self._lock:
            if key not in self._waiting or len(self._waiting[key][0]) == _LARGEST_BATCH:
                batch: list[Item] = []
                self._waiting[key] = batch, self._submit(project, partial(run_batch, batch))
            items, future = self._waiting[key]
            position = len(items)
            items.append(item)
        # One caller's leaving must not cancel the others' work.
        results = await asyncio.shield(asyncio.wrap_future(future))
        return results[position]

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
