"""Sending the webhooks that are due."""

import logging
import threading
import time

import httpx
from pydantic import HttpUrl
from pydantic_core import to_json

from service.logs import log_context
from service.settings import Settings
from service.store import webhooks
from service.store.database import Database, connect, is_outage
from service.store.webhooks import Delivery, is_allowed, signature

MAX_ATTEMPTS = 10
_BACKOFF = 3
_TIMEOUT_S = 10
_IDLE_S = 1
# Several, so that one slow receiver does not hold up the rest.
_SENDERS = 4

log = logging.getLogger(__name__)


def _post(client: httpx.Client, delivery: Delivery) -> str | None:
    """Gives what went wrong, if anything did."""
    job = delivery.job
    data = job.model_dump(include={"id", "kind", "status", "name", "metadata", "dataset", "error", "links"})
    body = to_json({"type": f"job.{job.status}", "timestamp": job.finished_at, "data": data})
    message_id, timestamp = job.id.replace("job_", "msg_"), str(int(time.time()))
    headers = {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": signature(delivery.secret, message_id, timestamp, body),
    }
    try:
        # Streamed, so that the receiver's body is never read.
        with client.stream("POST", delivery.url, content=body, headers=headers) as response:
            return None if response.is_success else f"status {response.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return type(error).__name__


def _send_next(client: httpx.Client, database: Database, settings: Settings) -> bool:
    with database.write() as connection:
        if (delivery := webhooks.take_due(connection, hold_s=4 * _TIMEOUT_S)) is None:
            return False
    allowed = is_allowed(HttpUrl(delivery.url), settings.webhook_hosts)
    fault = _post(client, delivery) if allowed else "its host is not allowed"
    with log_context(job_id=delivery.job.id), database.write() as connection:
        if fault is not None:
            log.warning("Webhook attempt %d of %d failed: %s", delivery.attempt, MAX_ATTEMPTS, fault)
        if fault is None or delivery.attempt >= MAX_ATTEMPTS:
            webhooks.discharge(connection, delivery.job.id)
        else:
            webhooks.postpone(
                connection, delivery.job.id, settings.webhook_retry_s * _BACKOFF ** (delivery.attempt - 1)
            )
    return True


def _keep_sending(client: httpx.Client, database: Database, settings: Settings) -> None:
    while True:
        try:
            if _send_next(client, database, settings):
                continue
        except Exception as error:
            if not is_outage(error):
                log.exception("Sending a webhook broke")
        time.sleep(_IDLE_S)


def deliver_webhooks(settings: Settings) -> None:
    """Starts the threads that send webhooks, if any host is allowed."""
    if not settings.webhook_hosts:
        return
    client = httpx.Client(timeout=_TIMEOUT_S, follow_redirects=False, headers={"user-agent": "riskfit"})
    database = connect(settings.server_urls()[0], connections=1)
    for _ in range(_SENDERS):
        threading.Thread(target=_keep_sending, args=(client, database, settings), daemon=True).start()
