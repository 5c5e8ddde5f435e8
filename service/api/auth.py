"""Who is calling: API keys, tokens and the console's passes."""

import hmac
import re
from dataclasses import dataclass, field

from starlette.concurrency import run_in_threadpool
from starlette.requests import HTTPConnection

from service.api.backend import Backend
from service.api.errors import ProblemError
from service.api.sign_in import is_pass_for
from service.store.database import Database
from service.store.jobs import JobState
from service.store.keys import TOKEN_PREFIX, digest, find_access, find_token

DEFAULT_PROJECT = "default"
_ONE_JOB = re.compile(r"/v1/jobs/(?!validate$)[^/]+(/.*)?")
_UNDER_JOB = re.compile(r"/v1/jobs/([\w.-]+)/", re.ASCII)


@dataclass(frozen=True)
class Identity:
    backend: Backend
    project: str
    read_only: bool
    secret: str = field(repr=False)
    # Set for a token that reads this job and nothing else.
    only_job: str | None = None
    # The job that the path names, as it was when the key was checked, if that check found it.
    path_job: JobState | None = None
    # In hexadecimal, of the stored key that is used or that made the token.
    key_hash: str | None = field(default=None, repr=False)
    # Whether the service's own key was sent, and not a pass or token that stands for it.
    is_own_key: bool = False

    @property
    def database(self) -> Database:
        return self.backend.database

    def require_writer(self) -> None:
        if self.read_only:
            detail = "This call stores or changes something, which a read-only key or a token may not do."
            raise ProblemError(403, "read_only", detail)

    def require_unrevoked(self) -> None:
        """For a request that has waited since its key was checked."""
        if self.key_hash and find_access(self.database, bytes.fromhex(self.key_hash), "") is None:
            raise ProblemError(401, "unauthorized", "This key has been revoked.")

    def require_unexpired(self) -> None:
        if self.secret.startswith(TOKEN_PREFIX):
            with self.database.read() as connection:
                if find_token(connection, self.secret) is None:
                    raise ProblemError(401, "unauthorized", "This token has expired.")

    def require_key(self) -> None:
        if self.only_job is not None:
            raise ProblemError(403, "token_scope", f"This token reads job {self.only_job} and nothing else.")


def _is_configured(backend: Backend, key_hash: bytes) -> bool:
    key = backend.settings.api_key
    return key is not None and hmac.compare_digest(key_hash, digest(key))


def _look_up(backend: Backend, secret: str, reference: str) -> Identity | None:
    key_hash, job_id = digest(secret), None
    if is_token := secret.startswith(TOKEN_PREFIX):
        with backend.database.read() as connection:
            if (token := find_token(connection, secret)) is None:
                return None
        # A token is good only while the key that made it is.
        key_hash, job_id = token
    if _is_configured(backend, key_hash):
        return Identity(backend, DEFAULT_PROJECT, is_token, secret, job_id)
    if (access := find_access(backend.database, key_hash, reference)) is None:
        return None
    read_only = access.read_only or is_token
    return Identity(backend, access.project, read_only, secret, job_id, access.job, key_hash.hex())


async def authenticate(backend: Backend, request: HTTPConnection, path: str) -> Identity:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    secret = secret.strip()
    if scheme.lower() != "bearer" or not secret:
        # URLs end up in histories and proxies' logs, so one may hold a token but never a key.
        secret = request.query_params.get("token", "")
        if not secret.startswith(TOKEN_PREFIX):
            raise ProblemError(
                401, "unauthorized", "Send an API key in the header 'Authorization: Bearer KEY'."
            )
    is_own_key = _is_configured(backend, digest(secret))
    if (key := backend.settings.api_key) and (is_own_key or is_pass_for(key, secret)):
        return Identity(backend, DEFAULT_PROJECT, False, key, is_own_key=is_own_key)
    reference = named[1] if (named := _UNDER_JOB.match(path)) else ""
    if (identity := await run_in_threadpool(_look_up, backend, secret, reference)) is None:
        raise ProblemError(401, "unauthorized", "This key or token is unknown, revoked or expired.")
    if not _ONE_JOB.fullmatch(path):
        identity.require_key()
    return identity
