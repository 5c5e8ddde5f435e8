"""Requests that are safe to repeat, and are repeated while the service is away or busy."""

import random
import time
import uuid
from collections.abc import Sequence
from typing import Any

import httpx

PASSING_STATUSES = {429, 502, 503, 504}
LONGEST_PAUSE_S = 30
LOOPBACK = {"127.0.0.1", "::1", "localhost"}
_PIECE_BYTES = 2**20


class RiskfitError(Exception):
    """`status` is the HTTP status, or None where there was no answer. `errors` point into the request."""

    def __init__(
        self, code: str, detail: str, status: int | None = None, errors: Sequence[dict[str, str]] = ()
    ) -> None:
        super().__init__(detail)
        self.code, self.detail, self.status, self.errors = code, detail, status, errors


def _refusal(response: httpx.Response) -> RiskfitError:
    try:
        problem = response.json()
        return RiskfitError(
            problem["code"], problem["detail"], response.status_code, problem.get("errors", [])
        )
    except (ValueError, KeyError, TypeError):
        detail = (
            f"{response.url} answered {response.status_code} {response.reason_phrase}, "
            "and not as riskfit does. Check the service's URL."
        )
        return RiskfitError("unexpected_answer", detail, response.status_code)


def parsed(response: httpx.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        raise _refusal(response) from None


class Connection:
    def __init__(self, url: str, key: str, retries: int) -> None:
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise RiskfitError("bad_url", f"'{url}' is not a URL such as http://127.0.0.1:8000.")
        if not (key and key.isascii() and key.isprintable()):
            raise RiskfitError("no_key", "Set RISKFIT_API_KEY, or pass `key`, to the service's API key.")
        self.retries = retries
        self.http = httpx.Client(
            base_url=f"{url.rstrip('/')}/v1",
            headers={"Authorization": f"Bearer {key}"},
            timeout=httpx.Timeout(300, connect=10),
            # A proxy named in the environment must not be handed a local service's key.
            trust_env=address.host not in LOOPBACK,
        )
        if address.host in LOOPBACK:
            # Where no network is crossed, compressing an answer only takes time.
            self.http.headers["Accept-Encoding"] = "identity"

    def send(
        self, method: str, path: str, idempotency_key: str | None = None, **parts: Any
    ) -> httpx.Response:
        """Every try of a POST carries the same key, so the service acts once even if its answer is lost."""
        headers = {"Idempotency-Key": idempotency_key or str(uuid.uuid4())} if method == "POST" else {}
        params = {name: value for name, value in parts.pop("params", {}).items() if value is not None}
        if len(content := parts.get("content", b"")) > _PIECE_BYTES:
            # httpcore copies what is left of a body after each send, which for one long piece takes seconds.
            view, headers["Content-Length"] = memoryview(content), str(len(content))
            parts["content"] = [view[at : at + _PIECE_BYTES] for at in range(0, len(view), _PIECE_BYTES)]
        attempt = 0
        while True:
            pause_s = 0.25 * 2**attempt * random.uniform(1, 1.5)
            try:
                response = self.http.request(method, path, headers=headers, params=params, **parts)
            except httpx.TransportError as error:
                if attempt == self.retries:
                    detail = f"No answer from {self.http.base_url} ({error}). Is the service running?"
                    raise RiskfitError("unreachable", detail) from error
            else:
                if response.is_success:
                    return response
                if attempt == self.retries or response.status_code not in PASSING_STATUSES:
                    raise _refusal(response)
                if (asked := response.headers.get("Retry-After", "")).isdecimal():
                    pause_s = int(asked)
            time.sleep(min(pause_s, LONGEST_PAUSE_S))
            attempt += 1
