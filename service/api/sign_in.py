"""Signing in to the console with a link.

A link holds a ticket, which the console exchanges once for a pass. The pass stands for the service's own key.
Both are signed with that key, so replacing it ends them.
"""

import hmac
import secrets
import time
from typing import Annotated

from fastapi import APIRouter, Body, Request

from service.api.backend import Backend
from service.api.errors import ProblemError
from service.store.keys import use_ticket

# Used tickets are remembered for `IDEMPOTENCY_LIFETIME`, which must be longer.
LIFETIME_H = 12
_TICKET, _PASS = "rfl", "rfs"

router = APIRouter(include_in_schema=False)


def _signed(key: str, claim: str) -> str:
    return f"{claim}_{hmac.new(key.encode(), claim.encode(), 'sha256').hexdigest()[:32]}"


def _issue(key: str, prefix: str) -> str:
    return _signed(key, f"{prefix}_{int(time.time()) + LIFETIME_H * 3600}_{secrets.token_hex(8)}")


def _is_valid(key: str, prefix: str, secret: str) -> bool:
    if not (secret.startswith(f"{prefix}_") and secret.isascii()):
        return False
    is_ours = hmac.compare_digest(secret, _signed(key, secret.rpartition("_")[0]))
    return is_ours and time.time() < int(secret.split("_")[1])


def sign_in_link(url: str, key: str) -> str:
    """Browsers send nothing after the #, so neither a proxy nor a link's preview sees the ticket."""
    return f"{url}/#ticket={_issue(key, _TICKET)}"


def is_pass_for(key: str, secret: str) -> bool:
    return _is_valid(key, _PASS, secret)


@router.post("/sign-in")
def sign_in(request: Request, ticket: Annotated[str, Body(embed=True)]) -> dict[str, str]:
    backend: Backend = request.app.state.backend
    if (key := backend.settings.api_key) and _is_valid(key, _TICKET, ticket):
        with backend.database.write() as connection:
            if use_ticket(connection, ticket):
                return {"pass": _issue(key, _PASS)}
    detail = "This link is unknown, used or expired. `riskfit console` prints a new one."
    raise ProblemError(401, "unauthorized", detail)
