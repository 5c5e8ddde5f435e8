"""Middleware that answers light requests in the API's own process, and hands all others to the pool.

A route is heavy unless it is marked `@light`, so a new one cannot stall the API or pass its memory budget.
"""

import asyncio
import re
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import fields
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from fastapi import Request
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from service.api.auth import Identity
from service.api.backend import Backend
from service.api.computing.messages import Head, raw_headers, replay
from service.api.computing.pool import Pool, past_budget
from service.api.computing.spool import Spool
from service.api.computing.turns import Ticket
from service.logs import add_to_log_context, log_fields
from service.settings import MB
from service.store.allowance import TooHeavyError, leave_light_work, light_work

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])

# A longer body is not even parsed here.
_LIGHT_BODY_BYTES = 2**15
# Each slow reader holds one part in memory.
_SENT_BYTES = 2**17
# Of the memory budget, for the bodies and answers that a full disk will not take.
_SPARE_SHARE = 1 / 4
_SUBJECT = re.compile(r"/v1/(?:datasets|jobs)/[^/]+/")
_SCOPE_KEYS = ("type", "asgi", "http_version", "method", "scheme", "server", "path", "root_path", "headers")

_light: set[Callable[..., Any]] = set()


def light(endpoint: Endpoint) -> Endpoint:
    """Marks a route that only looks things up. It is still handed over if it reads much from the store."""
    _light.add(endpoint)
    return endpoint


def check_place(request: Request) -> None:
    """Ends a request that this process should not answer, once its route is known."""
    route, attempt = request.scope["route"], request.scope["state"].get("attempt")
    if route.endpoint not in _light:
        leave_light_work()
    if attempt and attempt.is_lean and 202 not in route.responses:
        raise past_budget(request.app.state.backend.settings.api_memory_mb)


async def until_disconnected(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


async def _read_body(receive: Receive, body: Spool) -> None:
    while (message := await receive())["type"] != "http.disconnect":
        await body.write(message.get("body", b""))
        if not message.get("more_body"):
            return
    raise ClientDisconnect


def _request(scope: Scope, caller: Identity) -> Head:
    known = [field.name for field in fields(caller) if field.name not in ("backend", "path_job")]
    return {
        "scope": {key: scope[key] for key in (*_SCOPE_KEYS, "query_string") if key in scope},
        "caller": {name: getattr(caller, name) for name in known},
        "log": log_fields(),
    }


def _spool(backend: Backend) -> Spool:
    return Spool(_SPARE_SHARE * backend.settings.api_memory_mb * MB)


async def warm_up(pool: Pool, backend: Backend) -> None:
    """Has a process refuse a job of no project, so that the first caller finds it started and connected."""
    scope = {"type": "http", "method": "POST", "path": "/v1/jobs", "query_string": b""}
    scope["headers"] = [(b"content-type", b"application/json")]
    with Spool() as body, Spool() as answer:
        await body.write(b'{"dataset": "", "model": {}}')
        await pool.answer(Ticket("", None), _request(scope, Identity(backend, "", False, "")), body, answer)


class Dispatcher:
    def __init__(self, app: ASGIApp, pool: Pool) -> None:
        self.app, self.pool = app, pool
        # The methods and paths of heavy routes that have no parameter, which need not be tried here again.
        self._heavy: set[tuple[str, str]] = set()
        self._deleting: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def _hand_over(self, scope: Scope, body: Spool, receive: Receive, send: Send) -> None:
        caller: Identity = scope["state"]["caller"]
        subject = _SUBJECT.search(scope["path"])
        ticket = Ticket(caller.project, subject[0] if subject else None)
        with _spool(caller.backend) as answer:
            work = asyncio.create_task(self.pool.answer(ticket, _request(scope, caller), body, answer))
            abandoned = asyncio.create_task(until_disconnected(receive))
            try:
                await asyncio.wait([work, abandoned], return_when=asyncio.FIRST_COMPLETED)
            finally:
                abandoned.cancel()
                if work.cancel():
                    await asyncio.wait([work])
            if work.cancelled():
                raise ClientDisconnect
            head = work.result()
            add_to_log_context(**head["log"])
            await send(
                {"type": "http.response.start", "status": head["status"], "headers": raw_headers(head)}
            )
            with self.pool.turns.sending(caller.project, answer.size):
                async for part in answer.parts(head["start"], _SENT_BYTES):
                    await send({"type": "http.response.body", "body": part, "more_body": True})
            await send({"type": "http.response.body"})

    async def _answer_here(self, scope: Scope, receive: Receive, send: Send) -> bool:
        """Gives False if the request is too heavy."""
        if (call := (scope["method"], scope["path"])) in self._heavy:
            return False
        # A project's deletions go in turn anyway. If they waited in Postgres, each would hold a connection.
        is_deletion, project = scope["method"] == "DELETE", scope["state"]["caller"].project
        try:
            async with self._deleting.setdefault(project, asyncio.Lock()) if is_deletion else nullcontext():
                with light_work():
                    await self.app(scope, receive, send)
        except TooHeavyError:
            if scope["route"].endpoint not in _light and not scope["path_params"]:
                self._heavy.add(call)
            return False
        return True

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if "caller" not in scope.get("state", ()):
            return await self.app(scope, receive, send)
        caller: Identity = scope["state"]["caller"]
        with caller.backend.throttle.request(caller.project), _spool(caller.backend) as body:
            if scope["method"] in ("POST", "PUT", "PATCH"):
                await _read_body(receive, body)
                replayed = replay(body, receive)
            else:
                replayed = receive
            if body.size > _LIGHT_BODY_BYTES or not await self._answer_here(scope, replayed, send):
                await self._hand_over(scope, body, receive, send)
