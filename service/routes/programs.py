"""Registering callers' own Stan programs, and reading what a job of one printed."""

from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query, Response
from pydantic import ConfigDict, Field

from riskfit.analyses.stan_programs.declarations import MOST_CHARACTERS, check_program
from riskfit.analyses.stan_programs.output import Messages
from riskfit.records import Request
from riskfit.toolchain import tools_installed
from service.api.answers import answer, named
from service.api.computing.dispatch import light
from service.api.creation import Creator
from service.api.dependencies import After, Caller, FinishedJob, Limit, Writer, finished_job
from service.api.errors import ProblemError
from service.api.openapi import example
from service.api.samples import JOB_ID
from service.store import deletion, keys, programs
from service.store.admission import check_quotas
from service.store.pages import Page
from service.store.programs import Program, ProgramWithCode
from service.store.room import check_disk

router = APIRouter(tags=["programs"])

_CODE = (
    "data { int N; array[N] int<lower=0> y; }\n"
    "parameters { real<lower=0> rate; }\n"
    "model { rate ~ exponential(0.1); y ~ poisson(rate); }\n"
)
_SAMPLE = {
    "id": "prog_5f0c2a9e71d34b68a1c0e7d2",
    "name": "One rate",
    "data": [{"name": "N", "type": "int"}, {"name": "y", "type": "array[N] int<lower=0>"}],
    "parameters": [{"name": "rate", "type": "real<lower=0>"}],
    "transformed_parameters": [],
    "generated_quantities": [],
    "warnings": [],
    "created_at": "2026-03-02T09:30:00Z",
}
_MESSAGE = {"text": "Read 480 rows", "count": 4, "in_sampling": False}

ProgramId = Annotated[str, Path(description="A program's ID.")]


class ProgramRequest(Request):
    model_config = ConfigDict(json_schema_extra={"examples": [{"name": "One rate", "code": _CODE}]})

    name: str = Field(min_length=1, max_length=200, description="Your own words for it.")
    code: str = Field(max_length=MOST_CHARACTERS, description="The whole program, with no #include.")


def _require_right(caller: Writer) -> None:
    with caller.database.read() as connection:
        if not (caller.is_own_key or keys.registers_programs(connection, caller.secret)):
            detail = (
                "A program is code that the workers run, so this call needs the service's own key, or one "
                "that its operator made with `riskfit keys create --programs`."
            )
            raise ProblemError(403, "programs_not_allowed", detail)


_WITH_RIGHT = [Depends(_require_right)]


@router.post(
    "/programs", status_code=201, dependencies=_WITH_RIGHT, responses=example(_SAMPLE | {"code": _CODE}, 201)
)
def create_program(creator: Creator, body: ProgramRequest, response: Response) -> ProgramWithCode:
    """Checks a Stan program with stanc, and keeps it. A worker compiles it for its first job."""
    if not tools_installed():
        detail = (
            "This API has no stanc to check programs with. Its operator must run `riskfit setup` on its host."
        )
        raise ProblemError(503, "no_stanc", detail)
    caller, checked = creator.caller, check_program(body.code)
    with caller.database.write() as connection:
        program_id, is_new = creator.reserve_id(connection, "prog", body.model_dump())
        if is_new:
            check_disk(connection)
            limit_mb = caller.backend.settings.max_storage_mb
            check_quotas(connection, caller.project, programs.stored_size(checked), limit_mb)
            programs.insert_program(connection, caller.project, program_id, body.name, checked)
        response.headers["Location"] = f"/v1/programs/{program_id}"
        return programs.get_program(connection, caller.project, program_id)


@router.get("/programs", responses=example({"data": [_SAMPLE], "next": None}))
@light
def list_programs(
    caller: Caller,
    name: Annotated[str | None, Query(description="Only the programs with just this name.")] = None,
    limit: Limit = 50,
    after: After = None,
) -> Page[Program]:
    """Newest first, without their code."""
    with caller.database.read() as connection:
        return programs.list_programs(connection, caller.project, name, limit, after)


@router.get("/programs/{program_id}", responses=example(_SAMPLE | {"code": _CODE}))
@light
def get_program(caller: Caller, program_id: ProgramId) -> ProgramWithCode:
    """A program's code, and the variables that it declares."""
    with caller.database.read() as connection:
        return programs.get_program(connection, caller.project, program_id)


@router.delete("/programs/{program_id}", status_code=204, dependencies=_WITH_RIGHT)
@light
def delete_program(
    caller: Writer,
    program_id: ProgramId,
    cascade: Annotated[bool, Query(description="Also delete the jobs that ran it.")] = False,
) -> None:
    """Deletes a program that no job uses."""
    with caller.database.write() as connection:
        deletion.delete_program(connection, caller.project, program_id, cascade)


@router.get(
    "/jobs/{job_id}/messages",
    response_model=named(Messages),
    responses=example({"job": JOB_ID, "data": [_MESSAGE], "left_out": 0}),
)
@light
def get_messages(job: Annotated[FinishedJob, finished_job("messages")]) -> Response:
    """What a program printed, and why Stan refused any values. A `not_converged` job has these too."""
    return answer(job, job.results.document("messages"))
