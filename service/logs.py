"""Logs as one JSON object a line."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

_fields: ContextVar[dict[str, object]] = ContextVar("log_fields")


@contextmanager
def log_context(**fields: object) -> Iterator[None]:
    """Puts `fields` on every line logged inside."""
    token = _fields.set(fields)
    try:
        yield
    finally:
        _fields.reset(token)


def add_to_log_context(**fields: object) -> None:
    # In place, since a handler's thread has only a copy of the request's context.
    _fields.get({}).update(fields)


def log_fields() -> dict[str, object]:
    return dict(_fields.get({}))


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **log_fields(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


def configure_logs(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    for ours in ("service", "workers", "riskfit"):
        logging.getLogger(ours).setLevel(level.upper())
    server, access = logging.getLogger("uvicorn"), logging.getLogger("uvicorn.access")
    server.handlers, server.propagate = [], True
    # uvicorn's access log holds query strings, and so tokens.
    access.disabled = True
