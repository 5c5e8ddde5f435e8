"""Webhooks: where they may go, how they are signed, and the outbox of those that are owed.

A webhook becomes due in the transaction that ends its job.
"""

import base64
import hmac
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

from pydantic import Field, HttpUrl, create_model, field_validator
from sqlalchemy import Connection, Select, delete, func, insert, select, update

from riskfit.records import Record, Request
from service.store.jobs import job_record
from service.store.records import Job, Time
from service.store.schema import jobs, webhooks

_SECRET_PREFIX = "whsec_"


def _signing_key(secret: str) -> bytes:
    return base64.b64decode(secret.removeprefix(_SECRET_PREFIX), validate=True)


class Webhook(Request):
    url: HttpUrl = Field(description="Where to POST. The operator must have allowed its host.")
    secret: str = Field(
        description="`whsec_`, then 24 to 64 random bytes in base64. It is never shown again."
    )

    @field_validator("secret")
    @classmethod
    def _is_a_signing_key(cls, secret: str) -> str:
        try:
            usable = secret.startswith(_SECRET_PREFIX) and 24 <= len(_signing_key(secret)) <= 64
        except ValueError:
            usable = False
        if not usable:
            raise ValueError("Send 'whsec_' followed by 24 to 64 random bytes in base64")
        return secret


_SENT = ("id", "kind", "status", "name", "metadata", "dataset", "error", "links")
_FIELDS: dict[str, Any] = {
    name: (Job.model_fields[name].annotation, Job.model_fields[name]) for name in _SENT
}
EndedJob = create_model("EndedJob", __base__=Record, **_FIELDS)


class WebhookMessage(Record):
    type: Literal["job.succeeded", "job.failed", "job.cancelled"] = Field(description="How the job ended.")
    timestamp: Time = Field(description="When the job ended.")
    data: EndedJob = Field(description="The job, in brief.")


def message_about(job: Job) -> bytes:
    content = {
        "type": f"job.{job.status}",
        "timestamp": job.finished_at,
        "data": job.model_dump(include=set(_SENT)),
    }
    return WebhookMessage.model_validate(content).model_dump_json().encode()


def is_allowed(url: HttpUrl, hosts: Sequence[str]) -> bool:
    """Each of `hosts` is a name or address, which allows any port, or that and `:port`."""
    return any(host.lower() in (url.host, f"{url.host}:{url.port}") for host in hosts)


def signature(secret: str, message_id: str, timestamp: str, body: bytes) -> str:
    """Signs a message by the Standard Webhooks scheme."""
    signed = f"{message_id}.{timestamp}.".encode() + body
    return "v1," + base64.b64encode(hmac.digest(_signing_key(secret), signed, "sha256")).decode()


@dataclass(frozen=True)
class Delivery:
    project: str
    job: Job
    url: str
    secret: str
    attempt: int


def add_webhook(connection: Connection, job_id: str, url: str, secret: str) -> None:
    connection.execute(insert(webhooks).values(job_id=job_id, url=url, secret=secret))


def take_due(connection: Connection, hold_s: float) -> Delivery | None:
    """Takes a webhook that is due. It comes due again after `hold_s`, in case its sender dies."""
    due = select(webhooks).where(webhooks.c.due_at <= func.now()).order_by(webhooks.c.due_at).limit(1)
    if (row := connection.execute(due.with_for_update(skip_locked=True)).first()) is None:
        return None
    connection.execute(
        update(webhooks)
        .filter_by(job_id=row.job_id)
        .values(attempts=row.attempts + 1, due_at=func.now() + timedelta(seconds=hold_s))
    )
    job = connection.execute(select(jobs).filter_by(id=row.job_id)).one()
    return Delivery(job.project, job_record(job), row.url, row.secret, row.attempts + 1)


def postpone(connection: Connection, job_id: str, seconds: float) -> None:
    later = func.now() + timedelta(seconds=seconds)
    connection.execute(update(webhooks).filter_by(job_id=job_id).values(due_at=later))


def discharge(connection: Connection, job_id: str) -> None:
    connection.execute(delete(webhooks).filter_by(job_id=job_id))


def _to_the_same_endpoint(delivery: Delivery) -> Select[tuple[str]]:
    """An endpoint is one project's URL, so that no project's answers bear on another's messages."""
    same = (
        select(webhooks.c.job_id)
        .join(jobs)
        .where(jobs.c.project == delivery.project, webhooks.c.url == delivery.url)
    )
    return same.with_for_update(of=webhooks, skip_locked=True)


def throttle_endpoint(connection: Connection, delivery: Delivery, seconds: float) -> None:
    """Holds back the other messages that it is owed, at no cost in attempts."""
    later = func.now() + timedelta(seconds=seconds)
    sooner = _to_the_same_endpoint(delivery).where(webhooks.c.due_at < later)
    connection.execute(update(webhooks).where(webhooks.c.job_id.in_(sooner)).values(due_at=later))


def discharge_endpoint(connection: Connection, delivery: Delivery) -> None:
    """Drops all its messages, with those of jobs that have yet to end."""
    connection.execute(delete(webhooks).where(webhooks.c.job_id.in_(_to_the_same_endpoint(delivery))))
