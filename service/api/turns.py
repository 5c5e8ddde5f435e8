"""Work of a millisecond or two takes turns: side by side, its threads would fight over the interpreter."""

import asyncio
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

Item = TypeVar("Item")
Done = TypeVar("Done")

_MOST_TOGETHER = 32


class Turns:
    def __init__(self) -> None:
        self._thread, self._lock = ThreadPoolExecutor(1), threading.Lock()
        self._waiting: dict[Hashable, tuple[list[Any], Future[Any]]] = {}

    async def alone(self, work: Callable[[], Done]) -> Done:
        return await asyncio.wrap_future(self._thread.submit(copy_context().run, work))

    async def together(self, key: Hashable, item: Item, work: Callable[[list[Item]], Sequence[Done]]) -> Done:
        """Items of one key that are waiting at once share a call of `work`, which gives a result for each."""

        def take_turn(items: list[Item]) -> Sequence[Done]:
            with self._lock:
                if key in self._waiting and self._waiting[key][0] is items:
                    del self._waiting[key]
            return work(items)

        with self._lock:
            if key not in self._waiting or len(self._waiting[key][0]) == _MOST_TOGETHER:
                self._waiting[key] = (fresh := list[Item](), self._thread.submit(take_turn, fresh))
            items, future = self._waiting[key]
            position = len(items)
            items.append(item)
        # One caller's leaving must not cancel the others' work.
        return (await asyncio.shield(asyncio.wrap_future(future)))[position]

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
