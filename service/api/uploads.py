"""Uploads. The body is spooled to disk, and then read and stored in a thread."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import cache

from anyio import to_thread
from fastapi import Request
from pydantic import Field, TypeAdapter, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict
from starlette.datastructures import UploadFile

from riskfit.errors import InputError
from riskfit.expressions.values import ValueType
from riskfit.tables.limits import Limits
from riskfit.tables.reading.formats import read_table
from riskfit.tables.reading.options import Conventions, ReadOptions
from riskfit.wording import quoted
from service.api.auth import Identity
from service.api.computing.spool import Spool
from service.api.creation import Creation, save_dataset
from service.api.samples import SAMPLE_ROWS
from service.store.records import Dataset

_FILE = {"type": "string", "format": "binary", "description": "The table, in any format that is read."}
_ROWS = {
    "type": "array",
    "minItems": 1,
    "items": {"type": "object"},
    "description": "Objects keyed by column.",
}
_NAME = {"type": "string", "description": "A name for the dataset."}
REQUEST_BODY = {
    "requestBody": {
        "required": True,
        "content": {
            "application/json": {
                "schema": {"type": "object", "properties": {"rows": _ROWS, "name": _NAME}},
                "example": {"rows": SAMPLE_ROWS},
            },
            "multipart/form-data": {
                "schema": {"type": "object", "required": ["file"], "properties": {"file": _FILE}}
            },
            "application/octet-stream": {"schema": _FILE},
        },
    }
}

_TYPES = TypeAdapter(dict[str, ValueType])


class UploadOptions(Conventions):
    name: str | None = Field(None, max_length=200, description="By default the file's.")
    types: list[str] = Field(
        default_factory=list,
        description='`id:text,day:date`, or JSON such as `{"id": "text"}`. It may be repeated.',
    )


class _LimitSettings(BaseSettings, Limits):
    model_config = SettingsConfigDict(env_prefix="RISKFIT_", env_ignore_empty=True)


_from_environment = cache(_LimitSettings)


def table_limits(caller: Identity) -> Limits:
    return _from_environment().model_copy(update={"max_upload_mb": caller.backend.settings.max_upload_mb})


def _types(texts: list[str]) -> dict[str, ValueType]:
    types: dict[str, ValueType] = {}
    for text in texts:
        try:
            pairs = (
                json.loads(text)
                if text.startswith("{")
                else dict(pair.rsplit(":", 1) for pair in text.split(","))
            )
            types |= _TYPES.validate_python(pairs)
        except (ValueError, ValidationError, RecursionError):
            detail = (
                f"types cannot be {quoted(text)}. Write column:type, or JSON where a name has a comma. "
                "The types are integer, number, text, boolean and date."
            )
            raise InputError("invalid_request", detail, "/types") from None
    return types


@asynccontextmanager
async def _received(request: Request) -> AsyncIterator[tuple[Callable[[], bytes], str | None]]:
    """The file's reader and name. Any other media type is raw, since curl calls a plain upload a form."""
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        async with request.form(max_files=1, max_fields=20) as form:
            file, name = form.get("file"), form.get("name")
            if not isinstance(file, UploadFile):
                raise InputError(
                    "no_file", "The form has no file in a field named 'file'. With curl: -F file=@data.csv"
                )
            if others := sorted(form.keys() - {"file", "name"}):
                raise InputError(
                    "invalid_request",
                    f"The form has a field {quoted(others[0])}. Options go in the URL's query.",
                )
            yield file.file.read, name if isinstance(name, str) else file.filename
    else:
        with Spool() as body:
            async for chunk in request.stream():
                await body.write(chunk)
            yield body.content, None


async def store_upload(creation: Creation, request: Request, options: UploadOptions) -> Dataset:
    asked = ReadOptions(**options.model_dump(exclude={"name", "types"}), types=_types(options.types))
    async with _received(request) as (read, file_name):

        def read_and_save() -> Dataset:
            reading = read_table(read(), asked, table_limits(creation.caller))
            name = options.name or (file_name or "")[:200] or reading.name
            return save_dataset(creation, reading.table, name, reading.notes, merged=reading.merged_spellings)

        return await to_thread.run_sync(read_and_save)
