"""Each job's dataset of neighbours, so that deletion need not search the models for it."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("neighbours_id", sa.Text(), sa.ForeignKey("datasets.id"), nullable=True))
    op.create_index("ix_jobs_neighbours_id", "jobs", ["neighbours_id"])
