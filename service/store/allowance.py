"""How much a light request may read, which is one that the API's own process answers.

The store charges for what it is about to load. Past the allowance the request is abandoned, and begun again
in a computing process. Outside `light_work`, as in such a process or a worker, nothing is counted.
"""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from service.settings import MB

EACH_BYTES = 16 * MB
_TOGETHER_BYTES = 64 * MB
# A request this small is never turned away for what others hold.
_TRIFLE_BYTES = MB
_FREE_JSON_BYTES = 4096
# Python's objects take about this many times the bytes of the JSON they were parsed from.
PARSED_JSON_GROWTH = 8


class TooHeavyError(Exception):
    """The request must be begun again in a computing process."""


@dataclass(eq=False)
class _Account:
    spent: float = 0


_account: ContextVar[_Account | None] = ContextVar("account", default=None)
_large: set[_Account] = set()
_lock = threading.Lock()


@contextmanager
def light_work() -> Iterator[None]:
    token = _account.set(account := _Account())
    try:
        yield
    finally:
        _account.reset(token)
        with _lock:
            _large.discard(account)
            account.spent = EACH_BYTES  # A thread that outlives its request gets no more.


def is_light() -> bool:
    return _account.get() is not None


def leave_light_work() -> None:
    """Call it before work that may be heavy, and before anything is written."""
    if is_light():
        raise TooHeavyError


def room() -> float:
    """The bytes that the request may still load."""
    account = _account.get()
    return float("inf") if account is None else EACH_BYTES - account.spent


def charge(size: float) -> None:
    if (account := _account.get()) is None:
        return
    with _lock:
        account.spent += size
        if account.spent > EACH_BYTES:
            raise TooHeavyError
        if account.spent > _TRIFLE_BYTES:
            _large.add(account)
            if sum(each.spent for each in _large) > _TOGETHER_BYTES:
                _large.discard(account)
                raise TooHeavyError


def charged_json(text: str | bytes) -> Any:
    """Parses a JSON column. Short ones are free, so that a stream of events never runs out."""
    if len(text) > _FREE_JSON_BYTES:
        charge(len(text) * PARSED_JSON_GROWTH)
    return json.loads(text)
