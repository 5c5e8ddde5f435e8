"""Callers' own Stan programs. One never changes once it is registered."""

from typing import Any

from pydantic import Field
from sqlalchemy import Connection, Row, insert, select

from riskfit.analyses.stan_programs.declarations import Checked, Declarations
from service.store.database import NotFoundError
from service.store.pages import Page, read_page
from service.store.records import Time
from service.store.schema import programs


class Program(Declarations):
    id: str = Field(description="What a job's `program` names.")
    name: str = Field(description="Your own words for it. Names need not be unique.")
    created_at: Time = Field(description="When it was registered.")


class ProgramWithCode(Program):
    code: str = Field(description="As it was sent.")


def _fields(row: Row[Any]) -> dict[str, Any]:
    declared = {name: row.declarations[name] for name in Declarations.model_fields}
    return {"id": row.id, "name": row.name, "created_at": row.created_at, **declared}


def stored_size(program: Checked) -> int:
    return len(program.model_dump_json().encode())


def insert_program(
    connection: Connection, project: str, program_id: str, name: str, program: Checked
) -> None:
    content = {
        "code": program.code,
        "declarations": program.model_dump(exclude={"code"}),
        "bytes": stored_size(program),
    }
    connection.execute(insert(programs).values(id=program_id, project=project, name=name, **content))


def _find(connection: Connection, project: str, program_id: str) -> Row[Any]:
    if (
        row := connection.execute(select(programs).filter_by(project=project, id=program_id)).first()
    ) is None:
        raise NotFoundError("program", program_id)
    return row


def hold_program(connection: Connection, project: str, program_id: str) -> None:
    """Prevents the program's deletion until the commit, or raises if it has gone."""
    holding = select(programs.c.id).filter_by(project=project, id=program_id)
    if not connection.scalar(holding.with_for_update(read=True, key_share=True)):
        raise NotFoundError("program", program_id)


def get_program(connection: Connection, project: str, program_id: str) -> ProgramWithCode:
    row = _find(connection, project, program_id)
    return ProgramWithCode(**_fields(row), code=row.code)


def program_of(connection: Connection, project: str, program_id: str) -> dict[str, Any]:
    """What a job's `Task.program` holds."""
    row = _find(connection, project, program_id)
    return {**row.declarations, "code": row.code}


def list_programs(
    connection: Connection, project: str, name: str | None, limit: int, after: str | None
) -> Page[Program]:
    query = select(*(column for column in programs.c if column.name != "code")).filter_by(project=project)
    query = query if name is None else query.filter_by(name=name)
    return read_page(connection, query, programs.c.id, lambda row: Program(**_fields(row)), limit, after)
