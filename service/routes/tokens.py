"""Short-lived, read-only tokens, for browsers that must hold no key or cannot send a header."""

from datetime import timedelta
from typing import Annotated, Literal, Self

from fastapi import APIRouter, Body
from pydantic import Field, model_validator

from riskfit.records import Record, Request
from service.api.computing.dispatch import light
from service.api.creation import Creator
from service.api.dependencies import find_job
from service.api.openapi import example
from service.api.samples import JOB_ID
from service.store.keys import digest, issue_token
from service.store.records import Time

router = APIRouter(tags=["tokens"])

Scope = Literal["job", "project"]
_EXAMPLE = {"token": "rft_3c9e…", "scope": "job", "job": JOB_ID, "expires_at": "2026-03-02T09:45:00Z"}


class TokenRequest(Request):
    scope: Scope = Field(
        "job", description="`project` reads all that a read-only key can, the datasets' rows included."
    )
    job: str | None = Field(None, description="The ID or alias of the one job that it may read.")
    expires_in: int = Field(900, ge=1, le=86_400, description="Seconds.")

    @model_validator(mode="after")
    def _has_one_scope(self) -> Self:
        if (self.job is None) == (self.scope == "job"):
            raise ValueError('Give either `job`, or `"scope": "project"` for a token that reads everything.')
        return self


class Token(Record):
    token: str = Field(description="Send it as a key is sent, or add it to a URL as `?token=`.")
    scope: Scope = Field(description="Whether it reads one job or the whole project.")
    job: str | None = Field(description="The ID of the one job that it reads.")
    expires_at: Time = Field(description="When it stops working.")


@router.post("/tokens", status_code=201, responses=example(_EXAMPLE, 201))
@light
def create_token(
    creator: Creator, body: Annotated[TokenRequest, Body(examples=[{"job": JOB_ID}, {"scope": "project"}])]
) -> Token:
    """A token that reads one job or the whole project. It ends early if the key that made it is revoked."""
    caller, lifetime = creator.caller, timedelta(seconds=body.expires_in)
    job_id = None if body.job is None else find_job(caller, body.job).id
    with caller.database.write() as connection:
        token_id, _ = creator.reserve_id(
            connection, "tok", [job_id, body.expires_in, digest(caller.secret).hex()]
        )
        token, expires_at = issue_token(connection, token_id, caller.secret, job_id, lifetime)
    return Token(token=token, scope=body.scope, job=job_id, expires_at=expires_at)
