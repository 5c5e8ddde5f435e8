"""What a frontend's forms need: whose key this is, and what a person meant by a typed number."""

from typing import Annotated

from fastapi import APIRouter, Body
from pydantic import Field

from riskfit.records import Record, Request
from riskfit.tables.reading.numbers import typed_numbers
from service.api.computing.dispatch import light
from service.api.dependencies import Caller
from service.api.openapi import example

router = APIRouter()


class KeyRights(Record):
    project: str = Field(description="The project whose datasets and jobs it reaches.")
    read_only: bool = Field(description="Whether it is barred from storing or changing anything.")


@router.get("/key", tags=["tokens"], responses=example({"project": "default", "read_only": False}))
@light
async def get_key(caller: Caller) -> KeyRights:
    """What the key that was sent may do."""
    return KeyRights(project=caller.project, read_only=caller.read_only)


class TypedNumbers(Request):
    texts: list[Annotated[str, Field(max_length=100)]] = Field(
        min_length=1, max_length=1000, description="Each as it was typed, such as `0,43` or `12%`."
    )


class ReadNumbers(Record):
    numbers: list[float | None] = Field(
        description="In the same order. Null where a text is not plainly one number."
    )


@router.post("/numbers", tags=["datasets"], responses=example({"numbers": [0.43, 0.12, None]}))
def read_numbers(
    caller: Caller, body: Annotated[TypedNumbers, Body(examples=[{"texts": ["0,43", "12%", "many"]}])]
) -> ReadNumbers:
    """Reads each text alone, as a cell of a file is read. One such as `1,500`, which may be 1.5, is null."""
    return ReadNumbers(numbers=typed_numbers(body.texts))
