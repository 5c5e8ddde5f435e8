"""API keys, and the short-lived tokens that read one job or a project. Only a hash of each is stored."""

import hashlib
import hmac
import re
import secrets
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, func, or_, select, update
from sqlalchemy.dialects.postgresql import insert

from riskfit.errors import InputError
from riskfit.records import Record
from service.store.database import Database, new_id
from service.store.jobs import STATE_COLUMNS, JobState, hold_job, is_referred_to
from service.store.records import Time
from service.store.schema import idempotency_keys, jobs, keys, tokens

_PUBLIC = [column for column in keys.c if column.name != "hash"]


class Key(Record):
    id: str
    project: str
    read_only: bool
    registers_programs: bool
    created_at: Time
    revoked_at: Time | None


def digest(secret: str) -> bytes:
    # A key is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).digest()


def create_key(
    connection: Connection, project: str, read_only: bool = False, registers_programs: bool = False
) -> str:
    """Gives the new key, which cannot be shown again. A project's first key creates the project."""
    if not re.fullmatch(r"\w[\w .-]{0,99}", project):
        raise InputError(
            "invalid_project", "A project's name is 1 to 100 letters, digits, spaces, dots, '-' and '_'."
        )
    if read_only and registers_programs:
        raise InputError("invalid_key", "A read-only key cannot register programs. Choose one or the other.")
    secret = f"rf_{secrets.token_urlsafe(32)}"
    rights = {"read_only": read_only, "registers_programs": registers_programs}
    connection.execute(insert(keys).values(id=new_id("key"), hash=digest(secret), project=project, **rights))
    return secret


def list_keys(connection: Connection) -> list[Key]:
    return [Key(**row._mapping) for row in connection.execute(select(*_PUBLIC).order_by(keys.c.created_at))]


def revoke_key(connection: Connection, id_or_key: str) -> bool:
    """Revokes a key, or gives False if there is no such key."""
    named = or_(keys.c.id == id_or_key, keys.c.hash == digest(id_or_key))
    revoking = update(keys).where(named).values(revoked_at=func.coalesce(keys.c.revoked_at, func.now()))
    return connection.execute(revoking).rowcount > 0


TOKEN_PREFIX = "rft_"


def issue_token(
    connection: Connection, token_id: str, key: str, job_id: str | None, lifetime: timedelta
) -> tuple[str, datetime]:
    """The token is derived from its ID and the key, so a repeated call can give it again unstored."""
    if job_id is not None:
        hold_job(connection, job_id)
    token = TOKEN_PREFIX + hmac.new(key.encode(), token_id.encode(), "sha256").hexdigest()
    issuing = insert(tokens).values(
        id=token_id, hash=digest(token), key_hash=digest(key), job_id=job_id, expires_at=func.now() + lifetime
    )
    unchanged = issuing.on_conflict_do_update(index_elements=["id"], set_={"id": token_id})
    return token, connection.execute(unchanged.returning(tokens.c.expires_at)).scalar_one()


def find_token(connection: Connection, token: str) -> tuple[bytes, str | None] | None:
    """The hash of the key that made a token that has not expired, and its job if it reads only one."""
    row = connection.execute(
        select(tokens).where(tokens.c.hash == digest(token), tokens.c.expires_at > func.now())
    ).first()
    return None if row is None else (row.key_hash, row.job_id)


def use_ticket(connection: Connection, ticket: str) -> bool:
    """Gives True on the first use of a sign-in link's ticket, at whichever API that is."""
    # Kept as an idempotency key, under a name that no project can have.
    using = insert(idempotency_keys).values(
        project="", key=digest(ticket).hex(), fingerprint=b"", created_id=""
    )
    return connection.scalar(using.on_conflict_do_nothing().returning(idempotency_keys.c.key)) is not None


def registers_programs(connection: Connection, key: str) -> bool:
    """Whether this is a stored key that has the right to register programs."""
    granted = select(keys.c.registers_programs).filter_by(hash=digest(key), revoked_at=None)
    return bool(connection.scalar(granted))


_FIND = (
    select(keys.c.project, keys.c.read_only, *STATE_COLUMNS)
    .select_from(keys.outerjoin(jobs, is_referred_to(keys.c.project)))
    .where(keys.c.hash == bindparam("hash"), keys.c.revoked_at.is_(None))
)


class Access(NamedTuple):
    project: str
    read_only: bool
    job: JobState | None = None


def find_access(database: Database, key_hash: bytes, reference: str) -> Access | None:
    """Looks up a key and the job that a request names in one statement. A bad key gives None."""
    if (row := database.first(_FIND, {"hash": key_hash, "reference": reference})) is None:
        return None
    project, read_only, *state = row
    return Access(project, read_only, None if row.id is None else JobState(*state))
