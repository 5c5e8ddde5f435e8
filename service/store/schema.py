"""The tables. A change here needs a migration."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    DateTime,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)
from sqlalchemy.dialects.postgresql import JSONB

metadata = MetaData(naming_convention={"ix": "ix_%(table_name)s_%(column_0_N_name)s"})

# Not JSONB, which reorders keys and refuses a NUL in a user's label.
_Json = JSON(none_as_null=True)
_Time = DateTime(timezone=True)


def _required(name: str, *definition: Any, **options: Any) -> Column[Any]:
    return Column(name, *definition, nullable=False, **options)


def _created_at(index: bool = False) -> Column[Any]:
    return _required("created_at", _Time, server_default=text("clock_timestamp()"), index=index)


def _job_id(**options: Any) -> Column[Any]:
    return _required("job_id", Text, ForeignKey("jobs.id", ondelete="CASCADE"), **options)


keys = Table(
    "keys",
    metadata,
    Column("id", Text, primary_key=True),
    _required("hash", LargeBinary, unique=True),
    _required("project", Text),
    _required("read_only", Boolean),
    _required("registers_programs", Boolean, server_default="false"),
    _created_at(),
    Column("revoked_at", _Time),
)

datasets = Table(
    "datasets",
    metadata,
    Column("id", Text, primary_key=True),
    _required("project", Text),
    Column("name", Text),
    _required("rows", BigInteger),
    _required("columns", _Json),
    _required("notes", _Json),
    Column("lineage", _Json),
    # Rows that came inside a question which became a job. They are not listed, and go when the job does.
    _required("inline", Boolean),
    _required("bytes", BigInteger),
    _created_at(),
    Index(None, "project", "created_at", "id"),
)

dataset_chunks = Table(
    "dataset_chunks",
    metadata,
    Column("dataset_id", Text, ForeignKey("datasets.id", ondelete="CASCADE"), primary_key=True),
    Column("first_row", BigInteger, primary_key=True),
    _required("rows", Integer),
    _required("format", Text),
    _required("data", LargeBinary),
)

programs = Table(
    "programs",
    metadata,
    Column("id", Text, primary_key=True),
    _required("project", Text),
    _required("name", Text),
    _required("code", Text),
    # What stanc found in the code.
    _required("declarations", _Json),
    _required("bytes", BigInteger),
    _created_at(),
    Index(None, "project", "created_at", "id"),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    _required("project", Text),
    # Only a job that runs a program can do without a dataset.
    Column("dataset_id", Text, ForeignKey("datasets.id")),
    Column("neighbours_id", Text, ForeignKey("datasets.id"), index=True),
    Column("program_id", Text, ForeignKey("programs.id"), index=True),
    Column("parent_id", Text, ForeignKey("jobs.id", ondelete="SET NULL"), index=True),
    _required("needs_parent", Boolean),
    # The job that asked for this one and waits for it: a study.
    Column("owner_id", Text, ForeignKey("jobs.id", ondelete="SET NULL"), index=True),
    _required("kind", Text),
    Column("name", Text),
    _required("metadata", JSONB),
    _required("model", _Json),
    _required("model_as_submitted", _Json),
    _required("sampler", _Json),
    _required("inputs", _Json),
    _required("links", _Json),
    _required("status", Text),
    _required("progress", _Json),
    Column("error", _Json),
    _required("timings", _Json, default={}),
    Column("versions", _Json),
    # Counts claims. A worker's writes hold only while it is still the number that the worker claimed.
    _required("attempt", Integer, server_default="0"),
    # Counts the attempts that broke. One that was handed back at a shutdown is not among them.
    _required("losses", Integer, server_default="0"),
    # A running job with no lease holds no worker, and waits for the jobs that it owns.
    Column("lease_until", _Time),
    _required("last_event", Integer, server_default="0"),
    _required("bytes", BigInteger, server_default="0"),
    _created_at(),
    Column("started_at", _Time),
    Column("finished_at", _Time, index=True),
    CheckConstraint(
        "status IN ('queued', 'running', 'succeeded', 'failed', 'cancelled')", name="known_status"
    ),
    Index(None, "project", "created_at", "id", postgresql_include=["bytes"]),
    Index(None, "status", "project", "created_at", "id"),
    Index(None, "dataset_id", "created_at", "id"),
    Index(None, "project", "started_at"),
    Index(None, "metadata", postgresql_using="gin", postgresql_ops={"metadata": "jsonb_path_ops"}),
)

events = Table(
    "events",
    metadata,
    _job_id(primary_key=True),
    Column("number", Integer, primary_key=True),
    _required("type", Text),
    _required("status", Text),
    _required("progress", _Json),
    Column("error", _Json),
    _created_at(),
    # A trigger fills these in at the commit, so that positions rise in the order of commits. Events from
    # before there was a stream for a project have neither.
    Column("project", Text),
    Column("position", BigInteger),
    Index(None, "project", "position"),
)

results = Table(
    "results",
    metadata,
    # Checked at the commit, so that a draft of the result does not lock its job.
    Column(
        "job_id",
        Text,
        ForeignKey("jobs.id", ondelete="CASCADE", initially="DEFERRED", deferrable=True),
        primary_key=True,
    ),
    # A document is one blob. A frame is an index, which lists each chunk's columns, and its chunks.
    Column("part", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("chunk", Integer, primary_key=True),
    _required("format", Text),
    _required("data", LargeBinary),
)

aliases = Table(
    "aliases",
    metadata,
    Column("project", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("job_id", Text, ForeignKey("jobs.id", ondelete="SET NULL"), index=True),
    Column("pending_id", Text, ForeignKey("jobs.id", ondelete="SET NULL"), index=True),
    _created_at(),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", Text, primary_key=True),
    _required("hash", LargeBinary, unique=True),
    _required("key_hash", LargeBinary),
    # Null for a token that reads its key's whole project.
    Column("job_id", Text, ForeignKey("jobs.id", ondelete="CASCADE"), index=True),
    _required("expires_at", _Time, index=True),
)

idempotency_keys = Table(
    "idempotency_keys",
    metadata,
    Column("project", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    _required("fingerprint", LargeBinary),
    _required("created_id", Text),
    _created_at(index=True),
)

webhooks = Table(
    "webhooks",
    metadata,
    _job_id(primary_key=True),
    _required("url", Text),
    _required("secret", Text),
    _required("attempts", Integer, server_default="0"),
    # Null until the job ends.
    Column("due_at", _Time, index=True),
)
