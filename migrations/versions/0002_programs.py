"""Callers' own Stan programs, the right to register them, and jobs without a dataset."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "programs",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("code", sa.Text(), nullable=False),
        sa.Column("declarations", sa.JSON(), nullable=False),
        sa.Column("bytes", sa.BigInteger(), nullable=False),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("clock_timestamp()"),
            nullable=False,
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_programs_project_created_at_id", "programs", ["project", "created_at", "id"])
    op.add_column("jobs", sa.Column("program_id", sa.Text(), sa.ForeignKey("programs.id"), nullable=True))
    op.create_index("ix_jobs_program_id", "jobs", ["program_id"])
    op.alter_column("jobs", "dataset_id", nullable=True)
    # A program is code that runs on the workers, so no existing key gains the right.
    op.add_column(
        "keys", sa.Column("registers_programs", sa.Boolean(), server_default="false", nullable=False)
    )
