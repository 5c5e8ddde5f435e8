"""What a computing process does: it puts one request after another to its own copy of the app."""

import asyncio
import socket
from contextlib import suppress

from fastapi import FastAPI
from starlette.types import Message, Scope

from service.api.auth import Identity
from service.api.computing.messages import (
    Attempt,
    Head,
    raw_headers,
    read_message,
    replay,
    send_head,
    send_part,
)
from service.api.computing.spool import Spool
from service.api.errors import problem_response
from service.logs import log_context, log_fields


def operation_of(scope: Scope) -> str:
    return getattr(scope.get("route"), "name", "unrouted")


async def _answer(app: FastAPI, request: Head, body: Spool, writer: asyncio.StreamWriter) -> None:
    caller = Identity(app.state.backend, **request["caller"])
    scope = request["scope"] | {
        "headers": raw_headers(request["scope"]),
        "query_string": request["scope"]["query_string"].encode("latin-1"),
        "state": {"caller": caller, "attempt": Attempt(**request["attempt"])},
    }
    head: Head = {}
    sent = 0

    async def send(message: Message) -> None:
        nonlocal sent
        if message["type"] == "http.response.start":
            # Whatever was sent before belongs to an answer that failed.
            head.update(status=message["status"], headers=message["headers"], start=sent)
        else:
            sent += len(message["body"])
            await send_part(writer, message["body"])

    receive = replay(body, asyncio.get_running_loop().create_future)
    with log_context(**request["log"]):
        try:
            await app(scope, receive, send)
        except Exception as error:
            await problem_response(error)(scope, receive, send)
        await send_head(writer, head | {"log": log_fields() | {"operation": operation_of(scope)}})


async def answer_requests(app: FastAPI, channel: socket.socket) -> None:
    reader, writer = await asyncio.open_unix_connection(sock=channel)
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            with Spool() as body:
                await _answer(app, await read_message(reader, body), body, writer)
