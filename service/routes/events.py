"""The progress of one job, or of all of a project's jobs, as server-sent events."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query, Response
from fastapi.responses import StreamingResponse
from fastapi.sse import format_sse_event
from starlette.concurrency import run_in_threadpool

from service.api.auth import Identity
from service.api.computing.dispatch import light
from service.api.dependencies import Caller, JobReference, find_job
from service.api.errors import ProblemError
from service.api.openapi import Responses
from service.api.samples import JOB_ID
from service.store.database import NotFoundError, is_outage
from service.store.events import last_position, project_topic, read_events, read_project_events
from service.store.records import UNFINISHED, Event

_EVENTS_AT_ONCE = 200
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
        "event": {"enum": ["status", "progress"], "description": "The event's `type`."},
        "id": {"type": "string", "description": "Send it as `Last-Event-ID` to resume after this event."},
        "data": {"type": "string", "description": "An `Event`, as JSON.", **_DATA},
    },
}
_STREAM: Responses = {200: {"content": {_MEDIA_TYPE: {"schema": _EACH_EVENT, "example": _SAMPLE}}}}
_ENDED: Responses = {204: {"description": "The job has ended and `Last-Event-ID` is its last event."}}
_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}

# The events after some ID, by their own IDs, and whether the stream is over.
News = tuple[dict[int, Event], bool]


async def _count_stream(caller: Caller) -> AsyncIterator[None]:
    with caller.backend.throttle.stream(caller.project):
        yield


router = APIRouter(tags=["jobs"], dependencies=[Depends(_count_stream)])


def _job_news(caller: Identity, job_id: str, after: int) -> News:
    ended = find_job(caller, job_id).ended
    with caller.database.read() as connection:
        events = read_events(connection, job_id, after)
    return {each.number: each for each in events}, ended or any(
        each.status not in UNFINISHED for each in events
    )


def _project_news(caller: Identity, after: int) -> News:
    # A job's stream ends with its job, but nothing else would end this one's token.
    caller.require_unexpired()
    with caller.database.read() as connection:
        return read_project_events(connection, caller.project, after, _EVENTS_AT_ONCE), False


def _if_allowed(caller: Identity, read: Callable[[int], News], after: int) -> News:
    try:
        caller.require_unrevoked()
        return read(after)
    except (NotFoundError, ProblemError):
        return {}, True
    except Exception as error:
        if not is_outage(error):
            raise
        return {}, False  # The listener wakes every stream when Postgres is back.


async def _stream(
    caller: Identity, topic: str, read: Callable[[int], News], after: int, seconds: float = math.inf
) -> AsyncIterator[bytes]:
    deadline = time.monotonic() + seconds
    with caller.backend.listener.watching(topic) as changed:
        while True:
            changed.clear()
            events, over = await run_in_threadpool(_if_allowed, caller, read, after)
            for number, event in events.items():
                yield format_sse_event(data_str=event.model_dump_json(), event=event.type, id=str(number))
                after = number
            if over:
                return
            if len(events) >= _EVENTS_AT_ONCE:
                continue
            if (left_s := deadline - time.monotonic()) <= 0:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), min(left_s, _KEEP_ALIVE_S))
            if not changed.is_set():
                yield format_sse_event(comment="waiting")


@router.get("/jobs/{job_id}/events", response_class=StreamingResponse, responses=_STREAM | _ENDED)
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
    events = _stream(caller, state.id, partial(_job_news, caller, state.id), last)
    return StreamingResponse(events, headers=_HEADERS, media_type=_MEDIA_TYPE)


@router.get("/events", response_class=StreamingResponse, responses=_STREAM)
@light
def stream_project_events(
    caller: Caller,
    wait: Annotated[
        float,
        Query(ge=0, le=86_400, description="Seconds until it closes. An `EventSource` then resumes it."),
    ] = 60,
    last: Annotated[
        int | None, Header(alias="Last-Event-ID", ge=0, lt=2**63, description="Resume after this.")
    ] = None,
) -> Response:
    """The events of all the project's jobs, from now on."""
    with caller.database.read() as connection:
        latest = last_position(connection, caller.project)
    # An ID from before a backup was restored may lie ahead of every event.
    after = latest if last is None else min(last, latest)

    async def events() -> AsyncIterator[bytes]:
        # An ID without data is no event, but tells the browser where to resume.
        yield format_sse_event(id=str(after), retry=1000)
        async for part in _stream(
            caller, project_topic(caller.project), partial(_project_news, caller), after, wait
        ):
            yield part

    return StreamingResponse(events(), headers=_HEADERS, media_type=_MEDIA_TYPE)
