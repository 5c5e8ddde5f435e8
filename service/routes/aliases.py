"""Aliases, which are lasting names for jobs."""

from typing import Annotated

from fastapi import APIRouter, Path
from pydantic import Field

from riskfit.records import Request
from service.api.computing.dispatch import light
from service.api.dependencies import After, Caller, Limit, Writer, find_job
from service.api.openapi import example
from service.api.samples import JOB_ID
from service.store import aliases
from service.store.pages import Page
from service.store.records import Alias

router = APIRouter(prefix="/aliases", tags=["aliases"])

AliasName = Annotated[str, Path(description="The alias.")]

_SAMPLE = {"name": "night-crashes", "job": JOB_ID, "pending": None, "created_at": "2026-03-02T09:30:00Z"}


class AliasRequest(Request):
    job: str = Field(examples=[JOB_ID], description="The job that the name will stand for.")


@router.put("/{name}", responses=example(_SAMPLE))
@light
def put_alias(
    caller: Writer,
    name: Annotated[str, Path(pattern=aliases.NAME_PATTERN, description="The name to set or move.")],
    body: AliasRequest,
) -> Alias:
    """The name moves to the job once that has succeeded, and works wherever a job's ID does."""
    aliases.check_name(name, "/name")
    state = find_job(caller, body.job)
    with caller.database.write() as connection:
        return aliases.point_alias(connection, caller.project, name, state.id)


@router.get("", responses=example({"data": [_SAMPLE], "next": None}))
@light
def list_aliases(caller: Caller, limit: Limit = 50, after: After = None) -> Page[Alias]:
    """Newest first."""
    with caller.database.read() as connection:
        return aliases.list_aliases(connection, caller.project, limit, after)


@router.get("/{name}", responses=example(_SAMPLE))
@light
def get_alias(caller: Caller, name: AliasName) -> Alias:
    """The job that a name stands for, and any that it is to move to."""
    with caller.database.read() as connection:
        return aliases.get_alias(connection, caller.project, name)


@router.delete("/{name}", status_code=204)
@light
def delete_alias(caller: Writer, name: AliasName) -> None:
    """Deletes the alias, and leaves its job as it is."""
    with caller.database.write() as connection:
        aliases.delete_alias(connection, caller.project, name)
