"""Tokens, for browsers that cannot send a header."""

from datetime import timedelta

from fastapi import APIRouter
from pydantic import Field

from riskfit.records import Record, Request
from service.api.creation import Creator
from service.api.dependencies import find_job
from service.api.openapi import JOB_ID, example
from service.store.keys import digest, issue_token
from service.store.records import Time

router = APIRouter(tags=["tokens"])


class TokenRequest(Request):
    job: str = Field(examples=[JOB_ID])
    expires_in: int = Field(900, ge=1, le=86_400, description="Seconds.")


class Token(Record):
    token: str = Field(description="Add it to a URL under the job as `?token=`.")
    job: str
    expires_at: Time


@router.post(
    "/tokens",
    status_code=201,
    responses=example({"token": "rft_3c9e…", "job": JOB_ID, "expires_at": "2026-03-02T09:45:00Z"}, 201),
)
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
