"""Runs and their events."""

import sqlalchemy as sql
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    # SQLite's driver commits each of these by itself, so a crash between two must be able to go on.
    op.create_table(
        "triga_runs",
        sql.Column("id", sql.String(40), primary_key=True),
        sql.Column("status", sql.String(16), nullable=False),
        sql.Column("finished_at", sql.DateTime(timezone=True), nullable=False),
        sql.Column("finished_seq", sql.Integer, nullable=False),
        sql.Column("owner", sql.String(32), nullable=False),
        sql.Column("session", sql.String(32)),
        sql.Column("summary", sql.Text, nullable=False),
        if_not_exists=True,
    )
    op.create_index("ix_triga_runs_finished_at", "triga_runs", ["finished_at"], if_not_exists=True)
    op.create_index("ix_triga_runs_owner_id", "triga_runs", ["owner", "id"], if_not_exists=True)
    op.create_index("ix_triga_runs_session", "triga_runs", ["session"], if_not_exists=True)
    op.create_index("ix_triga_runs_status_id", "triga_runs", ["status", "id"], if_not_exists=True)
    op.create_table(
        "triga_events",
        sql.Column("run_id", sql.String(40), primary_key=True),
        sql.Column("seq", sql.Integer, primary_key=True, autoincrement=False),
        sql.Column("event", sql.Text, nullable=False),
        if_not_exists=True,
    )
