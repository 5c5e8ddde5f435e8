"""A result's job is looked for at the commit, so that a worker can write draws without locking their job."""

from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.execute("ALTER TABLE results ALTER CONSTRAINT results_job_id_fkey DEFERRABLE INITIALLY DEFERRED")
