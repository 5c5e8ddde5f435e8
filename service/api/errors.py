"""Errors, as RFC 9457 problems."""

import errno
import json
import logging
from asyncio import CancelledError
from collections.abc import Sequence
from http import HTTPStatus

from polars.exceptions import ComputeError
from pydantic import Field
from sqlalchemy.exc import DataError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from riskfit.codes import ProblemCode
from riskfit.errors import Doubt, InputError, TooLargeError
from riskfit.records import Record
from service.store.database import BusyError, ConflictError, DiskFullError, NotFoundError, is_outage

MEDIA_TYPE = "application/problem+json"

log = logging.getLogger(__name__)


class FieldError(Record):
    pointer: str = Field(description="A JSON pointer into the body, or `/` and a parameter's name.")
    detail: str = Field(description="What is wrong there.")


class FileReading(Record):
    text: str = Field(description="The answer, in words to show a person.")
    options: dict[str, str] = Field(description="What to add to the upload's query for it.")


class FileQuestion(Record):
    text: str = Field(description="The question, in words to show a person.")
    answers: list[FileReading] = Field(description="Each way in which the file can be read.")


class Problem(Record):
    type: str = Field(description="`urn:riskfit:problem:`, then the `code`.")
    title: str = Field(description="The HTTP status in words.")
    status: int = Field(description="The HTTP status.")
    detail: str = Field(description="What is wrong, and what to do.")
    code: ProblemCode = Field(description="For programs to tell problems apart.")
    errors: list[FieldError] = Field(description="Each place in the request that is at fault.")
    question: FileQuestion | None = Field(
        None, description="Only for a file that can be read in several ways."
    )


class ProblemError(HTTPException):
    """An error with a status of its own. For a 422 or a 413, raise `InputError` or `TooLargeError`."""

    def __init__(
        self,
        status: int,
        code: ProblemCode,
        detail: str,
        errors: Sequence[FieldError] = (),
        retry_after: int | None = None,
    ) -> None:
        headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
        if status == 401:
            headers["WWW-Authenticate"] = "Bearer"
        super().__init__(status, detail, headers)
        self.code, self.errors = code, list(errors)


def _is_out_of_space(error: BaseException) -> bool:
    codes = (errno.ENOSPC, errno.EDQUOT)
    # polars gives the code only in its message.
    return isinstance(error, OSError | ComputeError) and (
        getattr(error, "errno", None) in codes
        or str(error).endswith(tuple(f"(os error {each})" for each in codes))
    )


def _as_problem(error: BaseException) -> ProblemError:
    match error:
        case ProblemError():
            return error
        case InputError():
            status = 413 if isinstance(error, TooLargeError) else 422
            fault = FieldError.model_construct(pointer=error.pointer, detail=error.detail)
            return ProblemError(status, error.code, error.detail, [fault])
        case NotFoundError():
            return ProblemError(404, error.code, error.detail)
        case ConflictError():
            return ProblemError(409, error.code, error.detail)
        case BusyError():
            return ProblemError(429, error.code, error.detail, retry_after=5)
        case DiskFullError():
            return ProblemError(503, error.code, error.detail, retry_after=2)
        case HTTPException() if isinstance(error.__cause__, OSError):
            # FastAPI blames the body for whatever goes wrong while it is read.
            return _as_problem(error.__cause__)
        case HTTPException(status_code=400) if isinstance(error.__cause__, ValueError | RecursionError):
            detail = (
                "The body is not UTF-8, is nested too deeply or holds too long a number. Send plain JSON."
            )
            return ProblemError(422, "invalid_json", detail)
        case HTTPException(status_code=404):
            return ProblemError(404, "no_such_route", "There is no such route. /openapi.json lists them all.")
        case HTTPException():
            code: ProblemCode = "method_not_allowed" if error.status_code == 405 else "bad_request"
            problem = ProblemError(error.status_code, code, error.detail)
            problem.headers = error.headers
            return problem
        case CancelledError():
            # The server cancels what is still waiting when it stops.
            return ProblemError(503, "unavailable", "This API process is stopping. Try again.", retry_after=1)
        case ClientDisconnect():
            return ProblemError(400, "incomplete_body", "The connection closed before the answer.")
        case DataError() if "NUL" in str(error.orig) or "\\u0000" in str(error.orig):
            return ProblemError(
                422, "invalid_text", "A name, ID or metadata holds a NUL character. Remove it."
            )
        case UnicodeEncodeError(reason="surrogates not allowed"):
            return ProblemError(
                422, "invalid_text", "Some text holds half of a surrogate pair. Send valid Unicode."
            )
    if is_outage(error) or _is_out_of_space(error):
        log.error("Storage is unavailable: %s", getattr(error, "orig", error))
        detail = "The service's storage is unreachable or full. Try again shortly."
        return ProblemError(503, "unavailable", detail, retry_after=2)
    log.error("A request failed", exc_info=error)
    detail = "Something went wrong in the service. Give its operator this answer's X-Request-ID."
    return ProblemError(500, "internal_error", detail)


def _question(doubt: Doubt) -> FileQuestion:
    answers = [FileReading.model_construct(text=text, options=each) for text, each in doubt.answers.items()]
    return FileQuestion.model_construct(text=doubt.question, answers=answers)


def problem_response(error: BaseException) -> Response:
    found = _as_problem(error)
    problem = Problem.model_construct(
        type=f"urn:riskfit:problem:{found.code}",
        title=HTTPStatus(found.status_code).phrase,
        status=found.status_code,
        detail=found.detail,
        code=found.code,
        errors=found.errors,
        question=_question(error.doubt) if isinstance(error, InputError) and error.doubt else None,
    )
    # Escaped to ASCII, since a message may quote text that is not valid Unicode.
    return Response(
        json.dumps(problem.model_dump(exclude_none=True)), found.status_code, found.headers, MEDIA_TYPE
    )
