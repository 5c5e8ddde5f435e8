"""Middleware that answers light requests in the API's own process, and hands all others to the pool.

A route is heavy unless it is marked `@light`, so a new one cannot stall the API or pass its memory budget.
"""

import asyncio
import re
from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

from fastapi import Request
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from service.api.auth import Identity
from service.api.computing.messages import Head, parts, raw_headers, replay, spool
from service.api.computing.pool import Pool, past_budget
from service.api.computing.turns import Ticket
from service.logs import add_to_log_context, log_fields
from service.store.allowance import TooHeavyError, leave_light_work, light_work
from service.store.broker import Waker

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])

# A longer body is not even parsed here.
_LIGHT_BODY_BYTES = 2**15
# Each slow reader holds one part in memory.
_SENT_BYTES = 2**17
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


async def _read_body(receive: Receive, body: UploadFile) -> None:
    while (message := await receive())["type"] != "http.disconnect":
        await body.write(message.get("body", b""))
        if not message.get("more_body"):
            return
    raise ClientDisconnect


def _request(scope: Scope, caller: Identity) -> Head:
    known = [field.name for field in fields(caller) if field.name not in ("backend", "path_job")]
    return {
        "scope": {key: scope[key] for key in (*_SCOPE_KEYS, "query_string")},
        "caller": {name: getattr(caller, name) for name in known},
        "log": log_fields(),
    }


class Dispatcher:
    def __init__(self, app: ASGIApp, pool: Pool, waker: Waker) -> None:
        self.app, self.pool, self.waker = app, pool, waker

    async def _hand_over(self, scope: Scope, body: UploadFile, receive: Receive, send: Send) -> None:
        caller: Identity = scope["state"]["caller"]
        subject = _SUBJECT.search(scope["path"])
        ticket = Ticket(caller.project, subject[0] if subject else None)
        with spool() as answer:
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
            if head["status"] == 202:  # A job has been queued.
                self.waker.wake()
            await send(
                {"type": "http.response.start", "status": head["status"], "headers": raw_headers(head)}
            )
            with self.pool.turns.sending(caller.project, answer.size or 0):
                async for part in parts(answer, head["start"], _SENT_BYTES):
                    await send({"type": "http.response.body", "body": part, "more_body": True})
            await send({"type": "http.response.body"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if "caller" not in scope.get("state", ()):
            return await self.app(scope, receive, send)
        caller: Identity = scope["state"]["caller"]
        with caller.backend.throttle.request(caller.project), spool() as body:
            if scope["method"] in ("POST", "PUT"):
                await _read_body(receive, body)
                replayed = replay(body, receive)
            else:
                replayed = receive
            if (body.size or 0) <= _LIGHT_BODY_BYTES:
                try:
                    with light_work():
                        return await self.app(scope, replayed, send)
                except TooHeavyError:
                    pass
            await self._hand_over(scope, body, receive, send)
