"""A job's progress as server-sent events."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Response
from fastapi.responses import StreamingResponse
from fastapi.sse import format_sse_event
from starlette.concurrency import run_in_threadpool

from service.api.auth import Identity
from service.api.dependencies import Caller, JobReference, find_job
from service.api.openapi import JOB_ID, Responses
from service.store.database import NotFoundError, is_outage
from service.store.events import read_events
from service.store.records import UNFINISHED, Event

router = APIRouter(tags=["jobs"])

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
        ended = find_job(caller, job_id).ended
        with caller.database.read() as connection:
            events = read_events(connection, job_id, after)
    except NotFoundError:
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
    response_class=StreamingResponse,
    responses=_RESPONSES,
    dependencies=[Depends(_count_stream)],
)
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
