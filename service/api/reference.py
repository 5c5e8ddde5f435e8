"""The front of the API reference: the first four calls, the order of its sections, and the webhook."""

from typing import Annotated, Any

from fastapi import APIRouter, Header, Response

from service.store.webhooks import WebhookMessage

INTRODUCTION = """
Send `Authorization: Bearer KEY` with each call. A fit takes four of them:

1. **Upload** a table with `POST /v1/datasets`, and keep the dataset's `id`.
2. **Create** a job with `POST /v1/jobs`, such as
   `{"dataset": "ds_…", "model": {"formula": "crashes ~ lit + (1 | site)", "family": "negbinomial"}}`.
3. **Wait** with `GET /v1/jobs/{job_id}?wait=60`, again if need be, until `finished_at` is set.
4. **Read** `GET /v1/jobs/{job_id}/summary`, with its `findings`. The job's `links` lead to its other results.

An error is a `Problem`, whose `detail` says what to do. The lists of families and codes grow from release to
release, as do the fields of answers, so allow for one that you do not know.
"""

_START = "start here"
_FIRST_CALLS = (
    ("/v1/datasets", "post"),
    ("/v1/jobs", "post"),
    ("/v1/jobs/{job_id}", "get"),
    ("/v1/jobs/{job_id}/summary", "get"),
)
# A section that is not listed comes after these.
_SECTIONS = {
    _START: "Upload, create, wait, read.",
    "datasets": "Upload, explore and reshape tables.",
    "jobs": "Submit models, and follow their progress.",
    "results": "What a finished job answers.",
    "plots and reports": "The same answers, drawn and written out.",
}


def put_first_calls_first(document: dict[str, Any]) -> None:
    """Each keeps its own tag in front, since a generated client files a call under its first tag."""
    paths = document["paths"]
    for path, method in _FIRST_CALLS:
        paths[path][method]["tags"].append(_START)
    document["paths"] = {path: paths[path] for path, _ in _FIRST_CALLS} | paths
    document["tags"] = [{"name": name, "description": about} for name, about in _SECTIONS.items()]


webhooks = APIRouter(tags=["webhooks"])


@webhooks.post(
    "job-ended",
    operation_id="job_ended",
    response_class=Response,
    responses={
        200: {"description": "It was received. Any 2xx will do."},
        410: {"description": "Drops this message, and the project's others to this URL."},
        "default": {"description": "It is sent again, 12 times in all, over about three days."},
    },
)
def job_ended(
    body: WebhookMessage,
    webhook_id: Annotated[str, Header(description="The same each time that this message is sent.")],
    webhook_timestamp: Annotated[str, Header(description="When it was sent, in seconds since 1970.")],
    webhook_signature: Annotated[
        str, Header(description="By the Standard Webhooks scheme, with the webhook's `secret`.")
    ],
) -> None:
    """riskfit sends this to the `webhook` of a job when that job ends. It may arrive more than once."""
