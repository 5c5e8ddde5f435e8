"""Sending the webhooks that are due, as Standard Webhooks recommends."""

import asyncio
import logging
import random
import ssl
import threading
import time
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus

import httpx
from pydantic import HttpUrl
from sqlalchemy import Connection

from service.logs import log_context
from service.settings import Settings
from service.store import webhooks
from service.store.database import Database, connect, is_outage
from service.store.webhooks import Delivery, is_allowed, message_about, signature

MAX_ATTEMPTS = 12
_BACKOFF = 3
_JITTER = 0.25
_LONGEST_PAUSE_S = 86_400
_TIMEOUT_S = 20
_OVERLOADED = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT)
_IDLE_S = 1
# Several, so that one slow receiver does not hold up the rest.
_SENDERS = 4

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fault:
    reason: str
    is_gone: bool = False
    is_overloaded: bool = False
    retry_after_s: float = 0


def retry_after_s(header: str) -> float:
    """The header holds seconds or a date. One that cannot be read asks for no pause."""
    try:
        date = parsedate_tz(header)
        seconds = mktime_tz(date) - time.time() if date else int(header)
    except (ValueError, OverflowError):
        return 0
    return min(max(seconds, 0), _LONGEST_PAUSE_S)


def pause_s(first_s: float, attempt: int, asked_s: float) -> float:
    usual_s: float = min(first_s * _BACKOFF ** (attempt - 1), _LONGEST_PAUSE_S)
    return max(usual_s, asked_s) * random.uniform(1, 1 + _JITTER)


async def post(tls: ssl.SSLContext, delivery: Delivery, timeout_s: float = _TIMEOUT_S) -> Fault | None:
    job, body = delivery.job, message_about(delivery.job)
    message_id, timestamp = job.id.replace("job_", "msg_"), str(int(time.time()))
    headers = {
        "user-agent": "riskfit",
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": signature(delivery.secret, message_id, timestamp, body),
    }
    try:
        async with (
            # httpx's own time-outs are for each read, so a receiver that drips its answer would escape them.
            asyncio.timeout(timeout_s),
            httpx.AsyncClient(verify=tls, timeout=None, follow_redirects=False) as client,
            # Streamed, so that the receiver's body is never read.
            client.stream("POST", delivery.url, content=body, headers=headers) as response,
        ):
            if response.is_success:
                return None
            status, asked_s = response.status_code, retry_after_s(response.headers.get("retry-after", ""))
            return Fault(
                f"status {status}", status == HTTPStatus.GONE, status in _OVERLOADED or asked_s > 0, asked_s
            )
    except TimeoutError:
        return Fault(f"no answer in {timeout_s:g} seconds", is_overloaded=True)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return Fault(type(error).__name__)


def _record_fault(connection: Connection, delivery: Delivery, fault: Fault, first_pause_s: float) -> None:
    log.warning("Webhook attempt %d of %d failed: %s", delivery.attempt, MAX_ATTEMPTS, fault.reason)
    if fault.is_gone or delivery.attempt >= MAX_ATTEMPTS:
        webhooks.discharge(connection, delivery.job.id)
    else:
        webhooks.postpone(
            connection, delivery.job.id, pause_s(first_pause_s, delivery.attempt, fault.retry_after_s)
        )
    if fault.is_gone:
        webhooks.discharge_endpoint(connection, delivery)
    elif fault.is_overloaded:
        webhooks.throttle_endpoint(connection, delivery, max(first_pause_s, fault.retry_after_s))


def _send_next(tls: ssl.SSLContext, database: Database, settings: Settings) -> bool:
    with database.write() as connection:
        if (delivery := webhooks.take_due(connection, hold_s=2 * _TIMEOUT_S)) is None:
            return False
    allowed = is_allowed(HttpUrl(delivery.url), settings.webhook_hosts)
    fault = asyncio.run(post(tls, delivery)) if allowed else Fault("its host is not allowed")
    with log_context(job_id=delivery.job.id), database.write() as connection:
        if fault is None:
            webhooks.discharge(connection, delivery.job.id)
        else:
            _record_fault(connection, delivery, fault, settings.webhook_retry_s)
    return True


def _keep_sending(tls: ssl.SSLContext, database: Database, settings: Settings) -> None:
    while True:
        try:
            if _send_next(tls, database, settings):
                continue
        except Exception as error:
            if not is_outage(error):
                log.exception("Sending a webhook broke")
        time.sleep(_IDLE_S)


def deliver_webhooks(settings: Settings) -> None:
    """Starts the threads that send webhooks, if any host is allowed."""
    if not settings.webhook_hosts:
        return
    tls = httpx.create_ssl_context()
    database = connect(settings.server_urls()[0], connections=1)
    for _ in range(_SENDERS):
        threading.Thread(target=_keep_sending, args=(tls, database, settings), daemon=True).start()
