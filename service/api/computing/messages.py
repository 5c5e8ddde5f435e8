"""Requests and answers between the API and a computing process: a body in parts, and then a JSON head.

The head comes last, so that an answer which fails halfway can still become an error.
"""

import asyncio
import json
from dataclasses import dataclass
from typing import Any

from starlette.types import Message, Receive

from service.api.computing.spool import PART_BYTES, Spool

Head = dict[str, Any]


@dataclass(frozen=True)
class Attempt:
    """One try at a request in a computing process."""

    nonce: str  # the same in every attempt
    is_repeat: bool = False
    # An earlier one did not fit in the whole budget, so this one may only queue a job.
    is_lean: bool = False


def replay(body: Spool, afterwards: Receive) -> Receive:
    """Gives an app a body that has been read already."""
    remaining, is_over = body.parts(), False

    async def receive() -> Message:
        nonlocal is_over
        if is_over:
            return await afterwards()
        part = await anext(remaining, b"")
        is_over = not part
        return {"type": "http.request", "body": part, "more_body": not is_over}

    return receive


async def _write(writer: asyncio.StreamWriter, data: bytes) -> None:
    if writer.is_closing():
        raise ConnectionResetError
    writer.write(data)
    await writer.drain()


async def send_part(writer: asyncio.StreamWriter, part: bytes) -> None:
    for start in range(0, len(part), PART_BYTES):
        piece = part[start : start + PART_BYTES]
        await _write(writer, len(piece).to_bytes(4) + piece)


async def send_head(writer: asyncio.StreamWriter, head: Head) -> None:
    text = json.dumps(head, default=lambda raw: raw.decode("latin-1")).encode()
    await _write(writer, bytes(4) + len(text).to_bytes(4) + text)


def raw_headers(head: Head) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in head["headers"]]


async def read_message(reader: asyncio.StreamReader, body: Spool) -> Head:
    async def read_part() -> bytes:
        return await reader.readexactly(int.from_bytes(await reader.readexactly(4)))

    while part := await read_part():
        await body.write(part)
    return json.loads(await read_part())
