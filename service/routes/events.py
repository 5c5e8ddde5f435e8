"""A job's progress as server-sent events, and the tokens for browsers that cannot send a header."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Response
from fastapi.responses import StreamingResponse
from fastapi.sse import format_sse_event
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from riskfit.records import Record, Request
from service.api.auth import Identity
from service.api.computing.dispatch import light
from service.api.creation import Creator
from service.api.dependencies import Caller, JobReference, find_job
from service.api.errors import ProblemError
from service.api.openapi import JOB_ID, Responses, example
from service.store.database import NotFoundError, is_outage
from service.store.events import read_events
from service.store.keys import digest, issue_token
from service.store.records import UNFINISHED, Event, Time

router = APIRouter()

_KEEP_ALIVE_S = 15
_MEDIA_TYPE = "text/event-stream"
_SAMPLE = {
    "event": "progress",
    "id": "3",
    "data": f'{{"number":3,"type":"progress","job":"{JOB_ID}","status":"running",'
    '"progress":{"stage":"sampling","fraction":0.4},"error":null,"created_at":"2026-03-02T09:30:01Z"}',
}
_DATA = {"contentMediaType": "application/json", "contentSchema": {"$ref": "#/components/schemas/Event"}}
_EACH_EVENT = {
    "type": "object",
    "properties": {
        "event": {"enum": ["status", "progress"]},
        "id": {"type": "string"},
        "data": {"type": "string", **_DATA},
    },
}
_RESPONSES: Responses = {
    200: {"content": {_MEDIA_TYPE: {"schema": _EACH_EVENT, "example": _SAMPLE}}},
    204: {"description": "The job has ended and `Last-Event-ID` is its last event."},
}


def _news(caller: Identity, job_id: str, after: int) -> tuple[list[Event], bool]:
    """The new events, and whether the stream is over."""
    try:
        caller.require_unrevoked()
        ended = find_job(caller, job_id).ended
        with caller.database.read() as connection:
            events = read_events(connection, job_id, after)
    except (NotFoundError, ProblemError):
        return [], True
    except Exception as error:
        if not is_outage(error):
            raise
        return [], False  # The listener wakes every stream when Postgres is back.
    return events, ended or any(event.status not in UNFINISHED for event in events)


async def _stream(caller: Identity, job_id: str, after: int) -> AsyncIterator[bytes]:
    with caller.backend.listener.watching(job_id) as changed:
        while True:
            changed.clear()
            events, over = await run_in_threadpool(_news, caller, job_id, after)
            for event in events:
                yield format_sse_event(
                    data_str=event.model_dump_json(), event=event.type, id=str(event.number)
                )
                after = event.number
            if over:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), _KEEP_ALIVE_S)
            if not changed.is_set():
                yield format_sse_event(comment="waiting")


async def _count_stream(caller: Caller) -> AsyncIterator[None]:
    with caller.backend.throttle.stream(caller.project):
        yield


@router.get(
    "/jobs/{job_id}/events",
    tags=["jobs"],
    response_class=StreamingResponse,
    responses=_RESPONSES,
    dependencies=[Depends(_count_stream)],
)
@light
def stream_events(
    caller: Caller,
    job_id: JobReference,
    last: Annotated[int, Header(alias="Last-Event-ID", ge=0, lt=2**31, description="Resume after this.")] = 0,
) -> Response:
    """Every event so far, then each as it happens. The stream closes when the job ends."""
    state = find_job(caller, job_id)
    if state.ended and last >= state.last_event:
        return Response(status_code=204)  # What stops an EventSource from reconnecting.
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return StreamingResponse(_stream(caller, state.id, last), headers=headers, media_type=_MEDIA_TYPE)


class TokenRequest(Request):
    job: str = Field(examples=[JOB_ID], description="The ID or alias of the job that it may read.")
    expires_in: int = Field(900, ge=1, le=86_400, description="Seconds.")


class Token(Record):
    token: str = Field(description="Add it to a URL under the job as `?token=`.")
    job: str = Field(description="The ID of the job that it reads.")
    expires_at: Time = Field(description="When it stops working.")


@router.post(
    "/tokens",
    tags=["tokens"],
    status_code=201,
    responses=example({"token": "rft_3c9e…", "job": JOB_ID, "expires_at": "2026-03-02T09:45:00Z"}, 201),
)
@light
def create_token(creator: Creator, body: TokenRequest) -> Token:
    """A short-lived token that reads one job. It ends early if the key that made it is revoked."""
    caller = creator.caller
    job_id = find_job(caller, body.job).id
    with caller.database.write() as connection:
        token_id, _ = creator.reserve_id(
            connection, "tok", [job_id, body.expires_in, digest(caller.secret).hex()]
        )
        token, expires_at = issue_token(
            connection, token_id, caller.secret, job_id, timedelta(seconds=body.expires_in)
        )
    return Token(token=token, job=job_id, expires_at=expires_at)
