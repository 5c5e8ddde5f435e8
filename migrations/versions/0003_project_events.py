"""Tokens for a whole project, and one order for all of a project's events."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

# A reader resumes after the last position that it saw, so no lower one may commit later. Each is therefore
# given out at the commit, under a lock. It is the last lock taken, so it closes no circle, and Postgres
# already puts commits that notify in single file.
# Restoring an older backup drops the tables, but leaves the function.
_GIVE_POSITION = """
CREATE OR REPLACE FUNCTION give_event_position() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    its_project text := (SELECT project FROM jobs WHERE id = NEW.job_id);
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('riskfit events'));
    UPDATE events SET project = its_project, position = nextval('event_positions')
    WHERE job_id = NEW.job_id AND number = NEW.number;
    IF FOUND THEN
        PERFORM pg_notify('riskfit_job_changed', 'project ' || its_project);
    END IF;
    RETURN NULL;
END $$
"""


def upgrade() -> None:
    op.alter_column("tokens", "job_id", nullable=True)
    op.add_column("events", sa.Column("project", sa.Text(), nullable=True))
    op.add_column("events", sa.Column("position", sa.BigInteger(), nullable=True))
    op.create_index("ix_events_project_position", "events", ["project", "position"])
    op.execute("CREATE SEQUENCE event_positions OWNED BY events.position")
    op.execute(_GIVE_POSITION)
    op.execute(
        "CREATE CONSTRAINT TRIGGER give_position AFTER INSERT ON events DEFERRABLE INITIALLY DEFERRED "
        "FOR EACH ROW EXECUTE FUNCTION give_event_position()"
    )
