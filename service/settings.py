"""What an operator can set, each as a `RISKFIT_*` variable."""

import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, PositiveInt
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

MB = 2**20


def _split(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _check_redis_url(url: str) -> str:
    from redis import ConnectionPool, RedisError

    try:
        ConnectionPool.from_url(url).make_connection()  # It is not opened.
    except (TypeError, RedisError) as error:
        raise ValueError(f"An option after the '?' is not one that redis-py takes: {error}") from None
    return url


Names = Annotated[list[str], NoDecode, BeforeValidator(_split)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="RISKFIT_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    data_dir: Path | None = None
    database_url: str | None = Field(None, repr=False)
    redis_url: Annotated[str, AfterValidator(_check_redis_url)] | None = Field(None, repr=False)
    host: str = "127.0.0.1"
    port: int = 8000
    url: str | None = None
    api_key: str | None = Field(None, repr=False)
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    cors_origins: Names = []
    webhook_hosts: Names = []
    webhook_retry_s: PositiveFloat = 5
    retention_days: PositiveFloat | None = None

    # For each API process
    max_body_mb: PositiveFloat = 32
    max_upload_mb: PositiveFloat = 256
    api_memory_mb: float = Field(2048, ge=768)
    cache_mb: PositiveFloat = 512

    # For each project
    max_requests_per_minute: PositiveInt = 600_000
    max_streams: PositiveInt = 1000
    max_queued_jobs: PositiveInt = 10_000
    max_storage_mb: PositiveFloat = 102_400

    # For each worker
    worker_concurrency: PositiveInt = Field(
        default_factory=lambda: min(8, max(2, (os.cpu_count() or 1) // 2))
    )
    job_time_limit_s: PositiveFloat = 3600
    job_memory_limit_mb: PositiveFloat = 8192
    max_attempts: PositiveInt = 3
    lease_s: float = Field(20, ge=1)
    drain_s: float = Field(2, ge=0)

    @property
    def shutdown_s(self) -> float:
        """The longest that a worker lives after SIGTERM: the drain, and time to hand its jobs back."""
        return self.drain_s + 10

    def server_urls(self) -> tuple[str, str]:
        """Gives the URLs of Postgres and Redis, and exits if either is not set."""
        if self.database_url is None or self.redis_url is None:
            raise SystemExit("Set RISKFIT_DATABASE_URL and RISKFIT_REDIS_URL, or use `riskfit serve`.")
        return self.database_url, self.redis_url
