"""Validation errors, reworded in plain sentences with a JSON pointer into what the caller sent."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, get_args

from fastapi import Request
from fastapi.dependencies.utils import get_dependant, get_flat_params, get_validation_alias
from fastapi.exceptions import RequestValidationError
from fastapi.params import Header, Path
from pydantic import BaseModel, TypeAdapter, ValidationError
from starlette.concurrency import run_in_threadpool

from riskfit.errors import InputError, json_pointer, suggestion
from service.api.errors import FieldError, ProblemError

_MAX_REPORTED = 20
_MAX_LISTED = 10_000
_LARGE_BODY_BYTES = 50_000

Steps = Sequence[str | int]


def _records_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(getattr(annotation, "__value__", annotation)):
        yield from _records_in(argument)


def _has_tag(record: type[BaseModel], tag: str | int) -> bool:
    """A member of a tagged union has its tag, such as a step's `op`, in its first field."""
    return any(tag in get_args(field.annotation) for field in list(record.model_fields.values())[:1])


def _fields_at(annotation: Any, steps: Steps) -> dict[str, Any]:
    """The fields of whichever records may stand at `steps`. A union's tag narrows them to its member."""
    fields: dict[str, Any] = {}
    records = list(_records_in(annotation))
    for record in records:
        for name, field in record.model_fields.items():
            fields[field.alias or name] = (*fields.get(field.alias or name, ()), field.annotation)
    for position, step in enumerate(steps):
        if len(records) > 1 and (tagged := [record for record in records if _has_tag(record, step)]):
            return _fields_at(tagged[0], steps[position + 1 :])
        if step in fields:
            return _fields_at(tuple[fields[step]], steps[position + 1 :])  # type: ignore[valid-type]
    return fields


def _path(error: Mapping[str, Any], steps: Steps, sent: Any) -> list[str | int]:
    """Returns the path to a fault in what was sent, without the union members that pydantic also names."""
    path = []
    for position, step in enumerate(steps, start=1):
        in_list = isinstance(sent, list) and isinstance(step, int) and step < len(sent)
        if in_list or (isinstance(sent, dict) and step in sent):
            path.append(step)
            sent = sent[step]
        elif error["type"] == "missing" and position == len(steps):
            path.append(step)
    return path


def _fault(error: Mapping[str, Any], path: Steps, annotation: Any, prefix: str) -> FieldError:
    pointer = prefix + json_pointer(path)
    name = pointer[1:].replace("/", ".")[:200]
    subject = f"'{name}'" if name else "The body"
    if error["type"] == "extra_forbidden":
        known = _fields_at(annotation, error["loc"][:-1])
        detail = f"{subject} is not a known field.{suggestion(str(path[-1]), known)}"
    elif error["type"] in ("model_type", "model_attributes_type") and (
        fields := _fields_at(annotation, path)
    ):
        detail = f"{subject} must be an object. Its fields are {', '.join(fields)}."
    elif error["type"] == "missing":
        detail = f"{subject} is required."
    else:
        detail = f"{subject}: {error['msg'].removeprefix('Value error, ').rstrip('.')}."
    return FieldError.model_construct(pointer=pointer, detail=detail)


def _problem(faults: Sequence[FieldError]) -> ProblemError:
    return ProblemError(422, "invalid_request", " ".join(fault.detail for fault in faults[:5]), faults)


def _refuse_flood(invalid: ValidationError) -> None:
    """Refuses a body with too many faults to list, which takes pydantic a kilobyte for each."""
    if (count := invalid.error_count()) > _MAX_LISTED:
        detail = f"The body has {count:,} faults. Send a small part of it to see what they are."
        raise InputError("invalid_request", detail)


def invalid_record(invalid: ValidationError, record: type[BaseModel], sent: Any, prefix: str) -> ProblemError:
    _refuse_flood(invalid)
    errors = invalid.errors()[:_MAX_REPORTED]
    return _problem([_fault(error, _path(error, error["loc"], sent), record, prefix) for error in errors])


async def _screen_large_body(request: Request) -> None:
    """Runs before FastAPI's own validation, which would list every fault."""
    field = request.scope["route"].body_field
    if field is not None and len(await request.body()) > _LARGE_BODY_BYTES:
        try:
            await run_in_threadpool(
                TypeAdapter(field.field_info.annotation).validate_python, await request.json()
            )
        except ValidationError as invalid:
            _refuse_flood(invalid)
        except (ValueError, RecursionError):
            pass  # It was not sent as JSON, which FastAPI goes on to say.


def invalid_request(request: Request, invalid: RequestValidationError) -> ProblemError:
    errors = invalid.errors()[:_MAX_REPORTED]
    if errors[0]["type"] == "json_invalid":
        detail = (
            f"The body is not valid JSON: {errors[0]['ctx']['error']} at character {errors[0]['loc'][-1]}."
        )
        return ProblemError(422, "invalid_json", detail, [FieldError(pointer="", detail=detail)])
    if isinstance(invalid.body, bytes):
        detail = "Send the body as JSON, with the header 'Content-Type: application/json'."
        return ProblemError(422, "invalid_json", detail, [FieldError(pointer="", detail=detail)])
    body = request.scope["route"].body_field
    faults = []
    for error in errors:
        place, *steps = error["loc"]
        if place == "body":
            faults.append(
                _fault(error, _path(error, steps, invalid.body), body and body.field_info.annotation, "")
            )
        else:
            faults.append(_fault(error, steps[:1], None, ""))
    return _problem(faults)


@cache
def _query_names(path: str, endpoint: Callable[..., Any]) -> list[str]:
    parameters = get_flat_params(get_dependant(path=path, call=endpoint))
    return [
        get_validation_alias(field) for field in parameters if not isinstance(field.field_info, Path | Header)
    ]


def _refuse_unknown_query(request: Request) -> None:
    """Refuses an unknown query parameter such as `?levle=0.9`, which FastAPI would ignore."""
    for name in request.query_params:
        known = _query_names(request.scope["route"].path, request.scope["endpoint"])
        if name not in known and name != "token":
            detail = f"'{name[:100]}' is not a query parameter of this route.{suggestion(name, known)}"
            raise InputError("unknown_parameter", detail, f"/{name[:100]}")


async def screen_request(request: Request) -> None:
    """One dependency for both checks, since FastAPI spends longer on each than they take."""
    _refuse_unknown_query(request)
    await _screen_large_body(request)
